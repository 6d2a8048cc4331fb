"""Five ordinary diagrams in bdsim, in PathSim and in python-control, each with its exact output y."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import control
import numpy as np
from pathsim import Connection
from pathsim import blocks as ps
from scipy import integrate, signal

DT = 0.01


class Case:
    name: str
    T: float
    control: Callable[[float], np.ndarray] | None = None
    """Its run in python-control at a tolerance, if that library can express it."""

    @property
    def times(self) -> np.ndarray:
        return np.arange(round(self.T / DT) + 1) * DT

    def bdsim(self, bd: Any) -> Any:
        """Wire it, and return the block that gives y."""
        raise NotImplementedError

    def pathsim(self) -> tuple[list[Any], list[Connection]]:
        """Its blocks, of which the last gives y, and its connections."""
        raise NotImplementedError

    def exact(self) -> np.ndarray:
        raise NotImplementedError


class PidLoop(Case):
    name, T = "PID loop", 60
    P, I, D, POLE, PLANT = 4.0, 2.0, 1.0, 10.0, [1.0, 2.0, 1.0]  # noqa: E741

    def bdsim(self, bd: Any) -> Any:
        plant, pid = bd.LTI_SISO(1, self.PLANT), bd.PID(self.P, self.I, self.D, D_pole=self.POLE)
        bd.connect(plant, pid[0])
        bd.connect(bd.STEP(0), pid[1])
        bd.connect(pid, plant)
        return plant

    def pathsim(self) -> tuple[list[Any], list[Connection]]:
        demand, error, pid = ps.Constant(1), ps.Adder("+-"), ps.PID(self.P, self.I, self.D, self.POLE)
        plant = ps.TransferFunctionNumDen([1], self.PLANT)
        wires = [(demand, error[0]), (plant, error[1]), (error, pid), (pid, plant)]
        return [demand, error, pid, plant], [Connection(*wire) for wire in wires]

    def loop(self) -> Any:
        s = control.tf("s")
        pid = self.P + self.I / s + self.D * self.POLE * s / (s + self.POLE)
        return control.feedback(pid * control.tf(1, self.PLANT))

    def control(self, rtol: float) -> np.ndarray:
        return control.step_response(self.loop(), self.times).outputs

    def exact(self) -> np.ndarray:
        return signal.step((self.loop().num[0][0], self.loop().den[0][0]), T=self.times)[1]


class VanDerPol(Case):
    name, T, MU = "Van der Pol", 60, 2.0

    def bdsim(self, bd: Any) -> Any:
        x, v = bd.INTEGRATOR(2), bd.INTEGRATOR(0)
        bd.connect(v, x)
        bd.connect(self.MU * (1 - x**2) * v - x, v)
        return x

    def rates(self, t: float, x: np.ndarray, *unused: Any) -> np.ndarray:
        return np.array([x[1], self.MU * (1 - x[0] ** 2) * x[1] - x[0]])

    def pathsim(self) -> tuple[list[Any], list[Connection]]:
        return [ps.ODE(lambda x, u, t: self.rates(t, x), np.array([2.0, 0.0]))], []

    def control(self, rtol: float) -> np.ndarray:
        system, accuracy = control.nlsys(self.rates, states=2, inputs=0), {"rtol": rtol, "atol": rtol / 1000}
        return control.input_output_response(system, self.times, 0, [2, 0], solve_ivp_kwargs=accuracy).states[
            0
        ]

    def exact(self) -> np.ndarray:
        span = (0, self.T)
        return integrate.solve_ivp(self.rates, span, [2, 0], "DOP853", self.times, rtol=1e-12, atol=1e-12).y[
            0
        ]


class SampledLoop(Case):
    """A PI controller at 50 Hz on a continuous plant. As in bdsim, its first tick is at t = PERIOD."""

    name, T = "sampled loop", 30
    PERIOD, P, I, PLANT = 0.02, 2.0, 1.0, [1.0, 2.0, 1.0]  # noqa: E741

    def bdsim(self, bd: Any) -> Any:
        clock, plant = bd.clock(self.PERIOD), bd.LTI_SISO(1, self.PLANT)
        self.wire_pi(bd, clock, bd.STEP(0), plant)
        return plant

    def wire_pi(self, bd: Any, clock: Any, demand: Any, plant: Any) -> None:
        pi, hold = bd.PID_S(clock, self.P, self.I), bd.ZOH(clock)
        bd.connect(plant, pi[0])
        bd.connect(demand, pi[1])
        bd.connect(pi, hold)
        bd.connect(hold, plant)

    def controller(self) -> Callable[[float], float]:
        """The control from each tick on, as a function of y there."""
        integral = 0.0

        def tick(y: float, demand: float = 1.0) -> float:
            nonlocal integral
            u, integral = self.P * (demand - y) + integral, integral + self.I * self.PERIOD * (demand - y)
            return u

        return tick

    def pathsim(self) -> tuple[list[Any], list[Connection]]:
        sampled = ps.Wrapper(self.controller(), self.PERIOD, self.PERIOD)
        plant = ps.TransferFunctionNumDen([1], self.PLANT)
        return [sampled, plant], [Connection(sampled, plant), Connection(plant, sampled)]

    def exact(self) -> np.ndarray:
        A, B, C, *_ = signal.cont2discrete(signal.tf2ss(1, self.PLANT), DT)
        x, u, tick, ys = np.zeros(len(A)), 0.0, self.controller(), []
        for k in range(len(self.times)):
            ys.append(C[0] @ x)
            u = tick(ys[-1]) if k and k % round(self.PERIOD / DT) == 0 else u
            x = A @ x + B[:, 0] * u
        return np.array(ys)


class MultirateLoop(SampledLoop):
    """The same loop, whose demand is set by an integrator that ticks five times slower."""

    name, SLOWER, OUTER = "multirate loop", 5, 0.3

    def bdsim(self, bd: Any) -> Any:
        fast, slow, plant = (
            bd.clock(self.PERIOD),
            bd.clock(self.SLOWER * self.PERIOD),
            bd.LTI_SISO(1, self.PLANT),
        )
        demand = bd.INTEGRATOR_S(slow, gain=self.OUTER)
        bd.connect(bd.STEP(0) - plant, demand)
        self.wire_pi(bd, fast, demand, plant)
        return plant

    def controller(self) -> Callable[[float], float]:
        inner, demand, k = super().controller(), 0.0, 0

        def tick(y: float) -> float:
            nonlocal demand, k
            u, k = inner(y, demand), k + 1
            demand += self.OUTER * self.SLOWER * self.PERIOD * (1 - y) * (k % self.SLOWER == 0)
            return u

        return tick


class Chain(Case):
    """A step through 100 gains and 100 lags in turn."""

    name, T = "chain of 200 blocks", 15
    RATES = np.linspace(8, 12, 100).tolist()

    def bdsim(self, bd: Any) -> Any:
        last = bd.STEP(0)
        for rate in self.RATES:
            last = last >> bd.GAIN(rate) >> bd.LTI_SISO(1, [1, rate])
        return last

    def pathsim(self) -> tuple[list[Any], list[Connection]]:
        chain = [ps.Constant(1)]
        for rate in self.RATES:
            chain += [ps.Amplifier(rate), ps.TransferFunctionNumDen([1], [1, rate])]
        return chain, [Connection(*wire) for wire in pairwise(chain)]

    def control(self, rtol: float) -> np.ndarray:
        chain = control.series(*(control.ss(-rate, rate, 1, 0) for rate in self.RATES))
        return control.step_response(chain, self.times).outputs

    def exact(self) -> np.ndarray:
        A = np.diag(self.RATES[1:], -1) - np.diag(self.RATES)
        first, *_, last = np.eye(len(A))
        return signal.step((A, self.RATES[0] * first[:, None], last, 0), T=self.times)[1]


CASES = [PidLoop(), VanDerPol(), SampledLoop(), MultirateLoop(), Chain()]
