import numpy as np

import fqreg
from fqreg.rows import progress
from tests.reference import fit_model, make_data, make_row_source


def test_blocks_agree_with_the_whole_matrix():
    rng = np.random.default_rng(0)
    design, first, second = rng.normal(size=(70_001, 4)), rng.normal(size=(4, 3)), rng.normal(size=(3, 2))
    rows, whole = (
        make_row_source(design, design[:, 0]).multiply_design(first).multiply_design(second),
        design @ first @ second,
    )
    assert len(rows.map_blocks(len)) > 2
    np.testing.assert_allclose(rows.sum_arrays(lambda block: block.design.sum(axis=0)), whole.sum(axis=0))
    positions = np.array([0, 5, 35_000, 70_000])
    for taken in (rows.take_rows(positions), rows.cache_design().take_rows(positions)):
        np.testing.assert_array_equal(taken.row_indices, positions)
        np.testing.assert_allclose(taken.design, whole[positions])
        np.testing.assert_allclose(taken.row_norms, np.linalg.norm(whole[positions], axis=1))


def test_progress_shows_only_for_long_work_in_a_terminal(data, capsys, monkeypatch):
    model = fqreg.fqr("y ~ f(X)", data)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    model.fit()
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    model.fit()
    assert "fqreg" in capsys.readouterr().err
    model.fit(progress=False)
    monkeypatch.setattr(progress, "DELAY_SECONDS", 1000)
    model.fit()
    assert capsys.readouterr().err == ""


def test_fitted_values_from_the_stored_design_equal_predictions():
    data = make_data(70_000)
    data["X"][::7, 3], data["shift"] = np.nan, np.arange(70_000) % 5
    result = fit_model("y ~ f(X) + g + offset(shift)", data)
    expected = result.predict(data)
    assert expected.isna().sum() == 10_000
    np.testing.assert_allclose(result.fittedvalues, expected, atol=1e-10)
    np.testing.assert_allclose(result.resid, data["y"] - expected, atol=1e-10)
