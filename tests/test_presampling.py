import pytest

import fqreg
from tests.reference import assert_same_fit, fit_model, make_data, make_wide_frame


class TestSampleDrawnEarlier:
    @pytest.fixture
    def frame(self):
        return make_wide_frame(make_data(2000)).set_axis([f"id{i}" for i in range(2000)])

    @pytest.mark.parametrize("method", ["uniform", "optL"])
    def test_it_needs_only_the_sampled_responses(self, frame, method):
        drawn = fqreg.subsample("~ f(X) + age", frame.drop(columns="y"), 300, method, seed=1)
        measured = frame.assign(y=frame.y[drawn.rows])
        expected = fit_model("y ~ f(X) + age", frame, method=method)
        for data in (measured, measured.sample(frac=1, random_state=0), measured.loc[drawn.rows]):
            result = fqreg.fqr("y ~ f(X) + age", data, 0.3, sample=drawn).fit()
            assert_same_fit(result, expected)
            assert result.fittedvalues.notna().all()
            assert result.resid.count() == len(drawn.rows)

    def test_a_missing_response_raises(self, frame):
        drawn = fqreg.subsample("~ f(X)", frame, 300, seed=1)
        with pytest.raises(ValueError, match=f"missing response.*{drawn.rows[0]}"):
            fqreg.fqr("y ~ f(X)", frame.assign(y=frame.y[drawn.rows[1:]]), sample=drawn)
        with pytest.raises(ValueError, match="not in the data's index"):
            fqreg.fqr("y ~ f(X)", frame.reset_index(), sample=drawn)
        with pytest.raises(ValueError, match="drawn from other rows"):
            fqreg.fqr("y ~ f(X)", frame[::-1].set_axis(frame.index), sample=drawn)

    def test_methods_that_need_a_response_raise(self, frame):
        with pytest.raises(ValueError, match="'uniform', 'optL'; got 'optA'"):
            fqreg.subsample("~ f(X)", frame, 300, "optA")
