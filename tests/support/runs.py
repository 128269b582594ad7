"""Reading what a run left in its folder."""

from rsc_dist.engine import checkpoints
from rsc_dist.engine.world import World
from rsc_dist.runs.folder import RunFolder
from shards import store


def result(run):
    return store.read_json(f"{run}/result.json")


def losses(run):
    return [line["loss"] for line in RunFolder(str(run)).history() if "loss" in line]


def predictions(run, name):
    return RunFolder(str(run)).predictions(name)


def checkpoint_step(run):
    url = checkpoints.latest(f"{run}/checkpoints")
    return int(url.rpartition("/")[2].split("-")[1]) if url else 0


def last_checkpoint(run):
    return checkpoints.load_latest(f"{run}/checkpoints", World(), audio_width=0)


def final_state(run):
    """The bytes of the chosen model, and of the last step's weights and Adam moments."""
    last = last_checkpoint(run)
    tensors = {name: tensor.numpy().tobytes() for name, tensor in (last.weights | last.adam.moments).items()}
    return store.read(f"{run}/model/model.safetensors"), tensors
