"""Parse ELAN's tab-delimited export, which has no header.

A line is an optional tier and participant, the begin time, the end time, an optional duration, and the annotation.
Each time is written once in every format that the user selected: hh:mm:ss.ms, seconds and milliseconds.
"""

from collections.abc import Iterator
from contextlib import suppress

from shards.corpora import fields
from shards.corpora.columns import Row

_ROUNDING_SECONDS = 0.0021


def is_export(lines: list[list[str]]) -> bool:
    """Return whether at least half of the lines that have a time are in this layout."""
    timed_lines = [cells for cells in lines if any(map(fields.is_time, cells))]
    return 2 * sum(_parse_line(cells) is not None for cells in timed_lines) >= len(timed_lines) > 0


def parse_lines(lines: list[tuple[int, list[str]]]) -> Iterator[tuple[int, Row]]:
    rows = [(line_number, _parse_line(cells)) for line_number, cells in lines]
    if all(row["start"].isdecimal() and row["end"].isdecimal() for _, row in rows if row):
        raise ValueError("its times are whole numbers, which may be seconds or milliseconds; export them as ss.msec")
    for line_number, row in rows:
        if row is None:
            raise ValueError(f"line {line_number} has no begin, end and duration that agree, as the other lines have")
        yield line_number, row


def _parse_line(cells: list[str]) -> Row | None:
    for offset in (0,) if fields.is_time(cells[0]) else (1, 2):
        for format_count in (3, 2, 1):
            if row := _parse_layout(cells, offset, format_count):
                return row
    return None


def _parse_layout(cells: list[str], offset: int, format_count: int) -> Row | None:
    """Parse a line whose times start at index `offset`, or return None if it does not fit."""
    groups = [cells[offset + index * format_count :][:format_count] for index in range(3)]
    start, end, duration = (_parse_time(group) if len(group) == format_count else None for group in groups)
    if start is None or end is None:
        return None
    has_duration = duration is not None and abs(end - start - duration) < _ROUNDING_SECONDS
    remainder = cells[offset + (2 + has_duration) * format_count :]
    label = " ".join(cell for cell in remainder if cell and not cell.lower().endswith(".eaf"))
    if format_count == 1 and offset == 0:  # ICBHI's flags and a numeric label may equal the duration by chance
        is_match = has_duration and not fields.is_time(label) and not groups[2][0].isdecimal()
    elif format_count == 1 and not has_duration:
        is_match = offset == 2 and not cells[1] and duration is None and bool(label)
    else:
        is_match = has_duration or duration is None
    if not is_match:
        return None
    if offset == 1 and not remainder:  # no annotation column follows, so the first one is the label
        label = cells[0]
    return {"start": groups[0][0], "end": groups[1][0], "label": label}


def _parse_time(cells: list[str]) -> float | None:
    """Return the seconds that all of `cells` give, each in another format, or None."""
    if not all(map(fields.is_time, cells)) or (len(cells) > 1 and ":" not in cells[0] and not cells[-1].isdecimal()):
        return None
    with suppress(ValueError):
        first, *others = (fields.seconds(cell, "a time") for cell in cells)
        if all(min(abs(first - other), abs(first - other / 1000)) < _ROUNDING_SECONDS for other in others):
            return first
    return None
