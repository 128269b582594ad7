"""The one reader of cycle times: tables, and the files of ICBHI, SPRSound, HF_Lung, Audacity, Praat, ELAN and Raven."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from shards.console import note
from shards.corpora import columns, elan, fields, header, labels, sheet, sprsound, text
from shards.corpora.columns import Row
from shards.corpora.files import is_audio
from shards.corpora.finder import FileFinder
from shards.corpora.mapping import SKIP, Mapping
from shards.errors import Problems, UserError

SUFFIXES = (".txt", ".json", ".csv", ".tsv", ".table", ".srt", ".vtt")
_TIMED = [("start", "end")]
_ADD_HEADER = "add a header line that names the start and end columns"

Numbered = list[tuple[int, list[str]]]


def read(
    path: Path, where: str, mapping: Mapping, problems: Problems, *, listing: bool = False
) -> Iterator[tuple[str, Row]]:
    """Each row with its place for messages. With `listing`, it may also be a table of audio files with no times."""
    with problems.at(where):
        suffix = path.suffix.lower()
        if suffix == ".json":
            yield from _sprsound(path, where, problems)
            return
        if suffix == ".textgrid":
            raise ValueError("is a TextGrid; in Praat choose Tabulate, Down to Table, and save that as tab-separated")
        found = _subtitles(path) if suffix in (".srt", ".vtt") else _table_or_lines(path, mapping, listing)
        for line, row in found:
            if "text" in row and "label" not in row:  # as in Praat's tables
                row["label"] = row.pop("text")
            yield f"{where}:{line}", row


def expand(where: str, row: Row, finder: FileFinder, mapping: Mapping, problems: Problems) -> Iterator[tuple[str, Row]]:
    """A table's row, and a row for each line of the annotation file that it names, if it names one."""
    name, label = fields.known(row.get("annotation_file", "")), row.get("label", "")
    if label or not name:
        yield where, row
    if not name or (label and mapping.label(label) == SKIP):
        return
    with problems.at(where):
        if columns.times(row):
            raise ValueError("has both times and an annotation file; give one of them")
        path = finder.find(name, "annotation")
        try:
            for place, line in read(path, os.path.relpath(path, finder.folder), mapping, problems):
                times = {column: line.get(column, "") for column in columns.TIMES}
                with problems.at(place):
                    if any(times.values()) or not label:  # the table's label of the recording takes precedence
                        yield place, row | times | {"label": columns.flags_as_label(line).get("label", "")}
        except sheet.NoHeader:
            raise  # it prints the mapping to fill in, which is likely to mend all the files
        except UserError as error:
            raise ValueError(str(error).rstrip(".")) from None


def _sprsound(path: Path, where: str, problems: Problems) -> Iterator[tuple[str, Row]]:
    record_type, cycles = sprsound.read_annotation(path, where, problems)
    if record_type:
        yield where, {"label": sprsound.RECORDS[record_type]}
    for cycle in cycles:
        yield cycle.where, {"start": repr(cycle.start), "end": repr(cycle.end), "label": str(cycle.source_label)}


def _subtitles(path: Path) -> Iterator[tuple[int, Row]]:
    """SubRip and WebVTT, which Audacity also exports: a line of times, and the label below it."""
    lines = text.read_text(path).splitlines()
    timed = [number for number, line in enumerate(lines, 1) if "-->" in line]
    if not timed and "".join(lines).strip() not in ("", "WEBVTT"):
        raise ValueError("has no line of times, such as 00:00:00,400 --> 00:00:02,700")
    for number in timed:
        start, _, end = lines[number - 1].partition("-->")
        label = "".join(lines[number : number + 1]).strip()
        yield number, {"start": start.strip() or "(empty)", "end": end.strip().partition(" ")[0], "label": label}


def _table_or_lines(path: Path, mapping: Mapping, listing: bool) -> Iterator[tuple[int, Row]]:
    """A `.txt` file is a table only if it lists audio files. Any other is a table unless its first line has times."""
    is_txt = path.suffix.lower() == ".txt"
    needs = [*([] if is_txt else _TIMED), *([("audio",)] if listing else [])]
    try:
        if needs:
            yield from sheet.read(path, needs, mapping, quiet=not listing)
            return
    except sheet.NoHeader:
        if path.suffix.lower() in sheet.WORKBOOKS:
            raise
        _, first = next(text.loose(path), (0, []))
        if first and not is_txt and sum(map(fields.is_time, first)) < 2 and not header.meets(first, _TIMED, mapping):
            raise
    yield from _lines(path, mapping)


def _lines(path: Path, mapping: Mapping) -> Iterator[tuple[int, Row]]:
    # Audacity puts the frequencies of a spectral selection on a line of their own, after a backslash.
    # ELAN may describe each media file on a line that starts with its URL.
    lines = [
        (number, cells) for number, cells in text.loose(path) if cells[0] != "\\" and not cells[0].startswith("#file:")
    ]
    if not lines:
        return iter(())
    for at, (_, cells) in enumerate(lines[: sheet.HEADER_WITHIN]):
        if any(map(fields.is_time, cells)) or not header.meets(cells, _TIMED, mapping):
            continue
        if all(not any(below[len(cells) :]) for _, below in lines[at + 1 : at + 2]):
            return sheet.rows(path.name, header.names(path.name, cells, mapping), lines[at + 1 :], mapping)

    title_count = next((index for index, (_, cells) in enumerate(lines) if any(map(fields.is_time, cells))), 0)
    if elan.is_export([cells for _, cells in lines]) and not any(
        is_audio(Path(cells[0])) for _, cells in lines[title_count:]
    ):
        _note_title(path, lines[:title_count])
        return elan.parse_lines(lines[title_count:])

    lines = [(number, text.split_mixed_whitespace(cells)) for number, cells in lines]
    times_first = any(_begins_with_time(cells) and not _is_label_first(cells) for _, cells in lines)
    is_data = _begins_with_time if times_first else _is_label_first
    first = next((at for at, (_, cells) in enumerate(lines) if is_data(cells)), None)
    if first is None:
        raise ValueError(f"no line has a start and an end; give them first on each line, or {_ADD_HEADER}")
    # A line with two times is a cycle in another layout than the rest, which must be reported, and not a title.
    first = next((index for index in range(first) if _count_fractional_times(lines[index][1]) > 1), first)
    while first and _is_damaged(lines[first - 1][1], like=lines[first][1]):
        first -= 1
    title = " ".join(cell for _, cells in lines[:first] for cell in cells)
    if re.search(r"\b(duration|length)\b", title, re.I) and re.search(r"\b(start|begin|onset)", title, re.I):
        raise ValueError("has a start and a duration; give a start and an end")
    _note_title(path, lines[:first])
    if _is_numbered(lines[first:]):
        raise ValueError(f"its first column may be a count or the start; {_ADD_HEADER}")
    parse = _times_first if times_first else _label_first
    return ((number, parse(cells)) for number, cells in lines[first:])


def _note_title(path: Path, lines: Numbered) -> None:
    if title := " ".join(cell for _, cells in lines for cell in cells):
        note(f"{path.name}: not read as cycles: {title[:80]!r}")


def _begins_with_time(cells: list[str]) -> bool:
    """Or would, but for a typing error in the first of its numbers."""
    return fields.is_time(cells[0]) or sum(map(fields.is_number, cells)) > 2


def _is_label_first(cells: list[str]) -> bool:
    return len(cells) > 2 and not fields.is_time(cells[0]) and all(map(fields.is_time, _filled(cells)[-2:]))


def _is_damaged(cells: list[str], like: list[str]) -> bool:
    """Whether a line above the first good one is a cycle with a faulty time, and not a title such as `Ward 3`."""
    return len(cells) == len(like) and _count_fractional_times(cells) > 0


def _count_fractional_times(cells: list[str]) -> int:
    return sum(fields.is_time(cell) and not cell.isdecimal() for cell in cells)


def _is_numbered(lines: Numbered) -> bool:
    """Whether every line is also a count, a start and an end."""
    for count, (_, cells) in enumerate(lines):
        if len(cells) < 3 or not all(map(fields.is_time, cells[:3])) or _icbhi_label(cells[2:]):
            return False
        if not (cells[0].isdecimal() and fields.number(cells[0], "it") == fields.seconds(lines[0][1][0], "it") + count):
            return False
        if fields.seconds(cells[2], "a time") <= fields.seconds(cells[1], "a time"):
            return False
    return True


def _times_first(cells: list[str]) -> Row:
    filled = _filled(cells)
    has_label = _icbhi_label(filled[2:]) or (filled[2:] and not fields.is_time(filled[2]))
    if has_label and all(map(fields.is_time, filled[:2])):
        cells = filled  # aligned with repeated tabs
    start, end, *rest = [*cells, ""]
    if end and not re.search(r"\d", end) and not any(rest) and fields.is_time(start):  # a point in early Audacity
        return {"start": start, "end": start, "label": end}
    return {"start": start or "(empty)", "end": end, "label": _icbhi_label(rest) or " ".join(_filled(rest))}


def _label_first(cells: list[str]) -> Row:
    *words, start, end = ["", *_filled(cells)]
    label = " ".join(words).strip()
    if fields.is_time(words[-1] if words else "") and not words[-1].isdecimal():
        raise ValueError(f"a line has more than two times ({words[-1]}, {start}, {end}); {_ADD_HEADER}")
    if is_audio(Path(label)):
        raise ValueError("its lines begin with audio files; add a header line that names audio, start and end")
    return {"start": start or "(empty)", "end": end, "label": "crackle" if label == "D" else label}  # HF_Lung's code


def _icbhi_label(cells: list[str]) -> str | None:
    """From a 0 or 1 for crackles, and one for wheezes."""
    flags = _filled(cells)
    if len(flags) != 2 or not all(re.fullmatch(r"[01]([.,]0+)?|true|false", flag, re.I) for flag in flags):
        return None
    return labels.of_flags(fields.flag(flags[0], "crackle"), fields.flag(flags[1], "wheeze"))


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]
