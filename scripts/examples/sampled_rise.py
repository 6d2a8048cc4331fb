"""NN-RISE on a digital controller. Its fastest pole, near −5,000 rad/s, sets the sample rate."""

import covey
from covey import diagrams, metrics


def formation_error(period):
    """The mean over the last half second of three."""
    run = covey.simulate(diagrams.formation(period=period), T=3)
    return float(metrics.afe(run).sel(time=slice(2.5, 3)).mean())


if __name__ == "__main__":
    for period in (0.0002, 0.001):
        try:
            print(f"{1 / period:.0f} Hz: formation error {formation_error(period):.1e} rad")
        except covey.SimulationError as error:
            print(f"{1 / period:.0f} Hz: {error}")
