"""Which of a source's recordings a finished data set lacks, and whether they may join it."""

from collections import defaultdict
from typing import Any

from shards.console import note
from shards.corpora.labels import plain
from shards.dataset import Dataset
from shards.errors import Problems, require
from shards.scan import Scanned

_MUST_AGREE = ("split", "patient", "label", "events", "age", "sex", "location", "device")


def new_recordings(dataset: Dataset, corpus: str, scanned: list[Scanned], problems: Problems) -> list[Scanned]:
    """A recording is known by its name, or else by its audio. What is stored of it is never changed."""
    require(
        dataset.manifest["corpus"] == corpus,
        f"{dataset.url} was made by `rsc prepare {dataset.manifest['corpus']}`, so {corpus} cannot be added to it.",
    )
    rows = dataset.recording_index().select(["key", "recording", "audio_digest", "extra", *_MUST_AGREE]).to_pylist()
    by_key = {row["key"]: row for row in rows}
    by_audio = {row["audio_digest"]: row for row in rows}
    splits_of = defaultdict(set)
    for row in rows:
        splits_of[row["patient"]].add(row["split"])
    cycle_extras = defaultdict(list)
    for row in dataset.index().select(["recording", "extra"]).to_pylist():
        cycle_extras[row["recording"]].append(dict(row["extra"]))
    source_columns = {name for item in scanned for extra in _get_extras(item) for name in extra}

    new = []
    for one in scanned:
        recording = one.recording
        known = by_key.get(recording.key) or (None if one.silent else by_audio.get(one.audio_digest))
        sides = splits_of.get(recording.patient) if recording.patient else None
        if sides and recording.split not in sides:
            problems.add(
                recording.where,
                f"patient {recording.patient} is in {recording.split}, but in {min(sides)} in the data set",
            )
        elif known is None:
            new.append(one)
        else:
            stored_extras = [dict(known["extra"]), *cycle_extras[known["recording"]]]
            changed_extras = _find_changed_extras(_get_extras(one), stored_extras, source_columns)
            if difference := _describe_difference(one.describe(), known, changed_extras):
                problems.add(recording.where, difference)
    if not problems:
        note(f"Recordings to add: {len(new)}. Already in the data set: {len(scanned) - len(new)}")
    return new


def _get_extras(scanned: Scanned) -> list[dict[str, str]]:
    """Return the further columns of the recording, and then of each cycle, as they would be stored."""
    cycles = scanned.recording.describe(source_labels=True) if scanned.has_cycles else []
    return [row["extra"] for row in (scanned.describe(), *cycles)]


def _find_changed_extras(
    extras: list[dict[str, str]], stored_extras: list[dict[str, str]], source_columns: set[str]
) -> list[str]:
    """Return the columns whose values differ. A stored column that the source does not have is no change."""
    changed = set()
    for extra, stored in zip(extras, stored_extras, strict=False):
        # The first release did not store the source's label as `type`.
        columns = source_columns if "type" in stored else source_columns - {"type"}
        changed |= {name for name in columns if plain(extra.get(name, "")) != plain(stored.get(name, ""))}
    return sorted(changed)


def _describe_difference(row: dict[str, Any], known: dict[str, Any], changed_extras: list[str]) -> str | None:
    if row["audio_digest"] != known["audio_digest"]:
        return f"the data set has other audio under the name {known['recording']}; rename the new file"
    if changed := [column for column in _MUST_AGREE if row[column] != known[column]] + changed_extras:
        return (
            f"is the same audio as {known['recording']} in the data set, but differs in: {', '.join(changed)}. "
            "Leave it out, or prepare a new data set"
        )
    return None
