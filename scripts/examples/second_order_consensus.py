"""Double integrators on a directed graph agree only with enough damping (Yu, Chen and Cao 2010)."""

import covey
from covey import analysis, blocks, diagrams

GRAPH = covey.Graph.from_laplacian([[1, 0, -1, 0], [-1, 1, 0, 0], [0, -1, 1, 0], [-1, 0, 0, 1]])


def consensus(beta, delay=None):
    """ẍ = −Lx − βLẋ, with both terms delayed."""
    plant = blocks.DoubleIntegrator(p0=[1, -1, 2, 0], v0=[0, 0.5, -0.5, 1])
    controller, network = blocks.ConsensusPD(kp=1, kd=beta), diagrams.Network(delay=delay)
    return diagrams.formation(GRAPH, None, plant, controller, leader=None, disturbance=None, coupling=network)


def growth(bd):
    """The disagreement at the end of a run over that at its start."""
    e = abs(covey.simulate(bd, T=400, dt=0.1)["e"])
    return float(e[-100:].max() / e[:100].max())


if __name__ == "__main__":
    for beta in (0.4, 0.415):
        rate = analysis.stability(consensus(beta)).growth
        print(f"β = {beta}: largest real part {rate:+.6f}, disagreement × {growth(consensus(beta)):.2g}")
    print(f"β = 1: delay margin {analysis.margins(consensus(1)).delay_margin:.6f} s")
    for delay in (0.285, 0.3):
        print(f"β = 1, τ = {delay} s: disagreement × {growth(consensus(1, delay)):.2g}")
