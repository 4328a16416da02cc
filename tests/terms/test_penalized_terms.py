import numpy as np
import pandas as pd
import pytest

from tests.reference import fit_model, make_data, solve_with_clarabel


def test_tensor_product_recovers_a_surface_with_a_lambda_for_each_margin():
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.uniform(-1, 1, (1000, 2)), columns=["a", "b"])
    truth = np.sin(3 * data.a) * (1 + data.b)
    result = fit_model("y ~ te(a, b)", data.assign(y=truth + 0.3 * rng.normal(size=1000)), 0.5)
    band = result.get_prediction().summary_frame()
    assert np.mean((band["mean"] - truth) ** 2) < 0.005
    assert truth.between(band["mean_ci_lower"], band["mean_ci_upper"]).mean() > 0.9
    assert result.lam["te(a, b)[b]"] > 10 * result.lam["te(a, b)[a]"]
    assert result.plot().axes[0].get_xlabel() == "a"


def test_a_cyclic_smooth_repeats(data):
    band = fit_model("y ~ s(age, periodic=True, domain=(20, 80))", data).beta(t=[20, 80, 30, 90])["estimate"]
    np.testing.assert_allclose(band[[0, 2]], band[[1, 3]])


def test_random_effects_minimize_the_ridge_objective(data):
    data["site"] = np.arange(600) % 30
    result = fit_model("y ~ age + re(site, lam=2)", data)
    design = np.column_stack([np.ones(600), data["age"], np.eye(30)[data["site"]]])
    expected = solve_with_clarabel(design, data["y"], 0.3, root=np.sqrt(2) * np.eye(32)[2:])
    assert result.objective == pytest.approx(expected, rel=1e-8)
    assert result.predict({"age": [50], "site": [99]}).item() == pytest.approx(result.params[:2] @ [1, 50])


def test_random_intercepts_and_slopes_are_recovered_with_their_variances():
    rng, site = np.random.default_rng(0), np.arange(1500) % 60
    intercepts, slopes, x = 2 * rng.normal(size=60), rng.normal(size=60), rng.normal(size=1500)
    data = {"y": intercepts[site] + slopes[site] * x + rng.normal(size=1500), "x": x, "site": site}
    result = fit_model("y ~ x + re(site) + re(site):x", data, 0.5)
    for (label, table), truth in zip(result.random_effects.groupby("term"), (intercepts, slopes), strict=True):
        assert np.mean(np.abs(table["estimate"] - truth) < 1.96 * table["se"]) > 0.88
        deviation = float(str(result.summary()).split(f"SD of {label}: ")[1].split()[0])
        assert deviation == pytest.approx(truth.std(), rel=0.2)


def test_select_removes_null_curves_and_keeps_real_ones():
    null_edfs = []
    for seed in range(3):
        data = make_data(1000, points=12, seed=seed)
        data |= {
            f"Z{letter}": make_data(1000, points=12, seed=100 + 10 * seed + index)["X"]
            for index, letter in enumerate("abcdefgh")
        }
        edf = fit_model("y ~ . - g", data, 0.5, select=True).edf
        assert edf["X"] > 3
        null_edfs += edf.drop("X").tolist()
    assert np.mean(np.array(null_edfs) < 0.5) >= 0.9
