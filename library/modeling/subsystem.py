"""Reusable wiring with parameters of its own."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Any

from covey.core.errors import ModelError
from covey.core.expressions import Expression
from covey.core.parameters import outer
from covey.hierarchy.wiring import Same, require_depth
from covey.modeling.diagram import Diagram
from covey.modeling.modifiers import descend, modify
from covey.modeling.part import Part

_BUILDING = ContextVar("subsystems that are being built within each other", default=0)


class Subsystem(Part):
    """Declare `inputs`, `outputs` and parameters as for a block, and wire the inside in `build`.

    In `build`, a parameter such as `self.k2` is a reference, so children follow it when it is
    modified; an option has its value, and changing one builds the inside again. The inputs are on
    the inner bus, and an output is wired by its name: `bd.connect("sum.y", "u")`.
    """

    _kind = "subsystem"
    subsystem: Diagram = None  # type: ignore[assignment]
    edits: dict[str, tuple[str, Any]] = {}
    """Changes made inside, by path, which a rebuild repeats."""
    outports: list[Any] = []
    nesting_depth = 1
    """How deep its hierarchy goes."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._build()

    def build(self, bd: Diagram) -> None:
        """Add the blocks to `bd`, which is the empty inside, and wire them."""
        raise NotImplementedError(f"{self.title} needs a method build(self, bd)")

    def check(self) -> None:
        raise ModelError(f"{self.name}: bdsim cannot flatten a covey subsystem; put it in a covey.Diagram")

    def _build(self) -> None:
        bd = Diagram()
        bd.wiring.inputs, bd.wiring.outputs = list(self.inputs), list(self.outputs)
        references = {
            name: outer(name)
            for name, v in self.settings.items()
            if self.declared[name].traced and v is not None
        }
        token = _BUILDING.set(_BUILDING.get() + 1)
        try:
            require_depth(_BUILDING.get())
            self.view(settings=self.settings | references).build(bd)
        finally:
            _BUILDING.reset(token)
        self.nesting_depth = 1 + max(
            (p.nesting_depth for p in bd.wiring.parts.values() if isinstance(p, Subsystem)), default=0
        )
        require_depth(self.nesting_depth)
        for name, part in bd.wiring.parts.items():
            if not isinstance(part, Part | Same) and any(
                isinstance(v, Expression) for v in vars(part).values()
            ):
                raise ModelError(
                    f"{self.title}: {name} is one of bdsim's blocks, which cannot follow a parameter. "
                    "Use one of covey's, such as TeamGain or TeamConstant, or declare it with covey.option"
                )
        for path, (method, value) in self.edits.items():
            if method == "set":
                modify(bd, descend(bd, path), value)
            else:
                bd.replace(path, value)
        self.subsystem = bd

    def assign(self, name: str, value: Any, where: str = "") -> None:
        before = dict(vars(self))
        super().assign(name, value, where)
        if not self.declared[name].traced or (before["settings"][name] is None) != (value is None):
            self.edits = {path: edit for path, edit in self.edits.items() if path.partition(".")[0] != name}
            try:
                self._build()
            except Exception:
                vars(self).update(before)
                raise

    draw = Diagram.draw
    _repr_svg_ = Diagram._repr_svg_
