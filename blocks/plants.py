"""Teams of agents."""

import jax.numpy as jnp

from covey.component import Array
from covey.parameters import parameter
from covey.plant import PlantBlock


class TwoLinkArm(PlantBlock):
    """Planar arms with a point mass at the end of each link: M(q)q̈ + C(q, q̇) + G(q) + w = u (78).

    p holds the two joint angles in rad, and u the torques in N·m.
    """

    axes = 2
    units = {"p": "rad", "v": "rad/s", "u": "N·m"}
    m1: Array = parameter(0.8, "mass at the end of the first link", "kg", per_agent=True, above=0)
    m2: Array = parameter(1.7, "mass at the end of the second link", "kg", per_agent=True, above=0)
    l1: Array = parameter(1.0, "length of the first link", "m", per_agent=True, above=0)
    l2: Array = parameter(1.0, "length of the second link", "m", per_agent=True, above=0)
    g: Array = parameter(9.8, "gravity", "m/s²", per_agent=True)

    def acceleration(self, p: Array, v: Array, u: Array, w: Array) -> Array:
        cross, M22 = self.m2 * self.l1 * self.l2, self.m2 * self.l2**2
        M12 = M22 + cross * jnp.cos(p[1])
        M11 = (self.m1 + self.m2) * self.l1**2 + 2 * M12 - M22
        spin = cross * jnp.sin(p[1])
        G2 = self.g * self.m2 * self.l2 * jnp.cos(p[0] + p[1])
        G1 = self.g * (self.m1 + self.m2) * self.l1 * jnp.cos(p[0]) + G2
        torque1 = u[0] - w[0] + spin * (2 * v[0] + v[1]) * v[1] - G1
        torque2 = u[1] - w[1] - spin * v[0] ** 2 - G2
        return jnp.stack([M22 * torque1 - M12 * torque2, M11 * torque2 - M12 * torque1]) / (
            M11 * M22 - M12**2
        )
