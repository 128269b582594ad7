"""The options of `rsc prepare table`. The manifest stores them, so that `--add` reads a later table in the same way."""

import shlex
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from shards.console import note
from shards.corpora.fields import patient_key
from shards.corpora.mapping import SKIP, Mapping
from shards.corpora.patients import Known
from shards.corpora.table import TEST_SHARE
from shards.cycles import ABNORMAL, LABELS, Recording
from shards.dataset import Dataset
from shards.errors import require

_METADATA_COLUMNS = ("age", "sex", "location", "device")


@dataclass(frozen=True, kw_only=True)
class TableOptions:
    """An option that was not given is None. The site is not among them, since every stored row has it."""

    mapping: Mapping
    names: str | None = None
    test_share: float | None = None
    seed: int | None = None
    is_complete: bool = True
    """False if the data set was first prepared by a release that stored no options."""

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self:
        if not (stored := dataset.manifest.get("options")):
            return cls(mapping=Mapping(), is_complete=False)
        return cls(**stored | {"mapping": Mapping(**stored["mapping"])})

    @property
    def may_skip_columns(self) -> bool:
        return not self.is_complete or SKIP in self.mapping.columns.values()

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def extend_mapping(self, mapping: Mapping) -> Self:
        """Return these options with the entries of `mapping`, which take precedence."""
        merged = Mapping(columns=self.mapping.columns | mapping.columns, labels=self.mapping.labels | mapping.labels)
        return replace(self, mapping=merged)

    def apply_overrides(self, overrides: "TableOptions") -> Self:
        values = {name: getattr(overrides, name) for name in ("names", "test_share", "seed")}
        merged = self.extend_mapping(overrides.mapping)
        return replace(merged, **{name: value for name, value in values.items() if value is not None})

    def format_flags(self) -> str:
        pairs = [("--column", f"{heading}={column}") for heading, column in self.mapping.columns.items()]
        pairs += [("--label", f"{text}={label}") for text, label in self.mapping.labels.items()]
        values = {"--names": self.names or None, "--test-share": self.test_share, "--seed": self.seed}
        pairs += [(flag, str(value)) for flag, value in values.items() if value is not None]
        return " ".join(map(shlex.join, pairs))


def infer_test_share(known: dict[str, Known]) -> float:
    """Return the default share if it gives the data set's number of test patients, and otherwise their fraction."""
    test_count = sum(patient.split != "train" for patient in known.values())
    if test_count == round(TEST_SHARE * len(known)):
        return TEST_SHARE
    return test_count / len(known)


def inherit_site(recordings: list[Recording], dataset: Dataset) -> list[Recording]:
    """Give the data set's site to the recordings that have none, if every stored recording has a site."""
    stored_sites = {dict(extra).get("site") for extra in dataset.recording_index()["extra"].to_pylist()}
    if None in stored_sites or not recordings:
        return recordings
    source_sites = {extra["site"] for extra in _iterate_extras(recordings) if "site" in extra}
    if len({patient_key(str(site)) for site in stored_sites | source_sites}) > 1:
        require(
            source_sites,
            f"the source names no site, and {dataset.url} has several: {', '.join(sorted(map(str, stored_sites)))}. "
            "Give --site NAME, or add a site column.",
        )
        return recordings
    site = min(map(str, stored_sites))
    if not source_sites:
        note(f"The source names no site, so it gets that of the data set: {site}")
    return [replace(recording, extra={"site": site} | recording.extra) for recording in recordings]


def check_new_columns(recordings: list[Recording], dataset: Dataset, allowed_columns: Iterable[str]) -> None:
    """Refuse columns that no stored row has. They may be skipped ones, such as names, under another heading."""
    stored_columns = set(allowed_columns)
    for index in (dataset.index(), dataset.recording_index()):
        stored_columns |= {name for name in _METADATA_COLUMNS if index[name].null_count < len(index)}
        stored_columns |= {name for extra in index["extra"].to_pylist() for name, _ in extra}
    columns = {name for extra in _iterate_extras(recordings) for name in extra}
    columns |= {name for name in _METADATA_COLUMNS for recording in recordings if getattr(recording, name) is not None}
    new_columns = sorted(columns - stored_columns)
    require(
        not new_columns,
        f"the source has columns that {dataset.url} lacks: {', '.join(new_columns)}. They may have been skipped on "
        "purpose, perhaps under another heading. Give each a --column or --mapping entry, as in --column HEADING=skip. "
        "To store further columns, prepare a new data set.",
    )


def check_new_labels(recordings: list[Recording], dataset: Dataset) -> None:
    """Refuse labels that are less specific than the stored ones, since its tasks could then no longer train on it."""
    cycle_labels = set(dataset.index()["label"].to_pylist())
    recording_labels = set(dataset.recording_index()["label"].to_pylist())
    labels = {cycle.label for recording in recordings for cycle in recording.cycles}
    require(
        None not in labels or None in (cycle_labels or recording_labels),
        f"the source has no labels, and {dataset.url} has. Give --column HEADING=label, or prepare a new data set.",
    )
    stored_labels = cycle_labels | recording_labels
    require(
        ABNORMAL not in labels or ABNORMAL in stored_labels or stored_labels.isdisjoint(LABELS[1:]),
        f"the source has the label {ABNORMAL}, and {dataset.url} names each sound. Give a class, as in "
        f"--label {ABNORMAL}=wheeze, or prepare a new data set.",
    )


def _iterate_extras(recordings: Iterable[Recording]) -> Iterator[dict[str, str]]:
    for recording in recordings:
        yield recording.extra
        yield from (cycle.extra for cycle in recording.cycles)
