"""The sheets of an Excel workbook as lines of text, as the user sees them."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

from shards.corpora.text import HoursAndMinutes, Lines, Uncalculated
from shards.errors import UserError, require

MOST_UNPACKED_MB = 500


@contextmanager
def sheets(path: Path) -> Iterator[dict[str, Lines]]:
    """The lines of each sheet, by its title."""
    with _readable(path), zipfile.ZipFile(path) as archive:
        megabytes = sum(member.file_size for member in archive.infolist()) / 1e6
    require(
        megabytes <= MOST_UNPACKED_MB,
        f"{path.name} unpacks to {megabytes:.0f} MB, above the limit of {MOST_UNPACKED_MB} MB. Save the table as CSV.",
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")  # about styles and other parts that we do not use
        with _readable(path):
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            yield {sheet.title: _lines(path, sheet) for sheet in book.worksheets}


class _Parser(WorkSheetParser):
    """openpyxl's public rows do not tell an empty cell from a formula with no value, and fill in every gap."""

    def parse_cell(self, element: Any) -> dict[str, Any]:
        cell = super().parse_cell(element)
        if cell["value"] is None and element.get("t") != "str" and element.find(FORMULA_TAG) is not None:
            cell["value"] = Uncalculated()
        return cell


def _lines(path: Path, sheet: Any) -> Lines:
    book = sheet.parent
    with _readable(path), sheet._get_source() as source:
        parser = _Parser(source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats)
        for number, cells in parser.parse():
            shown = {one["column"]: _shown(ReadOnlyCell(sheet, **one)) for one in cells if one["value"] is not None}
            filled = {column: text for column, text in shown.items() if text or isinstance(text, Uncalculated)}
            if filled:
                yield number, [filled.get(column, "") for column in range(1, max(filled) + 1)]


def _shown(cell: Any) -> str:
    value = cell.value
    if isinstance(value, Uncalculated):
        return value
    if isinstance(value, datetime.time) and "s" not in cell.number_format.lower():
        return HoursAndMinutes(value)
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    if isinstance(value, int | float) and not isinstance(value, bool) and value == int(value):
        digits = len(cell.number_format) if re.fullmatch("0+", cell.number_format or "") else 0
        return str(int(value)).zfill(digits)  # 7 in the format 000 is patient 007
    return str(value).strip()


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # a damaged file raises errors of many kinds, from zip, XML and openpyxl
        reason = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"{path.name} is not an Excel file that can be read ({reason}).") from None
