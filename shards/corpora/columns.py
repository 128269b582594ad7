"""The columns that we read, the headings that people give them, and the values of a row."""

import re
from functools import lru_cache

from shards.corpora import fields, labels

_TIME_UNIT = r"s|secs?|seconds|ms|msecs?|milliseconds|((h+ )?m+ )?ss( (ms|msec|s+))?"
_TIME = rf"((cycle|event|segment) ?)?({{}})( ?time)?( ({_TIME_UNIT}))?"
_HEADINGS = {
    "audio": r"(audio|wav|sound|recording)( ?(file|path))?( ?name)?|file ?(name|path)?|path",
    "patient": r"(patient|subject|participant) ?(id|no|number)?",
    "label": r"label|class",
    "annotation_file": r"annotation ?file",
    "start": _TIME.format("start|begin|onset|from|tmin|t0"),
    "end": _TIME.format("end|stop|offset|to|tmax|t1"),
    "split": r"split|(sub)?set",
    "age": r"age( in)?( (y|years))?",
    "sex": r"sex|gender",
    "location": r"((chest|recording) )?location",
    "device": r"((recording )?device|stethoscope)( (name|model|type))?",
}
TIMES = ("start", "end", "start ms", "end ms")
OWN = (*_HEADINGS, "start ms", "end ms")
"""Any other column is a further one, which is kept as it was typed."""

Row = dict[str, str]
"""Cells by column. A time in milliseconds has the column `start ms` or `end ms`."""


def words(heading: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", heading.lower()))


@lru_cache(maxsize=4096)
def recognise(heading: str) -> str | None:
    """The column of OWN that a heading stands for."""
    text = words(heading)
    name = next((name for name, pattern in _HEADINGS.items() if re.fullmatch(pattern, text)), None)
    return name and with_unit(name, heading)


def with_unit(name: str, heading: str) -> str:
    """Mark a time in milliseconds. In a clock format such as `hh:mm:ss.ms` they are only the fraction."""
    in_ms = name in ("start", "end") and re.search(r"(?<!\bss) (ms|msecs?|milliseconds)$", words(heading))
    return f"{name} ms" if in_ms else name


def is_flag(name: str) -> bool:
    """Whether a column is named after a sound, as those are that mark it with 0 or 1."""
    return labels.recognise(name) in ("crackle", "wheeze", "both")


def flags_as_label(row: Row) -> Row:
    """The row with a label in place of its 0/1 columns, unless it has a label column."""
    flags = [name for name in row if is_flag(name)]
    if "label" in row or not {"crackle", "wheeze"} <= set(map(labels.recognise, flags)):
        return row
    heard = [name.replace("_", " ") for name in flags if fields.flag(row[name], name)]
    if "both" in heard:
        heard = ["both"]
    label = " + ".join(sorted(heard)) or "normal"
    return {name: text for name, text in row.items() if name not in flags} | {"label": label}


def is_breath_phase(row: Row) -> bool:
    """Return whether the row gives the times of an inhalation or an exhalation."""
    has_times = any(fields.known(row.get(name, "")) for name in TIMES)
    return has_times and labels.plain(row.get("label", "")) in labels.BREATH_PHASES


def times(row: Row) -> tuple[float, float] | None:
    """Start and end in seconds, or None if the row has neither."""
    start, end = (_seconds(row, name) for name in ("start", "end"))
    if start is None and end is None:
        return None
    if start is None or end is None:
        raise ValueError("has only one of start and end")
    return start, end


def _seconds(row: Row, name: str) -> float | None:
    if text := fields.known(row.get(f"{name} ms", "")):
        if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
            raise ValueError(f"the {name} {text} ms may or may not have a thousands separator; leave that out")
        return fields.number(text, f"the {name}") / 1000
    text = fields.known(row.get(name, ""))
    return fields.seconds(text, f"the {name}") if text else None
