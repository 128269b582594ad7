"""What all the checks share: synthetic data, random weights and a scratch folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rsc_dist.checks.weights import RandomWeights
from rsc_dist.engine.world import World
from rsc_dist.settings import recipe
from rsc_dist.settings.config import Config
from shards.corpora import synthetic
from shards.errors import Failure, Problems
from shards.prepare import prepare

CYCLES = 345


class CheckFailed(Failure):
    """The machine ran a check, and its result is wrong."""


class Skipped(Failure):
    """The check does not apply to this machine."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise CheckFailed(message)


class Bench:
    def __init__(self, folder: Path, world: World) -> None:
        self.folder, self.world = folder, world
        self.on_gpu = world.device.type == "cuda"
        self.weights = RandomWeights(folder / "weights", narrow=not self.on_gpu)
        (folder / "source").mkdir()
        prepare("synthetic", synthetic.make(folder / "source", CYCLES), Problems(), str(folder / "data"))

    def config(self, name: str, overrides: Mapping[str, Any]) -> Config:
        """A shipped recipe on this data and these weights, with no test scores."""
        own = {"data": [str(self.folder / "data")], "score.test": False, "score.best_on_test": False}
        return recipe.load(name, own | self.weights.overrides(recipe.load(name)) | dict(overrides))
