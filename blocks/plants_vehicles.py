"""Plants with more states than a position and a velocity."""

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Port
from covey.core.parameters import parameter
from covey.layout import per_entry
from covey.modeling.plant import AgentsBlock

PER_AXIS = ("agent", "axis")


class ThirdOrderVehicle(AgentsBlock):
    """ṗ = v, v̇ = a, τȧ + a = u + w: a vehicle whose drive lags its command."""

    outputs = {"x": Port("[p, v, a]", ("agent", "state"))}
    states = {
        "p": Port("position", PER_AXIS),
        "v": Port("velocity", PER_AXIS),
        "a": Port("acceleration", PER_AXIS),
    }
    order = 3
    tau: Array = parameter(0.5, "the drive's time constant", "s", per_agent=True, above=0)
    v0: Array = parameter(0.0, "start velocities")
    a0: Array = parameter(0.0, "start accelerations")

    def initial(self) -> tuple[Array, ...]:
        p = self.start_positions()
        return p, *self.like(p, v0=self.v0, a0=self.a0)

    def derivative(self, v: Array, a: Array, u: Array, w: Array) -> tuple[Array, ...]:
        return v, a, (sum(self.like(a, u=u, w=w)) - a) / self.tau

    def observe(self, p: Array, v: Array, a: Array) -> Array:
        return jnp.concatenate([p, v, a], axis=1)


@jax.jit
def _cos_sin(angles: Array) -> tuple[Array, Array]:
    """XLA takes these for cheap, and computes them anew for each use unless a loop gives them."""
    halves = jnp.pad(angles.ravel(), (0, angles.size % 2)).reshape(2, -1)
    both = jax.lax.map(lambda half: (jnp.cos(half), jnp.sin(half)), halves)
    cos, sin = (values.ravel()[: angles.size].reshape(angles.shape) for values in both)
    return cos, sin


def _body_axes(heading: Array) -> tuple[Array, Array]:
    cos, sin = _cos_sin(heading)
    return jnp.concatenate([cos, sin], axis=1), jnp.concatenate([-sin, cos], axis=1)


class Unicycle(AgentsBlock):
    """Wheeled robots, ṙ = s·(cos θ, sin θ) and θ̇ = ω, steered by a hand point p = r + ℓ·(cos θ, sin θ).

    The drive sets ṡ and ω̇ so that p̈ = u + w. The heading follows as a trailer's does.
    """

    states = {
        "axle": Port("the middle r of the axle", PER_AXIS, "m"),
        "heading": Port("θ", ("agent",), "rad"),
        "speed": Port("s, along the heading", ("agent",), "m/s"),
        "turn_rate": Port("ω", ("agent",), "rad/s"),
    }
    axes = 2
    hand: Array = parameter(0.2, "how far the hand point is ahead of the axle", "m", per_agent=True, above=0)
    heading0: Array = parameter(0.0, "start heading", "rad", per_agent=True)
    speed0: Array = parameter(0.0, "start speed", "m/s", per_agent=True)

    def initial(self) -> tuple[Array, ...]:
        p = self.start_positions()
        heading, speed, turn_rate = self.like(
            p[:, :1], heading0=self.heading0, speed0=self.speed0, at_rest=np.zeros(())
        )
        return p - self.hand * _body_axes(heading)[0], heading, speed, turn_rate

    def derivative(
        self, heading: Array, speed: Array, turn_rate: Array, u: Array, w: Array
    ) -> tuple[Array, ...]:
        ahead, left = _body_axes(heading)
        wanted = sum(self.like(ahead, u=u, w=w))
        along, across = ((wanted * axis).sum(axis=1, keepdims=True) for axis in (ahead, left))
        return (
            speed * ahead,
            turn_rate,
            along + self.hand * turn_rate**2,
            (across - speed * turn_rate) / self.hand,
        )

    def observe(self, axle: Array, heading: Array, speed: Array, turn_rate: Array) -> Array:
        ahead, left = _body_axes(heading)
        return jnp.concatenate(
            [axle + self.hand * ahead, speed * ahead + self.hand * turn_rate * left], axis=1
        )


class Quadrotor(AgentsBlock):
    """p̈ = T·(cos φ sin θ, −sin φ, cos φ cos θ) − (0, 0, g) − drag·ṗ + w, with z up and the yaw held at zero.

    u is the wanted acceleration. The thrust per mass T holds its vertical part, and an attitude loop
    turns the roll φ and the pitch θ towards u + (0, 0, g): φ̈ = ω²(φ_wanted − φ) − 2ζωφ̇.
    """

    states = {
        "p": Port("position", PER_AXIS, "m"),
        "v": Port("velocity", PER_AXIS, "m/s"),
        "tilt": Port("roll and pitch", ("agent", "angle"), "rad"),
        "tilt_rate": Port("their rates", ("agent", "angle"), "rad/s"),
    }
    axes = 3
    bandwidth: Array = parameter(20.0, "ω of the attitude loop", "rad/s", per_agent=True, above=0)
    damping: Array = parameter(0.9, "ζ of the attitude loop", per_agent=True, above=0)
    max_tilt: Array = parameter(
        0.6, "the largest roll or pitch asked for", "rad", per_agent=True, above=0, at_most=1.5
    )
    max_thrust: Array = parameter(
        25.0, "the largest thrust per mass", "m/s²", per_agent=True, above=0, finite=False
    )
    drag: Array = parameter(0.0, "linear drag per mass", "1/s", per_entry=True, at_least=0)
    g: Array = parameter(9.81, "gravity", "m/s²", per_agent=True, above=0)
    v0: Array = parameter(0.0, "start velocities")

    def initial(self) -> tuple[Array, ...]:
        p = self.start_positions()
        return p, *self.like(p, v0=self.v0), jnp.zeros((len(p), 2)), jnp.zeros((len(p), 2))

    def derivative(self, v: Array, tilt: Array, tilt_rate: Array, u: Array, w: Array) -> tuple[Array, ...]:
        u, w = self.like(v, u=u, w=w)
        gravity = self.g * jnp.array([0.0, 0.0, 1.0])
        x, y, z = jnp.split(u + gravity, 3, axis=1)
        upright = jnp.maximum(z, 0.01 * self.g)  # rotors cannot pull down, so it never turns over
        wanted = jnp.concatenate(
            [jnp.arctan2(-y, jnp.sqrt(x**2 + upright**2)), jnp.arctan2(x, upright)], axis=1
        )
        (cos_roll, cos_pitch), (sin_roll, sin_pitch) = (jnp.split(f, 2, axis=1) for f in _cos_sin(tilt))
        up = jnp.concatenate([cos_roll * sin_pitch, -sin_roll, cos_roll * cos_pitch], axis=1)
        thrust = jnp.clip(z / up[:, 2:], 0.0, self.max_thrust)
        lean = jnp.clip(wanted, -self.max_tilt, self.max_tilt) - tilt
        turning = self.bandwidth * (self.bandwidth * lean - 2 * self.damping * tilt_rate)
        return v, thrust * up - gravity - per_entry(self, "drag", v) * v + w, tilt_rate, turning

    def observe(self, p: Array, v: Array) -> Array:
        return jnp.concatenate([p, v], axis=1)
