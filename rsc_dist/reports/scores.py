"""The tables and sentences that present the `scores` of a result."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from rsc_dist.reports.tables import Table, span, thousandths
from rsc_dist.scoring.metrics import MEASURES

Scores = Mapping[str, Mapping[str, Any]]
"""Entries by the name of their set."""

TERMS = {
    "recipe": "the shipped recipe that is closest to the run's settings; any that differ are listed as changed",
    "specificity": "the percentage of normal examples that are called normal",
    "sensitivity": "the percentage of abnormal examples that are given their exact class, as the papers define it",
    "score": "the mean of specificity and sensitivity; calling everything normal gives 50",
    "95% interval": "where the score may lie for other patients like these; it needs five patients of each kind",
    "abnormal found": "the percentage of abnormal examples that are given any abnormal class",
    "AUROC": "how often an abnormal example is ranked above a normal one; chance is 0.5 and the best is 1",
    "calibration error": "the mean gap between the stated chance of abnormal and how often it is so, in points",
    "refused": "the percentage that get poor quality, silent or too short in place of a class; they count as wrong",
    "left out": "the number not scored, because the model was trained or chosen on their audio or their patients",
    "poor quality found": "the percentage of recordings labelled poor quality that are refused",
    "SPRSound's score": "the mean of the arithmetic and the harmonic mean of specificity and sensitivity",
    "event F1": "how well the events found match the annotated ones; a match overlaps by 30% of the two together",
    "segment F1": "how well the model says which sounds each second has",
    "precision": "of the examples that are given a class, the share that have it",
    "recall": "of the examples that have a class, the share that are given it",
    "AP": "average precision, the area under a curve of precision and recall; the best is 1",
}
DISTRIBUTIONS = {"test": "In distribution", "ood": "Out of distribution"}
_FURTHER = {
    "calibration error": "calibration_error",
    "refused": "refused",
    "left out": "left_out",
    "poor quality found": "poor_quality_found",
    "SPRSound's score": "sprsound_score",
    "event F1": "event_f1",
    "segment F1": "segment_f1",
}


def score_table(scores: Scores) -> Table:
    """A row for each scored set, and one more where an official split has patients who were seen in training."""
    rows = []
    for name, found in scores.items():
        for title, one in ((name, found), (f"{name}, unseen patients", found.get("unseen_patients"))):
            if one:
                interval = span(one.get("intervals", {}).get("score"))
                detection = one.get("two_class", {}).get("sensitivity"), thousandths(one.get("auroc"))
                rows.append([title, *(one[measure] for measure in MEASURES), interval, *detection, size(one)])
    return Table(["set", *MEASURES, "95% interval", "abnormal found", "AUROC", "size"], rows)


def further_table(scores: Scores) -> Table:
    """With the measures that any set has."""
    columns = {title: key for title, key in _FURTHER.items() if any(key in one for one in scores.values())}
    rows = [[name, *(one.get(key) for key in columns.values())] for name, one in scores.items()]
    return Table(["set", *columns], rows)


def class_table(scores: Scores) -> Table:
    rows = [
        [name, label, found["precision"], found["recall"]]
        for name, one in scores.items()
        for label, found in one.get("per_class", {}).items()
    ]
    return Table(["set", "class", "precision", "recall"], rows, text_columns=2)


def subgroup_table(entry: Mapping[str, Any]) -> Table:
    rows = [
        [attribute, value, *(one[measure] for measure in MEASURES), size(one)]
        for attribute, groups in entry["subgroups"].items()
        for value, one in groups.items()
    ]
    return Table(["by", "group", *MEASURES, "size"], rows, text_columns=2)


def side_by_side(first: str, rows: Mapping[str, Sequence[Sequence[object]]]) -> Table:
    """The papers' layout. Each row has the three measures for each of DISTRIBUTIONS."""
    lines = [[name, *chain.from_iterable(halves)] for name, halves in rows.items()]
    groups = ["", *(title for title in DISTRIBUTIONS.values() for _ in MEASURES)]
    return Table([first, *MEASURES * len(DISTRIBUTIONS)], lines, groups=groups)


def explanations(*tables: Table) -> list[str]:
    """A line for each term that heads a column."""
    return explain(*(term for term in TERMS if any(term in one.header for one in tables)))


def explain(*terms: str) -> list[str]:
    return [f"{term}: {TERMS[term]}" for term in terms]


def warnings(scores: Scores) -> list[str]:
    """All that a reader must know before trusting the figures."""
    lines = []
    for name, one in scores.items():
        if one.get("left_out"):
            lines.append(
                f"{name}: {one['left_out']} more {unit(one)} are left out, since the model was trained or chosen on "
                "their audio or their patients."
            )
        lines += [f"{name}: {warning}." for warning in one.get("warnings", ())]
    return lines


def unit(entry: Mapping[str, Any]) -> str:
    return "recordings" if "recordings" in entry else "cycles"


def size(entry: Mapping[str, Any]) -> str:
    return f"{entry[unit(entry)]} {unit(entry)}"
