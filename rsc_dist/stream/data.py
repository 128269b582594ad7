"""Opening the data of a run: the one place where the stream's parts are put together from a Config."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from rsc_dist.settings.config import Config
from rsc_dist.settings.stream import PairsConfig
from rsc_dist.stream.catalog import UNKNOWN, Catalog
from rsc_dist.stream.machine import open_cache
from rsc_dist.stream.plan import Plan
from rsc_dist.stream.seen import Seen
from rsc_dist.stream.splits import check_lengths, draw_split, sets_to_score
from rsc_dist.tasks import SHIPPED, column_task
from shards.cycles import POOR_QUALITY
from shards.dataset import Dataset
from shards.errors import require

if TYPE_CHECKING:
    from rsc_dist.models.encoder import Tokeniser
    from rsc_dist.stream.batches import BatchMaker, Inputs

NOTHING_SEEN = Seen()
MOST_PASSES = 10
"""Over the data in one epoch. More would only learn a few recordings by heart."""


@dataclass(frozen=True)
class ScoredSet:
    """Cycles or recordings, never both."""

    rows: np.ndarray
    left_out: int
    """So many more are in the set, but the model has seen their audio or their patients."""
    seen: Seen
    """What the model had seen before this set."""


@dataclass(frozen=True)
class RunData:
    catalog: Catalog
    train: np.ndarray
    """The cycles and the recordings of the training patients."""
    plan: Plan
    scored: dict[str, ScoredSet]
    """validation, test and ood, as far as the run has and scores them."""
    tuning: str | None
    """The set that chooses the epoch and calibrates the model. Under cross-validation that is not `validation`."""
    seen: Seen
    """What the model will have been trained or chosen on."""
    cropped: str | None
    """A note for the user, if some cycles are longer than the clip."""


def open_data(config: Config, seen_before: Seen = NOTHING_SEEN, datasets: Sequence[Dataset] = ()) -> RunData:
    """Open the catalog and split it. `seen_before` is what the model of `config.init` has seen.

    `datasets` are the versions of `config.data` and `config.ood` to read. The default is the latest ones.
    """
    catalog = open_catalog(config, datasets)
    training_sources = range(len(config.data))
    train = catalog.rows("train", training_sources)
    catalog.check_labels(train)
    scored: dict[str, ScoredSet] = {}
    validation, tuning = config.validation, None

    def seen_with(rows: np.ndarray) -> Seen:
        both = seen_before | Seen.of(catalog, rows)
        return replace(both, audio=catalog.shared(both.audio))

    split = draw_split(catalog, train, validation)
    train = split.train
    seen_rows = np.concatenate([train, split.tuning])
    seen = seen_with(seen_rows)
    if validation.is_cross_validation:
        scored |= unseen_sets(config, catalog, "validation", split.fold, seen)
    if validation.share:
        _require_both_kinds(catalog, seen_rows)
        tuning = "tuning" if validation.is_cross_validation else "validation"
        scored = _tuning_sets(config, catalog, tuning, split.tuning, seen_with(train)) | scored
    if config.score.test:
        test = catalog.rows("test", training_sources)
        require(len(test), "--data has no test split. Train with --score.test false.")
        scored |= unseen_sets(config, catalog, "test", test, seen)
        if config.ood:
            ood = catalog.rows("test", [len(training_sources)])
            require(len(ood), f"--ood {config.ood} has no test split.")
            scored |= unseen_sets(config, catalog, "ood", ood, seen)

    examples, cropped = _examples(config, catalog, train), None
    if not config.recording.enabled:
        used = np.concatenate([examples, *(one.rows for one in scored.values())])
        cropped = check_lengths(catalog, used, config.clip)
    sections = config.train, config.stream, _draws_of_an_epoch(config, len(examples)), config.prompt
    plan = Plan(catalog, examples, *sections, seed=config.seed, balance=config.augment.balance)
    return RunData(catalog, catalog.shared(train), plan, scored, tuning, seen, cropped)


def check_data(config: Config, ranks: int, datasets: Sequence[Dataset]) -> None:
    """Raise what a run on so many ranks would find wrong with its data or its batch size."""
    open_data(config, datasets=datasets).plan.rank_slice(0, ranks)


def unseen_sets(config: Config, catalog: Catalog, name: str, rows: np.ndarray, seen: Seen) -> dict[str, ScoredSet]:
    """What the model of `config` is scored on among `rows`."""
    catalog.check_labels(rows)
    sets = sets_to_score(catalog, name, rows, config.clip, config.recording.enabled)
    require(sets, f"the {name} set has nothing that is labelled for the task {catalog.task.name}.")
    found = {title: without_leaks(catalog, whole, seen) for title, whole in sets.items()}
    require(
        len(found[name].rows),
        f"the model has been trained or chosen on the audio or the patients of the whole {name} set, so there is "
        "nothing to score it on. If equal ids in two tables are different people, prepare them with --site.",
    )
    return {title: one for title, one in found.items() if len(one.rows)}


def without_leaks(catalog: Catalog, rows: np.ndarray, seen: Seen) -> ScoredSet:
    leaks = seen.leaks(catalog, rows)
    return ScoredSet(catalog.shared(rows[~leaks]), int(leaks.sum()), seen)


def model_inputs(config: Config, tokenisers: "dict[str, Tokeniser]") -> "Inputs":
    from rsc_dist.stream.batches import Inputs

    prompts = tuple(name for name in config.encoders if name != "audio")
    return Inputs(config.clip, config.audio.rate, config.prompt.attributes, prompts, tokenisers, config.debias.by)


def batch_maker(config: Config, data: RunData, inputs: "Inputs", columns: dict[str, list[str]]) -> "BatchMaker":
    """`columns` has the values of each column of the metadata that an objective reads."""
    from rsc_dist.stream.batches import BatchMaker
    from rsc_dist.stream.reader import Reader
    from rsc_dist.stream.recordings import RecordingBatchMaker

    reader = Reader(data.catalog, config.stream, config.audio.rate)
    if config.recording.enabled:
        return RecordingBatchMaker(reader, inputs, config.augment, columns, data.train)
    return BatchMaker(reader, inputs, config.labels, config.augment, config.pairs, columns)


def open_catalog(config: Config, datasets: Sequence[Dataset]) -> Catalog:
    require(config.data, "give a data set with --data.")
    datasets = datasets or [Dataset.open(url) for url in filter(None, [*config.data, config.ood])]
    digests = [dataset.digest for dataset in datasets[: len(config.data)]]
    require(len(set(digests)) == len(digests), "--data names the same data set twice.")
    if config.ood:
        require(datasets[-1].digest not in digests, "--ood must be another data set than --data.")
    if config.recording.enabled:
        for dataset in datasets:
            require_recordings(dataset)
    catalog = Catalog(datasets, open_cache(config.stream))
    for source, url in enumerate(config.data):
        require(len(catalog.rows("train", [source])), f"{url} has no train split.")

    task = SHIPPED.get(config.task)
    if not task:
        train = catalog.rows("train", range(len(config.data)))
        labelled = train[~catalog.column("label").equals(POOR_QUALITY)[train]]
        task = column_task(config.task, catalog.column(config.task).among(labelled), config.normal_class)
    require(
        config.labels != "classes" or not config.pairs.share or task.has_class_for_any_mixture,
        f"two cycles of the task {task.name} may add up to none of its classes. Give --labels three with pairs.",
    )
    return catalog.with_task(task)


def require_recordings(dataset: Dataset) -> None:
    require(
        dataset.has_recordings,
        f"{dataset.url} has no whole recordings yet. Run the `rsc prepare` that made it again, which adds them.",
    )


def _require_both_kinds(catalog: Catalog, train: np.ndarray) -> None:
    found = [catalog.task.classes[label] for label in np.unique(catalog.label[train]) if label >= 0]
    require(found, f"nothing in the train split is labelled for the task {catalog.task.name}.")
    require(len(found) > 1, f"all the training data is {found[0]}, so a model would have nothing to tell apart.")
    require(
        catalog.task.classes[0] in found,
        f"none of the training data is {catalog.task.classes[0]}, so no validation score can choose a model. "
        "Set --validation.share to 0 to keep the last epoch.",
    )


def _tuning_sets(
    config: Config, catalog: Catalog, name: str, rows: np.ndarray, trained_on: Seen
) -> dict[str, ScoredSet]:
    def has_both_kinds(rows: np.ndarray) -> bool:
        return bool((catalog.label[rows] == 0).any() and (catalog.label[rows] > 0).any())

    sets = sets_to_score(catalog, name, rows, config.clip, config.recording.enabled)
    require(
        sets and has_both_kinds(sets[name]),
        "the known patients are too few for a validation part with normal and abnormal labels. "
        "Raise --validation.share, or set it to 0 to keep the last epoch.",
    )
    # Where a run goes on with the data of its --init, no patient is new. The set then stays whole, with a warning.
    unseen = {title: without_leaks(catalog, whole, trained_on) for title, whole in sets.items()}
    return {
        title: one if has_both_kinds(one.rows) else ScoredSet(sets[title], 0, trained_on)
        for title, one in unseen.items()
    }


def _draws_of_an_epoch(config: Config, examples: int) -> PairsConfig:
    if not config.recording.enabled:
        return config.pairs
    passes = math.ceil(config.recording.shortest_epoch / max(examples, 1))
    return replace(config.pairs, singles=max(config.pairs.singles, min(passes, MOST_PASSES)))


def _examples(config: Config, catalog: Catalog, train: np.ndarray) -> np.ndarray:
    """The rows that the plan draws from."""
    if config.recording.enabled:
        recordings = catalog.recordings(train)
        return recordings[(catalog.label[recordings] != UNKNOWN) | catalog.is_timed[recordings]]
    cycles = catalog.cycles(train)
    require(len(cycles), "the data has no training cycles. Train on its whole recordings with --recipe best-small.")
    return cycles
