"""Files as numbered lines of cells."""

import codecs
import csv
import datetime
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Self

from shards.corpora import fields
from shards.errors import refuse_lfs_pointer

MOST_MB = 20
"""Of an annotation or a side file, which is read whole."""

Lines = Iterator[tuple[int, list[str]]]


class Uncalculated(str):
    """The empty text of a workbook's formula whose value was never stored."""


class HoursAndMinutes(str):
    """A workbook's time that is shown without seconds. Excel stores a typed m:ss like this, as h:mm."""

    time: datetime.time

    def __new__(cls, time: datetime.time) -> Self:
        shown = super().__new__(cls, f"{time.hour}:{time.minute:02d}")
        shown.time = time
        return shown


def read_text(path: Path) -> str:
    if path.stat().st_size > MOST_MB * 1e6:
        raise ValueError(f"is larger than the limit of {MOST_MB} MB")
    refuse_lfs_pointer(path)
    return path.read_text(_encoding(path))


def separated(path: Path, separator: str) -> Lines:
    """The lines of a CSV or TSV file."""
    with path.open(encoding=_encoding(path), newline="") as file:
        reader = csv.reader(file, delimiter=separator, skipinitialspace=True)
        yield from ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)


def loose(path: Path) -> Lines:
    """The lines that are not empty, each split at whichever separator it has, or at spaces."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        if any(cells := _cells(line)):
            yield number, cells


def split_mixed_whitespace(cells: list[str]) -> list[str]:
    """Split a line at all its whitespace, if tabs separate some of its times and spaces others."""
    for tokens in map(str.split, cells):
        has_fractional_time = any(fields.is_time(token) and not token.isdecimal() for token in tokens)
        if len(tokens) > 1 and (has_fractional_time or all(map(fields.is_time, tokens))):
            return " ".join(cells).split()
    return cells


def _encoding(path: Path) -> str:
    """Excel's Unicode text and Praat's files are UTF-16, and start with a byte-order mark."""
    with path.open("rb") as file:
        return "utf-16" if file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


def _cells(line: str) -> list[str]:
    separator = next((mark for mark in "\t;|" if mark in line), "," if _is_comma_separated(line) else None)
    if separator is None:
        cells = re.split(r" (?!\(|time\b)", " ".join(line.split()), flags=re.I)  # `Start time (s)` is one heading
    else:
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"cannot be read as text: {error}") from None
    return [cell.strip().strip("'\"") for cell in cells]


def _is_comma_separated(line: str) -> bool:
    """Commas between spaced numbers are decimal commas, as in `0,4 2,7`. A number has at most one."""
    if any(token.count(",") > 1 for token in line.split()):
        return True
    spaced = re.search(r"[^,\s]\s+[^,\s]", line)
    return "," in line and bool(not spaced or re.match(r"[^\s,]*,\s*[^\s,]*,", line) or not re.search(r"\d", line))
