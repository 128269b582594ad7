"""The report of one run, from the files in its folder."""

from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from rsc_dist.reports import origins, page
from rsc_dist.reports import scores as tables
from rsc_dist.reports.page import Chart, Section
from rsc_dist.reports.predictions import class_column
from rsc_dist.reports.tables import Table, inert, span
from rsc_dist.runs.folder import RunFolder
from rsc_dist.scoring.metrics import MEASURES
from rsc_dist.tasks import Task, stored_task
from shards.cycles import LABELS, POOR_QUALITY

PAIR_MAP = "pairs.json"
MOST_POINTS = 500
"""In a curve."""
BEST_ON_TEST = (
    "The papers report the epoch, and BTS-CARD also the alpha, that scores best on the test set itself. "
    "The figures marked best on test do the same. "
    "They compare with the papers' and overstate what new patients would get."
)


def write(folder: RunFolder, result: dict[str, Any]) -> str:
    model, scores, about = result["model"], result["scores"], origins.describe(folder, result)
    chosen = "the last one" if model["chosen_by"] == "last epoch" else f"chosen on {model['chosen_by']}"
    machines = dict.fromkeys(
        f"in {one['precision']} with a world size of {one['world_size']}, on {one['hardware']}"
        for one in result.get("trained_on") or [result]
    )
    lead = f"The model is that of epoch {model['epoch']}, {chosen}. It was trained {'; and '.join(machines)}."
    run = Table(["recipe", about["recipe"]], [[*line] for line in about.items() if line[0] != "recipe"], text_columns=2)
    sections = [
        Section("Recipe and data", "", {"Run": run}, terms=tables.explanations(run)),
        _scores(scores, about["recipe"], origins.identity(folder)),
        _best_on_test(result.get("best_on_test", {})),
        _learning(folder.history()),
        _confusion(scores),
        Section("Subgroups", "", {f"Subgroups of {name}": tables.subgroup_table(one) for name, one in scores.items()}),
        _alphas(scores),
        _precision_and_recall(folder, scores),
        _pairs(folder.read(PAIR_MAP)),
    ]
    return page.write(folder.url, "Run", lead, [section for section in sections if section.tables or section.charts])


def _scores(scores: dict[str, Any], recipe: str, settings: dict[str, Any]) -> Section:
    rows = [[name, *(span(one["intervals"][measure]) for measure in MEASURES)] for name, one in scores.items()]
    shown = {
        "Scores": tables.score_table(scores),
        "95% intervals": Table(["set", *MEASURES], rows),
        "Further measures": tables.further_table(scores),
        "Classes": tables.class_table(scores),
    }
    shown = {caption: table for caption, table in shown.items() if table.rows and len(table.header) > 1}
    terms = tables.explanations(*shown.values())
    if scores.keys() >= tables.DISTRIBUTIONS.keys():
        halves = [[scores[name][measure] for measure in MEASURES] for name in tables.DISTRIBUTIONS]
        shown["In and out of distribution"] = tables.side_by_side("recipe", {recipe: halves})
    text = "An example is a cycle or a whole recording. A dash marks what was not measured, or has too few examples."
    if "validation" in scores and not (settings.get("validation.folds") or settings.get("validation.hold_out")):
        text += " The model was tuned on the validation patients, so their figures may be too good."
    return Section("Scores", " ".join([*tables.warnings(scores), text]), shown, terms=terms)


def _best_on_test(best: dict[str, Any]) -> Section:
    columns = [*MEASURES, "epoch", "alpha"]
    table = Table(["set", *columns], [[name, *(one[column] for column in columns)] for name, one in best.items()])
    return Section("Best on test", BEST_ON_TEST, {"Best on test": table} if best else {})


def _learning(history: list[dict[str, Any]]) -> Section:
    steps = _thinned([line for line in history if "terms" in line])
    terms = {name: [(line["step"], line["terms"][name]) for line in steps] for name in steps[0]["terms"]}
    by_epoch = {
        name: points
        for name in ("tuning", "validation", "test", "ood")
        if (points := [(line["epoch"], line[name]["score"]) for line in history if line.get(name, {}).get("score")])
    }
    charts = [Chart("Terms of the loss", "step", "weighted loss", terms)]
    charts += [Chart("Score after each epoch", "epoch", "score", by_epoch, "o-")] if by_epoch else []
    return Section("Learning curves", "These scores are before calibration." if by_epoch else "", charts=charts)


def _confusion(scores: dict[str, Any]) -> Section:
    shown = {}
    for name, one in scores.items():
        classes = one.get("classes", LABELS)
        rows = [[label, *row] for label, row in zip(classes, one["confusion"], strict=True)]
        shown[f"Confusion on {name}"] = Table(["true", *classes], rows)
    return Section("Confusion matrices", "A row is a true label, and a column a predicted one.", shown)


def _alphas(scores: dict[str, Any]) -> Section:
    series = {
        name: [(float(alpha), at["score"]) for alpha, at in one["alphas"].items()]
        for name, one in scores.items()
        if "alphas" in one and one["score"] is not None
    }
    text = "The score as more of the counterfactual prediction is subtracted. The recipe's alpha was set beforehand."
    return Section("Alpha", text, charts=[Chart("Score by alpha", "alpha", "score", series, "o-")] if series else [])


def _precision_and_recall(folder: RunFolder, scores: dict[str, Any]) -> Section:
    charts, task_name = [], origins.identity(folder).get("task", "icbhi")
    for name, entry in scores.items():
        with suppress(FileNotFoundError):  # predictions name patients, so a shared copy may lack them
            series = _curves(stored_task(task_name, list(entry.get("per_class", ()))), folder.predictions(name))
            charts.append(Chart(name, "recall", "precision", series))
    text = "Each sound against all the rest, at every threshold. A mixed class counts for each of its sounds."
    return Section("Precision and recall", text, charts=charts, terms=tables.explain("precision", "recall", "AP"))


def _curves(task: Task, predictions: list[dict[str, str]]) -> dict[str, Any]:
    from sklearn.metrics import average_precision_score, precision_recall_curve

    rows, series = [row for row in predictions if row["label"] != POOR_QUALITY], {}
    for sound, has_it in zip(task.sounds, task.sound_matrix.T, strict=True):
        classes = list(compress(task.classes, has_it))
        present = [row["label"] in map(inert, classes) for row in rows]
        chance = [sum(float(row[class_column(label)]) for label in classes) for row in rows]
        if any(present):
            precision, recall, _ = precision_recall_curve(present, chance)
            average = average_precision_score(present, chance)
            series[f"{sound}, AP {average:.2f}"] = _thinned(list(zip(recall, precision, strict=True)))
    return series


def _pairs(points: dict[str, Any] | None) -> Section:
    text = "A t-SNE of the features of pairs of held-out cycles. A mixed pair joins a normal and an abnormal cycle."
    return Section("Pairs", text, charts=[Chart("Pure and mixed pairs", "", "", points, "o")] if points else [])


def _thinned(points: list[Any]) -> list[Any]:
    return [points[at] for at in np.unique(np.linspace(0, len(points) - 1, MOST_POINTS).round().astype(int))]
