"""Standard initial value problems, most from Hairer and Wanner and from the Test Set for IVP Solvers.

As a script, it writes the reference solutions and SciPy's errors to reference/standard-problems.json.
"""

import functools
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from odes import by_scipy, solve
from scipy import optimize, special

STORE = Path(__file__).parent / "reference" / "standard-problems.json"
SAMPLES = 20  # an error at the end alone may be small by luck
RTOL = 1e-6
ATOL = 1e-9  # SciPy's, relative to each state's size
STIFF, NONSTIFF = ("Radau", "BDF", "LSODA"), ("RK45", "DOP853", "LSODA")


class Problem(NamedTuple):
    f: Callable
    """f(t, x, xp), where xp is NumPy or jax.numpy."""
    x0: list
    T: float
    stiff: bool
    exact: Callable | None = None
    """The state at one time, where there is a closed form."""

    @property
    def times(self):
        return np.linspace(0, self.T, SAMPLES + 1)

    def by_scipy(self, method, rtol, atol):
        return by_scipy(lambda t, x: self.f(t, x, np), self.x0, self.times, method, rtol, atol)[1:]


def stiff_van_der_pol(t, x, xp):
    return [x[1], 1e6 * ((1 - x[0] ** 2) * x[1] - x[0])]


def van_der_pol(t, x, xp):
    return [x[1], (1 - x[0] ** 2) * x[1] - x[0]]


def robertson(t, x, xp):
    net, fast = 0.04 * x[0] - 1e4 * x[1] * x[2], 3e7 * x[1] ** 2
    return [-net, net - fast, fast]


def oregonator(t, x, xp):
    a, b, c = x
    return [77.27 * (b + a * (1 - 8.375e-6 * a - b)), (c - (1 + a) * b) / 77.27, 0.161 * (a - c)]


def hires(t, x, xp):
    bound = 280 * x[5] * x[7] - 1.81 * x[6]
    return [
        0.0007 - 1.71 * x[0] + 0.43 * x[1] + 8.32 * x[2],
        1.71 * x[0] - 8.75 * x[1],
        -10.03 * x[2] + 0.43 * x[3] + 0.035 * x[4],
        8.32 * x[1] + 1.71 * x[2] - 1.12 * x[3],
        -1.745 * x[4] + 0.43 * (x[5] + x[6]),
        -280 * x[5] * x[7] + 0.69 * (x[3] + x[6]) + 1.71 * x[4] - 0.43 * x[5],
        bound,
        -bound,
    ]


# The rate constant, reactants and products of each reaction. The species count from 1.
SMOG = [
    (0.35, [1], [2, 3]), (26.6, [2, 4], [1]), (1.23e4, [5, 2], [1, 6]), (8.6e-4, [7], [5, 5, 8]),
    (8.2e-4, [7], [8]), (1.5e4, [7, 6], [5, 8]), (1.3e-4, [9], [5, 8, 10]), (2.4e4, [9, 6], [11]),
    (1.65e4, [11, 2], [1, 10, 12]), (9e3, [11, 1], [13]), (0.022, [13], [1, 11]), (1.2e4, [10, 2], [1, 14]),
    (1.88, [14], [5, 7]), (1.63e4, [1, 6], [15]), (4.8e6, [3], [4]), (3.5e-4, [4], [16]),
    (0.0175, [4], [3]), (1e8, [16], [6, 6]), (4.44e11, [16], [3]), (1240, [17, 6], [5, 18]),
    (2.1, [19], [2]), (5.78, [19], [1, 3]), (0.0474, [1, 4], [19]), (1780, [19, 1], [20]),
    (3.12, [20], [1, 19]),
]  # fmt: skip
CONSTANTS = np.array([constant for constant, _, _ in SMOG])
REACTANTS = np.array([[*used, 0][:2] for _, used, _ in SMOG])
YIELDS = np.array([[made.count(i) - used.count(i) for _, used, made in SMOG] for i in range(1, 21)], float)


def pollution(t, x, xp):
    first, second = xp.concatenate([xp.ones(1), x])[REACTANTS.T]
    return YIELDS @ (CONSTANTS * first * second)


def prothero_robinson(t, x, xp):
    return -1e6 * (x - xp.sin(t)) + xp.cos(t)


def kaps(t, x, xp):
    return [1e6 * (x[1] ** 2 - x[0]) - 2 * x[0], x[0] - x[1] - x[1] ** 2]


def brusselator(t, x, xp):
    made = x[0] ** 2 * x[1] - 3 * x[0]
    return [1 - x[0] + made, -made]


CELLS = np.arange(1, 41) / 41


def diffusing_brusselator(t, x, xp):
    def spread(u, wall):
        return 0.02 * 41**2 * xp.diff(xp.pad(u, 1, constant_values=wall), 2)

    u, v = x.reshape(2, -1)
    du, dv = brusselator(t, (u, v), xp)
    return xp.concatenate([du + spread(u, 1.0), dv + spread(v, 3.0)])


def arenstorf(t, x, xp, moon=0.012277471):
    def pull(mass, place):
        away = xp.stack([x[0] - place, x[1]])
        return -mass * away / (away @ away) ** 1.5

    a = pull(1 - moon, -moon) + pull(moon, 1 - moon)
    return [x[2], x[3], x[0] + 2 * x[3] + a[0], x[1] - 2 * x[2] + a[1]]


def pleiades(t, x, xp):
    p = x[:14].reshape(2, 7)
    towards = p[:, None, :] - p[:, :, None]
    cubes = ((towards**2).sum(axis=0) + np.eye(7)) ** 1.5
    return xp.concatenate([x[14:], (np.arange(1, 8) * towards / cubes).sum(axis=2).ravel()])


def rigid_body(t, x, xp):
    return [x[1] * x[2], -x[0] * x[2], -0.51 * x[0] * x[1]]


def kepler(t, x, xp):
    return xp.concatenate([x[2:], -x[:2] / (x[:2] @ x[:2]) ** 1.5])


def ellipse(t, e=0.6):
    anomaly = optimize.brentq(lambda a: a - e * np.sin(a) - t, t - 1, t + 1, xtol=1e-15)
    cos, sin, minor = np.cos(anomaly), np.sin(anomaly), np.sqrt(1 - e**2)
    return [cos - e, minor * sin, -sin / (1 - e * cos), minor * cos / (1 - e * cos)]


def lorenz(t, x, xp):
    return [10 * (x[1] - x[0]), x[0] * (28 - x[2]) - x[1], x[0] * x[1] - 8 / 3 * x[2]]


ORBIT = [0.994, 0, 0, -2.00158510637908252]
STARS = [3, 3, -1, -3, 2, -2, 2, 3, -3, 2, 0, 0, -4, 4, 0, 0, 0, 0, 0, 1.75, -1.5, 0, 0, 0, -1.25, 1, 0, 0]
AIR = [{2: 0.2, 4: 0.04, 7: 0.1, 8: 0.3, 9: 0.01, 17: 0.007}.get(i, 0) for i in range(1, 21)]
PUBLISHED = {
    "stiff Van der Pol": [1.706167732170483, -0.8928097010247975],
    "Robertson": [2.083340149701255e-8, 8.333360770334713e-14, 0.9999999791665050],
    "Oregonator": [1.000814870318523, 1228.178521549917, 132.0554942846706],
    "HIRES": [7.371312573325668e-4, 1.442485726316185e-4, 5.888729740967575e-5, 1.175651343283149e-3],
    "Pollution": [5.646255480022769e-2, 0.1342484130422339, 4.139734331099427e-9, 5.523140207484359e-3],
    "Pleiades": [0.3706139143970502, 3.237284092057233, -3.222559032418324, 0.6597091455775310],
    "Arenstorf": ORBIT,
}
"""The first states at the end."""
PROBLEMS = {
    "stiff Van der Pol": Problem(stiff_van_der_pol, [2, 0], 2, True),
    "Robertson": Problem(robertson, [1, 0, 0], 1e11, True),
    "Robertson to 40 s": Problem(robertson, [1, 0, 0], 40, True),
    "Oregonator": Problem(oregonator, [1, 2, 3], 360, True),
    "HIRES": Problem(hires, [1, 0, 0, 0, 0, 0, 0, 0.0057], 321.8122, True),
    "Pollution": Problem(pollution, AIR, 60, True),
    "Prothero-Robinson": Problem(prothero_robinson, [0], 10, True, lambda t: [np.sin(t)]),
    "Kaps": Problem(kaps, [1, 1], 5, True, lambda t: np.exp([-2 * t, -t])),
    "diffusing Brusselator": Problem(
        diffusing_brusselator, [*1 + np.sin(2 * np.pi * CELLS), *[3] * 40], 10, True
    ),
    "Van der Pol": Problem(van_der_pol, [2, 0], 20, False),
    "Brusselator": Problem(brusselator, [1.5, 3], 20, False),
    "Arenstorf": Problem(arenstorf, ORBIT, 17.0652165601579626, False),
    "Pleiades": Problem(pleiades, STARS, 3, False),
    "rigid body": Problem(rigid_body, [0, 1, 1], 20, False, lambda t: special.ellipj(t, 0.51)[:3]),
    "Kepler": Problem(kepler, [0.4, 0, 0, 2], 20, False, ellipse),
    "Lorenz": Problem(lorenz, [-8, 8, 27], 5, False),
}


def reference(problem):
    """The states at the samples after the start."""
    if problem.exact:
        return np.array([problem.exact(t) for t in problem.times[1:]])
    sizes = abs(problem.by_scipy("LSODA", 1e-6, 1e-20)).max(axis=0)
    return problem.by_scipy(*(("Radau", 1e-11) if problem.stiff else ("DOP853", 3e-14)), 1e-15 * sizes)


def error(found, truth):
    """The largest at any sample, relative to the largest size that the state has at one."""
    return float((abs(found - truth) / np.abs(truth).max(axis=0)).max())


def scipy_errors(problem, truth):
    atol = ATOL * abs(truth).max(axis=0)
    methods = STIFF if problem.stiff else dict.fromkeys(NONSTIFF + STIFF)
    return {method: error(problem.by_scipy(method, RTOL, atol), truth) for method in methods}


@functools.cache
def stored():
    return json.loads(STORE.read_text())


def errors(name):
    """covey's error at its defaults, and that of each of SciPy's solvers at the same rtol."""
    problem, known = PROBLEMS[name], stored()[name]
    _, found = solve(lambda t, x: problem.f(t, x, jnp), problem.x0, problem.T, problem.T / SAMPLES)
    return error(found[1:], known["states"]), known["errors"]


def entry(problem):
    truth = reference(problem)
    return {"errors": scipy_errors(problem, truth), "states": truth.tolist()}


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(entry(problem))}" for name, problem in PROBLEMS.items())
    STORE.write_text("{\n" + ",\n".join(lines) + "\n}\n")
