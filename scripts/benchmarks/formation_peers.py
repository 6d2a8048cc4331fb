"""The formation loop as a careful user would write it without covey: one flat, vectorised right-hand side.

Run as a script, this is the bdsim program against which whole processes are timed.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

SHAPES = ((11, 10), (11, 22), (23, 2))
RTOL = 2e-6  # the loosest of the ladder at which SciPy's RK23 is accurate enough


class Scenario(NamedTuple):
    """Agent i hears agent heard[i, j] with weight weights[i, j]."""

    heard: np.ndarray
    weights: np.ndarray
    pinning: np.ndarray
    starts: np.ndarray

    @property
    def offsets(self) -> np.ndarray:
        return polygon(len(self.pinning))

    @property
    def network(self) -> list[np.ndarray]:
        def layer(number: int, rows: int, columns: int) -> np.ndarray:
            i, r, c = np.ogrid[1 : len(self.pinning) + 1, 1 : rows + 1, 1 : columns + 1]
            return 0.1 * np.sin(number + 1.3 * i + 0.7 * r * c + 2.1 * r)

        return [layer(number, *shape) for number, shape in enumerate(SHAPES, 1)]


class Gains(NamedTuple):
    k1: Any = 4.0
    k2: Any = 37.5
    k3: Any = 380.0
    k4: Any = 2.0
    rate: Any = 0.05


def polygon(agents: int) -> np.ndarray:
    angles = 2 * np.pi * np.arange(agents) / agents
    return np.column_stack([-np.sin(angles), np.cos(angles)])


def paper() -> Scenario:
    heard = np.array([[4, 0], [0, 0], [0, 1], [2, 4], [2, 0]])
    weights = np.array([[1.0, 0], [1, 0], [1, 1], [1, 1], [1, 0]])
    starts = np.array([(2.1, 0), (0, 2.5), (-1.1, 2), (-1.8, 0.7), (-1, -1.7)])
    return Scenario(heard, weights, np.eye(5)[0], starts)


def large(kind: str, agents: int) -> Scenario:
    """The ring scenario, or the same team on a grid or a random graph."""
    i, side = np.arange(agents), round(agents**0.5)
    heard, weights = {
        "ring": (i[:, None] + [-1, 1], [1.0, 0.5]),
        "grid": (i[:, None] + [-1, 1, -side, side], [0.5, 0.25, 0.5, 0.25]),
        "random": (
            np.column_stack([i - 1, np.random.default_rng(0).integers(agents, size=(agents, 3))]),
            [0.375] * 4,
        ),
    }[kind]
    starts = np.array([1, -1]) + polygon(agents) + 0.5 * np.column_stack([np.sin(i), np.cos(2 * i)])
    return Scenario(heard % agents, np.tile(weights, (agents, 1)), 1.0 * (i % 2 == 0), starts)


def model(scenario: Scenario, gains: Gains, xp: Any = np) -> tuple[Callable[..., Any], Any]:
    """The right-hand side f(t, y) and y(0), on a tuple of arrays that starts with the positions."""
    N, offsets, (k1, k2, k3, k4, rate) = len(scenario.pinning), scenario.offsets, gains
    diagonal = (scenario.weights.sum(axis=1) + scenario.pinning)[:, None]
    one, zero, mu = np.ones((N, 1)), np.zeros((N, 1)), np.array([0.2, 0.3])

    def filtered(p: Any, v: Any, leader_p: Any, leader_v: Any) -> Any:
        own = v - leader_v + k1 * (p - leader_p - offsets)
        return diagonal * own - (scenario.weights[:, :, None] * own[scenario.heard]).sum(axis=1)

    def times(row: Any, matrix: Any) -> Any:
        return (row[:, None, :] @ matrix)[:, 0]

    def f(t: Any, y: Any) -> Any:
        p, v, integral, grown, leader_p, leader_v, V, Z, W = y
        zeta = filtered(p, v, leader_p, leader_v)
        size = abs(zeta).sum(axis=1, keepdims=True)
        kappa = size + grown
        norms = [xp.sqrt((m * m).reshape(N, -1) @ np.ones((m[0].size, 1))) for m in (V, Z, W)]
        X = xp.concatenate([one, p, v, zeta, *norms, kappa], axis=1)
        a2 = times(X, V)
        s2 = 1 / (1 + xp.exp(-a2))
        sigma2, slope2 = xp.concatenate([one, s2], axis=1), s2 * (1 - s2)
        a1 = times(sigma2, Z)
        s1 = 1 / (1 + xp.exp(-a1))
        sigma1, slope1 = xp.concatenate([one, s1], axis=1), s1 * (1 - s1)
        shift2 = xp.concatenate([zero, slope2 * a2], axis=1)
        shift1 = xp.concatenate([zero, slope1 * (a1 + times(shift2, Z))], axis=1)
        back0 = rate * k2 * zeta
        back1 = (W @ back0[:, :, None])[:, 1:, 0] * slope1
        back2 = (Z @ back1[:, :, None])[:, 1:, 0] * slope2
        leak = rate * size[:, :, None]
        dV = X[:, :, None] * back2[:, None] - leak * V
        dZ = (sigma2 - shift2)[:, :, None] * back1[:, None] - leak * Z
        dW = (sigma1 - shift1)[:, :, None] * back0[:, None] - leak * W

        u = integral - (k3 + k4) * zeta
        c, s, tip = xp.cos(p[:, 1]), 1.7 * xp.sin(p[:, 1]), 9.8 * 1.7 * xp.cos(p[:, 0] + p[:, 1])
        r1 = (
            u[:, 0]
            + 0.12 * xp.cos(t)
            + s * (2 * v[:, 0] + v[:, 1]) * v[:, 1]
            - 9.8 * 2.5 * xp.cos(p[:, 0])
            - tip
        )
        r2 = u[:, 1] - 0.1 * xp.sin(t) - s * v[:, 0] ** 2 - tip
        M11, M12 = 4.2 + 3.4 * c, 1.7 + 1.7 * c
        dv = xp.stack([1.7 * r1 - M12 * r2, M11 * r2 - M12 * r1], axis=1) / (1.7 * M11 - M12**2)[:, None]
        d_integral = -times(sigma1, W) - k2 * (k3 + k4) * zeta - kappa * xp.sign(zeta)
        d_leader = -leader_p + mu * (1 - leader_p**2) * leader_v
        return v, dv, d_integral, k2 * size * (size > 0.005), leader_v, d_leader, dV, dZ, dW

    p, v, leader = xp.asarray(scenario.starts), np.zeros((N, 2)), np.array([1.0, -1.0])
    zeta = filtered(p, v, leader, 0.0)
    grown = -abs(zeta).sum(axis=1, keepdims=True)
    return f, (p, v, (k3 + k4) * zeta, grown, leader, np.zeros(2), *scenario.network)


def flat_model(scenario: Scenario, gains: Gains, xp: Any = np) -> tuple[Callable[..., Any], Any]:
    """The same on one vector."""
    f, start = model(scenario, gains, xp)
    ends = np.cumsum([part.size for part in start])
    pieces = [(slice(end - part.size, end), part.shape) for end, part in zip(ends, start, strict=True)]

    def flat(parts: Any) -> Any:
        return xp.concatenate([part.ravel() for part in parts])

    return lambda t, y: flat(f(t, [y[span].reshape(shape) for span, shape in pieces])), flat(start)


def diffrax_program(
    scenario: Scenario, T: float, solver: str, flat: bool = True
) -> Callable[[Gains, float], Any]:
    """From gains and rtol to positions every 0.01 s, not yet jitted. PI control suits a stability limit."""
    import diffrax
    import jax.numpy as jnp

    def positions(gains: Gains, rtol: float) -> Any:
        f, y0 = (flat_model if flat else model)(scenario, gains, jnp)
        times = jnp.linspace(0, T, round(T / 0.01) + 1)
        first = (lambda y: y[: scenario.starts.size].reshape(-1, 2)) if flat else (lambda y: y[0])
        return diffrax.diffeqsolve(
            diffrax.ODETerm(lambda t, y, args: f(t, y)),
            getattr(diffrax, solver)(),
            0.0,
            T,
            1e-6,
            y0,
            saveat=diffrax.SaveAt(ts=times, fn=lambda t, y, args: first(y)),
            stepsize_controller=diffrax.PIDController(rtol, rtol / 100, pcoeff=0.3, icoeff=0.4),
            adjoint=diffrax.ForwardMode(),
            max_steps=None,
            throw=False,
        ).ys

    return positions


def bdsim_positions(scenario: Scenario, T: float) -> np.ndarray:
    """The same model as one block on bdsim's engine, with RK23, the fastest of its solvers here."""
    import bdsim
    from bdsim.blocks import Null

    f, y0 = flat_model(scenario, Gains())

    class Team(bdsim.ContinuousBlock):
        nin, nout = 0, 1

        def deriv(self, t: float, u: Any, x: np.ndarray) -> np.ndarray:
            return f(t, x)

        def output(self, t: float, u: Any, x: np.ndarray) -> list[np.ndarray]:
            return [x[: scenario.starts.size]]

    sim = bdsim.BDSim(load=False, sysargs=False, quiet=True, progress=False, graphics=False)
    bd = sim.blockdiagram()
    bd.connect(Team(x0=y0, bd=bd), Null(bd=bd))
    bd.compile()
    out = sim.run(bd, T, dt=0.01, solver="RK23", rtol=RTOL, atol=RTOL / 100, check=False)
    return out.x[:, : scenario.starts.size].reshape(len(out.t), -1, 2)


def control_positions(scenario: Scenario, T: float) -> np.ndarray:
    import control

    f, y0 = flat_model(scenario, Gains())
    size, times = scenario.starts.size, np.linspace(0, T, round(T / 0.01) + 1)
    system = control.nlsys(
        lambda t, y, u, params: f(t, y),
        lambda t, y, u, params: y[:size],
        states=y0.size,
        inputs=0,
        outputs=size,
    )
    options = {"rtol": RTOL, "atol": RTOL / 100}
    response = control.input_output_response(
        system, times, 0, y0, solve_ivp_method="RK23", solve_ivp_kwargs=options
    )
    return response.outputs.T.reshape(len(times), -1, 2)


def pathsim_positions(scenario: Scenario, T: float) -> np.ndarray:
    import pathsim
    from pathsim.blocks import DynamicalSystem, Scope
    from pathsim.solvers import RKBS32

    f, y0 = flat_model(scenario, Gains())
    size = scenario.starts.size
    team, scope = DynamicalSystem(lambda y, u, t: f(t, y), lambda y, u, t: y[:size], y0), Scope()
    wires = [pathsim.Connection(team[index], scope[index]) for index in range(size)]
    accuracy = {"tolerance_lte_rel": 3e-5, "tolerance_lte_abs": 3e-6}
    pathsim.Simulation([team, scope], wires, dt=1e-6, Solver=RKBS32, log=False, **accuracy).run(T)
    steps, positions = scope.read()
    times = np.linspace(0, T, round(T / 0.01) + 1)
    return np.stack([np.interp(times, steps, row) for row in positions], axis=1).reshape(len(times), -1, 2)


if __name__ == "__main__":
    bdsim_positions(paper(), 30.0)
