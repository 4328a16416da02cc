import numpy as np
import pandas as pd
import pytest

from tests.reference import fit_model, make_wide_frame


class TestPredict:
    def test_rows_keep_their_places(self, result, data):
        new = make_wide_frame(data)[:5].set_axis(list("vwxyz")).drop(columns="y").iloc[:, ::-1]
        new.loc["w", "X_0.5"] = new.loc["y", "g"] = np.nan
        expected = result.fittedvalues[:5].set_axis(new.index).mask(new.isna().any(axis=1))
        pd.testing.assert_series_equal(result.predict(new), expected)
        assert result.predict(new.loc["x"]).to_dict() == pytest.approx({"x": expected["x"]})
        assert result.predict(new[:0]).empty
        assert result.predict(new.loc[["w"]]).isna().all()

    @pytest.mark.parametrize("points", [11, 21, 401])
    def test_finer_and_coarser_grids(self, data, method, points):
        t = np.linspace(0, 1, points)
        for container in (dict, make_wide_frame):
            result = fit_model("y ~ f(X) - 1", container(data), method=method)
            integrand = np.cos(t) * result.beta(t=t)["estimate"].to_numpy()
            expected = np.sum(integrand[1:] + integrand[:-1]) / 2 / (points - 1)
            assert result.predict(container({"X": np.cos(t)[None]}))[0] == pytest.approx(expected)

    def test_uncovered_grids_and_unseen_levels_name_the_term(self, result, data):
        new = make_wide_frame(data)[:5]
        for bad, message in [
            (new.drop(columns="X_1"), r"f\(X, k=9\).*does not cover"),
            (new.assign(X_2=0.0), "same units"),
            (new[["X_0", "X_1", "age", "g"]], "only 2"),
            (new.assign(g="d"), "g has the level 'd'"),
            (new.drop(columns="age"), "needs 'age'"),
            (new.assign(**{"X_0.5": np.inf}), "'X_0.5' has an infinite"),
            ({**data, "X": data["X"][:, :10]}, "no grid"),
        ]:
            with pytest.raises(ValueError, match=message):
                result.predict(bad)


@pytest.mark.parametrize("formula", ["y ~ f(X) + g", "y ~ f(X):g + g", "y ~ f(X) + g + np.log(age)"])
def test_a_new_curve_with_a_gap_gives_nan_whatever_else_its_row_holds(data, formula):
    result = fit_model(formula, data)
    new = {"X": data["X"][:4].copy(), "g": [*data["g"][:3], "unseen"], "age": np.r_[data["age"][:3], 0]}
    new["X"][3, 0] = np.nan
    for predicted in (result.predict(new), result.get_prediction(new).predicted_mean):
        np.testing.assert_allclose(predicted, [*result.fittedvalues[:3], np.nan])
    new["X"][1, 5] = np.inf
    with pytest.raises(ValueError, match="infinite value at row position 1"):
        result.predict(new)
