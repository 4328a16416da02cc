import clarabel
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import fqreg
from tests.reference import make_data


def make_panel(level_count, rows_per_level, seed=0):
    rng, level = np.random.default_rng(seed), np.repeat(np.arange(level_count), rows_per_level)
    effects, z = rng.normal(size=(2, level_count))
    x = rng.normal(size=len(level)) + 0.5 * rng.normal(size=level_count)[level]
    y = 1 + x + 0.5 * z[level] + effects[level] + rng.normal(size=len(level))
    return pd.DataFrame({"y": y, "x": x, "z": z[level], "g": level, "w": rng.uniform(0.5, 2, len(level))}), effects


def minimize_with_clarabel(design, y, weights, tau, ridge):
    row_count, column_count = design.shape
    identity, settings = sparse.eye(row_count), clarabel.DefaultSettings()
    settings.verbose = False
    constraints = sparse.vstack(
        [
            sparse.hstack([design, identity, -identity]),
            -sparse.eye(2 * row_count, column_count + 2 * row_count, column_count),
        ]
    )
    return (
        clarabel.DefaultSolver(
            sparse.diags(np.r_[ridge, np.zeros(2 * row_count)]).tocsc(),
            np.r_[np.zeros(column_count), tau * weights, (1 - tau) * weights],
            constraints.tocsc(),
            np.r_[y, np.zeros(2 * row_count)],
            [clarabel.ZeroConeT(row_count), clarabel.NonnegativeConeT(2 * row_count)],
            settings,
        )
        .solve()
        .obj_val
    )


@pytest.mark.parametrize(
    ("terms", "ridges"),
    [("C(g)", [0]), ("C(g) - 1", [0]), ("re(g, lam=0.4)", [0.4]), ("re(g, lam=0.4) + re(g, lam=0.4):x", [0.4, 0.4])],
)
def test_the_objective_equals_clarabels(terms, ridges):
    data, _ = make_panel(1050, 3)
    result = fqreg.fqr(f"y ~ x + {terms}", data, 0.3, weights="w").fit()
    indicators = sparse.csr_array((np.ones(len(data)), (data.index, data["g"])))
    blocks = [indicators, indicators * data[["x"]].to_numpy()][: len(ridges)]
    design = sparse.hstack([data[["x"]].assign(one=1).to_numpy(), *blocks])
    ridge = np.r_[0, 0, np.repeat(ridges, 1050)]
    expected = minimize_with_clarabel(design, data["y"].to_numpy(), data["w"].to_numpy(), 0.3, ridge)
    assert result.objective == pytest.approx(expected, rel=1e-7)
    if ridges == [0]:
        assert data["w"] @ (result.resid * (0.3 - (result.resid < 0))) == pytest.approx(expected, rel=1e-7)


@pytest.mark.parametrize("tau", [0.1, 0.5])
def test_intervals_cover_with_three_rows_a_level(tau):
    covered, deviations = [], []
    for seed in range(60):
        data, effects = make_panel(300, 3, seed)
        result = fqreg.fqr("y ~ x + z + re(g)", data, tau).fit()
        table, levels = result.conf_int(), result.beta()
        truth = np.array([1 + stats.norm.ppf(tau), 1, 0.5])
        covered.append(
            [
                *((table[0] < truth) & (truth < table[1])),
                np.mean((levels["lower"] < effects) & (effects < levels["upper"])),
            ]
        )
        deviations.append(np.sqrt(result._model.fit.level_effects.variances[0]))
    assert (np.mean(covered, axis=0) > 0.88).all()
    assert np.mean(deviations) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("term", ["re(g)", "C(g)", "re(g) + re(g):age"])
def test_results_include_the_level_effects(term, tmp_path):
    data = make_data(4400)
    data["g"] = np.arange(4400) % 1100
    data["y"] = data["y"] + 3 * np.sin(data["g"])
    process = fqreg.fqr(f"y ~ f(X, k=8) + age + {term}", data, [0.3, 0.6]).fit()
    result = process[0.6]
    assert np.corrcoef(result.beta(term.split()[0])["estimate"], np.sin(np.arange(1100)))[0, 1] > 0.9
    np.testing.assert_allclose(result.predict(data, type="terms").sum(axis=1), result.fittedvalues)
    np.testing.assert_allclose(result.get_prediction(data).predicted_mean, result.predict(data))
    assert result.score(data) * 4400 == pytest.approx(result._model.fit.check_loss)
    assert result.get_prediction(data).se_mean.between(0.2, 2).all()
    assert process.test_equal().pvalue > 0.001
    assert set(fqreg.anova(result).index) == {"X", "age"}
    assert len(result.plot().axes) == len(result.edf)
    assert result.plot_diagnostics().axes[0].lines[-1].get_ydata().mean() == pytest.approx(0.6, abs=0.1)
    process.save(tmp_path / "fit.fqr")
    loaded = fqreg.load(tmp_path / "fit.fqr")
    assert str(loaded.summary()) == str(process.summary())
    pd.testing.assert_frame_equal(loaded.predict(data), process.predict(data))


def test_a_new_level_has_no_random_effect_and_no_fixed_effect():
    data, _ = make_panel(1100, 3)
    new = data.head(2).assign(g=-1)
    result = fqreg.fqr("y ~ x + re(g)", data).fit()
    np.testing.assert_allclose(result.predict(new), result.params["Intercept"] + result.params["x"] * new["x"])
    with pytest.raises(ValueError, match="level -1, which the fit never saw"):
        fqreg.fqr("y ~ x + C(g)", data).fit().predict(new)


def test_the_row_order_changes_nothing():
    data, _ = make_panel(400, 4)
    first, second = (
        fqreg.fqr("y ~ x + re(g)", each, 0.25).fit() for each in (data, data.sample(frac=1, random_state=0))
    )
    np.testing.assert_allclose(first.bse, second.bse, rtol=1e-4)
    np.testing.assert_allclose(first.fittedvalues, second.fittedvalues.sort_index(), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + z + C(g)", {}, "'z' is collinear with the levels of C"),
        ("y ~ x + re(g)", {"loss": "smooth"}, "More than 2000 need loss='check'"),
        ("y ~ x + C(g)", {"method": "optL"}, "More than 2000 need"),
        ("y ~ x + C(g, Sum)", {}, "takes no contrast"),
    ],
)
def test_unsupported_models_are_errors(formula, options, message):
    with pytest.raises(ValueError, match=message):
        fqreg.fqr(formula, make_panel(2100, 2)[0], **options).fit()


def test_naming_a_contrast_keeps_dense_columns_with_the_same_objective():
    rng = np.random.default_rng(0)
    data = {"y": rng.normal(size=1500), "x": rng.normal(size=1500), "g": np.arange(1500) % 260}
    absorbed, dense = (fqreg.fqr(f"y ~ x + {term}", data).fit() for term in ("C(g)", "C(g, Treatment)"))
    assert (len(absorbed.params), len(dense.params)) == (2, 261)
    assert absorbed.objective == pytest.approx(dense.objective, rel=1e-8)


def test_an_absorbed_factor_alone_gives_each_levels_median():
    rng, levels = np.random.default_rng(0), np.arange(300 * 21) % 300
    data = pd.DataFrame({"g": levels, "y": rng.normal(size=300)[levels] + rng.normal(size=len(levels))})
    fixed, random = (fqreg.fqr(f"y ~ {term} - 1", data).fit() for term in ("C(g)", "re(g)"))
    np.testing.assert_allclose(fixed.fittedvalues, data.groupby("g")["y"].transform("median"), atol=1e-6)
    assert np.mean(fixed.get_prediction(data).se_mean) == pytest.approx(np.sqrt(np.pi / 2 / 21), rel=0.15)
    assert 0.85 < random.fittedvalues.std() / fixed.fittedvalues.std() < 1
    assert "300 levels" in str(fixed.summary())
