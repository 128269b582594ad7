"""rsc-dist from Python. A user's mistake raises UserError, and any other expected failure a Failure."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from torch.utils.data import DataLoader, IterableDataset

from rsc_dist.engine import run
from rsc_dist.engine.world import World
from rsc_dist.methods.objective import Objective, Setup, Step, partial_cross_entropy
from rsc_dist.models.encoder import AudioEncoder, Encoded
from rsc_dist.models.mel import LogMel
from rsc_dist.prediction.embeddings import embed_data, embed_files
from rsc_dist.prediction.loading import load_on_device, load_predictor
from rsc_dist.prediction.predictor import Prediction, Predictor
from rsc_dist.prediction.requests import read_requests
from rsc_dist.settings import recipe as recipes
from rsc_dist.settings.config import Config
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.batches import Batch, scoring_maker
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.data import batch_maker, model_inputs, open_data
from rsc_dist.stream.loader import Loader, unchanged
from rsc_dist.tasks import SHIPPED
from shards.corpora import mapping
from shards.dataset import Dataset
from shards.errors import Failure, UserError, require
from shards.pipeline import open_webdataset

__all__ = [
    "AudioEncoder",
    "Batch",
    "Encoded",
    "Failure",
    "LogMel",
    "Objective",
    "Prediction",
    "Predictor",
    "Setup",
    "Step",
    "UserError",
    "embed",
    "export",
    "load_model",
    "open_loader",
    "open_webdataset",
    "partial_cross_entropy",
    "train",
]

Url = str | os.PathLike[str]


def train(recipe: Url, data: Url, out: Url, overrides: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`rsc train`. Overrides look like {"train.epochs": 5}. Returns the content of result.json."""
    config = recipes.load(str(recipe), {"data": [str(data)], "out": str(out), **(overrides or {})})
    return run.train(config, World())


def load_model(*runs: Url, backbone: str | None = None) -> Predictor:
    """The model of a run or an export, or the ensemble of several. `backbone` allows importing that class."""
    return load_predictor([str(one) for one in runs], backbone)


def export(
    *runs: Url,
    folder: Url,
    backbone: str | None = None,
    per: Literal["cycle", "recording"] = "recording",
    audio_digests: bool = False,
) -> None:
    """`rsc export`"""
    from rsc_dist.prediction.export.folder import export  # the exporter is slow to import

    export([str(run_url) for run_url in runs], str(folder), backbone, per, audio_digests)


def embed(
    run: Url,
    *,
    data: Url | None = None,
    split: str | None = None,
    audio: Url | Sequence[Url] = (),
    cycles: Url | None = None,
    per: Literal["cycle", "recording"] | None = None,
    backbone: str | None = None,
) -> pa.Table:
    """`rsc embed`, of a data set or of files. `np.stack(table["embedding"].to_numpy())` is the matrix."""
    require(bool(data) != bool(audio or cycles), "give either data, or audio or cycles.")
    require(per in (None, "cycle", "recording"), "per must be cycle or recording.")
    model = load_on_device(str(run), backbone)
    if data:
        return embed_data(model, str(data), split, per, StreamConfig())
    paths = [str(one) for one in ([audio] if isinstance(audio, str | os.PathLike) else audio)]
    return embed_files(model, read_requests(paths, Path(cycles) if cycles else None, {}, mapping.Mapping()), per)


def open_loader(
    recipe: Url, data: Url, split: str = "train", overrides: Mapping[str, Any] | None = None
) -> DataLoader[Batch]:
    """Batches with the recipe's clips, targets and prompts. The prompts are text, for your own tokeniser.

    Each pass over `train` is the recipe's next epoch, without the validation patients. `validation` and the
    other splits give every cycle once, in order, with no pairs and no placeholders. All of `augment` is
    applied to the audio but `mask`, which needs your spectrograms: `batch.masks` says what to hide.
    """
    fixed = {"data": [str(data)], "score.test": False, "train.accumulation": 1}
    config = recipes.load(str(recipe), {**(overrides or {}), **fixed})
    epochs = _training_epochs(config) if split == "train" else _scoring_epochs(config, split)
    return DataLoader(epochs, batch_size=None, collate_fn=unchanged)


class _Epochs(IterableDataset[Batch]):
    def __init__(self, length: int, batches_of_epoch: Callable[[int], Iterator[Batch]]) -> None:
        self.length, self.batches_of_epoch, self.epochs_begun = length, batches_of_epoch, 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        self.epochs_begun += 1
        return self.batches_of_epoch(self.epochs_begun - 1)


def _training_epochs(config: Config) -> _Epochs:
    data = open_data(config)
    maker, steps = batch_maker(config, data, model_inputs(config, {}), {}), data.plan.steps_per_epoch

    def batches(epoch: int) -> Iterator[Batch]:
        with Loader(maker, config.stream, data.plan) as loader:
            yield from (batch for (batch,) in loader.training(range(epoch * steps, (epoch + 1) * steps)))

    return _Epochs(steps, batches)


def _scoring_epochs(config: Config, split: str) -> _Epochs:
    if split == "validation":
        data = open_data(config)
        catalog, rows = data.catalog, data.scored[split].rows if split in data.scored else data.train[:0]
    else:
        task = SHIPPED.get(config.task) or open_data(config).catalog.task
        catalog = Catalog([Dataset.open(config.data[0])]).with_task(task)
        rows = catalog.rows(split, [0])
    cycles, size = catalog.cycles(rows), config.score.batch_size
    require(len(cycles), f"{config.data[0]} has no cycles in a split {split}.")
    catalog.check_labels(cycles)
    maker = scoring_maker(catalog, model_inputs(config, {}), config.labels, config.stream)

    def batches(epoch: int) -> Iterator[Batch]:
        with Loader(maker, config.stream) as loader:
            yield from loader.scoring(cycles, size)

    return _Epochs(-(-len(cycles) // size), batches)
