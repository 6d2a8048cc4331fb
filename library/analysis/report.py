"""Results that print as a table of condition, required value, actual value and verdict."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass
from typing import Any, NamedTuple

from covey.core.text import printable

RELATIONS = {">": operator.gt, "<": operator.lt, "≥": operator.ge, "≤": operator.le}
EQUAL = 1e-9  # a value this close to a strict bound, relative to it, is marginal


class Condition(NamedTuple):
    """One row of a report. The verdict is "holds", "fails", "marginal", "unknown", or "" for a plain fact."""

    name: str
    required: str
    actual: Any
    verdict: str = ""


def fact(name: str, actual: Any) -> Condition:
    return Condition(name, "", actual)


def demand(name: str, met: bool) -> Condition:
    return Condition(name, "yes", met, "holds" if met else "fails")


def bound(name: str, actual: float, relation: str, limit: float) -> Condition:
    """The condition that `actual` lies on one side of `limit`."""
    verdict = "holds" if RELATIONS[relation](actual, limit) else "fails"
    if math.isclose(actual, limit, rel_tol=EQUAL):
        verdict = "marginal" if relation in "<>" else "holds"
    return Condition(name, f"{relation} {shown(limit)}", actual, verdict)


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float | complex):
        return f"{value.real + 0.0:.7g}" if value.imag == 0 else f"{value.real:.7g} ± {abs(value.imag):.5g}j"
    return "–" if value is None else str(value)


def listed(labels: tuple[Any, ...]) -> str:
    return ", ".join(map(str, labels[:10])) + (", ..." if len(labels) > 10 else "")


@dataclass(frozen=True, repr=False, eq=False)
class Report:
    """Conditions with their verdicts. It is true if all of them hold."""

    title: str
    conditions: tuple[Condition, ...]
    notes: tuple[str, ...]

    @property
    def holds(self) -> bool:
        return all(condition.verdict in ("holds", "") for condition in self.conditions)

    def __bool__(self) -> bool:
        return self.holds

    def __repr__(self) -> str:
        rows: list[tuple[str, ...]] = [("condition", "required", "actual", "verdict")]
        rows += [(c.name, c.required, shown(c.actual), c.verdict) for c in self.conditions]
        # In ASCII, so that a report can be printed to any console or log file.
        rows = [tuple(printable(cell, "ascii") for cell in row) for row in rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(["", *map(str.ljust, row, widths)]).rstrip() for row in rows]
        return printable("\n".join([self.title, *table, *self.notes]), "ascii")
