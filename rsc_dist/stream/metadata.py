"""What is known of a recording beside its sound, in the words that prompts use."""

from typing import get_args

from rsc_dist.settings.stream import Attribute
from shards.corpora import fields, table

ADULT_AGE = 19

Metadata = dict[str, str | None]
"""A value for each attribute, or None where it is unknown."""


def age_group(years: float | None) -> str | None:
    return None if years is None else "adult" if years >= ADULT_AGE else "pediatric"


def describe(row: dict[str, str]) -> Metadata:
    """Metadata as typed, in the words that `rsc prepare table` and a Catalog would give it."""
    typed = table.metadata(row) | {"age": age_group(fields.age(row.get("age", "")))}
    return {name: typed[name] if name in typed else table.extras(row).get(name) for name in get_args(Attribute)}
