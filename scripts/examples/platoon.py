"""Ten vehicles 10 m apart, each hearing the one ahead and the one behind (Zheng et al. 2016)."""

import covey
from covey import analysis, blocks, diagrams, shapes

PLACES = shapes.line(10, spacing=10, axes=1)


def platoon(gains):
    """0.5ȧ + a = −H(kp·ep + kv·ev + ka·ea). The leader drives 1 m/s faster than the others at the start."""
    return diagrams.formation(
        graph=covey.Graph.path(10, pinning={1: 1}),
        offsets=PLACES,
        plant=blocks.ThirdOrderVehicle(tau=0.5, p0=PLACES, v0=19),
        controller=blocks.ConsensusGain(gains),
        leader=blocks.ConstantLeader(v=20),
        disturbance=None,
    )


if __name__ == "__main__":
    for gains in ((1, 2, 1), (1, 0.2, 1)):
        rate = analysis.poles(platoon(gains)).real.max()
        run = covey.simulate(platoon(gains), T=400, dt=0.1)
        error = abs(run["p"] - run["leader_p"] - PLACES)[-500:].max()
        print(f"gains {gains}: largest real part {rate:+.6f}, up to {error:.2g} m out of place at the end")
