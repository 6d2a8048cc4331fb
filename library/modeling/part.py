"""What makes a component a real bdsim block: its construction, its named ports and its copies."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, Self

import bdsim
import numpy as np

from covey.core.component import PROVIDED, Component, as_clock
from covey.core.errors import ModelError, unknown
from covey.core.expressions import REQUIRED, Expression
from covey.core.parameters import Parameter, option
from covey.hierarchy.wiring import owner

_REMADE = ("adapter", "node", "outports")  # by each compile
_LINKS = {*_REMADE, "subsystem", "_bd", "_input_wires", "_output_wires", "_parents", "_inport_slots"}


class _Missing(AttributeError):
    """Looks for the nearest name only when it is shown, as `hasattr` raises many."""

    def __str__(self) -> str:
        return str(unknown("port or parameter", *self.args))


def _signature(declared: Mapping[str, Parameter]) -> inspect.Signature:
    """For help and editors. Python allows no required argument after a default, so such a one shows `...`."""
    arguments: list[inspect.Parameter] = []
    for name, p in declared.items():
        is_bare = p.default is REQUIRED and all(a.default is a.empty for a in arguments)
        default = inspect.Parameter.empty if is_bare else p.default
        arguments.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
    return inspect.Signature(arguments)


class Part(Component, bdsim.Block):
    """What blocks and subsystems share: they are built from parameters, and have named ports."""

    _kind = "function"
    """bdsim's class of block."""
    clock: Any = option(
        None,
        "a period, a (period, offset) pair or covey.Every(n); with it the block is sampled and held, "
        "and continuous states advance by forward Euler",
        convert=as_clock,
    )

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in cls.declared.keys() & {*dir(bdsim.Block), *dir(Component)}:
            raise ModelError(
                f"{cls.__name__}: {name!r} cannot name a parameter, as every block has it already"
            )
        if inspect.getfullargspec(cls.__init__).varargs:
            cls.__signature__ = _signature(cls.declared)  # type: ignore[attr-defined]

    def __init__(self, *args: Any, name: str | None = None, bd: Any = None, **kwargs: Any) -> None:
        Component.__init__(self, *args, **kwargs)
        self._become_block(name)
        if bd is not None:
            bd.add_block(self)

    def _become_block(self, name: str | None) -> None:
        bdsim.Block.__init__(self, name=name, blockclass=self._kind)
        for parameter in self.declared:
            self.add_param(parameter, when="setup", coerce=False)
        self._name_ports()

    def _name_ports(self) -> None:
        for kind in ("inputs", "outputs", "states"):
            if not isinstance(given := getattr(self, kind), Mapping):
                raise ModelError(
                    f"{self.title}.{kind}: expected a dict {{name: description}}, got {given!r:.60}"
                )
        taken = {*self.states, *PROVIDED}
        for name in taken & self.inputs.keys():
            raise ModelError(
                f"{self.title}: {name!r} cannot name an input, as its equations use that name already"
            )
        self.nin, self.nout = len(self.inputs), len(self.outputs)
        self.inport_names(list(self.inputs))
        self.outport_names(list(self.outputs))

    def detached(self) -> Self:
        return self.view(**dict.fromkeys(_LINKS & vars(self).keys()))

    def assign(self, name: str, value: Any, where: str = "") -> None:
        super().assign(name, value, where)
        if not self.declared[name].traced:
            self._name_ports()

    def __setattr__(self, name: str, value: Any) -> None:
        if name[0] == "_":  # bdsim sets dozens of these for each block
            object.__setattr__(self, name, value)
        elif "settings" not in vars(self):
            raise ModelError(f"{self.title}: in place of an __init__, declare {name} = covey.parameter(...)")
        elif name in self.declared:
            self.assign(name, value)
        elif hasattr(type(self), name) or name in self.inputs:
            super().__setattr__(name, value)
        else:  # bdsim would make a new attribute of a misspelt port or parameter
            raise unknown("input or parameter", name, [*self.inputs, *self.declared], self.name or self.title)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or "settings" not in vars(self):
            raise AttributeError(name)
        try:
            return super().__getattr__(name)
        except AttributeError:
            known = [*self.inputs, *self.outputs, *self.declared]
            raise _Missing(name, known, self.name or self.title) from None

    def __getstate__(self) -> dict[str, Any]:
        kept = {name: value for name, value in vars(self).items() if name[0] != "_" and name not in _REMADE}
        return kept | {"name": self.name, "_bd": owner(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        name, bd = state.pop("name"), state.pop("_bd")
        vars(self).update(state)
        self._become_block(name)
        self.bd = bd

    def __repr__(self) -> str:
        changed = {
            name: value
            for name, value in self.settings.items()
            if value is not (default := self.declared[name].default)
            and (
                isinstance(value, Expression)
                or isinstance(default, Expression)
                or not np.array_equal(value, default)
            )
        }
        shown = (
            f"{name}={np.asarray(v).tolist() if isinstance(v, np.ndarray) else v!r:.60}"
            for name, v in changed.items()
        )
        return f"{type(self).__name__}({', '.join(shown)})"
