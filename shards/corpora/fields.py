"""Values as people type them. Each parser raises ValueError with a message for the user."""

import math
import re
import unicodedata

_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "none", "null", "unknown", "-", "?"}
_SEXES = {"m": "male", "male": "male", "f": "female", "female": "female", "other": "other"}
_FLAGS = dict.fromkeys(("0", "false", "no", "n"), False) | dict.fromkeys(("1", "true", "yes", "y"), True)
_NUMBER = re.compile(r"[+-]?(\d+([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?")
_CLOCK = re.compile(r"(\d+:){1,2}[\d.,]+")


def known(text: str) -> str | None:
    """The text, or None if it is one of the ways to say that a value is missing."""
    return None if text.strip().lower() in _UNKNOWN else text.strip()


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text.strip()))


def number(text: str, name: str) -> float:
    """A finite number with a decimal point or a decimal comma."""
    if not (is_number(text) and math.isfinite(value := float(text.replace(",", ".")))):
        raise ValueError(f"{name} is {text!r}, which is not a number")
    return value


def is_time(text: str) -> bool:
    return is_number(text) or bool(_CLOCK.fullmatch(text))


def seconds(text: str, name: str) -> float:
    """A number of seconds, or a time such as 1:05.5 or 0:01:05.5."""
    parts = text.split(":") if _CLOCK.fullmatch(text) else [text]
    return sum(number(part, name) * 60**place for place, part in enumerate(reversed(parts)))


def flag(text: str, name: str) -> bool:
    """Whether the sound `name` is marked as present."""
    found = _FLAGS.get(re.sub(r"[.,]0+$", "", text.lower()))
    if found is None:
        raise ValueError(f"unknown label: {name} is {text!r}, not 0 or 1")
    return found


def patient(text: str) -> str:
    if not known(text):
        raise ValueError("has no patient, without which training and test cannot be kept apart")
    if re.fullmatch(r"\d[.,]\d+E\+\d+", text, re.I):
        raise ValueError(f"the patient {text} has lost digits in a spreadsheet; format that column as text")
    if re.fullmatch(r"#[A-Z/0]+[!?]", text):
        raise ValueError(f"the patient is {text}, the error of a formula in a spreadsheet")
    return text


def patient_key(text: str) -> str:
    """The form under which two ids are one person.

    Letter case, Unicode form, spacing, the kind of dash and a trailing `.0` make no difference. Leading zeros do.
    """
    plain = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
    visible = [mark for mark in plain if not mark.isspace() and unicodedata.category(mark) != "Cf"]
    key = "".join("-" if unicodedata.category(mark) == "Pd" else mark for mark in visible)
    return re.sub(r"^(\d+)[.,]0+$", r"\1", key)


def age(text: str) -> float | None:
    if known(text) is None:
        return None
    if re.fullmatch(r"> ?89|>= ?90|90 ?\+", text.strip()):  # as de-identified exports have it
        return 90.0
    if not 0 <= (years := number(text, "the age")) <= 130:
        raise ValueError(f"the age is {text!r}; give it in years")
    return years


def sex(text: str) -> str | None:
    if known(text) is None or text.strip().lower() == "u":
        return None
    if text.strip().lower() not in _SEXES:
        raise ValueError(f"the sex is {text!r}; use M, F, male, female, other or NA")
    return _SEXES[text.strip().lower()]
