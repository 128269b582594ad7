"""The files to label, with whatever times and metadata the user gives for them."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from rsc_dist.stream.metadata import Metadata, describe
from shards.console import note
from shards.corpora import annotations, columns, labels
from shards.corpora.columns import Row
from shards.corpora.files import audio_among, note_left_out, walk
from shards.corpora.finder import FileFinder
from shards.corpora.mapping import SKIP, Mapping
from shards.cycles import combine_labels
from shards.errors import Problems, UserError, require


class Span(NamedTuple):
    start: float
    end: float
    metadata: Metadata
    label: str | None = None
    """The true label, if the user gave one. One that is no class stays in their words."""


@dataclass
class Request:
    """A file to label."""

    path: Path
    metadata: Metadata
    cycles: list[Span] = field(default_factory=list)
    label: str | None = None
    """The true label of the whole recording, if the user gave one. It may be POOR_QUALITY."""


def read_requests(audio: Sequence[str], listing: Path | None, given: Row, mapping: Mapping) -> list[Request]:
    """The files and folders in `audio`, with the times, labels and metadata that `listing` has for them.

    With no `audio`, the files that the listing names. `given` is metadata for wherever the listing has none.
    """
    try:
        metadata, problems = describe(given), Problems()
    except ValueError as error:
        raise UserError(f"{error}.") from None
    found = {path.resolve(): Request(path, metadata) for text in audio for path in _files(Path(text).expanduser())}
    if listing is None:
        return list(found.values())
    require(listing.is_file(), f"{listing} is not a file.")
    finder, by_name = FileFinder(listing.parent), _by_name(found)
    listed, untimed, left_out, skipped = set(), set(), set(), Counter[str]()
    has_phases: set[Path] = set()
    for where, row in _rows(listing, finder, mapping, problems):
        with problems.at(where):
            if "audio" not in row:
                require(len(found) == 1, f"{listing.name} has no audio column, so give --audio with one file.")
                path = next(iter(found))
            else:
                beside = os.path.isfile(listing.parent / row["audio"])  # noqa: PTH113
                path = (not beside and by_name.get(row["audio"].lower())) or finder.audio(row["audio"]).resolve()
            if audio and path not in found:
                continue
            times, label = columns.times(row), mapping.label(_label_text(row))
            if label == SKIP:
                skipped[_label_text(row)] += 1
                if not columns.is_breath_phase(row):
                    left_out.add(path)
                    continue
            label = label or _label_text(row) or None
            request = found.setdefault(path, Request(path, metadata))
            request.metadata = describe(given | {name: text for name, text in row.items() if text})
            listed.add(path)
            if label == SKIP:
                has_phases.add(path)
            elif times:
                request.cycles.append(Span(*times, request.metadata, label))
            elif path in untimed:
                raise ValueError("a file may have only one row with no start and end")
            else:
                untimed.add(path)
                request.label = label
    problems.raise_any()
    require(listed or left_out, f"{listing.name} has no row{' for these files' if audio else 's'}.")
    if skipped:
        note(f"Rows left out by their label: {', '.join(f'{text} ({count})' for text, count in skipped.items())}")
    note_left_out(sorted(left_out - listed), "Recordings that have only skipped rows")
    for path, request in found.items():
        request.cycles = _merge_repeated_spans(request.cycles)
        if path in has_phases and not request.cycles and path not in untimed and path not in left_out:
            request.label = "normal"
    for path in found.keys() - listed - left_out:
        problems.add(found[path].path, f"is not in {listing.name}")
    problems.raise_any()
    return [request for path, request in found.items() if path in listed or path not in left_out]


def _merge_repeated_spans(spans: list[Span]) -> list[Span]:
    """Keep one span for rows with equal times and metadata, such as Raven's row for each view of a selection."""
    merged: dict[object, Span] = {}
    for span in spans:
        key = (span.start, span.end, *span.metadata.items())
        other = merged.setdefault(key, span)
        if span.label and other.label and span.label != other.label:
            pair = [other.label, span.label]
            merged[key] = other._replace(
                label=combine_labels(pair) if labels.can_coincide(*pair) else " or ".join(pair)
            )
        elif span.label:
            merged[key] = span
    return list(merged.values())


def _files(path: Path) -> list[Path]:
    require(path.exists(), f"{path} does not exist.")
    files = audio_among(walk(path)) if path.is_dir() else [path]
    require(files, f"{path} has no audio files.")
    return files


def _by_name(found: dict[Path, Request]) -> dict[str, Path]:
    """Lets a listing that lies elsewhere name a file by its name or its stem alone, if only one file has it."""
    names = [(name.lower(), path) for path in found for name in {path.name, path.stem}]
    counts = Counter(name for name, _ in names)
    return {name: path for name, path in names if counts[name] == 1}


def _rows(listing: Path, finder: FileFinder, mapping: Mapping, problems: Problems) -> Iterator[tuple[str, Row]]:
    """The rows of the listing, and of the annotation files that it names."""
    for where, row in annotations.read(listing, listing.name, mapping, problems, listing=True):
        # With an empty annotation file the row stands for the whole recording.
        yield from list(annotations.expand(where, row, finder, mapping, problems)) or [(where, row)]


def _label_text(row: Row) -> str:
    """A prediction needs no true label, so one that cannot be read is only unknown."""
    with suppress(ValueError):
        return columns.flags_as_label(row).get("label", "")
    return "?"
