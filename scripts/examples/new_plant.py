"""A plant of your own, under three controllers."""

import jax.numpy as jnp

import covey
from covey import blocks, diagrams, metrics


class Boat(covey.PlantBlock):
    """m·v̇ = u + w − drag·|v − current|·(v − current), in a whirl around the origin."""

    axes = 2
    units = {"p": "m", "v": "m/s", "u": "N"}
    mass = covey.parameter(3.0, "mass", "kg", per_agent=True, above=0)
    drag = covey.parameter(0.8, "quadratic drag", "kg/m", at_least=0)
    whirl = covey.parameter(0.5, "angular speed of the current", "rad/s")

    def acceleration(self, p, v, u, w):
        relative = v - self.whirl * jnp.array([-p[1], p[0]])
        return (u + w - self.drag * jnp.linalg.norm(relative) * relative) / self.mass


if __name__ == "__main__":
    bd = diagrams.formation(plant=Boat(mass=[3, 3, 4, 2, 5]))
    for controller in (
        blocks.ConsensusPID(kp=300, ki=300, kd=100),
        diagrams.SlidingMode(gain=30, k=20),
        diagrams.NeuralRise(),
    ):
        run = covey.simulate(bd.replace("controller", controller), T=20)
        error = metrics.afe(run).sel(time=slice(10, 20)).mean()
        print(
            f"{controller.title:12} formation error {error:.1e} m, peak force {metrics.peak_input(run):.0f} N"
        )
