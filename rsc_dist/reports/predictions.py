"""A scored set as a CSV file, with a row for each cycle or recording."""

from rsc_dist.reports.tables import inert, to_csv
from rsc_dist.scoring.results import Scored

_BEFORE, _AFTER = ("key", "patient", "label", "predicted"), ("recording", "start", "end")
"""The columns on either side of the classes' probabilities."""


def predictions_csv(scored: Scored) -> str:
    catalog, names, lines = scored.catalog, scored.names, []
    for at, row in enumerate(scored.rows):
        predicted = str(scored.refusals[at]) or names[scored.predicted[at]]
        place = catalog.column("recording").at(row), float(catalog.start[row]), float(catalog.end[row])
        about = catalog.key[row].as_py(), catalog.patient_name(row), names[scored.labels[at]], predicted
        lines.append([*about, *scored.probabilities[at].tolist(), *place])
    return to_csv([*_BEFORE, *map(class_column, catalog.task.classes), *_AFTER], lines)


def class_column(name: str) -> str:
    """The heading of a class's probabilities. A task of the user's may have a class such as `patient`."""
    return f"{name} probability" if name in (*_BEFORE, *_AFTER) else inert(name)
