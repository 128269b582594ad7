"""Scoring saved models on a split of any data set."""

from collections.abc import Sequence
from functools import reduce
from operator import or_
from typing import Any

import numpy as np

from rsc_dist.prediction.loading import load_on_device
from rsc_dist.runs.saved import Model
from rsc_dist.runs.seen import read_seen
from rsc_dist.runs.sources import members
from rsc_dist.scoring.results import Scored
from rsc_dist.scoring.scorer import Scorer, calibrated, ensemble
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.batches import scoring_maker
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import require_recordings, unseen_sets
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.splits import check_lengths
from rsc_dist.tasks import shared_task
from shards.console import note, progress
from shards.dataset import Dataset
from shards.errors import require


def evaluate(
    runs: Sequence[str],
    data: str,
    split: str,
    *,
    per: str | None = None,
    stream: StreamConfig | None = None,
    backbone: str | None = None,
) -> dict[str, tuple[dict[str, Any], Scored]]:
    """By the name of each scored set: its entry as in result.json, and the predictions behind it."""
    runs = members(runs)
    models = [load_on_device(run, backbone) for run in runs]
    catalog, rows = open_split(models, data, split, per)
    seen = reduce(or_, (read_seen(run, [data]) for run in runs))
    # Whichever model needs the most to be scored as recordings decides for all.
    strictest = min(models, key=lambda model: (not model.hears_recordings, model.clip_seconds))
    sets = unseen_sets(strictest.config, catalog, split, rows, seen)

    each = []
    for model in models:
        scored = score_model(model, catalog, {name: one.rows for name, one in sets.items()}, stream)
        each.append({name: calibrated(one, model.calibrations) for name, one in scored.items()})
    unseen_classes = set.intersection(*(set(model.unseen_classes) for model in models))
    together = {name: ensemble([of_model[name] for of_model in each]) for name in sets}
    return {name: (one.summary(seen, sets[name].left_out, unseen_classes), one) for name, one in together.items()}


def open_split(models: Sequence[Model], data: str, split: str, per: str | None) -> tuple[Catalog, np.ndarray]:
    """The rows of a split: its cycles, its recordings, or with no `per` both."""
    require(per in (None, "cycle", "recording"), "per must be cycle or recording.")
    task, dataset = shared_task([model.task for model in models]), Dataset.open(data)
    if per == "recording" or any(model.hears_recordings for model in models):
        require_recordings(dataset)
    catalog = Catalog([dataset]).with_task(task)
    rows, splits = catalog.rows(split, [0]), ", ".join(catalog.column("split").values)
    require(len(rows), f"{data} has no split {split}. Give --split with one of: {splits}.")
    if per:
        rows = catalog.cycles(rows) if per == "cycle" else catalog.recordings(rows)
    return catalog, rows


def score_model(
    model: Model, catalog: Catalog, sets: dict[str, np.ndarray], stream: StreamConfig | None
) -> dict[str, Scored]:
    """Not calibrated."""
    rows, batch_size = np.concatenate(list(sets.values())), model.config.score.batch_size
    if not model.hears_recordings and (cropped := check_lengths(catalog, rows, model.config.clip)):
        note(cropped)
    stream = stream or StreamConfig()
    maker = scoring_maker(catalog, model.inputs, model.config.labels, stream)
    loader = Loader(maker, stream, pin=model.net.device.type == "cuda")
    with loader, progress("Scoring batches", None) as advance:
        return Scorer(model, loader, batch_size, advance).score(sets)
