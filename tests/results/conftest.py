import pytest

from tests.reference import fit_model, make_wide_frame


@pytest.fixture
def result(data, method):
    return fit_model("y ~ f(X, k=9) + age + g", make_wide_frame(data), method=method)
