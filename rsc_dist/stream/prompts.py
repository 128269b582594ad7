"""Metadata as plain English, and the placeholders that stand in for it."""

from collections.abc import Collection, Sequence

from rsc_dist.stream.metadata import Metadata

# For each attribute: the subject of its sentence, and the unit of its value.
_SUBJECTS = {
    "age": ("The patient's age group", ""),
    "sex": ("The patient's sex", ""),
    "location": ("The recording location", ""),
    "device": ("The stethoscope", ""),
    "bmi": ("BMI", ""),
    "weight": ("Weight", " kg"),
    "height": ("Height", " cm"),
}


def shared(descriptions: Sequence[Metadata]) -> Metadata:
    """The metadata of an example. Where the cycles of a pair differ, no value is true, so it is unknown."""
    first, last = descriptions[0], descriptions[-1]
    return {name: value if value == last[name] else None for name, value in first.items()}


def prompt(metadata: Metadata, attributes: Sequence[str]) -> str:
    """BTS's prompt, which is joined with the audio. It is never given placeholders."""
    told = {name: metadata[name] for name in attributes}
    person = [told.get("age"), told["sex"] if told.get("sex") in ("male", "female") else "patient"]
    text = f"Lung sounds of {_a(' '.join(filter(None, person)))}"
    if missing := [name for name in ("age", "sex") if name in told and not told[name]]:
        text += f" of unknown {' and '.join(missing)}"
    if "location" in told or "device" in told:
        text += ", taken"
    if "location" in told:
        text += f" at the {_place(told['location'])}" if told["location"] else " at an unknown location"
    if "device" in told:
        text += f" with {_a(told['device'] or 'unknown')} stethoscope"
    body = [_sentence(name, told[name]) for name in ("bmi", "weight", "height") if name in told]
    return " ".join([f"{text}.", *body])


def direct_prompt(metadata: Metadata, attributes: Sequence[str], replaced: Collection[str] = ()) -> str:
    """The prompt of BTS-CARD's direct path: a sentence an attribute, with a placeholder for each `replaced`."""
    return " ".join(_sentence(name, None if name in replaced else metadata[name]) for name in attributes)


def _sentence(attribute: str, value: str | None) -> str:
    subject, unit = _SUBJECTS[attribute]
    if value and attribute == "location":
        value = f"the {_place(value)}"
    return f"{subject} is {value}{unit}." if value else f"{subject} is unknown."


def _place(location: str) -> str:
    return f"{location} chest" if location.endswith(("anterior", "posterior", "lateral")) else location


def _a(noun: str) -> str:
    return f"an {noun}" if noun[0] in "aeiouAEIOU" else f"a {noun}"
