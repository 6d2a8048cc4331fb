"""Blocks that hold plants: a team of several kinds, and a leader with any plant's dynamics."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.component import Array, Component, Port, Scalar
from covey.core.errors import ModelError, unknown
from covey.core.expressions import REQUIRED
from covey.core.labels import Labelled, require_labels, split_labels, with_labels
from covey.core.parameters import option
from covey.layout import per_row
from covey.model.equations import evaluate
from covey.modeling.block import ContinuousBlock
from covey.modeling.plant import AgentsBlock, as_function, loop_axes, plant_order


def _as_plant(value: Any, where: str) -> Any:
    is_plant = isinstance(value, ContinuousBlock) and "u" in value.inputs and "x" in value.outputs
    if not is_plant or value.clock or value.reads("initial", "observe"):
        raise ModelError(
            f"{where}: expected a continuous plant block, with the input u and an output x that depends on "
            f"its states alone, got {value!r:.60}"
        )
    return value


class _Group:
    """A plant that serves some agents, with its states side by side in one row per agent."""

    def __init__(self, plant: Component, agents: int, starts: Callable[[], Array]) -> None:
        def outer(name: str, fallback: Any = REQUIRED) -> Any:
            return starts() if name == "starts" else plant.outer(name, fallback)

        self.plant = plant.view(context=plant.context._replace(agents=agents, outer=outer))
        self.agents, self.order = agents, getattr(plant, "order", 2)

    def validate(self, name: str, duration: float) -> None:
        for setting, value in self.plant.settings.items():
            if self.plant.declared[setting].per_agent and np.ndim(value) and len(value) != self.agents:
                raise ValueError(
                    f"{name}.{setting} must be one number, or one for each of its {self.agents} agents, "
                    f"but has {len(value)}"
                )
        self.plant.validate(duration)

    def _packed(self, states: tuple[Array, ...]) -> Array:
        return jnp.concatenate([state.reshape(self.agents, -1) for state in states], axis=1)

    def _unpacked(self, rows: Array) -> dict[str, Array]:
        shapes = jax.eval_shape(lambda: evaluate(self.plant, "initial", {"t": 0.0}))
        parts = jnp.split(rows, np.cumsum([like.size // self.agents for like in shapes]), axis=1)
        triples = zip(self.plant.states, parts, shapes, strict=False)
        return {name: part.reshape(like.shape) for name, part, like in triples}

    def initial(self) -> Array:
        return self._packed(evaluate(self.plant, "initial", {"t": 0.0}))

    def derivative(self, rows: Array, **inputs: Scalar) -> Array:
        defaults = {name: self.plant.port("inputs", name).default for name in self.plant.inputs}
        return self._packed(evaluate(self.plant, "derivative", defaults | inputs | self._unpacked(rows)))

    def observe(self, rows: Array, t: Array, order: int) -> Array:
        """The first `order` of [p, v, a]."""
        signals = self._unpacked(rows)
        if self.plant.has("observe"):
            signals = dict(
                zip(self.plant.outputs, evaluate(self.plant, "observe", signals | {"t": t}), strict=True)
            )
        return signals["x"][:, : signals["x"].shape[1] // self.order * order]


class PlantLeader(ContinuousBlock):
    """A leader that is one agent of any plant, with u = drive(t, x)."""

    outputs = {"x": Port("[p, v]", ("state",))}
    states = {"state": "the plant's states side by side"}
    plant: Any = option(description="the plant, with the parameters of one agent", convert=_as_plant)
    drive: Callable[[Array, Array], Array] | None = option(
        None, "a jax.numpy function of t and the plant's x; no input by default", convert=as_function
    )

    @property
    def _group(self) -> _Group:
        return _Group(self.plant, 1, lambda: np.zeros((1, loop_axes(self) or 1)))

    def validate(self, duration: float) -> None:
        self._group.validate("plant", duration)

    def initial(self) -> Array:
        return self._group.initial()[0]

    def derivative(self, state: Array, t: Array) -> Array:
        group, rows = self._group, state[None]
        u = 0.0 if self.drive is None else jnp.asarray(self.drive(t, group.observe(rows, t, group.order)[0]))
        return group.derivative(rows, t=t, u=u)[0]

    def observe(self, state: Array, t: Array) -> Array:
        return self._group.observe(state[None], t, plant_order(self))[0]


def _as_member(value: Any, where: str) -> Any:
    """A plant of a mixed team, whose labelled values name its own agents only."""
    settings = _as_plant(value, where).settings
    own = {
        name: with_labels(a, a.labels, a.upright, True)
        for name, a in settings.items()
        if isinstance(a, Labelled)
    }
    return value.view(settings=settings | own) if own else value


def _as_kinds(value: Any, where: str) -> tuple[str, ...]:
    if isinstance(value, str | dict | set) or not np.iterable(value):
        raise ModelError(f"{where}: expected a list with the name of each agent's plant, got {value!r:.60}")
    if (labels := split_labels(value)[1]) and labels[0] != tuple(range(len(labels[0]))):
        raise ModelError(
            f"{where}: expected a list in the graph's order, such as list(kinds[list(graph.labels)])"
        )
    return tuple(map(str, np.asarray(value if hasattr(value, "shape") else list(value)).flat))


class MixedTeam(ContinuousBlock):
    """Agent i follows the plant named kinds[i]: `MixedTeam(["arm", "cart", "arm"], arm=..., cart=...)`.

    Each plant's p0 and other values per agent are those of its own agents, in order or by label.
    The output holds as many of [p, v, a] as every plant has.
    """

    inputs, outputs = AgentsBlock.inputs, AgentsBlock.outputs
    states = {"state": Port("each agent's states side by side, padded with zeros", ("agent", "entry"))}
    kinds: tuple[str, ...] = option(description="the name of each agent's plant", convert=_as_kinds)
    __signature__ = None

    def __init__(
        self, kinds: Any, *, clock: Any = None, name: Any = None, bd: Any = None, **plants: Any
    ) -> None:
        own = {kind: option(description="a plant", convert=_as_member) for kind in plants}
        vars(self)["declared"] = self.declared | own
        super().__init__(kinds, clock=clock, name=name, bd=bd, **plants)

    def view(self, **attributes: Any) -> Self:
        return super().view(**attributes, _unbound=self.settings)  # binding drops the labels

    @property
    def _plants(self) -> dict[str, Any]:
        return {kind: plant for kind, plant in self.settings.items() if isinstance(plant, Component)}

    @property
    def order(self) -> int:
        return min((getattr(plant, "order", 2) for plant in self._plants.values()), default=2)

    @property
    def axes(self) -> int | None:
        fixed = [getattr(plant, "axes", None) for plant in self._plants.values()]
        starts = [plant.settings.get("p0") for plant in self._plants.values()]
        return next(filter(None, fixed + [p0.shape[1] for p0 in starts if np.ndim(p0) == 2]), None)

    @property
    def units(self) -> dict[str, str]:
        first, *others = (getattr(plant, "units", {}) for plant in self._plants.values())
        return {signal: unit for signal, unit in first.items() if all(o.get(signal) == unit for o in others)}

    def follows(self, name: str) -> bool:
        return any(plant.follows(name) for kind, plant in self._plants.items() if kind in self.kinds)

    def _starts(self, rows: np.ndarray) -> Array:
        starts = self.outer("starts", np.zeros((len(self.kinds), self.axes or 1)))
        return per_row(self, starts, "starts")[rows]

    def _groups(self) -> dict[str, tuple[np.ndarray, _Group]]:
        members = {kind: np.flatnonzero(np.equal(self.kinds, kind)) for kind in dict.fromkeys(self.kinds)}
        return {
            kind: (rows, _Group(self.settings[kind], len(rows), partial(self._starts, rows)))
            for kind, rows in members.items()
        }

    def _gathered(self, part: Callable[[np.ndarray, _Group], Array], pad: bool = True) -> Array:
        """The rows of all groups, in the order of the agents."""
        groups = self._groups()
        parts = {kind: part(*group) for kind, group in groups.items()}
        widths = {kind: rows.shape[1] for kind, rows in parts.items()}
        if not pad and len(set(widths.values())) > 1:
            raise ValueError(
                f"its plants must have the same axes, but their outputs have the widths {widths}"
            )
        padded = [
            jnp.pad(rows, ((0, 0), (0, max(widths.values()) - rows.shape[1]))) for rows in parts.values()
        ]
        return jnp.concatenate(padded)[np.argsort(np.concatenate([rows for rows, _ in groups.values()]))]

    def validate(self, duration: float) -> None:
        for kind in set(self.kinds) - self._plants.keys():
            raise unknown("kind", kind, self._plants)
        if len(self.kinds) != (self.agents or len(self.kinds)):
            raise ValueError(
                f"kinds must name a plant for each of {self.agents} agents, but has {len(self.kinds)}"
            )
        graph = self.outer("graph", None)
        for kind, (rows, group) in self._groups().items():
            for name, value in self._unbound[kind].settings.items() if graph else ():
                require_labels(value, graph.labels, rows.tolist(), f"{kind}.{name}")
            group.validate(kind, duration)

    def initial(self) -> Array:
        return self._gathered(lambda rows, group: group.initial())

    def derivative(self, state: Array, t: Array, u: Array, w: Array) -> Array:
        axes = self.observe(state, t).shape[1] // self.order
        u, w = self.rows(u, "u", axes), self.rows(w, "w", axes)
        return self._gathered(lambda rows, group: group.derivative(state[rows], t=t, u=u[rows], w=w[rows]))

    def observe(self, state: Array, t: Array) -> Array:
        return self._gathered(lambda rows, group: group.observe(state[rows], t, self.order), pad=False)
