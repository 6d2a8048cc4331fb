"""Makes covey's blocks work on bdsim's own engine, in any diagram."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import Any

import bdsim
import jax
import numpy as np

from covey.core.component import Array, Clock, Scalar
from covey.core.errors import ModelError
from covey.engine.fingerprint import digest
from covey.engine.hidden_state import stateless
from covey.engine.identity import foreign_code, structure
from covey.engine.settings import ROUNDING, RTOL
from covey.hierarchy.elaboration import Elaboration
from covey.model.binding import as_arrays, blaming, validate
from covey.model.model import Arrays, Memory, Model
from covey.model.nodes import Node
from covey.model.timing import tick_time

SIMULTANEOUS = 1e-6  # bdsim handles events that lie this close as one


def require_float64() -> None:
    """Refuse to run if JAX's 64-bit mode has been turned off."""
    if not jax.config.read("jax_enable_x64"):
        raise ModelError("covey computes in float64, but jax_enable_x64 has been turned off")


class EagerModel(Model):
    """Runs block by block on NumPy arrays, each equation jitted by itself where it can be."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.jitted: dict[tuple[str, str], Callable[..., Any]] = {}

    def start(self, needed: Collection[str] | None = None) -> tuple[Arrays, Memory, Arrays]:
        """The start, without the outputs that none of our blocks needs. bdsim's may not be ready yet."""
        ours = [path for path, node in self.nodes.items() if not node.component.stock]
        return super().start(self.netlist.ancestors(ours if needed is None else needed, Node.upstream))

    def run(self, node: Node, equation: str, given: dict[str, Any]) -> tuple[Array, ...]:
        """Evaluate one equation of a block, which is jitted at its first call if it can be."""
        if node.component.opaque:
            try:
                return super().run(node, equation, {name: _on_wire(value) for name, value in given.items()})
            except (KeyError, AttributeError) as error:  # such as STATE, which reads the running diagram
                raise ValueError(f"it cannot feed covey's blocks, which need it early: {error!r}") from error
        if (node.path, equation) not in self.jitted:
            self.jitted[node.path, equation] = self._prepared(node, equation, given)
        return tuple(np.asarray(value) for value in self.jitted[node.path, equation](given))

    def _prepared(self, node: Node, equation: str, given: dict[str, Any]) -> Callable[..., Any]:
        """The equation jitted, or as it is where one trace cannot stand for it."""

        def direct(given: dict[str, Any]) -> tuple[Array, ...]:
            return Model.run(self, node, equation, given)

        jitted, code = jax.jit(direct), foreign_code(node.component)
        try:
            with stateless(node.title, [self.blocks[node.path], *code]), blaming(node):
                traced = jitted.trace(given).jaxpr
                if not code or digest(traced) == digest(jax.make_jaxpr(lambda given: direct(given))(given)):
                    return jitted
        except ModelError:
            pass  # a fault that does not come from tracing shows again on numbers
        # It gets copies, so that code which writes into an argument cannot change bdsim's states or wires.
        return lambda given: direct(
            {
                name: v if name == "key" else jax.tree.map(lambda a: np.array(a)[()], v)
                for name, v in given.items()
            }
        )


def _on_wire(value: Any) -> Any:
    """A value as a float or a NumPy array. bdsim takes only these, and a signal must keep its type."""
    if isinstance(value, list):
        return [_on_wire(item) for item in value]
    if isinstance(value, jax.Array | np.ndarray):
        return float(value) if value.ndim == 0 else np.array(value)
    return value


def _flat(arrays: Iterable[Scalar]) -> np.ndarray:
    return np.concatenate([np.zeros(0), *map(np.ravel, arrays)])


def _split(flat: np.ndarray, like: Iterable[Array]) -> tuple[Array, ...]:
    arrays, start = [], 0
    for array in like:
        arrays.append(flat[start : start + np.size(array)].reshape(np.shape(array)))
        start += np.size(array)
    return tuple(arrays)


class BlockAdapter:
    """Does for one run what bdsim cannot: initial equations, a sample at t = 0, and ticks in signal order.

    To bdsim, a sampled covey block has the flat state [number of its next tick, held outputs, states].
    """

    def __init__(self, bd: bdsim.BlockDiagram, before: BlockAdapter | None = None) -> None:
        require_float64()
        elaboration = Elaboration(bd, compiled=False)
        self.bd, self.netlist = bd, elaboration.netlist
        validate(self.netlist, 0.0)
        self.seed = getattr(bd, "seed", 0)
        self.model = EagerModel(self.netlist, as_arrays(self.netlist.values), self.seed)
        if before and before.is_like(self):
            # Users' code is traced again, as a global that it reads may have changed since `compile`.
            foreign = {node.path for node in structure(self.netlist)[1]}
            self.model.jitted = {key: f for key, f in before.model.jitted.items() if key[0] not in foreign}
        self.x, memory, outputs = self.model.start()
        # Unless `use_layers` gives widths that follow the run, a boundary layer goes by the input at t = 0.
        sizes = {n.path: np.abs(self.model.switching_input(n, outputs)) for n in self.netlist.layered}
        memory = memory._replace(
            layers={path: RTOL * np.where(size > 0, size, 1.0) for path, size in sizes.items()}
        )
        self.sampled_from = dict(memory.states)
        """The states from which the held outputs were computed. The current ones are a tick ahead."""
        self.memory = self.model.tick(0.0, self.x, memory, dict.fromkeys(self.netlist.clocks, True))
        self.nodes = {elaboration.blocks[path]: node for path, node in self.netlist.nodes.items()}
        self.started = False
        self._last_tick: tuple[float, dict[bdsim.Clock, np.ndarray]] | None = None

    def is_like(self, other: BlockAdapter) -> bool:
        """Whether nothing was changed, or run, since this adapter was made."""

        def settings(adapter: BlockAdapter) -> list[int]:
            scopes, nodes = adapter.netlist.scopes, adapter.netlist.nodes.values()
            return [id(s.settings) for s in scopes if s.settings] + [
                id(n.component.settings) for n in nodes if not n.component.stock
            ]

        return not self.started and self.seed == other.seed and settings(self) == settings(other)

    def use_layers(self, widths: dict[str, Array]) -> None:
        """Take the widths of the boundary layers from this dict, which its owner keeps up to date."""
        self.memory = self.memory._replace(layers=widths)

    def install(self) -> None:
        """Size the blocks, put them on clocks, and take over two of the diagram's methods."""
        for block, node in self.nodes.items():
            if node.component.stock:
                continue
            size = len(self.state0(node))
            block.adapter, block.node = self, node
            block.nstates, block.ndstates = (0, size) if node.held else (size, 0)
            block.blockclass = (
                "sampled" if node.held else "continuous" if size else "function" if block.nin else "source"
            )
            for clock in self.bd.clocklist:
                if block in clock.blocklist:
                    clock.blocklist.remove(block)
            if node.clock:
                self._bdsim_clock(node.clock).add_block(block)
        vars(self.bd).update(getstate0=self.restart, next=self.next)

    def _bdsim_clock(self, clock: Clock) -> bdsim.Clock:
        for known in self.bd.clocklist:
            if (known.T, known.offset) == clock:
                return known
        return bdsim.BlockDiagram.clock(self.bd, clock.period, offset=clock.offset)

    def restart(self) -> np.ndarray:
        """`getstate0`, which bdsim calls once before each run."""
        BlockAdapter(self.bd, self).install()
        return bdsim.BlockDiagram.getstate0(self.bd)

    def state0(self, node: Node) -> np.ndarray:
        """A block's flat state at the start."""
        return self._packed(node, self.memory) if node.held else _flat(self.x.get(node.path, ()))

    def _packed(self, node: Node, memory: Memory) -> np.ndarray:
        assert node.clock
        k = memory.ticks[self.netlist.clocks.index(node.clock)]
        return _flat([k, *memory.held[node.path], *memory.states[node.path]])

    def unpacked(self, node: Node, flat: np.ndarray) -> tuple[int, tuple[Array, ...], tuple[Array, ...]]:
        """The number of the next tick, the held outputs and the states in a sampled block's flat state."""
        held = self.memory.held[node.path]
        arrays = _split(flat[1:], [*held, *self.memory.states[node.path]])
        return int(flat[0]), arrays[: len(held)], arrays[len(held) :]

    def shown_state(self, path: str, flat: np.ndarray) -> tuple[Array, ...]:
        """A block's states at the time for which its outputs stand."""
        node = self.netlist.nodes[path]
        return self.sampled_from[path] if node.held else _split(flat, self.x[path])

    def _arguments(self, node: Node, t: float, inputs: list[Any], flat: np.ndarray) -> tuple[Any, ...]:
        outputs: dict[str, Any] = {}
        for source, value in zip(node.sources.values(), inputs, strict=True):
            if isinstance(source, tuple):
                names = list(self.netlist.nodes[source[0]].component.outputs)
                outputs.setdefault(source[0], [None] * len(names))[names.index(source[1])] = value
        return (
            float(t),
            _split(flat, self.x.get(node.path, ())),
            outputs,
            self.memory._replace(since=float(t)),
        )

    def output(self, node: Node, t: float, inputs: list[Any], flat: np.ndarray) -> list[Any]:
        """bdsim's `output` of one of our blocks."""
        if node.held:
            return _on_wire(list(self.unpacked(node, flat)[1]))
        return _on_wire(list(self.model.observe(node, *self._arguments(node, t, inputs, flat))[0]))

    def deriv(self, node: Node, t: float, inputs: list[Any], flat: np.ndarray) -> np.ndarray:
        """bdsim's `deriv` of one of our blocks."""
        return _flat(self.model.call(node, "derivative", *self._arguments(node, t, inputs, flat)))

    def state(self, t: float, state_map: dict[bdsim.Block, Any]) -> tuple[Arrays, Memory]:
        """bdsim's flat states in the model's shapes."""
        x, states, held, ticks = {}, {}, {}, list(self.memory.ticks)
        for block, node in self.nodes.items():
            if node.clock and node.held:
                parts = self.unpacked(node, state_map[block])
                ticks[self.netlist.clocks.index(node.clock)], held[node.path], states[node.path] = parts
            elif node.clock:
                states[node.path] = (state_map[block],)
            elif node.flows:
                x[node.path] = _split(state_map[block], self.x[node.path])
        return x, Memory(states, held, tuple(ticks), t, self.memory.layers)

    def next(self, t: float, state_map: dict[bdsim.Block, Any]) -> dict[bdsim.Clock, np.ndarray]:
        """The state of each clock after the tick at `t`. bdsim asks once per clock, so it is cached."""
        if self._last_tick is None or self._last_tick[0] != t:
            after = dict(state_map)
            due = {clock: _ticks_at(clock, t) for clock in self.netlist.clocks}
            for block, node in self.nodes.items():
                if node.clock and not node.held and due[node.clock]:
                    after[block] = np.ravel(block.next_safe(t, block.inport_values, state_map[block]))
            x, memory = self.state(t + ROUNDING * t, after)
            self.sampled_from |= {
                n.path: memory.states[n.path] for n in self.nodes.values() if n.clock and due[n.clock]
            }
            memory = self.model.tick(t, x, memory, due)
            after |= {block: self._packed(node, memory) for block, node in self.nodes.items() if node.held}
            self._last_tick = t, {c: _flat(after[block] for block in c.blocklist) for c in self.bd.clocklist}
        return self._last_tick[1]

    def start(self, simstate: Any) -> None:
        """Check the run's length against the blocks, and tell bdsim when our sources switch."""
        if not self.started:
            self.started = True
            validate(self.netlist, simstate.tf)
            t = 0.0
            while (found := self.model.next_break(self.memory._replace(since=t + ROUNDING * t))) is not None:
                if (t := float(found)) >= simstate.tf:
                    break
                simstate.declare_event(self, t)


def _ticks_at(clock: Clock, t: float) -> bool:
    k = round((t - clock.offset) / clock.period)
    return k > 0 and abs(tick_time(clock, k) - t) < SIMULTANEOUS
