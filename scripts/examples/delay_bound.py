"""Average consensus survives a delay τ if and only if τ < π/(2λmax) (Olfati-Saber and Murray 2004)."""

import numpy as np

import covey
from covey import analysis, blocks, diagrams

AGENTS = np.arange(10)
GRAPH = covey.Graph(abs(AGENTS[:, None] - AGENTS) <= 2)
STARTS = np.array([4, -3, 0, 7, 1, -5, 2, 9, -1, 6])


def consensus(coupling=None):
    """ẋ = −L·x(t − τ)"""
    plant, controller = blocks.SingleIntegrator(p0=STARTS), blocks.ConsensusPD(kp=1, kd=0)
    return diagrams.formation(
        GRAPH, None, plant, controller, leader=None, disturbance=None, coupling=coupling
    )


if __name__ == "__main__":
    print(f"π/(2λmax) = {np.pi / 2 / analysis.spectrum(GRAPH).real.max():.6f} s")
    print(f"delay margin = {analysis.margins(consensus()).delay_margin:.6f} s")
    for delay in (0.26, 0.272):
        run = covey.simulate(consensus(diagrams.Network(delay=delay)), T=200)
        distance = abs(run["p"].sel(time=slice(195, 200)) - STARTS.mean()).max()
        print(f"τ = {delay} s: the agents end up to {distance:.2g} from the mean of their starts")
