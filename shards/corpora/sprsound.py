"""The SPRSound database, in its present layout or an older one."""

import json
import re
from pathlib import Path
from typing import Any

from shards.console import note
from shards.corpora import fields, text
from shards.corpora.files import audio_among, pair_up, walk
from shards.cycles import POOR_QUALITY, Cycle, Recording
from shards.errors import Problems, require

DEVICE = "Yunting model II"
LOCATIONS = {"p1": "left posterior", "p2": "left lateral", "p3": "right posterior", "p4": "right lateral"}
SEXES = {"0": "male", "1": "female"}
EVENTS = {
    "normal": "normal",
    "fine crackle": "crackle",
    "coarse crackle": "crackle",
    "wheeze": "wheeze",
    "rhonchi": "wheeze",
    "stridor": "wheeze",
    "wheeze+crackle": "both",
}
RECORDS = {"normal": "normal", "das": "crackle", "cas": "wheeze", "cas & das": "both", "poor quality": POOR_QUALITY}
"""DAS and CAS are discontinuous and continuous adventitious sounds."""
_NAME = re.compile(r"(?P<patient>[^_]*)_(?P<age>[^_]*)_(?P<sex>[^_]*)_(?P<location>p\d+)_[^_]+", re.I)
_OTHER_TASKS = re.compile("example|detection|compression", re.I)
"""Folders of the download that repeat recordings for other purposes."""


def read(root: Path, problems: Problems) -> list[Recording]:
    files = walk(root)
    files = audio_among(files) + [f for f in files if f.suffix.lower() == ".json" and _NAME.fullmatch(f.stem)]
    repeats = {f for f in files if _OTHER_TASKS.search(str(f.parent.relative_to(root)))}
    if repeats:
        note(f"Leaving out {len(repeats)} files in the example, detection and compression folders")
    files = [f for f in files if f not in repeats]
    named = any(_NAME.fullmatch(file.stem) for file in files)
    require(named, "the source has no SPRSound recordings, with names like 40490865_8.4_1_p1_1884.wav.")

    pairs = list(pair_up(root, files, ".json", problems))
    splits = _splits(root, {annotation.parent for _, annotation in pairs}, problems)
    recordings = []
    for audio, annotation in pairs:
        where = str(annotation.relative_to(root))
        with problems.at(where):
            kind, cycles = read_annotation(annotation, where, problems)
            name = _NAME.fullmatch(audio.stem)
            if not name or (name["sex"] and name["sex"] not in SEXES):
                raise ValueError("is not named PATIENT_AGE_SEX_LOCATION_NUMBER, with a sex of 0 or 1")
            position = name["location"].lower()
            recordings.append(
                Recording(
                    name=audio.stem,
                    audio=audio,
                    where=str(audio.relative_to(root)),
                    split=splits[annotation.parent],
                    cycles=cycles,
                    label=RECORDS[kind] if kind else None,
                    source_label=kind,
                    patient=name["patient"] or None,
                    age=fields.age(name["age"]),
                    sex=SEXES.get(name["sex"]),
                    location=LOCATIONS.get(position),
                    device=DEVICE,
                    extra={"position": position},
                )
            )
    return recordings


def _splits(root: Path, folders: set[Path], problems: Problems) -> dict[Path, str]:
    """The split of each folder of annotations. If no folder's name says anything of a split, all are `train`."""
    named = {folder: Path(root.name, folder.relative_to(root)) for folder in folders}
    splits = {folder: _split(name) for folder, name in named.items()}
    hinted = any(re.search(r"test(?![a-z])|valid", "/".join(name.parts[-2:]), re.I) for name in named.values())
    if any(splits.values()) or hinted:
        for folder in (folder for folder, split in splits.items() if split is None):
            mend = "name it like train2022_json, inter_test_json or intra_test_json"
            problems.add(f"{folder.relative_to(root)}/", f"this folder is in no split; {mend}")
    elif folders:
        note("No folder is named after a split, such as train2022_json or inter_test_json, so all recordings are train")
    return {folder: split or "train" for folder, split in splits.items()}


def _split(folder: Path) -> str | None:
    """Every layout tells the split by the name of the annotation's folder, or of the one above it."""
    for name in (folder.name.lower(), folder.parent.name.lower()):
        for word, split in (("inter_test", "test"), ("intra_test", "test-intra"), ("train", "train")):
            if word in name:
                return split
        if year := re.search(r"(?:^|test)(20(?!22)\d\d)", name):
            return f"test-{year[1]}"
    return None


def read_annotation(path: Path, where: str, problems: Problems) -> tuple[str | None, list[Cycle]]:
    """The type of the whole recording, as a key of RECORDS, and its events."""
    try:
        record = _lower_keys(json.loads(text.read_text(path)))
    except RecursionError:
        raise ValueError("is nested too deeply to be an annotation") from None
    if not isinstance(events := record.get("event_annotation"), list):
        raise ValueError("has no list named event_annotation")
    whole = record.get("record_annotation") or record.get("recording_annotation")
    cycles, extra = [], {"record_type": str(whole).strip().lower()} if whole else {}
    for number, event in enumerate(map(_lower_keys, events), 1):
        with problems.at(place := f"{where}, event {number}"):
            kind = re.sub(r"\s*[+&]\s*", "+", str(event.get("type", "")).strip().lower())
            if kind not in EVENTS:
                raise ValueError(f"unknown label {event.get('type')!r}; expected one of {', '.join(EVENTS)}")
            start, end = (fields.number(str(event.get(k, "")), f"the {k}") / 1000 for k in ("start", "end"))
            about = extra | {"type": kind}
            cycles.append(Cycle(start=start, end=end, label=EVENTS[kind], where=place, extra=about, source_label=kind))
    record_type = re.sub(r"\s*[+&]\s*", " & ", extra.get("record_type", "")).replace("_", " ")
    if record_type and record_type not in RECORDS:
        note(f"{where}: the recording has no label of its own, as {whole!r} is not one of {', '.join(RECORDS)}")
    return record_type if record_type in RECORDS else None, cycles


def _lower_keys(value: Any) -> dict[str, Any]:
    return {key.lower(): item for key, item in value.items()} if isinstance(value, dict) else {}
