import numpy as np
from statsmodels.iolib.summary import Summary
from statsmodels.iolib.summary2 import summary_col

from tests.reference import fit_model


def test_summary_reports_the_fit_without_spline_coefficients(result):
    summary = result.summary()
    assert isinstance(summary, Summary)
    for text in (str(summary), summary.as_html(), summary.as_latex(), summary.as_csv(), result._repr_html_()):
        assert f"{result.params['age']:#.4g}" in text
        assert "21 points on" in text
        assert "X[0]" not in text
    assert max(map(len, str(summary).splitlines())) == 78
    assert f"{result.params['age']:.4f}" in str(summary_col([result, result], stars=True))


def test_names_stay_text(data):
    name = r"a_b<c>&%$\bad$"
    result = fit_model(
        f"y ~ f(Q({name!r})) + g", {**data, name: data["X"], "g": np.where(data["g"] == "a", "$", "<i>$^_{")}
    )
    html, latex = result.summary().as_html(), result.summary().as_latex()
    assert "<c>" not in html
    assert "<i>" not in html
    assert "a_b&lt;c&gt;&amp;%" in html
    assert r"a\_b$<$c$>$\&\%\$\textbackslash{}bad\$" in latex
    for figure in (result.plot(), result.plot_diagnostics()):
        figure.canvas.draw()
    assert name in result.plot().axes[0].get_title("left")


def test_a_wide_models_rows_have_their_own_terms_pvalues():
    rng = np.random.default_rng(0)
    data = {f"X{index}": rng.normal(size=(400, 50)).cumsum(axis=1) for index in range(7)}
    formula = "y ~ " + " + ".join(f"f({name}, k=45)" for name in data)
    result = fit_model(formula, {**data, "y": data["X3"].mean(axis=1) + rng.normal(size=400)})
    actual = [float(row[-1].lstrip("< ")) for row in result.summary().tables[-1].data[1:]]
    np.testing.assert_allclose(actual, [result.test_curve(name).pvalue for name in data], atol=2e-3)
