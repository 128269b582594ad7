"""A user's own headings and labels, and what each of them means."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import yaml

from shards.corpora import columns, labels
from shards.cycles import ABNORMAL, LABELS, POOR_QUALITY
from shards.errors import UserError, require

SKIP = "skip"
"""What a column or a label is mapped to, to leave it out."""
COLUMNS = (*columns.OWN, "crackle", "wheeze", "site", "bmi", "weight", "height", SKIP)
CLASSES = (*LABELS, ABNORMAL, POOR_QUALITY, SKIP)
MOST_LISTED = 40


@dataclass(frozen=True, kw_only=True)
class Mapping:
    columns: dict[str, str] = field(default_factory=dict)
    """Our column for each of the user's headings, which are in lower case."""
    labels: dict[str, str] = field(default_factory=dict)
    """Our label for each of the user's, which are in lower case."""

    @classmethod
    def load(cls, file: Path | None = None, column_pairs: Sequence[str] = (), label_pairs: Sequence[str] = ()) -> Self:
        """From a YAML file, and from THEIRS=OURS pairs, which take precedence."""
        saved = _read(file) if file else {}
        headings = _checked("column", saved.get("columns", {}).items()) | _checked("column", map(_pair, column_pairs))
        classes = _checked("label", saved.get("labels", {}).items()) | _checked("label", map(_pair, label_pairs))
        return cls(columns=headings, labels=classes)

    def mapped(self, heading: str) -> str | None:
        name = self.columns.get(labels.plain(heading))
        return name and columns.with_unit(name, heading)

    def column(self, heading: str) -> str | None:
        """What a heading is mapped to, or else what it is known as."""
        return self.mapped(heading) or columns.recognise(heading)

    def label(self, text: str) -> str | None:
        """One of CLASSES, or None if the label is neither mapped nor known."""
        return self.labels.get(labels.plain(text)) or labels.recognise(text)


def to_fill_in(section: str, found: dict[str, str], choices: Iterable[str]) -> str:
    """A section of a mapping file for the user to complete. `found` has the text after each key's colon."""
    lines = [f"  {_quoted(key)}: {after}".rstrip() for key, after in list(found.items())[:MOST_LISTED]]
    if len(found) > MOST_LISTED:
        lines.append(f"  # and {len(found) - MOST_LISTED} more")
    return (
        f"Say what they mean with --{section[:-1]} YOURS=OURS, or fill this in and give it as --mapping FILE:\n"
        f"{section}:  # {', '.join(choices)}\n" + "\n".join(lines)
    )


def _quoted(key: str) -> str:
    return key if re.fullmatch(r"\w+( \w+)*", key) else json.dumps(key, ensure_ascii=not key.isprintable())


class _Loader(yaml.BaseLoader):
    """Keeps every value as text, also `No` and `007`, and refuses a key that would replace an earlier one."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        found = super().construct_mapping(node, deep)
        for key, count in Counter(key.value for key, _ in node.value).items():
            require(count == 1, f"{key!r} is mapped twice in the mapping file.")
        return found


def _read(file: Path) -> dict[str, dict[str, str]]:
    require(file.is_file(), f"{file} is not a file.")
    try:
        saved = yaml.load(file.read_bytes(), _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{file.name} is not YAML in UTF-8: {' '.join(str(error).split())}") from None
    expected = f"{file.name} may have the sections `columns:` and `labels:`, each with indented lines `YOURS: OURS`."
    require(isinstance(saved, dict) and saved.keys() <= {"columns", "labels"}, expected)
    sections = {name: section for name, section in saved.items() if section}
    for section in sections.values():
        require(isinstance(section, dict) and all(isinstance(ours, str) for ours in section.values()), expected)
    return sections


def _pair(text: str) -> tuple[str, str]:
    theirs, equals, ours = text.rpartition("=")
    require(equals and ours, f"{text!r} must be YOURS=OURS, as in --column MRN=patient or --label Crep=crackle.")
    return theirs, ours


def _checked(kind: str, pairs: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Pairs that were left blank are not part of the mapping."""
    found: dict[str, str] = {}
    for theirs, typed in pairs:
        if not (ours := labels.plain(typed)):
            continue
        choices, recognise = (COLUMNS, columns.recognise) if kind == "column" else (CLASSES, labels.recognise)
        ours = recognise(ours) or ours
        require(
            ours in choices,
            f"the {kind} {theirs!r} is mapped to {typed!r}. Put your own word first, and then one of: "
            f"{', '.join(choices)}.",
        )
        require(found.setdefault(labels.plain(theirs), ours) == ours, f"the {kind} {theirs!r} is mapped twice.")
    return found
