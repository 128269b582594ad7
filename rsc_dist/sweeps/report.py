"""The report of a sweep: for each of its files, means over seeds beside the published figures."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from statistics import mean, stdev
from typing import Any

import numpy as np

from rsc_dist.reports import origins, page
from rsc_dist.reports.page import Chart, Section
from rsc_dist.reports.run_report import BEST_ON_TEST
from rsc_dist.reports.scores import DISTRIBUTIONS, explanations, side_by_side, unit, warnings
from rsc_dist.reports.tables import Table, span, thousandths
from rsc_dist.runs.folder import RunFolder
from rsc_dist.scoring.compare import interval, resampled_means
from rsc_dist.scoring.metrics import MEASURES
from rsc_dist.sweeps.grid import run_url
from rsc_dist.sweeps.plans import read_tables
from rsc_dist.sweeps.rows import Row, Scores
from rsc_dist.sweeps.status import Standing, standings
from shards.errors import require

SETS = {"validation": "Validation", "test": "Test, in distribution", "ood": "Test, out of distribution"}
SETS |= {f"{scored}-recordings": f"{title}, whole recordings" for scored, title in SETS.items()}
SET_BY_A_FOLD = ("validation.fold", "validation.hold_out")
CROSS_VALIDATION = (
    "A seed's validation score pools the held-out predictions of its folds, and its test score is the mean of its "
    "folds' models. A seed counts once all of its folds are done."
)
OVERLAPPING_FOLDS = (
    "validation: some patients are in two folds, so the scores include training patients. An earlier release counted "
    "one id at two sites as two patients. Run the sweep again in another --out."
)
DIFFERENCES = (
    "Intervals cover the choice of patients and of seeds. A difference whose interval holds 0 is within the "
    "noise. With one seed, the intervals leave out the noise of training."
)


def write(out: str) -> str:
    tables = read_tables(out)
    require(tables, f"{out} has neither a finished run nor a sweep.")
    runs = standings(out, {run: None for table in tables.values() for row in table["rows"] for run in row["runs"]})
    results = [one.result for one in runs.values() if one.result]
    corpora = " and ".join(dict.fromkeys(data["corpus"] for result in results for data in result["data"]))
    lead = (
        f"{len(results)} of {len(runs)} runs are done. Data: {corpora or 'none yet'}. Scores are in percent, as the "
        "mean ± the standard deviation over seeds. Test data chose none of the models."
    )
    sections = [_section(out, name, table, runs) for name, table in tables.items()]
    if missing := [[name, one.state, one.error] for name, one in runs.items() if not one.result]:
        sections.append(Section("Missing runs", "", {"Missing": Table(["run", "state", "why"], missing, 3)}))
    terms = explanations(*(table for section in sections for table in section.tables.values()))
    sections.append(Section("Terms", "An example is a cycle or a whole recording.", terms=terms))
    return page.write(out, "Sweep", lead, sections)


def _section(out: str, name: str, table: dict[str, Any], runs: dict[str, Standing]) -> Section:
    rows, tables = [Row(out, row, runs) for row in table["rows"]], {}
    for kind, caption in (("scores", "{}"), ("best_on_test", "{}: best on test")):
        sets = [one for one in SETS if any(row.score_of(run, one, kind) for row in rows for run in row.results)]
        if DISTRIBUTIONS.keys() <= set(sets):
            halves = {row.name: [_spreads(row.scores(one, kind).values()) for one in DISTRIBUTIONS] for row in rows}
            tables[caption.format("In and out of distribution")] = side_by_side("variant", halves)
        for scored in sets:
            tables[caption.format(SETS[scored])] = _means(rows, scored, kind)
            if kind == "scores":
                tables |= _details(rows, scored, SETS[scored])
    tables = tables or {SETS["test"]: _means(rows, "test", "scores")}
    if (warned := _warnings(rows)).rows:
        tables = {"Warnings": warned} | tables
    if (recipes := _recipes(rows)).rows:
        tables["Recipes"] = recipes
    notes = {"by fold": CROSS_VALIDATION, "differences": DIFFERENCES, "best on test": BEST_ON_TEST}
    text = [note for ending, note in notes.items() if any(caption.endswith(ending) for caption in tables)]
    if len({tuple(data["digest"] for data in result["data"]) for row in rows for result in row.results.values()}) > 1:
        text.insert(0, "These rows were not all trained on the same data.")
    if table.get("flags"):
        text.insert(0, f"Every run was given {table['flags']}.")
    return Section(table["title"], " ".join(text), tables, list(_alpha_charts(rows)), name)


def _recipes(rows: list[Row]) -> Table:
    """Each row is described by its first finished run."""
    found = {}
    for row in rows:
        for run, result in islice(row.results.items(), 1):
            if origins.identity(folder := RunFolder(run_url(row.out, run))):
                found[row.name] = origins.describe(folder, result, ignored=SET_BY_A_FOLD if row.folds else ())
    headings = [heading for heading in origins.HEADINGS if any(heading in about for about in found.values())]
    lines = [[name, *map(about.get, headings)] for name, about in found.items()]
    return Table(["variant", *headings], lines, text_columns=len(headings) + 1)


def _warnings(rows: list[Row]) -> Table:
    counts = Counter(
        (row.name, line) for row in rows for result in row.results.values() for line in warnings(result["scores"])
    )
    for row in rows:
        if run_count := sum(len(runs) for seed, runs in row.runs.items() if row.has_overlapping_folds(seed)):
            counts[row.name, OVERLAPPING_FOLDS] = run_count
    return Table(["variant", "warning", "runs"], [[*about, runs] for about, runs in counts.items()], text_columns=2)


def _means(rows: list[Row], scored: str, kind: str) -> Table:
    published = [f"published {measure}" for measure in MEASURES] if any(scored in r.published for r in rows) else []
    lines = []
    for row in rows:
        seeds = row.scores(scored, kind).values()
        figures = row.published.get(scored, [None] * 3)[: len(published)]
        lines.append([row.name, f"{len(seeds)} of {len(row.runs)}", *_spreads(seeds), *figures])
    return Table(["variant", "seeds" if rows[0].folds else "runs", *MEASURES, *published], lines)


def _details(rows: list[Row], scored: str, title: str) -> dict[str, Table]:
    tables = {}
    with suppress(FileNotFoundError):  # predictions name patients, so a shared copy may lack them
        tables[f"{title}: differences"] = _differences(rows, scored)
    if rows[0].is_pooled(scored):
        tables |= {f"{title}: pooled": _pooled(rows, scored), f"{title}: by fold": _by_fold(rows, scored)}
        return tables
    by_device = _tabulate_by_device(rows, scored)
    if len({device for _, device, *_ in by_device.rows}) > 1:
        tables[f"{title}: by device"] = by_device
    return tables


def _tabulate_by_device(rows: list[Row], scored: str) -> Table:
    """Tabulate each row's scores on each device, as the mean and the standard deviation over its finished runs."""
    lines = []
    for row in rows:
        entries = filter(None, (row.score_of(run, scored) for run in row.results))
        by_run = [entry.get("subgroups", {}).get("device", {}) for entry in entries]
        for device in sorted(set().union(*by_run)):
            device_scores = [by_device[device] for by_device in by_run if device in by_device]
            lines.append([row.name, device, device_scores[0][unit(device_scores[0])], *_spreads(device_scores)])
    return Table(["variant", "device", "size", *MEASURES], lines, text_columns=2)


def _differences(rows: list[Row], scored: str) -> Table:
    rng, lines, first = np.random.default_rng(1), [], None
    for row in rows:
        scores = {seed: one["score"] for seed, one in row.scores(scored).items() if one["score"] is not None}
        if not scores:
            continue
        seeds = [row.tally(seed, scored) for seed in scores]
        score, resampled = mean(scores.values()), resampled_means(seeds, rng)
        against: list[object] = [None, None]
        if not first:
            first = seeds[0], score, resampled
        elif seeds[0].is_paired_with(first[0]):
            against = [score - first[1], span(interval(resampled - first[2]))]
        lines.append([row.name, score, span(interval(resampled)), *against])
    return Table(["variant", "score", "95% interval", "above the first row", "its 95% interval"], lines)


def _pooled(rows: list[Row], scored: str) -> Table:
    rng, lines = np.random.default_rng(1), []
    for row in rows:
        for seed, scores in row.scores(scored).items():
            tally = row.tally(seed, scored)
            bounds = span(interval(resampled_means([tally], rng)))
            further = scores["abnormal_found"], thousandths(scores["auroc"]), scores["calibration_error"]
            sizes = scores["size"], len(tally.patients)
            lines.append([row.name, seed, *map(scores.get, MEASURES), bounds, *further, *sizes])
    headings = "95% interval", "abnormal found", "AUROC", "calibration error", "size", "patients"
    return Table(["variant", "seed", *MEASURES, *headings], lines)


def _by_fold(rows: list[Row], scored: str) -> Table:
    lines = []
    for row in rows:
        for at, title in enumerate(row.folds):
            seeds = [scores for runs in row.runs.values() if (scores := row.score_of(runs[at], scored))]
            lines.append([row.name, title, f"{len(seeds)} of {len(row.runs)}", *_spreads(seeds)])
    return Table(["variant", "held out", "runs", *MEASURES], lines, text_columns=2)


def _spreads(seeds: Collection[Scores]) -> list[str | None]:
    return [_spread([seed[measure] for seed in seeds]) for measure in MEASURES]


def _spread(values: list[Any]) -> str | None:
    if not values:
        return "missing"
    if None in values:
        return None
    return f"{mean(values):.2f} ± {stdev(values):.2f}" if len(values) > 1 else f"{values[0]:.2f}"


def _alpha_charts(rows: list[Row]) -> Iterator[Chart]:
    for scored in ("test", "ood"):
        series = {}
        for row in rows:
            found = [result["scores"].get(scored, {}) for result in row.results.values()]
            if curves := [one["alphas"] for one in found if "alphas" in one and one["score"] is not None]:
                series[row.name] = [(float(a), mean(curve[a]["score"] for curve in curves)) for a in curves[0]]
        if series:
            yield Chart(f"{SETS[scored]}, by alpha", "alpha", "mean score", series, "o-")
