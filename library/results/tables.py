"""A table of results as text, Markdown, LaTeX or CSV. Names stay plain text in each."""

import csv
import io
import re
import sys
import unicodedata
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from covey.core.text import printable
from covey.results.files import PathLike, suffix_of, writing

SPREAD = (0.1, 0.9)


def _greek(letter: str) -> str:
    name = unicodedata.name(letter).split()[-1].replace("LAMDA", "LAMBDA")
    return f"$\\{name.lower() if letter.islower() else name.title()}$"


_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}"}
    | {"[": "{[}", "]": "{]}", "*": "{*}"}  # after \\ these would be read as its argument
    # pdfLaTeX has the rest only as mathematics.
    | {"−": "$-$", "‖": r"$\|$", "≤": r"$\le$", "≥": r"$\ge$", "∞": r"$\infty$"}
    | {digit: f"$_{number}$" for number, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {letter: _greek(letter) for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"}
)


def spreadsheet_text(text: str) -> str:
    """`text`, escaped so that a spreadsheet does not take it for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def markdown_text(text: str) -> str:
    """`text`, escaped so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]<>|$&~])", r"\\\1", text)


def _number(value: float) -> str:
    return f"{value:.0f}" if 1000 <= abs(value) < 1e6 else f"{value:.3g}"


def _cell(value: Any) -> str:
    values = np.asarray(value)
    if values.dtype.kind not in "iuf":
        return " ".join(str("" if value is None else value).split())
    good = values[~np.isnan(values)]
    if values.size == 1 or not good.size:
        return _number(good.item()) if good.size else "failed"
    # Interpolation would turn the infinite time of a run that never settles into NaN.
    low, high = np.quantile(good, SPREAD, method="nearest")
    failed = f", {values.size - good.size} failed" if good.size < values.size else ""
    return f"{_number(np.median(good))} ({_number(low)} to {_number(high)}){failed}"


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(c) in "WF" else not unicodedata.combining(c) for c in text)


class Table:
    """`rows[name][column]` is a number, a text, or an array of one number per run.

    An array shows as its median, then its 10th to 90th percentile. `index` heads the names.
    """

    def __init__(self, rows: Mapping[Any, Mapping[str, Any]], index: str = "") -> None:
        self.rows, self.index = {name: dict(row) for name, row in rows.items()}, index
        self.columns = list(dict.fromkeys(column for row in rows.values() for column in row))

    def _grid(self) -> list[list[Any]]:
        body = [[str(name), *map(row.get, self.columns)] for name, row in self.rows.items()]
        return [[self.index, *map(str, self.columns)], *body]

    def _aligned(self, escape: Callable[[str], str]) -> list[list[str]]:
        grid = [[escape(_cell(value)) for value in row] for row in self._grid()]
        widths = [max(3, *map(_width, column)) for column in zip(*grid, strict=True)]
        return [
            [
                (cell.rjust if column else cell.ljust)(widths[column] + len(cell) - _width(cell))
                for column, cell in enumerate(row)
            ]
            for row in grid
        ]

    def text(self) -> str:
        """Aligned columns, for a terminal."""
        head, *body = self._aligned(str)
        return "\n".join("  ".join(row).rstrip() for row in (head, ["-" * _width(c) for c in head], *body))

    def markdown(self) -> str:
        """A pipe table."""
        head, *body = self._aligned(markdown_text)
        rule = ["-" * (_width(cell) - 1) + (":" if column else "-") for column, cell in enumerate(head)]
        return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *body))

    def latex(self) -> str:
        """A tabular environment that needs no package."""
        head, *body = (" & ".join(row) + r" \\" for row in self._aligned(lambda text: text.translate(_LATEX)))
        begin = rf"\begin{{tabular}}{{l{'r' * len(self.columns)}}}"
        return "\n".join([begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}"])

    def csv(self) -> str:
        """Comma-separated values, in which single numbers keep all their digits."""

        def field(value: Any) -> Any:
            values = np.asarray(value)
            is_number = values.size == 1 and values.dtype.kind in "iuf"
            return values.item() if is_number else spreadsheet_text(_cell(value))

        csv.writer(out := io.StringIO(), lineterminator="\n").writerows(map(field, r) for r in self._grid())
        return out.getvalue().removesuffix("\n")

    def save(self, path: PathLike) -> None:
        """Write a .txt, .md, .tex or .csv file."""
        forms = {".txt": self.text, ".md": self.markdown, ".tex": self.latex, ".csv": self.csv}
        content = forms[suffix_of(path, forms)]()
        with writing(path) as draft:
            draft.write_text(content + "\n", encoding="utf-8")

    def __repr__(self) -> str:
        return printable(self.text(), getattr(sys.stdout, "encoding", None) or "utf-8")

    def _repr_markdown_(self) -> str:
        return self.markdown()
