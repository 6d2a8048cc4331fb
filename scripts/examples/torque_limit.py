"""NN-RISE asks for 1,486 N·m. With anti-windup it forms the same formation on 100."""

import covey
from covey import blocks, diagrams, metrics

bd = diagrams.formation(actuator=blocks.Saturation(100))

if __name__ == "__main__":
    for label, params in (
        ("no limit", {"actuator.limit": float("inf")}),
        ("100 N·m", {}),
        ("100 N·m without anti-windup", {"controller.anti_windup": 0}),
    ):
        run = covey.simulate(bd, T=4, params=params)
        error = metrics.afe(run).sel(time=slice(3, 4)).mean()
        print(f"{label:28} formation error {error:.1e} rad, peak torque {metrics.peak_input(run):.0f} N·m")
