"""A CSV, TSV or Excel sheet as rows of text by column name, however it was saved."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import islice
from pathlib import Path

from shards.console import note
from shards.corpora import columns, header, text
from shards.corpora.columns import Row
from shards.corpora.mapping import Mapping
from shards.errors import UserError, refuse_lfs_pointer, require

MOST_ROWS = 2_000_000
HEADER_WITHIN = 50
"""Rows of title that may come before the header."""
WORKBOOKS = (".xlsx", ".xlsm")


class NoHeader(UserError):
    """No line of the file has the columns that are needed."""


def read(path: Path, needs: header.Needs, mapping: Mapping, *, quiet: bool = False) -> Iterator[tuple[int, Row]]:
    """The numbered rows below the header. Unless `quiet`, a note names the further columns."""
    require(path.is_file(), f"{path} is not a file.")
    require(path.suffix.lower() not in (".xls", ".ods", ".numbers"), f"save {path.name} as .xlsx or as CSV.")
    try:
        refuse_lfs_pointer(path)
        with ExitStack() as opened:
            if path.suffix.lower() in WORKBOOKS:
                from shards.corpora import workbook  # openpyxl is slow to import

                readings = opened.enter_context(workbook.sheets(path))
            else:
                readings = {separator: text.separated(path, separator) for separator in ",;\t|"}
            cells, lines = _table(path, readings, needs, mapping)
            names = header.names(path.name, cells, mapping)
            if not quiet:
                _note_further(cells, names)
            yield from rows(path.name, names, lines, mapping)
    except UnicodeDecodeError:
        raise UserError(f"{path.name} is not UTF-8 text. Save it as CSV UTF-8, or as .xlsx.") from None
    except (csv.Error, OSError) as error:
        raise UserError(f"{path.name} cannot be read as a table: {error}.") from None
    except ValueError as error:
        raise UserError(f"{path.name} {error}.") from None


def rows(
    file: str, names: list[str], lines: Iterable[tuple[int, list[str]]], mapping: Mapping
) -> Iterator[tuple[int, Row]]:
    """The lines below a header, without the empty ones."""
    own = [(at, name) for at, name in enumerate(names) if name in columns.OWN]
    workbook_cells = _WorkbookCells(file)
    for number, cells in lines:
        require(number <= MOST_ROWS, f"{file} has more than the limit of {MOST_ROWS} rows.")
        require(
            not any(cells[len(names) :]),
            f"{file}:{number} has more cells than the header. Put quotes around a value with the separator in it.",
        )
        swallowed = (line for cell in cells for line in cell.splitlines()[1:])
        require(
            all(len(re.split("[,;\t|]", line)) < len(names) for line in swallowed),
            f"{file} has a quote that is not closed, so the rows above line {number + 1} have become one cell.",
        )
        cells = cells + [""] * (len(names) - len(cells))
        row = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        row = {name: workbook_cells.value(number, name, cell) for name, cell in row.items()}
        repeats_header = all(mapping.column(cells[at]) == name for at, name in own)  # as where files were joined
        if any(cells) and not repeats_header:
            yield number, row


def _table(
    path: Path, readings: dict[str, text.Lines], needs: header.Needs, mapping: Mapping
) -> tuple[list[str], text.Lines]:
    """The header and the lines below it, of the one sheet or the one separator that gives a header."""
    headers: dict[str, list[str]] = {}
    above: dict[str, list[list[str]]] = {}
    for title, lines in readings.items():
        for _, cells in islice(lines, HEADER_WITHIN):
            if header.meets(cells, needs, mapping):
                headers[title] = cells
                break
            above.setdefault(title, []).append(cells)
    if not headers:
        seen = [cells for of_reading in above.values() for cells in of_reading]
        raise NoHeader(str(header.refusal(path.name, seen, needs, mapping)))
    title, cells = next(iter(headers.items()))
    if path.suffix.lower() in WORKBOOKS:
        others = [other for other in readings if other != title and (other in above or other in headers)]
        for other in others:
            require(
                other not in headers and not any(header.resembles(line, cells, mapping) for line in above[other]),
                f"{path.name} has several sheets with these or similar columns: {title!r} and {other!r}. "
                "Put all the rows on one sheet, and remove the other.",
            )
        if others:
            note(f"Reading the sheet {title!r} of {path.name}, and not: {', '.join(others)}")
    return cells, readings[title]


def _note_further(cells: list[str], names: list[str]) -> None:
    further = [name for cell, name in zip(cells, names, strict=True) if cell and name not in (*columns.OWN, "site", "")]
    further = [name for name in further if "label" in names or not columns.is_flag(name)]
    if further:
        note(f"Not read as times, split, age, sex, location or device: {', '.join(further)}")


class _WorkbookCells:
    """Settles the cells of a workbook whose meaning depends on their column."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.first_time: dict[bool, int] = {}
        """The first line with a time shown as h:mm, by whether that time has seconds."""
        self.noted: set[str] = set()

    def value(self, line: int, name: str, cell: str) -> str:
        if isinstance(cell, text.Uncalculated):
            fault = f"{self.file}:{line}: the {name} is a formula with no stored value"
            require(name not in columns.OWN, f"{fault}. Open the file in Excel or LibreOffice, and save it again.")
            if name not in self.noted:
                note(f"{fault}, so it is read as empty, as are any others in that column")
                self.noted.add(name)
        if isinstance(cell, text.HoursAndMinutes) and name in columns.TIMES and cell.time != cell.time.min:
            has_seconds = bool(cell.time.second or cell.time.microsecond)
            self.first_time.setdefault(has_seconds, line)
            require(
                len(self.first_time) == 1,
                f"{self.file}: the format h:mm hides seconds on line {self.first_time.get(True)}, so the time on line "
                f"{self.first_time.get(False)} may be m:ss or h:mm. Format the times as h:mm:ss, or give seconds.",
            )
            if has_seconds:
                return cell.time.isoformat()
        return str(cell)
