"""Our side of the rows that stream, train and score. Import it only in a benchmark's own process."""

import torch

from rsc_dist.engine.precision import autocast, resolve
from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.settings import recipe
from rsc_dist.stream.data import batch_maker, open_data
from rsc_dist.stream.loader import Loader

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision(name="auto"):
    return autocast(resolve(name, DEVICE), DEVICE)


def open_run(name, data, overrides):
    """The model and the data that `rsc train` would start with, and a function that makes a new loader."""
    config = recipe.load(name, overrides | {"data": str(data)})
    parts = open_data(config)
    model, _ = initial_model(config, parts, World())

    def new_loader():
        maker = batch_maker(config, parts, model.inputs, model.values)
        return Loader(maker, config.stream, parts.plan, pin=model.net.device.type == "cuda")

    return model, parts, new_loader


def gpu_peak():
    return torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else 0
