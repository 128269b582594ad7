"""The lung sounds of King Abdullah University Hospital (KAUH): a label a recording, and no times."""

import re
from pathlib import Path

from shards.console import note
from shards.corpora import fields
from shards.corpora.files import audio_among, walk
from shards.cycles import LABELS, Recording
from shards.errors import Problems, require

DEVICE = "Litt3200"
FILTERS = {"b": "bell", "d": "diaphragm", "e": "extended"}
_NAME = re.compile(
    r"(?P<filter>[bde])p(?P<patient>\d+)_(?P<diagnosis>[^,]*),(?P<sound>[^,]*),(?P<position>[^,]*),"
    r"(?P<age>[^,]*),(?P<sex>[^,]*)",
    re.I,
)
_CRACKLE, _WHEEZE, _NORMAL = {"c", "crep"}, {"w"}, {"n"}
_BRONCHIAL, _PHASES = {"b", "bronchial"}, {"i", "e"}


def read(root: Path, problems: Problems) -> list[Recording]:
    """There is no official split, so every recording is in `test`."""
    files = audio_among(walk(root))
    named = any(_NAME.fullmatch(file.stem) for file in files)
    require(named, "the source has no KAUH recordings, with names like 'BP1_Asthma,I E W,P L L,70,M.wav'.")
    recordings, bronchial = [], 0
    for audio in files:
        with problems.at(where := str(audio.relative_to(root))):
            if not (name := _NAME.fullmatch(audio.stem)):
                raise ValueError("is not named like 'BP1_Asthma,I E W,P L L,70,M': diagnosis, sound, place, age, sex")
            parts = {part: " ".join(text.lower().split()) for part, text in name.groupdict().items()}
            if (label := _label(parts["sound"])) is None:
                bronchial += 1
                continue
            diagnosis = "normal" if parts["diagnosis"] == "n" else parts["diagnosis"]
            recordings.append(
                Recording(
                    name=audio.stem,
                    audio=audio,
                    where=where,
                    split="test",
                    cycles=[],
                    label=label,
                    source_label=parts["sound"],
                    timed=False,
                    patient=parts["patient"],
                    age=fields.age(parts["age"]),
                    sex=fields.sex(parts["sex"]),
                    location=_location(parts["position"]),
                    device=DEVICE,
                    extra={"filter": FILTERS[parts["filter"]], "diagnosis": diagnosis, "position": parts["position"]},
                )
            )
    if bronchial:
        note(f"Recordings left out because their only sound is bronchial, which is none of the classes: {bronchial}")
    return recordings


def _label(sound: str) -> str | None:
    """None for bronchial breathing with no crackle or wheeze."""
    codes = set(sound.split()) - _PHASES
    if codes == _NORMAL:
        return "normal"
    if not codes or not codes <= _CRACKLE | _WHEEZE | _BRONCHIAL:
        raise ValueError(f"unknown sound {sound!r}; expected N, or some of W, C, Crep, I, E and B")
    index = bool(codes & _CRACKLE) + 2 * bool(codes & _WHEEZE)
    return LABELS[index] if index else None


def _location(position: str) -> str | None:
    """From codes such as `p l u`: posterior, left, upper. A few positions fit no pattern."""
    if not (found := re.fullmatch("([ap]) ([lr]) [uml]", position)):
        return None
    face, side = {"a": "anterior", "p": "posterior"}[found[1]], {"l": "left", "r": "right"}[found[2]]
    return f"{side} {face}"
