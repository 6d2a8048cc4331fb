"""Samples a run on bdsim's engine, and watches over it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import bdsim
import numpy as np

from covey.bdsim_engine.guards import Layers, Stops
from covey.bdsim_engine.noise import Erratic, is_erratic
from covey.bdsim_engine.tally import LoggedTally
from covey.core.errors import ModelError
from covey.engine.outcome import Failure, Outcome, StallWatch, allocate
from covey.engine.settings import ROUNDING, Settings
from covey.engine.tally import Tallied, tallied_in
from covey.hierarchy.elaboration import Elaboration
from covey.model.nodes import Node, Source
from covey.solvers.stepping import TOO_LARGE

KICK = 1e-9  # how far bdsim moves on after a crossing


class Finished(BaseException):
    """Leaves bdsim's run. It passes the handlers that bdsim has for a block's errors."""

    def __init__(self, failure: Failure | None = None) -> None:
        self.failure = failure


class Recorder:
    """Takes each sample as one of bdsim's events, which come after the ticks at the same time."""

    def __init__(
        self, bd: Any, recorded: Sequence[Source], settings: Settings, report: Callable[[float], Any]
    ) -> None:
        self.bd, self.recorded, self.settings, self.report = bd, recorded, settings, report
        self.dt, self.watch = float(settings.dt), StallWatch(settings, window=20_000)
        self.columns: list[np.ndarray] = []
        self.done = self.evaluations = 0
        self.t = self.ticked = 0.0
        self.stopping, self.end = False, float(f"{settings.end:.15g}")

    def outcome(self, failure: Failure | None) -> Outcome:
        return Outcome([column[: self.done] for column in self.columns], failure, self.evaluations)

    def attach(self, layered: Sequence[str]) -> None:
        """Take over the methods that bdsim calls on the compiled diagram and on its blocks."""
        elaboration = Elaboration(self.bd, compiled=False)
        self.netlist, self.blocks = elaboration.netlist, elaboration.blocks
        self.nodes = {self.blocks[path]: node for path, node in self.netlist.nodes.items()}
        self.sampled = [node for node in self.nodes.values() if node.clock]
        self.switches = any(isinstance(block, bdsim.EventSource) for block in self.nodes)
        self.x0 = bdsim.BlockDiagram.getstate0(self.bd)
        self.layers = Layers({path: self.blocks[path] for path in layered}, self.settings)
        self.layers.install()
        self.stops = Stops(self.bd, self._crossed)
        self.plain_next = self.bd.next
        tallied = tallied_in(self.recorded)
        self.tally = LoggedTally(partial(self._signal, tallied), self.x0) if tallied else None
        vars(self.bd).update(deriv=self.deriv, next=self.next, evaluate=self.evaluate)

    def evaluate(self, state_map: Any, t: float, *args: Any, **kwargs: Any) -> None:
        """bdsim's `evaluate`, which rounding must not take past the end of the run, or of a table."""
        bdsim.BlockDiagram.evaluate(self.bd, state_map, min(t, self.end), *args, **kwargs)

    def begin(self, simstate: Any) -> None:
        self.simstate = simstate
        state_map = self._evaluate(0.0)
        for block, node in self.nodes.items():
            if node.component.stock and block.hasstate:  # bdsim would write the surplus into another state
                equation = block.next_safe if node.clock else block.deriv_safe
                size = np.size(equation(0.0, block.inport_values, state_map[block]))
                if size != len(state_map[block]):
                    raise ModelError(
                        f"{node.title}: its x0 has {len(state_map[block])} entries, but it is given {size}"
                    )
        self.sample(0.0, simstate)

    def _evaluate(self, t: float) -> dict[bdsim.Block, Any]:
        logged = self.simstate.xlist if self.done else []
        state_map = self.bd.state_map(logged[-1] if logged else self.x0, self.simstate)
        self.bd.evaluate(state_map, t, sinks=False)
        return state_map

    def _signal(self, source: Source, t: float, x: np.ndarray) -> np.ndarray:
        self.bd.evaluate(state_map := self.bd.state_map(x, self.simstate), t, sinks=False)
        return self._value(source, state_map)

    def sample(self, t: float, simstate: Any) -> None:
        self.t = self.done * self.dt
        if self.tally:
            self.tally.add_until(self.t, simstate)
        state_map = self._evaluate(self.t * (1 + ROUNDING))
        self._require_bounded(state_map)
        values = [self._value(source, state_map) for source in self.recorded]
        self.columns = self.columns or allocate([value.shape for value in values], int(self.settings.samples))
        self.layers.widen()
        if self.stops.asked():
            self.stopping = True
            if self.done and self.ticked < self.t * (1 - ROUNDING) and not self.bd.nstates:
                self._evaluate(self.t * (1 - ROUNDING))
                if self.stops.asked():  # since before this sample
                    raise Finished
        for column, value in zip(self.columns, values, strict=True):
            column[self.done] = value
        self.done += 1
        self.report(t)
        if self.stopping or self.done == self.settings.samples:
            raise Finished
        simstate.declare_event(self.sample, self.done * self.dt)
        if self.done > 1:  # bdsim logs every state at every step, which would fill the memory
            del simstate.xlist[:-1], simstate.tlist[:-1]
            for log in simstate.clock_states.values():
                del log.xlog[:-1], log.tlog[:-1]

    def _value(self, source: Source, state_map: dict[bdsim.Block, Any]) -> np.ndarray:
        if not isinstance(source, tuple):
            return np.asarray(source)
        if isinstance(source, Tallied) and self.tally:
            return self.tally.read(source.kind, self._value(source[:2], state_map))
        node, name = self.netlist.nodes[source[0]], source[1]
        if name in node.component.outputs:
            value = self.blocks[node.path].outport_value(list(node.component.outputs).index(name))
        elif node.component.stock:
            value = state_map[self.blocks[node.path]]
        else:
            states = self.blocks[node.path].adapter.shown_state(node.path, state_map[self.blocks[node.path]])
            value = states[list(node.component.states).index(name)]
        array = np.array(value)
        if array.dtype.kind == "c" and self.done:  # Python's power of a negative float, where NumPy's is NaN
            return np.where(array.imag == 0, array.real, np.nan)
        if array.dtype.kind not in "biuf":
            raise ModelError(
                f"cannot record {'.'.join(source)}: a {type(value).__name__} is not made of real numbers. "
                "Name other signals with signals=[...]"
            )
        return array

    def _crossed(self, t: float) -> None:
        if t + KICK < self.done * self.dt:
            raise Finished
        self.stopping = True

    def _stop_if_asked(self, t: float, simstate: Any) -> None:
        self._evaluate(t * (1 + ROUNDING))
        if self.stops.asked():
            raise Finished

    def next(self, t: float, state_map: dict[bdsim.Block, Any]) -> Any:
        """bdsim's `next`, which it calls once for each clock that ticks at `t`."""
        if t > self.ticked:
            self._require_bounded(state_map)
            self.t = self.ticked = t
            if self.tally:
                self.tally.add_until(t, self.simstate)
            if (
                self.switches or self.tally
            ):  # a source that switches with the tick comes first, however the two times round
                self.bd.evaluate(state_map, t * (1 + ROUNDING), sinks=False)
            if self.stops.blocks:
                self.simstate.declare_event(self._stop_if_asked, t)
        return self.plain_next(t, state_map)

    def _require_bounded(self, state_map: dict[bdsim.Block, Any]) -> None:
        for node in self.sampled:
            if not _bounded(flat := state_map[self.blocks[node.path]]) and (
                not node.held
                or not all(map(_bounded, self.blocks[node.path].adapter.unpacked(node, flat)[2]))
            ):
                raise Finished(Failure(True, self.ticked, node.path))

    def deriv(self, t: float, state_map: Any = None) -> np.ndarray:
        """bdsim's `deriv`, with the checks that its solver lacks."""
        self.t, self.rates = t, bdsim.BlockDiagram.deriv(self.bd, t, state_map)
        self.evaluations += 1
        diverged = np.iscomplexobj(self.rates) or not _bounded(self.rates)
        if diverged or (self.evaluations % 1000 == 0 and self.watch.stalled(t, self.evaluations)):
            raise Finished(Failure(True, t, self.fastest().path) if diverged else self.stall())
        return self.rates

    def stall(self) -> Failure:
        """The failure of a run whose steps have all but stopped."""
        state_map = self._evaluate(self.t)
        for block, node in self.nodes.items():
            if block.nout and is_erratic(block, self.t, state_map.get(block)):
                return Erratic(False, self.t, node.path)
        return Failure(False, self.t, self.fastest().path)

    def fastest(self) -> Node:
        """The block with the largest rate."""
        worst = np.argmax(np.nan_to_num(np.abs(self.rates), nan=np.inf))
        spans = self.bd.xindex.slices.items()
        return self.nodes[next(block for block, span in spans if span.start <= worst < span.stop)]


def _bounded(values: np.ndarray) -> bool:
    return bool((np.abs(values) <= TOO_LARGE).all())
