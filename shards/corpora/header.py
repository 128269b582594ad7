"""Which line of a table is its header, and which column each of its cells names."""

import difflib
import re
from collections.abc import Collection, Sequence

from shards.corpora import columns, fields, labels
from shards.corpora.mapping import COLUMNS, SKIP, Mapping, to_fill_in
from shards.errors import UserError, require

Needs = Sequence[Collection[str]]
"""Sets of columns. A header must have all the columns of one of them."""
_ELAN_TIME = re.compile("(begin|end) time - ", re.I)


def found(cells: list[str], mapping: Mapping) -> set[str]:
    """The columns that the cells name, without their units. A 0/1 column counts as the sound that it marks."""
    names = (mapping.column(cell) or (columns.is_flag(cell) and labels.recognise(cell)) for cell in cells if cell)
    return {name.split()[0] for name in names if name}


def meets(cells: list[str], needs: Needs, mapping: Mapping) -> bool:
    present = found(cells, mapping)
    return any(present >= set(needed) for needed in needs)


def names(file: str, cells: list[str], mapping: Mapping) -> list[str]:
    """The column of each cell, or "" to leave it out. A mapped heading takes precedence over one that we know."""
    claimed = {name.split()[0] for cell in cells if (name := mapping.mapped(cell))}
    result: list[str] = []
    first: dict[str, str] = {}
    for at, cell in enumerate(cells, 1):
        typed = columns.words(cell).replace(" ", "_") or f"column_{at}"
        name = mapping.column(cell) or typed
        if mapping.mapped(cell) == SKIP:
            result.append("")
            continue
        if not mapping.mapped(cell) and name.split()[0] in claimed:
            name = f"other_{typed}"
        if _ELAN_TIME.match(cell) and _ELAN_TIME.match(first.get(name.split()[0], "")):  # one time in several formats
            result.append("")
            continue
        if name.split()[0] in first:
            raise UserError(
                f"{file} has two columns for {name}: {first[name.split()[0]]!r} and {cell!r}. "
                f"Rename one, or leave it out with --column '{cell}={SKIP}'."
            )
        first[name.split()[0]] = cell
        result.append(name)
    if "start" not in first:  # or each row would become a whole recording
        for cell in cells:
            require(
                mapping.column(cell) or not re.search(r"\b(start|begin|onset)", columns.words(cell)),
                f"{file}: if {cell!r} has cycle times, give them as start and end in seconds, or map it with "
                f"--column '{cell}=start'. If not, rename it or map it to {SKIP}.",
            )
    return result


def resembles(cells: list[str], header: list[str], mapping: Mapping) -> bool:
    """Whether a line of another sheet is `header` with some headings misspelt, or with one in words unknown to us."""
    missing = [name for name in found(header, mapping) - found(cells, mapping) if name in ("audio", "patient", "label")]
    strange = [columns.words(cell) for cell in cells if cell and not mapping.column(cell)]
    wanted = [columns.words(cell) for cell in header if cell]
    typed = [columns.words(cell) for cell in cells if cell]
    spelt_alike = sum(bool(difflib.get_close_matches(word, typed, 1, 0.7)) for word in wanted[:20])
    alike = max(spelt_alike, len(found(header, mapping) & found(cells, mapping)))
    return len(missing) <= len(strange) and alike >= max(2, 2 / 3 * len(wanted[:20]))


def refusal(file: str, lines: list[list[str]], needs: Needs, mapping: Mapping) -> UserError:
    """For a table with no header that meets `needs`: what its likeliest header has, and the mapping to fill in."""

    def likelihood(cells: list[str]) -> tuple[int, int]:
        worded = [cell for cell in cells if cell and not fields.is_time(cell)]
        return len(found(cells, mapping) - {"crackle", "wheeze", "both"}), len(worded)

    cells = [cell for cell in max(lines, key=likelihood, default=[]) if cell]
    present = found(cells, mapping)
    missing = min(([name for name in needed if name not in present] for needed in needs), key=len)
    message = f"{file} needs a header row, and in it these columns: {', '.join(missing)}."
    if "patient" in missing:
        message += " If the patient is in the files' names, give --names."
    if len(cells) < 2:
        return UserError(f"{message} Columns are separated by commas, semicolons or tabs.")
    known = {cell[:80]: mapping.column(cell) or "" for cell in cells}
    return UserError(f"{message} It has the columns below.\n{to_fill_in('columns', known, COLUMNS)}")
