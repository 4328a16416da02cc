import json
from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm

import fqreg
from tests.reference import assert_same_fit, fit_model, make_data

ENGEL = json.loads((Path(__file__).parents[1] / "r" / "quantreg.json").read_text())["engel"]


class TestProcess:
    def test_engel_is_rqs(self):
        process = fqreg.fqr("foodexp ~ income", sm.datasets.engel.load_pandas().data, ENGEL["taus"]).fit()
        np.testing.assert_allclose(process.params, ENGEL["coefficients"], rtol=1e-8)

    @pytest.mark.parametrize("case", ENGEL["tests"])
    def test_engel_verdicts_are_anova_rqs(self, case):
        process = fqreg.fqr(case["formula"], sm.datasets.engel.load_pandas().data, case["taus"]).fit()
        assert (process.test_equal().pvalue < 0.05) == (case["pvalue"] < 0.05)

    def test_each_level_is_its_own_fit_on_one_sample(self, data, method):
        process = fit_model("y ~ f(X) + age", data, np.arange(0.1, 0.55, 0.2)[::-1], method)
        assert list(process.params.columns) == list(process) == [0.1, 0.3, 0.5]
        assert_same_fit(process[0.1 + 0.2], fit_model("y ~ f(X) + age", data, 0.3, method))
        assert len(process.plot().axes) == 3
        assert str(process.summary()).count("21 points") == 3
        with pytest.raises(KeyError, match=r"0\.1, 0\.3, 0\.5"):
            process[0.2]

    def test_predictions_never_cross(self, data, method):
        process = fit_model("y ~ f(X) + age", data, [0.4, 0.45, 0.5], method)
        new = {"X": data["X"] * 20, "age": data["age"]}
        separate = np.column_stack([process[tau].predict(new) for tau in process])
        assert (np.diff(separate) < 0).any()
        np.testing.assert_allclose(process.predict(new), np.sort(separate))

    @pytest.mark.parametrize(
        "options", [{}, {"loss": "smooth"}, {"groups": "block"}, {"method": "adaptive", "r": 2000}]
    )
    def test_equality_is_rejected_only_where_it_fails(self, options):
        data = {**make_data(4000, errors="heteroscedastic"), "block": np.arange(4000) // 8}
        process = fit_model("y ~ f(X) + age + g", data, [0.2, 0.5, 0.8], **options)
        assert process.test_equal("age").pvalue < 1e-6
        assert min(process.test_equal("X").pvalue, process.test_equal("g").pvalue) > 0.01
