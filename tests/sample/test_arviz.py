"""ArviZ opens result.nc as it is."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib import pyplot

pytestmark = pytest.mark.thorough


# ArviZ 0.23 announces its successor, and calls what Matplotlib has deprecated.
@pytest.mark.filterwarnings(r"ignore:\s*ArviZ is undergoing:FutureWarning")
@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")
def test_arviz_opens_summarises_and_plots_the_draws(fitted):
    import arviz

    draws = arviz.from_netcdf(Path(fitted.config["out"]) / "result.nc")
    summary = arviz.summary(draws, round_to="none")
    means = [each["mean"] for each in fitted.predictions]
    assert np.allclose(draws.predictions["prediction"].mean(["chain", "draw"]), means, rtol=0.02)
    assert summary.index[:3].tolist() == ["loss", "weight_norm", "prediction[0]"]
    assert summary["r_hat"].max() < 1.05
    assert draws.sample_stats["diverging"].dtype == bool
    arviz.plot_trace(draws)
    assert pyplot.gcf().axes[0].lines
    pyplot.close("all")


def test_the_figure_shows_each_prediction_and_each_chain(fitted):
    predictions, trace = fitted.plot().figure.axes
    means = [each["mean"] for each in fitted.predictions]
    assert predictions.lines[-1].get_ydata().tolist() == means
    assert len(trace.lines) == 8
    pyplot.close("all")
