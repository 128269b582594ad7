"""A clinic's own recordings, with a label for each cycle or for each recording."""

import os
import re
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from shards.audio import open_audio
from shards.console import note
from shards.corpora import columns, entries, fields, icbhi, patients, splits, sprsound
from shards.corpora.columns import Row
from shards.corpora.files import note_left_out
from shards.corpora.labels import plain, recognise
from shards.corpora.listing import Listing
from shards.corpora.mapping import CLASSES, SKIP, Mapping, to_fill_in
from shards.corpora.names import NamePattern
from shards.cycles import POOR_QUALITY, Cycle, Recording
from shards.errors import Problems, require

TEST_SHARE = 0.2
_DEVICES = icbhi.DEVICES | {sprsound.DEVICE.lower(): sprsound.DEVICE}


def read(
    source: Path,
    problems: Problems,
    test_share: float = TEST_SHARE,
    seed: int = 0,
    *,
    mapping: Mapping | None = None,
    names: NamePattern | None = None,
    site: str | None = None,
    known: dict[str, patients.Known] | None = None,
    use_split_directories: bool = True,
) -> list[Recording]:
    """`source` is a table or a folder. The `known` patients, of a data set that this is added to, keep their split."""
    require(0 <= test_share <= 1, "--test-share must be from 0 to 1.")
    require(site is None or fields.known(site), "--site needs a name.")
    mapping = mapping or Mapping()
    listings: dict[Path, Listing] = {}
    skipped_labels: dict[Path, set[str]] = {}
    label_counts: Counter[str] = Counter()
    validation_row_count = 0
    resolve = cache(Path.resolve)
    for where, audio, row in entries.read(source, mapping, names, problems):
        with problems.at(where):
            label = _read_label(row, mapping, label_counts)
            if audio is None:
                continue
            if label == SKIP and not columns.is_breath_phase(row):
                skipped_labels.setdefault(resolve(audio), set()).add(row.get("label", ""))
                continue
            row = _at_site(row, site)
            listing = _get_listing(listings, where, resolve(audio), audio, row)
            if label != SKIP:
                _add_row(listing, where, row, label)
            validation_row_count += listing.metadata["split"] == splits.VALIDATION
    _report_labels(label_counts, mapping, problems)

    stems = _names(list(listings))
    recordings = []
    for audio, listing in listings.items():
        has_skipped_findings = any(recognise(text) != "normal" for text in skipped_labels.get(audio, ()))
        recordings.append(listing.build_recording(stems[audio], audio, has_skipped_findings, problems))
    if not problems:
        note_left_out(sorted(skipped_labels.keys() - listings.keys()), "Recordings that have only skipped rows")
        _report_derived_labels(recordings, list(listings.values()), has_labels=bool(label_counts))
    if use_split_directories and not any(recording.split for recording in recordings):
        paths = [listing.path for listing in listings.values()]
        recordings = splits.assign_from_directories(
            recordings, paths, source if source.is_dir() else source.parent, problems
        )
    recordings = splits.merge_validation(recordings, validation_row_count)
    return patients.assign(_one_spelling(recordings), known or {}, test_share, seed, problems)


def metadata(row: Row) -> dict[str, Any]:
    """Age, sex, location and device, in the words that the public corpora get."""
    location, device = (fields.known(" ".join(row.get(name, "").split())) for name in ("location", "device"))
    place = location and location.lower().replace("_", " ")
    place = place and re.sub(r"^(anterior|posterior|lateral) (left|right)$", r"\2 \1", place.removesuffix(" chest"))
    return {
        "age": fields.age(row.get("age", "")),
        "sex": fields.sex(row.get("sex", "")),
        "location": place and icbhi.LOCATIONS.get(place, place),
        "device": device and _DEVICES.get(device.lower(), device),
    }


def extras(row: Row) -> dict[str, str]:
    """The further columns, as typed but for a decimal comma."""
    kept = {name: text for name, text in row.items() if name not in columns.OWN and fields.known(text)}
    return {name: re.sub(r"^(\d+),(\d{1,2}|\d{4,})$", r"\1.\2", text) for name, text in kept.items()}


def _read_label(row: Row, mapping: Mapping, label_counts: Counter[str]) -> str | None:
    """Return one of CLASSES, or None if the source has no label column. `label_counts` counts the source's words."""
    if "label" not in row and "annotation_file" not in row:
        return None
    text = row.get("label", "")
    label_counts[plain(text)] += 1
    if (label := mapping.label(text)) is None:
        fault = f"unknown label {text!r}" if text else "has no label"
        raise ValueError(f"{fault}; use normal, crackle, wheeze, both or abnormal")
    return label


def _get_listing(listings: dict[Path, Listing], source_location: str, key: Path, path: Path, row: Row) -> Listing:
    """Return the listing of a row's recording, with whose metadata the row must agree."""
    split = splits.parse_split(row["split"]) if "split" in row else ""
    values = {"patient": fields.patient(row["patient"]), "split": split, **metadata(row)}
    if key not in listings:
        listings[key] = Listing(source_location=source_location, path=path, metadata=values, extra=extras(row))
    listings[key].check_metadata(values)
    return listings[key]


def _add_row(listing: Listing, source_location: str, row: Row, label: str | None) -> None:
    span = columns.times(row)
    if span and label == POOR_QUALITY:
        raise ValueError("poor quality is a label for a whole recording, so leave out the start and the end")
    start, end = span or _whole(listing.path)
    source_label = None if "type" in row or not label else plain(row["label"])  # the user's own `type` keeps its name
    cycle = Cycle(
        start=start, end=end, label=label, where=source_location, extra=extras(row), source_label=source_label
    )
    listing.add_cycle(span, cycle)


def _report_derived_labels(recordings: list[Recording], listings: list[Listing], *, has_labels: bool) -> None:
    if recordings and not has_labels:
        note(
            "The table has no labels, so they are stored as null. If a column has them, give --column HEADING=label. "
            "To train on another column, give `rsc train` --task COLUMN."
        )
    if merged_count := sum(listing.merged_row_count for listing in listings):
        note(f"Rows that repeat the times of another row, merged with it: {merged_count}")
    if normal_count := sum(recording.label == "normal" and not recording.cycles for recording in recordings):
        note(f"Recordings with only breath phases (I and E), stored as normal: {normal_count}")
    incomplete = (recording for recording in recordings if recording.has_skipped_findings)
    if null_count := sum(recording.describe_whole(0)["label"] is None for recording in incomplete):
        note(f"Recordings with a null label, because a skipped row may be abnormal and no other is: {null_count}")


def _report_labels(typed: Counter[str], mapping: Mapping, problems: Problems) -> None:
    """Say what became of the labels that are not ours, and ask for those that are not known."""
    meanings = {text: mapping.label(text) for text, _ in typed.most_common()}
    if skipped := [f"{text or 'no label'} ({typed[text]})" for text, label in meanings.items() if label == SKIP]:
        note(f"Rows left out by their label: {', '.join(skipped)}")
    read_as = [f"{text} as {ours} ({typed[text]})" for text, ours in meanings.items() if ours not in (text, SKIP, None)]
    if read_as:
        note(f"Labels read: {', '.join(read_as)}")
    if unknown := {text: f" # rows: {typed[text]}" for text, label in meanings.items() if label is None}:
        problems.advice = f"Some labels are not known. {to_fill_in('labels', unknown, CLASSES)}"


def _at_site(row: Row, site: str | None) -> Row:
    if site is None:
        return row
    if (typed := fields.known(row.get("site", ""))) and plain(typed) != plain(site):
        raise ValueError(f"the site is {typed!r}, but --site is {site!r}")
    return row | {"site": site.strip()}


def _whole(audio: Path) -> tuple[float, float]:
    with open_audio(audio) as file:
        return 0.0, file.frames / file.samplerate


def _names(files: list[Path]) -> dict[Path, str]:
    """A file's stem, or its path if another file has the same stem."""
    if not files:
        return {}
    root, counts = Path(os.path.commonpath([file.parent for file in files])), Counter(file.stem for file in files)
    return {file: file.stem if counts[file.stem] == 1 else file.relative_to(root).as_posix() for file in files}


def _one_spelling(recordings: list[Recording]) -> list[Recording]:
    """A device typed in several letter cases is one device, in its commonest spelling."""
    spellings = Counter(sorted(recording.device for recording in recordings if recording.device))
    usual = {device.lower(): device for device, _ in reversed(spellings.most_common())}
    return [replace(one, device=one.device and usual[one.device.lower()]) for one in recordings]
