"""The rows of a user's data, wherever they are written: in a table, in file names or in annotation files."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from shards.console import note
from shards.corpora import annotations, columns, fields, sheet
from shards.corpora.columns import Row
from shards.corpora.files import audio_among, is_audio, note_left_out, walk
from shards.corpora.finder import FileFinder
from shards.corpora.labels import plain, recognise
from shards.corpora.mapping import SKIP, Mapping
from shards.corpora.names import NamePattern
from shards.errors import Problems, UserError, require

TABLES = (".csv", ".tsv", ".xlsx")
_LABEL_SOURCES = (("label",), ("crackle", "wheeze"), ("annotation_file",))
_ANNOTATION_STEM_SUFFIX = re.compile(r"(_labels?|(\.table\.\d+)?\.selections)$")
"""What HF_Lung and Raven append to the name of the audio."""


class Entry(NamedTuple):
    """One label, of a stretch of a recording or of all of it."""

    where: str
    audio: Path | None
    """None if the row is skipped and its audio does not exist."""
    row: Row


def read(source: Path, mapping: Mapping, names: NamePattern | None, problems: Problems) -> Iterator[Entry]:
    """`source` is a table, a folder that holds one, or with `names` a folder of audio."""
    files = walk(source) if source.is_dir() else []
    tables = [file for file in files if file.suffix.lower() in TABLES] if source.is_dir() else [source]
    if source.is_dir() and names and _is_read_by_name(files, tables, names):
        finder = FileFinder(source)
        entries = _of_folder(source, files, names, problems)
    else:
        require(tables, "the source has no table. To take the patient and the label from file names, give --names.")
        table = _select_table(source, files, tables)
        finder = FileFinder(table.parent)
        entries = _of_table(table, files, finder, mapping, names, problems)
    points: Counter[str] = Counter()
    unannotated = []
    for entry in entries:
        problem_count = len(problems)
        has_rows = False
        for where, row in annotations.expand(entry.where, entry.row, finder, mapping, problems):
            with problems.at(where):
                span = columns.times(row) if row is not entry.row else None
                if span and span[0] == span[1]:
                    points[plain(row["label"]) or "no text"] += 1
                else:
                    has_rows = True
                    yield Entry(where, entry.audio, row)
        if entry.audio and not has_rows and len(problems) == problem_count:
            unannotated.append(entry.audio)
    note_left_out(unannotated, "Recordings whose annotation file lists no cycles")
    if points:
        note(f"Point labels, which have no length, left out: {points.total()} ({', '.join(list(points)[:5])})")


def _is_read_by_name(files: list[Path], tables: list[Path], names: NamePattern) -> bool:
    """Return whether the labels of a directory are in its file names or annotation files, and not in a table."""
    listing_tables = _exclude_annotations(files, tables)
    if "label" not in names.columns and listing_tables:
        audio_stems = _get_audio_stems(files)
        if len(tables) == 1 or not any(stem in audio_stems for stem in _group_annotations(files)):
            return False
    note_left_out(listing_tables, "Tables that --names replaces (give one as the source to read it)")
    return True


def _select_table(source: Path, files: list[Path], tables: list[Path]) -> Path:
    candidates = tables if len(tables) == 1 else _exclude_annotations(files, tables)
    require(
        candidates, "the source's tables are all named after audio files. To read them as annotations, give --names."
    )
    if len(candidates) > 1:
        paths = ", ".join(str(table.relative_to(source)) for table in candidates[:10])
        raise UserError(f"the source has {len(candidates)} tables: {paths}. Give one of them as the source.")
    return candidates[0]


def _exclude_annotations(files: list[Path], tables: list[Path]) -> list[Path]:
    audio_stems = _get_audio_stems(files)
    return [table for table in tables if _get_annotated_stem(table) not in audio_stems]


def _get_audio_stems(files: list[Path]) -> set[str]:
    return {file.stem.lower() for file in files if is_audio(file)}


def _get_annotated_stem(annotation: Path) -> str:
    return _ANNOTATION_STEM_SUFFIX.sub("", annotation.stem.lower())


def _group_annotations(files: list[Path]) -> dict[str, list[Path]]:
    """Return the files that may be annotations, by the stem of the audio that they would annotate."""
    by_stem: dict[str, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in annotations.SUFFIXES:
            by_stem.setdefault(_get_annotated_stem(file), []).append(file)
    return by_stem


def _read_rows(path: Path, mapping: Mapping, names: NamePattern | None) -> Iterator[tuple[int, Row]]:
    """Yield the rows below a header that has a label column or, if there is no such header, below one without."""
    name_columns = set(names.columns if names else ())
    required = [name for name in ("audio", "patient") if name not in name_columns]
    with suppress(sheet.NoHeader):
        needs = [[*required, *(name for name in label if name not in name_columns)] for label in _LABEL_SOURCES]
        yield from sheet.read(path, needs, mapping)
        return
    for line_number, row in sheet.read(path, [required], mapping):
        for name, text in row.items():
            if name not in columns.OWN and recognise(text) in ("crackle", "wheeze"):
                heading = name.replace("_", " ")
                raise UserError(
                    f"{path.name} has no label column, but line {line_number} has {text!r} under {heading!r}. "
                    "Name that column label, or map its heading with --column HEADING=label."
                )
        yield line_number, row


def _add_name_columns(row: Row, name_row: Row, overridden: Counter[str]) -> Row:
    """Fill the empty cells from the file name. `overridden` counts the other cells that differ from it."""
    cells = {name: row[name] for name in name_row if row.get(name)}
    if "patient" in cells and not fields.known(cells["patient"]):
        del cells["patient"]
    if "patient" in cells and fields.patient_key(cells["patient"]) != fields.patient_key(name_row["patient"]):
        raise ValueError(
            f"the patient column has {cells['patient']!r} and the file name has {name_row['patient']!r}; "
            "omit {patient} from --names, or skip the column with --column HEADING=skip"
        )
    overridden.update(name for name in cells if name != "patient" and plain(cells[name]) != plain(name_row[name]))
    return row | name_row | cells


def _of_table(
    path: Path, files: list[Path], finder: FileFinder, mapping: Mapping, names: NamePattern | None, problems: Problems
) -> Iterator[Entry]:
    listed = set()
    overridden: Counter[str] = Counter()
    for line, row in _read_rows(path, mapping, names):
        with problems.at(where := f"{path.name}:{line}"):
            row = columns.flags_as_label(row)
            try:
                listed.add(audio := finder.audio(row["audio"]))
                entry = Entry(where, audio, _add_name_columns(row, names.row(audio), overridden) if names else row)
            except ValueError:
                if not row.get("label") or mapping.label(row["label"]) != SKIP or columns.is_breath_phase(row):
                    raise
                entry = Entry(where, None, row)  # a skipped row needs no audio file
            yield entry
    if overridden:
        counts = ", ".join(f"{name} ({count})" for name, count in overridden.items())
        note(f"Cells of {path.name} that differ from --names, and take precedence: {counts}")
    nearby = files or [file for folder in {audio.parent for audio in listed} for file in _beside(folder)]
    resolved = {audio.resolve() for audio in listed}
    unlisted = sorted(file for file in nearby if file not in listed and Path(os.path.realpath(file)) not in resolved)
    if not problems:
        note_left_out(audio_among(unlisted), f"Audio files that {path.name} does not list")


def _beside(folder: Path) -> list[Path]:
    with suppress(OSError):
        return [file for file in folder.iterdir() if file.is_file() and not file.name.startswith(".")]
    return []


def _of_folder(root: Path, files: list[Path], names: NamePattern, problems: Problems) -> Iterator[Entry]:
    """If the names have no label, each recording needs an annotation file of its own name, unless none has one."""
    require(
        "patient" in names.columns,
        "--names needs a {patient} field, without which training and test cannot be kept apart. "
        "If each file is from a different person, let {patient} be the whole name.",
    )
    require(recordings := audio_among(files), "the source has no audio files.")
    by_stem = _group_annotations(files)
    has_annotations = bool(by_stem) or any(file.suffix.lower() in (".textgrid", ".eaf") for file in files)
    for audio in recordings:
        with problems.at(where := str(audio.relative_to(root))):
            row = names.row(audio)
            if "label" not in row and has_annotations:
                found = by_stem.get(audio.stem.lower(), [])
                found = [file for file in found if file.parent == audio.parent] or found
                if len(found) > 1:
                    raise ValueError(f"has several annotation files, {found[0].name} and {found[1].name}; keep one")
                if not found:
                    raise ValueError(f"needs a {{label}} in --names, or one annotation file such as {audio.stem}.txt")
                row["annotation_file"] = str(found[0].relative_to(root))
            yield Entry(where, audio, row)
