"""Moving a saved model to the sensitivity or the specificity that a user wants."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from rsc_dist.prediction.evaluation import open_split, score_model
from rsc_dist.prediction.loading import load_on_device
from rsc_dist.runs import saved
from rsc_dist.runs.calibration import Calibration
from rsc_dist.runs.calibration_log import commit_calibration
from rsc_dist.runs.folder import CONFIG, IDENTITY, RunFolder
from rsc_dist.runs.saved import Model
from rsc_dist.runs.seen import read_inherited, read_trained_on, run_of
from rsc_dist.runs.sources import fetch, read_manifest
from rsc_dist.runs.split_check import has_split_changed
from rsc_dist.scoring.calibrate import at_operating_point, fit_probabilities
from rsc_dist.scoring.results import Scored
from rsc_dist.scoring.scorer import calibrated
from rsc_dist.settings import recipe
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import ScoredSet, open_data, unseen_sets
from rsc_dist.stream.seen import Seen
from rsc_dist.stream.splits import sets_to_score
from shards import store
from shards.errors import require


def fit_operating_point(
    run: str,
    measure: str,
    target: float,
    stream: StreamConfig,
    *,
    data: str | None,
    split: str,
    per: str | None,
    backbone: str | None,
) -> tuple[float | None, dict[str, Any]]:
    """Returns the threshold, and the scores with it on the rows that it was fitted on. Those then count as seen."""
    export = re.sub(r"/model-\d+/?$", "", fetch(run))  # an ensemble has a folder for each model
    require(not read_manifest(export), "an export cannot change. Calibrate its run, then export.")
    run = run_of(run)
    model = load_on_device(run, backbone)
    per = per or ("recording" if model.hears_recordings else "cycle")
    if data:
        catalog, rows = open_split([model], data, split, per)
        chosen = unseen_sets(model.config, catalog, split, rows, read_trained_on(run, [data]))[split]
    else:
        catalog, chosen = _validation_set(run, model, per)
    scored = score_model(model, catalog, {split: chosen.rows}, stream)[split]
    calibration = replace(_fit(scored, measure, target), set_for=f"{target:g}% {measure}")
    seen = Seen.of(catalog, chosen.rows) if data else None
    commit_calibration(run, saved.locate(run), scored.unit, calibration, seen)
    entry = calibrated(scored, {scored.unit: calibration}).summary(chosen.seen, chosen.left_out, model.unseen_classes)
    return calibration.threshold, entry


def _fit(scored: Scored, measure: str, target: float) -> Calibration:
    """A refusal counts as wrong at any threshold, so the other rows must make up for it."""
    is_abnormal, is_usable = scored.labels > 0, scored.has_class & (scored.refusals == "")
    require(
        len(np.unique(is_abnormal[is_usable])) == 2,
        f"calibration needs normal and abnormal {scored.unit} that the model does not refuse.",
    )
    reachable = 100 * is_usable[scored.has_class & (is_abnormal == (measure == "sensitivity"))].mean()
    require(
        target <= reachable,
        f"the model refuses some of these {scored.unit}, so its {measure} cannot be above {reachable:.1f}.",
    )
    usable = Scored(scored.catalog, scored.rows[is_usable], scored.probabilities[is_usable], scored.refusals[is_usable])
    return at_operating_point(usable, fit_probabilities(usable, with_odds=True), measure, 100 * (target / reachable))


def _validation_set(run: str, model: Model, per: str) -> tuple[Catalog, ScoredSet]:
    folder = RunFolder(run)
    require(model.config.validation.share, f"{run} has no validation patients. Give --data.")
    require(store.exists(folder.path(CONFIG)), f"{run} is a model without its run. Give --data.")
    config = recipe.load(folder.path(CONFIG), {"score.test": False})
    datasets = folder.open_datasets(config)
    digests = [dataset.digest[:16] for dataset in datasets[: len(config.data)]]
    require(digests == folder.read(IDENTITY)["identity"]["data"], f"the data of {run} has changed. Give --data.")
    data = open_data(config, read_inherited(config), datasets)
    require(
        not has_split_changed(folder, config, data.catalog),
        f"{run} was trained with another validation split, by an earlier release. Give --data, or train it again.",
    )
    catalog, tuning = data.catalog, data.scored[str(data.tuning)]
    rows = catalog.rows("train", range(len(config.data)))
    rows = rows[np.isin(catalog.patient[rows], catalog.patient[tuning.rows])]
    rows = catalog.cycles(rows) if per == "cycle" else catalog.recordings(rows)
    sets = sets_to_score(catalog, per, rows, config.clip, model.hears_recordings)
    require(sets, f"the validation patients have no labelled {per}s.")
    return catalog, ScoredSet(sets[per], 0, tuning.seen)
