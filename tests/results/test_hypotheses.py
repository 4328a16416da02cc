import numpy as np
import pytest
from scipy import stats

import fqreg
from tests.reference import fit_model, make_data


def test_constraints_are_wald_tests(result):
    assert result.t_test("age = 0.02").pvalue == pytest.approx(
        2 * stats.norm.sf(abs(result.params["age"] - 0.02) / result.bse["age"])
    )
    names = ["g[T.b]", "g[T.c]"]
    statistic = result.params[names] @ np.linalg.solve(result.cov_params().loc[names, names], result.params[names])
    assert result.wald_test("g[T.b] = g[T.c] = 0").pvalue == pytest.approx(stats.chi2.sf(statistic, 2))
    with pytest.raises(ValueError, match="names in params"):
        result.t_test("height = 0")


def test_curve_tests_distinguish_shapes():
    shapes = {
        "zero": lambda t: 0 * t,
        "constant": lambda t: 0 * t + 3,
        "linear": lambda t: 6 * t,
        "wave": lambda t: 9 * np.sin(25 * t),
    }
    for height, beta in enumerate(shapes.values()):
        result = fit_model("y ~ f(X) + age", make_data(1000, 51, beta=beta))
        assert [result.test_curve(null=null).pvalue < 0.005 for null in list(shapes)[:3]] == [
            i < height for i in range(3)
        ]


def test_anova_needs_nested_fits_to_the_same_rows(data):
    small, large = fit_model("y ~ f(X)", data), fit_model("y ~ f(X) + age", data)
    assert fqreg.anova(small, large).pvalue < 1e-4
    assert fqreg.anova(large, fit_model("y ~ f(X) + s(age)", data)).hypothesis == "s(age) is linear"
    for other, message in [
        (small, "not nested"),
        (fit_model("y ~ f(X) + age + g", data, 0.5), "one tau"),
        (fit_model("y ~ f(X) + age + g", make_data(seed=1)), "same rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            fqreg.anova(large, other)
