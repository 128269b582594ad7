"""Tables as aligned text, CSV, Markdown and LaTeX. In each, what users typed stays text."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, zip_longest
from typing import Any

_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
} | {mark: f"\\{mark}" for mark in "&%$#_{}"}


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[object]]
    text_columns: int = 1
    """The first so many columns are aligned left, and the others right."""
    groups: Sequence[str] = ()
    """If given, a heading above each column. Neighbours that have the same one share it."""

    def spans(self) -> list[tuple[str, int]]:
        """Each heading of `groups`, with its number of columns."""
        return [(title, len(list(columns))) for title, columns in groupby(self.groups)]

    def cells(self) -> list[list[str]]:
        """The header, then the rows."""
        return [[_cell(value) for value in row] for row in (self.header, *self.rows)]

    def __str__(self) -> str:
        lines = self.cells()
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligned = (self._each_column(str.ljust, str.rjust), widths)
        return "\n".join(
            "  ".join(align(cell, width) for cell, align, width in zip(line, *aligned, strict=True)).rstrip()
            for line in lines
        )

    def csv(self) -> str:
        return to_csv(self._flat().header, self.rows)

    def markdown(self) -> str:
        lines = self._flat().cells()
        header, *rows = ([re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", cell) for cell in line] for line in lines)
        return "".join(f"| {' | '.join(line)} |\n" for line in (header, self._each_column("---", "---:"), *rows))

    def latex(self) -> str:
        """A tabular with the rules of booktabs."""
        header, *rows = (" & ".join(map(_latex, line)) + r" \\" for line in self.cells())
        start = rf"\begin{{tabular}}{{{''.join(self._each_column('l', 'r'))}}}"
        lines = [start, r"\toprule", *self._latex_groups(), header, r"\midrule", *rows, r"\bottomrule"]
        return "\n".join([r"% Needs \usepackage{booktabs}", *lines, r"\end{tabular}", ""])

    def _latex_groups(self) -> list[str]:
        titles, rules, last = [], [], 0
        for title, width in self.spans():
            titles.append(rf"\multicolumn{{{width}}}{{c}}{{{_latex(title)}}}" if title else " & " * (width - 1))
            rules += [rf"\cmidrule(lr){{{last + 1}-{last + width}}}"] if title else []
            last += width
        return [" & ".join(titles) + r" \\", " ".join(rules)] if titles else []

    def _flat(self) -> "Table":
        """For the formats that have one row of headings."""
        header = [f"{group}: {name}" if group else name for group, name in zip_longest(self.groups, self.header)]
        return replace(self, header=header, groups=())

    def _each_column(self, left: Any, right: Any) -> list[Any]:
        return [left if column < self.text_columns else right for column in range(len(self.header))]


def span(interval: Sequence[float] | None) -> str | None:
    return f"{interval[0]:.1f} to {interval[1]:.1f}" if interval else None


def thousandths(value: float | None) -> str | None:
    return None if value is None else f"{value:.3f}"


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([inert(value) for value in row] for row in (header, *rows))
    return text.getvalue()


def _cell(value: object) -> str:
    return printable("-" if value is None else f"{value:.2f}" if isinstance(value, float) else str(value))


def _latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX))


def printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def inert(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula, unless it follows an apostrophe."""
    if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")):
        return f"'{value}"
    return round(value, 6) if isinstance(value, float) else value
