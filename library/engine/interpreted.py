"""bdsim's own engine, sampled on the same grid as the compiled one."""

from __future__ import annotations

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import bdsim
import numpy as np
from bdsim.exceptions import IntegrationFailureError

from covey.engine.driver import ROUNDING, TOO_LARGE, Settings
from covey.engine.netlist import Netlist, Source
from covey.engine.outcome import Failure, Outcome, StallWatch, allocate
from covey.errors import ModelError, unknown
from covey.runtime import quiet_runtime

METHODS = ("RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA")
IMPLICIT_STATES = 200  # LSODA's Jacobian costs one evaluation of the diagram per state
TIGHTER = 0.01  # SciPy's RMS norm, and a restart at each sample, need this for the compiled engine's accuracy


class _Stop(BaseException):
    """Leaves bdsim's run. It passes the handlers that bdsim has for a block's errors."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Recorder:
    """Takes each sample as one of bdsim's events, which come after the ticks at the same time."""

    def __init__(
        self, bd: Any, recorded: Sequence[Source], settings: Settings, report: Callable[[float], Any]
    ) -> None:
        self.bd, self.recorded, self.settings, self.report = bd, recorded, settings, report
        self.columns: list[np.ndarray] = []
        self.done = self.evaluations = 0
        self.t = 0.0
        self.watch = StallWatch(settings, window=20_000)

    def start(self, simstate: Any) -> None:
        bdsim.BlockDiagram.start(self.bd, simstate)
        self.netlist = Netlist(self.bd, compiled=False)
        self.x0 = np.concatenate([np.zeros(0), *(block.getstate0() for block in self.bd.xindex)])
        self(0.0, simstate)

    def __call__(self, t: float, simstate: Any) -> None:
        state_map = self.bd.state_map(
            simstate.xlist[-1] if self.done and self.bd.nstates else self.x0, simstate
        )
        self.t = self.done * float(self.settings.dt)
        self.bd.evaluate(state_map, self.t * (1 + ROUNDING), sinks=False, check=False)
        values = [self._value(source, state_map) for source in self.recorded]
        self.columns = self.columns or allocate([value.shape for value in values], int(self.settings.samples))
        for column, value in zip(self.columns, values, strict=True):
            column[self.done] = value
        self.done += 1
        self.report(t)
        for node in self.netlist.nodes.values():
            if node.clock and not node.held and not (np.abs(state_map[node.part]) <= TOO_LARGE).all():
                raise _Stop(Failure(True, t, node.path))
        if self.done < self.settings.samples:
            simstate.declare_event(self, self.done * float(self.settings.dt))

    def _value(self, source: Source, state_map: dict[bdsim.Block, Any]) -> np.ndarray:
        if not isinstance(source, tuple):
            return np.asarray(source)
        node, name = self.netlist.nodes[source[0]], source[1]
        if name in node.component.outputs:
            value = node.part.outport_value(list(node.component.outputs).index(name))
        elif node.component.stock:
            value = state_map[node.part]
        else:
            value = node.part.host.shown_state(node.path, state_map[node.part])[
                list(node.component.states).index(name)
            ]
        try:
            return np.asarray(value, float)
        except (TypeError, ValueError):
            raise ModelError(
                f"cannot record {'.'.join(source)}: a {type(value).__name__} is not an array"
            ) from None

    def deriv(self, t: float, state_map: Any = None) -> np.ndarray:
        """bdsim's `deriv`, with the checks that its solver lacks."""
        rates = bdsim.BlockDiagram.deriv(self.bd, t, state_map)
        self.evaluations += 1
        self.rates = rates
        diverged = not (np.abs(rates) <= TOO_LARGE).all()
        if diverged or (self.evaluations % 1000 == 0 and self.watch.stalled(t, self.evaluations)):
            raise _Stop(self.failure(diverged, t))
        return rates

    def failure(self, diverged: bool, t: float) -> Failure:
        worst = np.argmax(np.nan_to_num(np.abs(self.rates), nan=np.inf))
        block = next(b for b, span in self.bd.xindex.slices.items() if span.start <= worst < span.stop)
        return Failure(diverged, t, next(n.path for n in self.netlist.nodes.values() if n.part is block))


def run(
    bd: Any,
    recorded: Sequence[Source],
    settings: Settings,
    solver: str | None,
    report: Callable[[float], Any],
) -> tuple[Outcome, str]:
    """One run of a diagram that nobody else is using, and the name of the solver that made it."""
    methods = {method.lower(): method for method in METHODS}
    if solver is not None and solver.lower() not in methods:
        raise unknown("solver of bdsim's engine", solver, METHODS)
    with contextlib.redirect_stdout(io.StringIO()) if not hasattr(bd, "wiring") else contextlib.nullcontext():
        if not bd.compiled:
            bd.compile()
    method = methods[solver.lower()] if solver else "LSODA" if bd.nstates <= IMPLICIT_STATES else "RK45"
    recorder, failure = Recorder(bd, recorded, settings, report), None
    accuracy = {
        "rtol": max(float(settings.rtol) * TIGHTER, 1e-13),
        "atol": float(settings.atol) * TIGHTER * 10,
    }
    vars(bd).update(start=recorder.start, deriv=recorder.deriv)
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            quiet_runtime().run(
                bd,
                float(settings.end),
                solver=method,
                solver_args=accuracy,
                max_step=float(settings.max_step),
                check=False,
            )
    except _Stop as stop:
        failure = stop.failure
    except IntegrationFailureError:
        failure = recorder.failure(False, recorder.t)
    finally:
        del bd.start, bd.deriv
    return Outcome(
        [column[: recorder.done] for column in recorder.columns], failure, recorder.evaluations
    ), method
