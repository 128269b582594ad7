"""The side files of ICBHI: the split, the demographics and the diagnoses."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from shards.console import note
from shards.corpora import fields, text
from shards.errors import Problems, require

NAME = re.compile(r"(?P<patient>\d+)_[a-z\d]+_(?P<location>[a-z]+)_[a-z]+(_(?P<device>[a-z\d]+))?", re.I)
"""Of a recording."""


class Kind(NamedTuple):
    title: str
    named: str
    """A pattern that the official file's name has."""
    parse: Callable[[list[str]], tuple[str, Any]]
    needed: str | None
    """The official file, if we cannot do without it."""


def identity(name: str) -> str:
    """A recording's name without the device, which the split file gets wrong for patient 226."""
    return "_".join(name.lower().split("_")[:4])


def rows(path: Path) -> text.Lines:
    """The lines of one of ICBHI's text files, without a title or a header at the top."""
    started = False
    for number, cells in text.loose(path):
        row = text.split_mixed_whitespace(cells)
        is_data = fields.is_number(row[0]) or NAME.match(row[0]) or sum(map(fields.is_number, row)) > 2
        started = started or bool(is_data)
        if started:
            yield number, row


def expect(row: list[str], *names: str) -> list[str]:
    if len(row) < len(names) or any(row[len(names) :]):
        if len(tokens := " ".join(row).split()) == len(names):  # aligned with repeated tabs, or with tabs and spaces
            return tokens
        raise ValueError(f"has {len(row)} fields; expected {len(names)}: {', '.join(names)}")
    return row[: len(names)]


def _split(row: list[str]) -> tuple[str, str]:
    name, split = expect(row, "recording", "split")
    if split.lower() not in ("train", "test"):
        raise ValueError(f"the split is {split!r}, not train or test")
    if fields.is_number(name):
        raise ValueError(f"{name} is not the name of a recording")
    return identity(name), split.lower()


def _person(row: list[str]) -> tuple[str, dict[str, Any]]:
    if len(row) == 7 and re.fullmatch("tc|[apl][lr]", row[6], re.I):
        row = row[:6]  # training repositories add one chest location, but each recording's name has its own
    patient, age, sex, *body = expect(row, "patient", "age", "sex", "BMI", "weight", "height")
    sizes = zip(("bmi", "weight", "height"), body, strict=True)
    extra = {name: f"{fields.number(size, name):g}" for name, size in sizes if fields.known(size)}
    return _patient(patient), {"age": fields.age(age), "sex": fields.sex(sex), "extra": extra}


def _diagnosis(row: list[str]) -> tuple[str, dict[str, str]]:
    patient, diagnosis = expect(row, "patient", "diagnosis")
    return _patient(patient), {"diagnosis": diagnosis.lower()} if fields.known(diagnosis) else {}


def _patient(number: str) -> str:
    return f"{fields.number(number, 'the patient'):g}"


SPLIT = Kind("split", "train.?test", _split, "ICBHI_challenge_train_test.txt")
DEMOGRAPHICS = Kind("demographics", "demographic", _person, "ICBHI_Challenge_demographic_information.txt")
DIAGNOSES = Kind("diagnoses", "diagnosis", _diagnosis, None)
KINDS = (SPLIT, DEMOGRAPHICS, DIAGNOSES)


def read(named: Sequence[Path], nearby: Sequence[Path], problems: Problems) -> Iterator[dict[str, Any] | None]:
    """The table of each of KINDS, from the files that the user `named` or else from those `nearby`.

    None if the file is missing or has faults, so that the recordings that it should list are not reported as well.
    """
    for path in named:
        require(
            any(_is_named(path, kind) or _holds(path, kind) for kind in KINDS),
            f"cannot tell what {path.name} is: it holds neither ICBHI's split, its demographics nor its diagnoses.",
        )
    tables = [path for path in nearby if path.suffix.lower() in (".txt", ".csv", ".tsv") and not NAME.match(path.name)]
    for kind in KINDS:
        found = _candidates(kind, named, named) or _candidates(kind, tables, tables if kind.needed else [])
        if not found and kind.needed:
            mend = "put it in or beside the source, or name it with --side-file"
            problems.add(kind.needed, f"is missing. Download it from bhichallenge.med.auth.gr and {mend}")
        if found and not _is_named(found[0], kind):
            note(f"Reading {found[0].name} as the {kind.title}")
        first, *others = [_table(path, kind, problems) for path in found] or [None]
        for path, other in zip(found[1:], others, strict=True):
            if other != first:
                problems.add(path.name, f"gives the {kind.title}, as {found[0].name} does. Choose with --side-file")
        yield first


def _candidates(kind: Kind, by_name: Sequence[Path], by_content: Sequence[Path]) -> list[Path]:
    """The first file with the official name, or else all those with the right content."""
    named = [path for path in by_name if _is_named(path, kind)]
    fitting = [path for path in named if _holds(path, kind)]
    return fitting[:1] or [path for path in by_content if _holds(path, kind)] or named[:1]


def _is_named(path: Path, kind: Kind) -> bool:
    return bool(re.search(kind.named, path.name, re.I))


def _holds(path: Path, kind: Kind) -> bool:
    """Whether one of the file's first rows is of this kind."""
    with suppress(ValueError, OSError):
        for _, row in islice(rows(path), 3):
            with suppress(ValueError):
                kind.parse(row)
                is_fold = fields.is_number(row[1]) or row[1].lower() in ("train", "test")
                return not (kind is DIAGNOSES and is_fold)
    return False


def _table(path: Path, kind: Kind, problems: Problems) -> dict[str, Any] | None:
    table: dict[str, Any] = {}
    before = len(problems)
    with problems.at(path.name):
        for line, row in rows(path):
            with problems.at(f"{path.name}:{line}"):
                key, value = kind.parse(row)
                if table.setdefault(key, value) != value:
                    raise ValueError(f"contradicts an earlier line about {row[0]}")
        if not table and len(problems) == before:
            raise ValueError("has no row that starts with a patient or a recording")
    return table if len(problems) == before else None
