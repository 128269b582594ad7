"""Count a data set's cycles and recordings by split, label, patient, device and location, and look for shortcuts."""

import json
from collections import defaultdict
from collections.abc import Sequence
from statistics import median
from typing import Any

from rsc_dist.cli import Parser
from rsc_dist.reports.tables import Table, span
from rsc_dist.scoring.shortcuts import Shortcut, describe_shortcuts, find_shortcuts
from rsc_dist.stream.catalog import Catalog
from shards.dataset import Dataset
from shards.survey import summarise

MAX_LISTED_PATIENTS = 3


def main(argv: Sequence[str]) -> None:
    parser = Parser("rsc inspect", __doc__)
    parser.add_argument("data", metavar="DATA", help="a path or a URL")
    parser.add_argument("--json", action="store_true", help="print JSON, with the count of every patient")
    options = parser.parse_args(argv)
    dataset = Dataset.open(options.data)
    summary, catalog = summarise(dataset), Catalog([dataset])
    checked = next(iter(summary["splits"]))  # train, if there is one
    shortcuts = find_shortcuts(catalog, catalog.rows(checked, [0]))
    if options.json:
        print(json.dumps(summary | {"shortcuts": {checked: [one._asdict() for one in shortcuts]}}, indent=2))
        return

    splits, tables = summary["splits"], [split_table(summary)]
    if summary["recordings_digest"]:
        tables.append(_count_table("recordings by label", splits, "recording_labels"))
    if any(split["cycles"] for split in splits.values()):
        tables += [_count_table(f"cycles by {name}", splits, f"{name}s") for name in ("device", "location")]
        tables.append(_patient_table(splits))
    else:
        tables += [
            _count_table(f"recordings by {name}", splits, f"recording_{name}s") for name in ("device", "location")
        ]
    print(
        f"{summary['corpus']}: {summary['shards']} shards, {summary['bytes'] / 1e6:.1f} MB",
        *tables,
        _format_overlaps(summary["shared_patients"]),
        *([_shortcut_table(checked, shortcuts)] if shortcuts else []),
        f"{describe_shortcuts(shortcuts)}.",
        sep="\n\n",
    )


def split_table(summary: dict[str, Any]) -> Table:
    """The labels and hours are those of the cycles, or of the recordings in a data set that has no cycles."""
    splits = summary["splits"]
    if not any(split["cycles"] for split in splits.values()):
        labels = _values(splits, "recording_labels")
        rows = []
        for name, split in splits.items():
            counts = [split["recording_labels"].get(label, 0) for label in labels]
            rows.append([name, split["recordings"], split["patients"], *counts, split["recording_hours"]])
        return Table(["split", "recordings", "patients", *labels, "hours"], rows)
    labels = _values(splits, "labels")
    rows = []
    for name, split in splits.items():
        counts = [split["labels"].get(label, 0) for label in labels]
        rows.append([name, split["cycles"], split["patients"], *counts, split["hours"], split["recordings"]])
    return Table(["split", "cycles", "patients", *labels, "hours", "recordings"], rows)


def _format_overlaps(splits_by_patient: dict[str, list[str]]) -> str:
    """Return a table with one row for each combination of splits that has patients in common."""
    if not splits_by_patient:
        return "No patient is in two splits."
    patients_by_splits = defaultdict(list)
    for patient, splits in splits_by_patient.items():
        patients_by_splits[", ".join(splits)].append(patient)
    rows = []
    for combination, patients in sorted(patients_by_splits.items()):
        examples = ", ".join(patients[:MAX_LISTED_PATIENTS])
        rows.append([combination, examples + (", ..." if len(patients) > MAX_LISTED_PATIENTS else ""), len(patients)])
    return str(Table(["splits that share patients", "ids (--json lists all)", "patients"], rows, text_columns=2))


def _shortcut_table(split: str, shortcuts: list[Shortcut]) -> Table:
    rows = [
        [shortcut.column, shortcut.score, span(shortcut.interval), shortcut.binary_score, shortcut.auroc]
        for shortcut in shortcuts
    ]
    header = [f"the label in {split}, predicted from", "score", "95% interval", "normal against abnormal", "AUROC"]
    return Table(header, rows)


def _values(splits: dict[str, Any], counts: str) -> list[str]:
    return list(dict.fromkeys(value for split in splits.values() for value in split[counts]))


def _count_table(title: str, splits: dict[str, Any], counts: str) -> Table:
    rows = [[value, *(split[counts].get(value, 0) for split in splits.values())] for value in _values(splits, counts)]
    return Table([title, *splits], rows)


def _patient_table(splits: dict[str, Any]) -> Table:
    sizes = [list(split["cycles_by_patient"].values()) or [0] for split in splits.values()]
    spread = [[min(one), round(median(one)), max(one)] for one in sizes]
    return Table(["cycles a patient", *splits], list(zip(("fewest", "median", "most"), *spread, strict=True)))
