"""The ICBHI 2017 Respiratory Sound Database, as its site, Kaggle or a training repository gives it."""

import re
from collections.abc import Sequence
from pathlib import Path

from shards.console import note
from shards.corpora import fields, icbhi_side, labels
from shards.corpora.files import audio_among, note_left_out, pair_up, walk
from shards.corpora.icbhi_side import NAME, identity
from shards.cycles import Cycle, Recording
from shards.errors import Problems, require

LOCATIONS = {
    "tc": "trachea",
    "al": "left anterior",
    "ar": "right anterior",
    "pl": "left posterior",
    "pr": "right posterior",
    "ll": "left lateral",
    "lr": "right lateral",
}
DEVICES = {name.lower(): name for name in ("AKGC417L", "LittC2SE", "Litt3200", "Meditron")}


def read(root: Path, problems: Problems, named: Sequence[Path] = (), beside: Sequence[Path] = ()) -> list[Recording]:
    """Each side file is sought among those that the user `named`, then in `root`, then `beside` it."""
    files = walk(root)
    corpus = _corpus(files)
    require(corpus, "the source has no ICBHI recordings, with names like 101_1b1_Al_sc_Meditron.wav.")
    splits, people, diagnoses = icbhi_side.read(named, [*files, *beside], problems)

    recordings = []
    for audio, annotation in pair_up(root, corpus, ".txt", problems):
        where = str(audio.relative_to(root))
        cycles = _cycles(annotation, str(annotation.relative_to(root)), problems)
        with problems.at(where):
            name = NAME.fullmatch(audio.stem)
            if not (name and name["device"] and name["location"].lower() in LOCATIONS):
                raise ValueError("is not named PATIENT_INDEX_LOCATION_MODE_DEVICE, with a known location")
            patient = name["patient"]
            if splits is not None and identity(audio.stem) not in splits:
                problems.add(where, "is in no split: the split file does not list it")
            if people is not None and patient not in people:
                problems.add(where, f"patient {patient} is not in the demographics file")
            person = (people or {}).get(patient, {})
            recordings.append(
                Recording(
                    name=audio.stem,
                    audio=audio,
                    where=where,
                    split=(splits or {}).get(identity(audio.stem), "train"),
                    cycles=cycles,
                    patient=patient,
                    age=person.get("age"),
                    sex=person.get("sex"),
                    location=LOCATIONS[name["location"].lower()],
                    device=DEVICES.get(name["device"].lower(), name["device"]),
                    extra=person.get("extra", {}) | (diagnoses or {}).get(patient, {}),
                )
            )
    if absent := len((splits or {}).keys() - {identity(recording.name) for recording in recordings}):
        note(f"Recordings in the split file that the source does not have: {absent}")
    return recordings


def _corpus(files: list[Path]) -> list[Path]:
    """The recordings and their cycle annotations, without the others that lie about, such as `NAME_events.txt`."""
    audio = audio_among(files)
    stems = {file.stem.lower() for file in audio}
    numbered = [file for file in files if file.suffix.lower() == ".txt" and re.match(r"\d+_", file.name)]
    annotations = {file for file in numbered if NAME.fullmatch(file.stem) or file.stem.lower() in stems}
    note_left_out([file for file in numbered if file not in annotations], "Text files that are not cycle annotations")
    note_left_out([file for file in audio if not re.match(r"\d+_", file.name)], "Audio files that are not ICBHI's")
    return sorted([*annotations, *(file for file in audio if re.match(r"\d+_", file.name))])


def _cycles(path: Path, where: str, problems: Problems) -> list[Cycle]:
    cycles, before = [], len(problems)
    with problems.at(where):
        for line, row in icbhi_side.rows(path):
            with problems.at(f"{where}:{line}"):
                start, end, crackle, wheeze = icbhi_side.expect(row, "start", "end", "crackle", "wheeze")
                label = labels.of_flags(fields.flag(crackle, "crackle"), fields.flag(wheeze, "wheeze"))
                times = fields.number(start, "the start"), fields.number(end, "the end")
                cycles.append(Cycle(start=times[0], end=times[1], label=label, where=f"{where}:{line}"))
    if not cycles and len(problems) == before:
        problems.add(where, "lists no cycles")
    return cycles
