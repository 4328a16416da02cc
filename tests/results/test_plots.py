import matplotlib.pyplot as plt
import numpy as np


def test_plot_draws_the_estimate_on_given_axes(result):
    figure, axes = plt.subplots()
    assert result.plot(ax=axes, color="red") is figure
    t, estimate = axes.lines[0].get_data()
    np.testing.assert_allclose(estimate, result.beta(t=t)["estimate"])
    assert list(axes.lines[1].get_ydata()) == [0, 0]
    assert len(axes.collections) == 1


def test_diagnostics_show_the_share_below_the_fit(result, data):
    panels = {axes.get_xlabel(): axes for axes in result.plot_diagnostics().axes}
    is_below, is_interpolated = result.resid < -1e-8, result.resid.abs() <= 1e-8
    below = is_below + is_interpolated * np.clip((0.3 - is_below.mean()) / is_interpolated.mean(), 0, 1)
    np.testing.assert_allclose(panels["g"].lines[1].get_ydata(), below.groupby(data["g"]).mean())
    assert ("1 / (n × probability)" in panels) == (result.subsample is not None)
