"""The symbol and the words that stand for each kind of block."""

import inspect
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from covey.core.component import Clock, Component, Every
from covey.core.introspection import in_library
from covey.core.parameters import Expression, Outer
from covey.drawing.symbols import Box, Junction, Symbol, Triangle

# These go by `kind_of`, so that a subclass, which may do something else, gets a plain box.
SUMS, PRODUCTS, GAINS = ("TeamSum", "Sum"), ("TeamProduct", "Prod"), ("TeamGain", "Gain")
ICONS = {"TeamIntegrator": "∫ dt", "Integrator": "∫ dt", "TeamSign": "sgn", "Sign": "sgn"}
OPERATORS = {
    operator.add: " + ",
    operator.sub: " − ",
    operator.mul: "·",
    operator.truediv: "/",
    operator.pow: "^",
}
LONGEST_EQUATION = 26


def formula(value: Any, is_operand: bool = False) -> str:
    """A parameter as it was written, such as "k3 + k4", or K where that would be long."""
    if isinstance(value, Outer):
        return value.name
    if isinstance(value, Expression) and value.function in OPERATORS:
        text = OPERATORS[value.function].join(formula(operand, True) for operand in value.operands)
        return f"({text})" if is_operand else text
    if isinstance(value, Expression) and value.function is operator.neg:
        return f"−{formula(value.operands[0], True)}"
    is_number = (
        not isinstance(value, Expression) and np.size(value) == 1 and np.asarray(value).dtype.kind in "iuf"
    )
    return f"{np.asarray(value).item():.4g}".replace("-", "−") if is_number else "K"


def timing(clock: Clock | Every) -> str:
    """The words for a clock, such as "every 0.1 s"."""
    if isinstance(clock, Every):
        return "every sample" if clock.samples == 1 else f"every {clock.samples} samples"
    return f"every {clock.period:g} s"


def _equation(part: Any) -> list[str]:
    """The equation that opens a block's docstring, if it is short."""
    text = inspect.cleandoc(type(part).__doc__ or "").partition("\n")[0].rstrip(".")
    return [text] if isinstance(part, Component) and " = " in text and len(text) <= LONGEST_EQUATION else []


def kind_of(part: Any) -> str:
    """The class name of one of covey's or bdsim's blocks. It is empty for a user's own block."""
    return type(part).__name__ if in_library(type(part).__module__) else ""


def is_plain_box(part: Any) -> bool:
    """Whether the block is drawn as a box with its ports' names, and has no inside."""
    return kind_of(part) not in (*SUMS, *PRODUCTS, *GAINS, *ICONS) and part.blockclass != "subsystem"


def symbol_for(
    part: Any, caption: str, inputs: Sequence[str], outputs: Sequence[str], unfed: Sequence[str]
) -> Symbol:
    """The symbol for a block. It shows these `inputs` and `outputs`, and marks the `unfed` inputs."""
    kind = kind_of(part)
    names, results = ({port: "" if ports == ["0"] else port for port in ports} for ports in (inputs, outputs))
    if kind in SUMS + PRODUCTS and not unfed:
        signs = getattr(part, "signs" if kind in SUMS else "ops", "*" * len(inputs))
        marks = dict(zip(inputs, signs.translate(str.maketrans("-/*", "−÷×")), strict=True))
        if len(inputs) > 3:
            return Box(["Σ" if kind in SUMS else "Π"], marks, dict.fromkeys(outputs, ""), caption)
        return Junction("Σ" if kind in SUMS else "×", {p: m.strip("×") for p, m in marks.items()}, outputs)
    if kind in GAINS and not unfed:
        return Triangle(formula(part.K), inputs, outputs, caption)
    if kind in ICONS and not unfed:
        names = {port: port if index else "" for index, port in enumerate(inputs)}
        gain = formula(getattr(part, "gain", 1), True) if kind == "Integrator" else "1"
        return Box(
            [ICONS[kind] if gain == "1" else f"{gain} {ICONS[kind]}"],
            names,
            dict.fromkeys(outputs, ""),
            caption,
        )
    lines = [type(part).__name__, *_equation(part)]
    return Box(lines, names, results, caption, part.blockclass == "subsystem", unfed)
