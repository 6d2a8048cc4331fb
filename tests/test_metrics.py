import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import covey
from covey import metrics


def run_of(*series):
    """One agent for each series, with one state and one input."""
    data = np.transpose(series)[..., None].astype(float)
    signals = {
        "error": (("time", "agent", "state"), data),
        "u": (("time", "agent", "input"), data, {"units": "N"}),
    }
    return xr.Dataset(signals, {"time": 0.5 * np.arange(len(data))})


@pytest.mark.parametrize(
    ("series", "expected"),
    [([1, 0, -1, 0.05], 1.5), ([0, 0, 0, 0], 0), ([0, 0, 0, 1], np.inf), ([0, 0, np.nan, np.nan], np.inf)],
)
def test_consensus_time_is_when_the_last_agent_enters_for_good(series, expected):
    assert metrics.consensus_time(run_of(series, [0, 0, 0, 0])).item() == expected


def test_energy_peak_and_mse_of_a_short_run():
    run = run_of([1, -2, 3], [0, 1, 1])
    assert metrics.input_energy(run) == 0.5 * (1 + 4 + 1)
    assert metrics.input_energy(run).units == "(N)²·s"
    assert metrics.peak_input(run) == 3
    assert_allclose(metrics.mse(run)[:, 0], [14 / 3, 2 / 3])
    assert_allclose(metrics.mse(run, "final")[:, 0], [29 / 3, 1 / 3])


@pytest.mark.parametrize(
    "metric", [metrics.consensus_time, metrics.mse, metrics.input_energy, metrics.peak_input, metrics.aci]
)
def test_a_sweep_gives_the_metric_of_each_run(metric):
    runs = [
        run_of([1, 1, 0], [2, 0, 0]),
        run_of([3, 0, 0], [0, 0, 0]),
        run_of([1, np.nan, np.nan], [1, 1, 1]),
    ]
    swept = metric(xr.concat([xr.concat(runs, "seed")] * 2, "plant.x0"))
    assert swept.dims[:2] == ("plant.x0", "seed")
    assert_array_equal(swept[1], [metric(run) for run in runs])
    assert not np.isfinite(swept[1, 2]).all()


def test_a_missing_signal_is_named():
    with pytest.raises(covey.ModelError, match=r"record=\['error'\]"):
        metrics.mse(run_of([1, 2]).drop_vars("error"))
