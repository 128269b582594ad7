"""The page of a run's most confident errors, and of the patients who account for most of them. It holds audio."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np

from rsc_dist.reports import origins, page
from rsc_dist.reports.clips import RATE, clip
from rsc_dist.reports.page import Clip, Section
from rsc_dist.reports.predictions import class_column
from rsc_dist.reports.scores import unit
from rsc_dist.reports.tables import Table, inert
from rsc_dist.runs.folder import RunFolder
from rsc_dist.scoring.metrics import percent
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.reader import Reader
from rsc_dist.stream.splits import RECORDINGS
from rsc_dist.tasks import Task, stored_task
from shards.console import note
from shards.cycles import LABELS, POOR_QUALITY
from shards.dataset import Dataset, Version
from shards.errors import UserError, require

MOST_PATIENTS = 10
MOST_KINDS = 12


class Outcome(NamedTuple):
    """A line of a predictions file."""

    row: int
    """In the catalog."""
    patient: str
    """Where the patient is unknown, the recording stands in."""
    label: str
    predicted: str
    chances: dict[str, float]
    """By class."""

    @property
    def is_wrong(self) -> bool:
        return self.predicted != self.label

    @property
    def confidence(self) -> float:
        """A refusal has none."""
        return self.chances.get(self.predicted, 0)


def render(
    folder: RunFolder, result: dict[str, Any], scored: str, count: int, urls: Sequence[str], stream: StreamConfig
) -> str:
    """`urls` say where the run's data sets lie now, if they have moved."""
    scores = result["scores"]
    task = stored_task(origins.identity(folder).get("task", "icbhi"), list(scores[scored].get("per_class", LABELS)))
    catalog = _catalog(folder, result, scored, urls)
    reader, sections = Reader(catalog.with_task(task), stream, RATE), []
    for name in (name for name in (scored, scored + RECORDINGS) if name in scores):
        rows = catalog.rows("test" if scored in ("test", "ood") else "train", range(len(catalog.datasets)))
        rows = catalog.recordings(rows) if unit(scores[name]) == "recordings" else catalog.cycles(rows)
        try:
            lines = folder.predictions(name)
        except FileNotFoundError:
            raise UserError(f"{folder.url} has no predictions/{name}.csv.") from None
        sections += _sections(reader, _outcomes(catalog, task, rows, lines), unit(scores[name]), count)
    about = origins.describe(folder, result)
    lead = (
        f"The errors of {about['recipe']} on its {scored} set. This page holds patients' audio and ids, so share it "
        "only where the data may go. Each sound is amplified, so its loudness says nothing. The bars below a "
        "recording are its annotated cycles, with the abnormal ones in orange. A calibrated model has a threshold, so "
        "the class that it gives need not be the likeliest."
    )
    return page.render(f"Mistakes of {page.name_of(folder.url)}", lead, sections)


def _catalog(folder: RunFolder, result: dict[str, Any], scored: str, urls: Sequence[str]) -> Catalog:
    own, ood = origins.data_sets(folder, result)
    stored = ood if scored == "ood" else own
    require(
        len(urls) in (0, len(stored)),
        f"give --data once for each of these, in this order: {', '.join(one['url'] for one in stored)}.",
    )
    try:
        datasets = [Dataset.open(url) for url in urls or [one["url"] for one in stored]]
    except UserError as error:
        raise UserError(f"{error}\nIf the run's data has moved, say where with --data.") from None
    for index, description in enumerate(stored):
        if scored_version := datasets[index].find_version(Version(description["digest"])):
            datasets[index] = scored_version
        else:
            note(f"{datasets[index].url} differs from the data set that the run scored")
    return Catalog(datasets)


def _outcomes(catalog: Catalog, task: Task, rows: np.ndarray, lines: list[dict[str, str]]) -> list[Outcome]:
    """The lines that the score counts, each with its row among `rows`."""
    rows_of = defaultdict(list)
    for row, key in zip(rows.tolist(), catalog.key.take(rows).to_pylist(), strict=True):
        rows_of[inert(key)].append(row)
    classes, outcomes = {inert(name): name for name in task.classes}, []
    for line in (line for line in lines if line["label"] != POOR_QUALITY):
        found = rows_of[line["key"]]
        if "end" in line:  # which the first release did not write
            found = [row for row in found if abs(catalog.end[row] - float(line["end"])) < 1e-4]
        if len(found) > 1:  # in several data sets
            found = [row for row in found if inert(catalog.patient_name(row) or "") == line["patient"]] or found
        require(found, f"the data has no {line['key']} as the run scored it. Give the run's own data with --data.")
        require(len(found) == 1, f"two of the data sets have a {line['key']} with the same patient and times.")
        patient = catalog.patient_name(found[0]) or f"unknown ({catalog.column('recording').at(found[0])})"
        label, predicted = (classes.get(line[column], line[column]) for column in ("label", "predicted"))
        chances = {name: float(line[class_column(name)]) for name in task.classes}
        outcomes.append(Outcome(found[0], patient, label, predicted, chances))
    return outcomes


def _sections(reader: Reader, outcomes: list[Outcome], units: str, count: int) -> list[Section]:
    errors = sorted((one for one in outcomes if one.is_wrong), key=lambda one: -one.confidence)
    text = f"{len(errors)} of {len(outcomes)} {units} are wrong."
    if not errors:
        return [Section(f"{units.capitalize()}: no errors", text)]
    text += (
        " Below are those with the highest probability for the wrong class, taken equally from false alarms, misses "
        "and wrong abnormal classes."
    )
    shown = _first_of_each_sort(errors, reader.catalog.task.classes[0], count)
    tables, clips = {"Commonest errors": _kinds(outcomes)}, [_clip(reader, one) for one in shown]
    return [
        Section(f"{units.capitalize()}: the most confident errors", text, tables, clips=clips),
        _patients(reader, outcomes, [one for one in errors if one not in shown] + shown, units),
    ]


def _first_of_each_sort(errors: list[Outcome], normal: str, count: int) -> list[Outcome]:
    """Or else the commonest class, whose probabilities are the highest, would fill the page."""
    sorts: list[list[Outcome]] = [[], [], []]
    for one in errors:
        sorts[0 if one.label == normal else 1 if one.predicted == normal else 2].append(one)
    chosen = [one for turn in zip_longest(*sorts) for one in turn if one][:count]
    return [one for sort in sorts for one in sort if one in chosen]


def _kinds(outcomes: list[Outcome]) -> Table:
    sizes = Counter(one.label for one in outcomes)
    kinds = Counter((one.label, one.predicted) for one in outcomes if one.is_wrong).most_common(MOST_KINDS)
    rows = [[label, predicted, errors, percent(errors, sizes[label])] for (label, predicted), errors in kinds]
    return Table(["label", "predicted", "errors", "% of that label"], rows, text_columns=2)


def _patients(reader: Reader, outcomes: list[Outcome], errors: list[Outcome], units: str) -> Section:
    """The fewest patients who have over half of the errors, each with the first of their `errors`."""
    sizes, counts = Counter(one.patient for one in outcomes), Counter(one.patient for one in errors)
    ranked = sorted(counts, key=lambda patient: (-counts[patient], sizes[patient], patient))
    needed = int(np.searchsorted(np.cumsum([counts[patient] for patient in ranked]), len(errors) / 2, "right")) + 1
    chosen = ranked[:needed]
    text = (
        f"{needed} of {len(sizes)} patients account for {sum(map(counts.__getitem__, chosen))} of the {len(errors)} "
        f"errors, and for {sum(map(sizes.__getitem__, chosen))} of the {len(outcomes)} {units}. "
        + (f"The first {MOST_PATIENTS} are here. " if needed > MOST_PATIENTS else "")
        + "Each has an example: their most confident error that is not above, if they have one."
    )
    rows, clips = [], []
    for patient in chosen[:MOST_PATIENTS]:
        own = [one for one in errors if one.patient == patient]
        (((label, predicted), times),) = Counter((one.label, one.predicted) for one in own).most_common(1)
        rows.append([patient, f"{label} called {predicted} ({times})", len(own), sizes[patient]])
        clips.append(_clip(reader, own[0]))
    table = Table(["patient", "commonest error", "errors", units], rows, text_columns=2)
    return Section(f"{units.capitalize()}: the patients with the most errors", text, {"Patients": table}, clips=clips)


def _clip(reader: Reader, error: Outcome) -> Clip:
    catalog, row, chances = reader.catalog, error.row, error.chances
    about = [catalog.column(name).at(row) for name in ("age", "sex", "location", "device")]
    words = catalog.column("type").at(row)
    lines = [
        "Probabilities: "
        + ", ".join(f"{name} {chances[name]:.2f}" for name in (error.predicted, error.label) if name in chances),
        ", ".join([f"Patient {error.patient}", *filter(None, about)]),
        f"Recording {catalog.column('recording').at(row)}, {catalog.start[row]:.2f} to {catalog.end[row]:.2f} s",
    ]
    label = f"{error.label} ({words})" if words and words != error.label else error.label
    return clip(reader, row, f"Labelled {label}, called {error.predicted}", lines)
