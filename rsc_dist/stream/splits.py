"""Which rows a run holds out, and which of a set are scored as cycles and as recordings."""

from typing import NamedTuple

import numpy as np

from rsc_dist.settings.stream import ClipConfig, ValidationConfig
from rsc_dist.stream.catalog import UNKNOWN, Catalog
from rsc_dist.stream.pairs import profiles
from shards.cycles import patient_order, stratified_share
from shards.errors import UserError, require

LONGEST_BREATH_SECONDS = 8
RECORDINGS = "-recordings"
"""Ends the name of a set's whole recordings, where its cycles are scored too."""


class Split(NamedTuple):
    """The rows of the train split by their use in a run. No patient is in two of the three."""

    train: np.ndarray
    tuning: np.ndarray
    """Chooses the epoch and calibrates the model. Empty if `validation.share` is 0."""
    fold: np.ndarray
    """Held out for cross-validation, and otherwise empty."""


def draw_split(catalog: Catalog, rows: np.ndarray, config: ValidationConfig) -> Split:
    tuning = fold = rows[:0]
    if config.is_cross_validation:
        rows, fold = split_off(catalog, rows, config)
    if config.share:
        rows, tuning = split_off(catalog, rows, ValidationConfig(share=config.share, seed=config.seed))
    return Split(rows, tuning, fold)


def split_off(catalog: Catalog, rows: np.ndarray, config: ValidationConfig) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those that are held out. The other rows of a held-out patient are in neither."""
    held_out = _with_value(catalog, rows, config.hold_out) if config.hold_out else _drawn(catalog, rows, config)
    patients = np.setdiff1d(catalog.patient[held_out], [UNKNOWN])
    left = rows[~np.isin(rows, held_out) & ~np.isin(catalog.patient[rows], patients)]
    require(len(left), "the validation settings leave no patient to train on.")
    return left, held_out


def _with_value(catalog: Catalog, rows: np.ndarray, hold_out: str) -> np.ndarray:
    name, _, value = hold_out.partition("=")
    column = catalog.column(name)
    chosen, values = rows[column.equals(value)[rows]], ", ".join(column.among(rows))
    require(values, f"the train split has no column {name} to hold out by.")
    require(len(chosen), f"no training row has {hold_out}. There are: {values}.")
    return chosen


def _drawn(catalog: Catalog, rows: np.ndarray, config: ValidationConfig) -> np.ndarray:
    # Patients who have cycles are drawn apart from the others, so that recordings never change that draw.
    cycles = catalog.cycles(rows)
    others = rows[~np.isin(catalog.patient[rows], catalog.patient[cycles])]
    patients = np.concatenate([validation_patients(catalog, part, config) for part in (cycles, others)])
    require(len(patients) or not config.folds, f"the known patients are too few for {config.folds} folds.")
    return rows[np.isin(catalog.patient[rows], patients)]


def validation_patients(catalog: Catalog, rows: np.ndarray, config: ValidationConfig) -> np.ndarray:
    """The configured fraction or fold of the known patients of each pathology profile.

    With the default seed the fraction is of those who were written first, so validation reads few of the shards.
    """
    rows = rows[catalog.patient[rows] != UNKNOWN]
    patients, first = np.unique(catalog.patient[rows], return_index=True)
    strata = profiles(catalog.patient[rows], catalog.label[rows], catalog.task)[first].tolist()
    names = [str(catalog.column("patient").at(row)) for row in rows[first]]
    if not config.folds:
        return patients[stratified_share(names, strata, config.share, config.seed)]
    order = sorted(range(len(names)), key=lambda at: (strata[at], patient_order(names[at], config.seed)))
    return patients[order[config.fold :: config.folds]]


def sets_to_score(
    catalog: Catalog, name: str, rows: np.ndarray, clip: ClipConfig, whole_recordings: bool
) -> dict[str, np.ndarray]:
    """A set's cycles under `name`, and its labelled recordings under NAME-recordings, or `name` if they are all.

    A model of `whole_recordings` is scored on both. A cycle model is scored on the recordings only where there are
    no cycles, or where rows with no times are too long to be taken for cycles.
    """
    cycles, recordings = catalog.cycles(rows), catalog.recordings(rows)
    recordings = recordings[catalog.label[recordings] != UNKNOWN]
    has_long_rows = _is_long(catalog, cycles[~catalog.is_timed[cycles]], clip).any()
    if catalog.task.of_recordings:
        cycles = cycles[:0]
    elif whole_recordings or has_long_rows:
        cycles = cycles[catalog.is_timed[cycles]]
    elif len(cycles):
        recordings = recordings[:0]
    found = [part for part in (cycles, recordings) if len(part)]
    return dict(zip((name, name + RECORDINGS), found, strict=False))


def check_lengths(catalog: Catalog, rows: np.ndarray, clip: ClipConfig) -> str | None:
    """For a cycle model: refuse a table's cycles that look like whole recordings, and count those it crops."""
    cycles = catalog.cycles(rows)
    if len(long := cycles[_is_long(catalog, cycles, clip)]):
        raise UserError(
            f"{len(long)} rows are much longer than the model's clip of {clip.seconds:g} s, such as "
            f"{catalog.key[long[0]]} with {catalog.seconds[long[0]]:.1f} s, so their sound might be cut off from "
            "their label. Train on whole recordings with --recipe best-small, give the rows a start and an end, or "
            "train with a longer --clip.seconds or --clip.cut_long true."
        )
    cropped = (catalog.seconds[cycles] > clip.seconds).sum()
    return f"{cropped} of {len(cycles)} cycles are cropped to the clip of {clip.seconds:g} s" if cropped else None


def _is_long(catalog: Catalog, cycles: np.ndarray, clip: ClipConfig) -> np.ndarray:
    tables = [number for number, dataset in enumerate(catalog.datasets) if dataset.manifest["corpus"] == "table"]
    is_long = catalog.seconds[cycles] > max(LONGEST_BREATH_SECONDS, 2 * clip.seconds)
    return is_long & np.isin(catalog.source[cycles], tables) & (not clip.cut_long)
