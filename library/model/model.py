"""A whole diagram as pure functions: its start, its signals, its flow and its ticks."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple, TypeAlias, cast

import jax
import jax.numpy as jnp

from covey.core.component import Array, Clock, Component, Scalar
from covey.model.binding import Binder, blaming
from covey.model.equations import evaluate, on_wires
from covey.model.netlist import Netlist
from covey.model.nodes import Node, Signal, Source, join
from covey.model.schedule import Step
from covey.model.timing import tick_time, traced_clock

Arrays: TypeAlias = dict[str, tuple[Array, ...]]
"""The states or the outputs of each block, by path."""


class Memory(NamedTuple):
    """Everything that stays constant while the continuous states flow."""

    states: Arrays
    """Of the sampled blocks, ready for their next tick."""
    held: Arrays
    ticks: tuple[Scalar, ...]
    """The number of the next tick of each clock."""
    since: Scalar
    """A time just after the last event. Sources pick their branch by it, so no step straddles a switch."""
    layers: Mapping[str, Array] = {}
    """The width of each boundary layer, by the path of its block."""
    histories: Mapping[str, Any] = {}
    """The recent input of each delay that the engine keeps a history for, by the path of its block."""
    until: Array | None = None
    """A time just before the next event, during a step that may end there."""

    def within(self, t: Array) -> Array:
        """t, kept between the events, so that a switch at either end of a step acts only beyond it."""
        if self.until is None:
            return t
        return t + jax.lax.stop_gradient(jnp.maximum(jnp.minimum(t, self.until), self.since) - t)


def when(condition: Scalar, compute: Callable[[], Any], otherwise: Any) -> Any:
    """`compute()` where the condition holds. The work is skipped where it does not."""
    if isinstance(condition, bool):
        return compute() if condition else otherwise
    return jax.lax.cond(condition, compute, lambda: otherwise)


class Model:
    """The equations of `netlist` at one set of parameter values, traced or not."""

    def __init__(self, netlist: Netlist, values: Mapping[str, Any], seed: Scalar = 0) -> None:
        self.netlist, self.nodes = netlist, netlist.nodes
        self.values, binder = values, Binder(netlist, values)
        self.blocks: dict[str, Component] = {path: binder.bind(node) for path, node in self.nodes.items()}
        self.clocks = {clock: traced_clock(clock, netlist, values) for clock in netlist.clocks}
        # A key per path, so that adding a block leaves the draws of the others as they were.
        self.keys = {
            path: jax.random.fold_in(jax.random.key(seed), zlib.crc32(path.encode()))
            for path, block in self.blocks.items()
            if any("key" in block.arguments(name) for name in ("initial", "observe", "update", "sample"))
        }
        self.taps: dict[Signal, Callable[[Array], Array]] = {}
        """Applied to an output before anything reads it. Analysis breaks loops this way."""
        self.shown: Collection[Signal] = ()
        """States of sampled blocks to hold beside their outputs, so that they can be recorded."""
        self.factored: Collection[str] = ()
        """Blocks whose `RankOne` rates the solver takes as they are."""

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> tuple[Array, ...]:
        """Evaluate one equation. The engines differ in how they wrap this."""
        return evaluate(self.blocks[node.path], equation, given, node.path in self.factored)

    def call(self, node: Node, equation: str, t: Scalar, state: Any, outputs: Arrays, memory: Memory) -> Any:
        """Evaluate an equation on the block's state and on the outputs that feed it."""
        block = self.blocks[node.path]
        if node.held and equation == "update" and not block.has("update"):
            rates = self.call(node, "derivative", t, state, outputs, memory)
            return tuple(
                x + block.period * rate for x, rate in zip(state, rates, strict=True)
            )  # forward Euler
        names = block.arguments(equation)
        ports = {port: self.read(node.sources[port], outputs) for port in block.reads(equation)}
        given: dict[str, Any] = {
            "t": t,
            "since": memory.since,
            **dict(zip(block.states, state or (), strict=False)),
        }
        given |= {"inputs": list(ports.values())} if "inputs" in names else ports
        if node.clock and node.held:
            given["k"] = memory.ticks[self.netlist.clocks.index(node.clock)]
            given["t"] = given["since"] = tick_time(self.clocks[node.clock], given["k"])
        if "key" in names:
            key = self.keys[node.path]
            given["key"] = jax.random.fold_in(key, given["k"]) if node.held and equation != "initial" else key
        if "layer" in names:
            given["layer"] = memory.layers.get(node.path, 0.0)
        if "delay_history" in names:
            given["delay_history"] = memory.histories.get(node.path)

        def shapes() -> str:
            seen = [
                f"{p} has shape {jnp.shape(v)}, from {self.netlist.describe(node.sources[p])}"
                for p, v in ports.items()
            ]
            return f". Its input {'; '.join(seen)}" if seen else ""

        with blaming(node, shapes):
            return self.run(node, equation, given)

    def read(self, source: Source, outputs: Arrays) -> Array:
        """The value that a source gives to an input."""
        if not isinstance(source, tuple):
            return cast(Array, source)  # a plain number serves as an array without axes
        return outputs[source[0]][list(self.nodes[source[0]].component.outputs).index(source[1])]

    def value(self, source: Source, x: Arrays, outputs: Arrays, memory: Memory) -> Array:
        """A signal or a state."""
        if not isinstance(source, tuple) or source[1] in self.blocks[source[0]].outputs:
            return self.read(source, outputs)
        if self.nodes[source[0]].held:
            return memory.held[join(*source)][0]
        return (x | memory.states)[source[0]][list(self.blocks[source[0]].states).index(source[1])]

    def observe(self, node: Node, t: Scalar, state: Any, outputs: Arrays, memory: Memory) -> tuple[Any, Any]:
        """A block's outputs, and its next state if one equation gives both."""
        block, following = self.blocks[node.path], state
        if block.has("sample"):
            both = self.call(node, "sample", t, state, outputs, memory)
            values, following = both[: len(block.outputs)], both[len(block.outputs) :]
        elif block.has("observe"):
            values = self.call(node, "observe", t, state, outputs, memory)
        else:
            values = tuple(state[list(block.states).index(name)] for name in block.outputs)
        values = on_wires(values)
        taps = (self.taps.get((node.path, name)) for name in block.outputs)
        return tuple(tap(value) if tap else value for tap, value in zip(taps, values, strict=True)), following

    def empty_memory(self) -> Memory:
        """The discrete state at t = 0, before any block has been evaluated."""
        return Memory({}, {}, tuple(jnp.zeros((), int) for _ in self.netlist.clocks), jnp.zeros(()))

    def initial(self, node: Node, outputs: Arrays, memory: Memory) -> tuple[Array, ...]:
        """A block's states at t = 0."""
        if node.start_is_given:
            given = self.blocks[node.path].given_start()
            return given if isinstance(given, tuple) else (given,)
        return self.call(node, "initial", 0.0, None, outputs, memory)

    def start(self, needed: Collection[str] | None = None) -> tuple[Arrays, Memory, Arrays]:
        """Solve the initial equations: the continuous states, the memory before tick 0, and the signals.

        With `needed`, only the signals of those blocks are computed.
        """
        states: Arrays = {}
        outputs: Arrays = {}
        memory = self.empty_memory()
        for kind, node in self.netlist.schedule:
            if kind == "initial":
                states[node.path] = self.initial(node, outputs, memory)
            elif needed is None or node.path in needed:
                outputs[node.path], _ = self.observe(node, 0.0, states.get(node.path), outputs, memory)
        for path, node in self.nodes.items():
            if node.clock:
                memory.states[path] = states.pop(path, ())
            if node.held:
                shown = self._shown(node, memory.states[path])
                memory.held.update(jax.tree.map(jnp.zeros_like, {path: outputs[path], **shown}))
        return states, memory, outputs

    def steps(self, paths: Collection[str]) -> list[Step]:
        """The steps of the schedule that give the outputs of these blocks."""
        return [step for step in self.netlist.schedule if step.kind != "initial" and step.node.path in paths]

    def _shown(self, node: Node, state: tuple[Array, ...]) -> Arrays:
        pairs = zip(node.component.states, state, strict=True)
        return {join(node.path, name): (value,) for name, value in pairs if (node.path, name) in self.shown}

    def switching_input(self, node: Node, outputs: Arrays) -> Array:
        """The input whose sign a block with a boundary layer takes."""
        return self.read(next(iter(node.sources.values())), outputs)

    def signals(
        self,
        t: Scalar,
        x: Arrays,
        memory: Memory,
        needed: Collection[str] | None = None,
        known: Arrays | None = None,
    ) -> Arrays:
        """The outputs of the `needed` blocks and of those they read, taking the `known` ones as given."""
        outputs, states = memory.held | (known or {}), x | memory.states
        wanted = self.netlist.ancestors(
            self.nodes if needed is None else needed,
            lambda node: () if node.path in outputs else node.upstream("observe", "sample"),
        )
        for node in (step.node for step in self.steps(wanted - outputs.keys())):
            outputs[node.path], _ = self.observe(node, t, states.get(node.path), outputs, memory)
        return outputs

    def flow(
        self,
        t: Scalar,
        x: Arrays,
        memory: Memory,
        only: Collection[str] | None = None,
        known: Arrays | None = None,
    ) -> tuple[Arrays, Arrays]:
        """The rates of the continuous states, or of `only` some blocks, and the signals met on the way."""
        nodes = [self.nodes[path] for path in (x if only is None else only)]
        outputs = self.signals(
            t, x, memory, [path for node in nodes for path in node.upstream("derivative")], known
        )
        return {n.path: self.call(n, "derivative", t, x[n.path], outputs, memory) for n in nodes}, outputs

    def tick_stock(self, t: Scalar, x: Arrays, memory: Memory, due: Mapping[Clock, Scalar]) -> Memory:
        """bdsim's sampled blocks update at once, from the signals before the tick. None ticks at t = 0."""
        nodes = [node for node in self.nodes.values() if node.clock and not node.held]
        outputs = self.signals(t, x, memory, [path for node in nodes for path in node.upstream()])
        states = dict(memory.states)
        for node in nodes:
            assert node.clock
            old = states[node.path]
            new = self.call(node, "update", t, old, outputs, memory)
            ticks = jnp.logical_and(due[node.clock], memory.ticks[self.netlist.clocks.index(node.clock)] > 0)
            states[node.path] = tuple(jnp.where(ticks, a, b) for a, b in zip(new, old, strict=True))
        return memory._replace(states=states)

    def tick(self, t: Scalar, x: Arrays, memory: Memory, due: Mapping[Clock, Scalar]) -> Memory:
        """Our sampled blocks take sample k in signal order, each from the new values of those before it."""
        held, states = dict(memory.held), dict(memory.states)
        sampled = [node for node in self.netlist.order if node.held]
        needed = self.netlist.ancestors(
            [n.path for n in sampled], lambda n: n.upstream(*(() if n.held else ("observe",)))
        )
        outputs: Arrays = {}

        def sample(node: Node) -> tuple[Arrays, Any]:
            values, following = self.observe(node, t, states[node.path], outputs, memory)
            return {node.path: values, **self._shown(node, states[node.path])}, following

        for kind, node in self.steps(needed):
            if node.clock and node.held:
                old = states[node.path]
                before = {name: held[name] for name in (node.path, *self._shown(node, old))}
                after, following = when(due[node.clock], partial(sample, node), (before, old))
                outputs[node.path] = after[node.path]
                if kind == "outputs":
                    held |= after
                    states[node.path] = following
            else:
                outputs[node.path], _ = self.observe(node, t, (x | states).get(node.path), outputs, memory)
        for node in sampled:
            if node.clock and (old := states[node.path]) and not node.component.has("sample"):
                update = partial(self.call, node, "update", t, old, outputs, memory)
                states[node.path] = when(due[node.clock], update, old)
        ticks = tuple(k + due[clock] for k, clock in zip(memory.ticks, self.netlist.clocks, strict=True))
        return memory._replace(states=states, held=held, ticks=ticks)

    def next_break(self, memory: Memory) -> Array | None:
        """The first time after `memory.since` at which a source switches. None if no source ever does."""
        switching = [
            node for node in self.nodes.values() if node.component.has("next_break") and not node.held
        ]
        times = [self.call(node, "next_break", memory.since, None, {}, memory)[0] for node in switching]
        return jnp.min(jnp.stack(times)) if times else None

    def halted(self, t: Scalar, x: Arrays, memory: Memory) -> Array | None:
        """Whether a block asks to end the run. None if there is no such block."""
        nodes = [node for node in self.nodes.values() if node.component.has("halt")]
        outputs = self.signals(t, x, memory, [path for node in nodes for path in node.upstream()])
        wishes = [self.call(node, "halt", t, None, outputs, memory)[0] > 0 for node in nodes]
        return jnp.any(jnp.stack(wishes)) if wishes else None

    def exercise(self, t: Scalar) -> None:
        """Call every equation once, for a trace to see them all."""
        x, memory, _ = self.start()
        due = dict.fromkeys(self.netlist.clocks, True)
        self.flow(t, x, memory)
        self.tick(t, x, self.tick_stock(t, x, memory, due), due)
        self.next_break(memory)
        self.halted(t, x, memory)
