"""Ports, states and equations: a block as mathematics, apart from any engine."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from covey.core.equivalents import Equivalent
from covey.core.errors import ModelError, unknown
from covey.core.expressions import REQUIRED, Expression
from covey.core.introspection import in_library
from covey.core.parameters import Configurable, Parameter, numbers, option

Array: TypeAlias = jax.Array | np.ndarray
"""An array of an equation: traced within a compiled program, and NumPy's elsewhere."""
Scalar: TypeAlias = Array | float
"""A time, a count or a flag, which may also be a plain number."""
EQUATIONS = ("initial", "observe", "derivative", "update", "sample", "halt", "next_break")
PROVIDED = ("t", "k", "key", "layer", "since", "inputs")


@dataclass(frozen=True)
class Port:
    """A port or a state. A plain string serves where only the description matters.

    An input with a `default` may stay unwired. An output with `record=True` goes into every
    Dataset. `dims` names what its axes count, such as ("agent", "axis") or ("edge", "").
    """

    description: str
    dims: tuple[str, ...] | None = None
    unit: str = ""
    default: float | None = None
    record: bool = False
    dtype: type = float


class Clock(NamedTuple):
    """Sample 0 is taken at t = 0, and sample k at k·period + offset."""

    period: float
    offset: float = 0.0


@dataclass(frozen=True)
class Every:
    """A clock that ticks once in `samples` ticks of the enclosing one."""

    samples: int = 1

    def __post_init__(self) -> None:
        vars(self)["samples"] = option(at_least=1).clean(self.samples, "Every")


def seconds(value: Any, where: str) -> float:
    """A positive time. Going through its digits makes float32(0.01) exactly 0.01."""
    if (time := numbers(value, where)).size != 1 or time.item() <= 0 or np.asarray(value).dtype == bool:
        raise ModelError(f"{where}: expected one positive number of seconds, got {value!r}")
    return float(str(np.asarray(value).flat[0]))


def as_clock(value: Any, where: str) -> Clock | Every | None:
    """Read a period, a (period, offset) pair, a bdsim clock or `Every`."""
    if value is None or isinstance(value, Every):
        return value
    if hasattr(value, "offset") and not isinstance(value, tuple):
        value = (value.T, value.offset)
    period, offset = value if isinstance(value, tuple | list) and len(value) == 2 else (value, 0.0)
    clock = Clock(seconds(period, where), float(numbers(offset, where)))
    if clock.offset <= -clock.period:
        raise ModelError(f"{where}: expected an offset above {-clock.period:g} s, got {clock.offset:g}")
    return clock


def row_sums(array: Array) -> Array:
    """The sum over all axes but the first. As a product it runs several times faster than XLA's own sum."""
    rows = jnp.reshape(array.sum(axis=1) if array.ndim > 2 else array, (len(array), -1))
    return rows @ np.ones(rows.shape[1])


class Context(NamedTuple):
    """What a block learns from its diagram."""

    path: str
    agents: int | None
    """The size of the team, if the diagram has a graph."""
    period: float | None
    """The block's sample period, if it has a clock."""
    outer: Callable[[str, Any], Any]
    """Finds an enclosing parameter or block by its name, or else gives the fallback."""


@functools.lru_cache(maxsize=4096)
def _argument_names(function: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[1:]


class Component(Configurable):
    """Declarations and equations. An equation asks for what it needs by argument name."""

    inputs: Mapping[str, Port | str] = {}
    outputs: Mapping[str, Port | str] = {}
    states: Mapping[str, Port | str] = {}
    declared: dict[str, Parameter] = {}
    slow = False
    """True if the states are not stiff, so the solver steps them explicitly. A wrong mark only costs time."""
    adaptive = False
    """True if the states are learned values, which a linearisation holds."""
    hot = False
    """Compile a diagram with this block at -O3, which speeds up small dense products."""
    history_port: str | None = None
    """The input on which a delay of `u` gets samples of it, which the compiled engine can do without."""
    always_sampled = False
    """True if it needs a clock, and takes the enclosing one unless it has its own."""
    any_timing = False
    """True if it has both forms on purpose: `derivative` serves without a clock, and `update` with one."""
    reads_period = False
    """True if it needs a sample period as a plain number, so that a new period compiles a new program."""
    carries_messages = False
    """True for a subsystem that models the links between agents, which the controller must then read."""
    is_rise = False
    """True for a controller with the RISE law of Theorem 1, whose gains are its parameters k1 to k4."""
    stock = False
    """True if it stands for one of bdsim's own blocks, whose timing it then keeps."""
    opaque: str | None = None
    """Why it cannot be compiled, if it runs a bdsim block's own methods, whose signals may be any object."""
    context: Context

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        names = [
            name for base in cls.__mro__ for name, value in vars(base).items() if isinstance(value, Parameter)
        ]
        cls.declared = {name: found for name in names if isinstance(found := getattr(cls, name), Parameter)}

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        # One argument too many must not become the clock, unless the block takes nothing else.
        names = [name for name in self.declared if name != "clock"] or self.declared
        positional = dict(zip(names, args, strict=False))
        if len(args) > len(positional) or positional.keys() & kwargs:
            raise ModelError(f"{self.title}: expected each of {', '.join(names)} at most once")
        given = positional | kwargs
        for name in given.keys() - self.declared:
            raise unknown("parameter", name, self.declared, self.title)
        vars(self)["settings"] = {
            name: declared.clean(given.get(name, declared.default), f"{self.title}.{name}")
            for name, declared in self.declared.items()
        }

    def view(self, **attributes: Any) -> Self:
        """A shallow copy with other attributes, such as traced settings."""
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), **attributes)
        return twin

    def detached(self) -> Self:
        """A copy for a netlist to keep, which neither follows later changes nor refers to a diagram."""
        return self.view()

    def linear_equivalent(self) -> Equivalent | None:
        """What an analysis takes this block for, where differentiating its equations would mislead."""
        return None

    def follows(self, name: str) -> bool:
        """Whether it reads the enclosing parameter `name`. A block that asks with `outer` extends this."""
        bound = (value for value in self.settings.values() if isinstance(value, Expression))
        return any(reference.name == name for value in bound for reference in value.references())

    def has(self, equation: str) -> bool:
        """Whether it defines this equation."""
        return hasattr(type(self), equation)

    def arguments(self, equation: str) -> tuple[str, ...]:
        """The names that this equation asks for."""
        method = getattr(type(self), equation, None)
        return () if method is None else _argument_names(method)

    def reads(self, *equations: str) -> list[str]:
        """The inputs that these equations ask for."""
        if not (inputs := self.inputs):
            return []
        names = sum(map(self.arguments, equations), ())
        return list(inputs) if "inputs" in names else [port for port in inputs if port in names]

    def port(self, kind: str, name: str) -> Port:
        """The declaration of one of the "inputs", "outputs" or "states"."""
        declared = getattr(self, kind)[name]
        return declared if isinstance(declared, Port) else Port(declared)

    def given_start(self) -> Any:
        """The whole initial state, if it is given, so that `initial` and its inputs are not needed."""
        x0: Any = self.settings.get("x0")
        is_table = getattr(x0, "ndim", 0) >= 2 and (len(x0) > 1 or self.agents in (None, 1))
        return x0 if is_table and self.reads("initial") else None

    def validate(self, duration: float) -> None:
        """Raise a ValueError if the settings, seen here as NumPy arrays, do not fit together."""

    @property
    def agents(self) -> int | None:
        """The size of the team, if the diagram has a graph."""
        return self.context.agents

    @property
    def period(self) -> float:
        """The sample period in seconds."""
        if self.context.period is None:
            raise ValueError("it has no clock; give it clock=<period>")
        return self.context.period

    def outer(self, name: str, fallback: Any = REQUIRED) -> Any:
        """The nearest enclosing parameter or block called `name`, such as "graph" or "plant"."""
        return self.context.outer(name, fallback)

    def rows(self, value: Array, name: str, width: int | None = None) -> jax.Array:
        """`value` as (agents, width), from one row per agent, one shared row or one number.

        Where the width is free, a vector as long as the team is one number per agent.
        """
        shape = jnp.shape(value)
        if len(shape) == 2 and 1 in shape and shape[0] != (self.agents or shape[0]):
            value, shape = jnp.ravel(value), (max(shape),)
        if len(shape) == 1 and width in (None, 1) and shape[0] == (self.agents or shape[0]):
            value, shape = value[:, None], (shape[0], 1)
        agents = self.agents or (shape[0] if len(shape) == 2 else 1)
        full = (agents, width or (shape[-1] if shape else 1))
        if shape not in ((), full[1:], full):
            raise ValueError(f"{name} must have shape {full}, one row per agent, but has shape {shape}")
        return jnp.broadcast_to(value, full)

    def each_agent(self, method: Callable[..., Any], *arrays: Array) -> Any:
        """Apply `method(self, *rows)`, written for one agent, to the whole team."""
        own = {
            name: value[:, 0]
            for name, value in self.settings.items()
            if self.declared[name].per_agent and getattr(value, "ndim", 0) > 0
        }
        return jax.vmap(lambda own, *rows: method(self.view(settings=self.settings | own), *rows))(
            own, *arrays
        )


def blocks_within(block: Component) -> Iterator[Component]:
    """The blocks that a block holds in its options, at any depth, as a mixed team holds its plants."""
    for value in block.settings.values():
        if isinstance(value, Component):
            yield value
            yield from blocks_within(value)


def has_users_equations(block: Component) -> bool:
    """Whether a user wrote this block or one that it holds. It may then ask `outer` for anything."""
    return not all(in_library(type(each).__module__) for each in (block, *blocks_within(block)))
