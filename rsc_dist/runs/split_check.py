"""Check that a run's validation split is the one with which its checkpoint or model was trained."""

import copy
import hashlib
from collections.abc import Callable, Hashable, Iterator

import numpy as np
import yaml

from rsc_dist.runs.folder import CONFIG, IDENTITY, RunFolder
from rsc_dist.settings.config import Config
from rsc_dist.stream.catalog import UNKNOWN, Catalog
from rsc_dist.stream.identity import PatientRecord
from rsc_dist.stream.splits import draw_split
from shards import store

PatientKey = Callable[[PatientRecord], Hashable]
"""A rule of patient identity: records with equal keys are one patient."""


def compute_split_digest(config: Config, catalog: Catalog) -> str:
    """Return the SHA-256 of the row numbers of each part of the split.

    A cycle model's digest covers only cycles, since its data set may gain the whole recordings later.
    """
    digest = hashlib.sha256()
    for rows in draw_split(catalog, catalog.rows("train", range(len(config.data))), config.validation):
        examples = rows if config.recording.enabled else catalog.cycles(rows)
        digest.update(np.append(examples, UNKNOWN).astype("<i8").data)
    return digest.hexdigest()


def has_split_changed(directory: RunFolder, config: Config, catalog: Catalog) -> bool:
    """Return whether the run has weights that were trained with another split than `catalog` gives."""
    if not (store.sizes(directory.path("checkpoints")) or store.sizes(directory.path("model"))):
        return False
    digest = compute_split_digest(config, catalog)
    if recorded_digest := directory.read_data_record().get("split"):
        return recorded_digest != digest
    return any(
        compute_split_digest(config, _renumber_patients(catalog, get_key)) != digest
        for get_key in _find_earlier_rules(directory)
    )


def _find_earlier_rules(directory: RunFolder) -> Iterator[PatientKey]:
    """Yield the identity rule of each release that trained a run which has no split digest.

    Only the second of those releases has the setting `validation.folds`. run.json has the settings of the first
    launch, and config.yaml those of the last.
    """
    if not (stored := directory.read(IDENTITY)):
        return
    if "validation.folds" not in stored["identity"]:
        yield lambda record: (record.source, record.patient_id)
        config_url = directory.path(CONFIG)
        if not store.exists(config_url) or "folds" not in yaml.safe_load(store.read(config_url)).get("validation", {}):
            return
    yield lambda record: record.qualified_id


def _renumber_patients(catalog: Catalog, get_key: PatientKey) -> Catalog:
    """Return a copy of `catalog` with one patient for each key, numbered in order of data set, id and site."""
    ids = catalog.column("patient")
    sites = catalog.column("site")
    known = np.flatnonzero(ids.codes != UNKNOWN)
    codes = np.stack([catalog.source, ids.codes, sites.codes], axis=1)[known]
    _, first, member = np.unique(codes, axis=0, return_index=True, return_inverse=True)
    number_by_key: dict[Hashable, int] = {}
    numbers = []
    for row in known[first].tolist():
        source = int(catalog.source[row])
        corpus = catalog.datasets[source].manifest["corpus"]
        record = PatientRecord(source, corpus, sites.at(row) or "", str(ids.at(row)))
        numbers.append(number_by_key.setdefault(get_key(record), len(number_by_key)))
    renumbered = copy.copy(catalog)
    renumbered.patient = np.full(len(ids.codes), UNKNOWN, np.int32)
    renumbered.patient[known] = np.array(numbers, np.int32)[member]
    return renumbered
