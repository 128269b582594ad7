"""Checkpoints: one safetensors file each, the same under every back end.

A file appears in the store whole or not at all, and its name holds its step and digest.
"""

import hashlib
import json
import re
import tempfile
from dataclasses import asdict, dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from rsc_dist.engine.optimiser import AdamState
from rsc_dist.engine.world import World
from rsc_dist.runs.migrations import upgrade_tensors
from shards import store
from shards.errors import UserError, require

FORMAT = 2
_NAME = re.compile(r"(?P<moment>step-\d{9}(-scored)?)-[0-9a-f]{16}\.safetensors")


@dataclass
class Progress:
    step: int = 0
    """Steps done. The plan, the learning rate and dropout follow from it."""
    scored_step: int = 0
    """The step at which an epoch was last scored."""
    best_step: int = 0
    best_score: float = -1.0
    """The best on validation so far."""
    history: list[dict[str, Any]] = field(default_factory=list)
    """The lines of metrics.jsonl."""
    trained_on: list[dict[str, Any]] = field(default_factory=list)
    """Each set-up that has taken steps, with its `first_step`."""


class Checkpoint(NamedTuple):
    progress: Progress
    weights: dict[str, Tensor]
    best_weights: dict[str, Tensor]
    adam: AdamState
    loss_scale: dict[str, Any] | None


def save(folder: str, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, and only then remove the earlier ones."""
    state = {
        "format": FORMAT,
        "progress": asdict(checkpoint.progress),
        "updates": checkpoint.adam.updates,
        "loss_scale": checkpoint.loss_scale,
    }
    groups = {"weights": checkpoint.weights, "best": checkpoint.best_weights, "adam": checkpoint.adam.moments}
    tensors = {f"{group}/{name}": tensor for group, of in groups.items() for name, tensor in of.items()}
    tensors["state"] = torch.frombuffer(bytearray(json.dumps(state).encode()), dtype=torch.uint8)
    progress = checkpoint.progress
    moment = f"step-{progress.step:09d}" + ("-scored" if progress.scored_step == progress.step else "")
    with tempfile.TemporaryDirectory(prefix="rsc-checkpoint-") as scratch:  # as bytes it would triple the memory
        file = Path(scratch, "checkpoint")
        try:
            safetensors.torch.save_file(tensors, file)
        except safetensors.SafetensorError as error:
            raise UserError(f"cannot write a checkpoint in {scratch}: {error}. Set TMPDIR to a larger disk.") from None
        store.write(store.join(folder, f"{moment}-{_digest(file)}.safetensors"), file)
    for found in _listed(folder):
        if found["moment"] < moment:  # never an equal one, or two launches could remove each other's
            store.remove(store.join(folder, found[0]))
    store.remove_drafts(folder)


def latest(folder: str) -> str | None:
    found = max(_listed(folder), key=lambda name: name["moment"], default=None)
    return store.join(folder, found[0]) if found else None


def load_latest(folder: str, world: World, audio_width: int) -> Checkpoint | None:
    """Every rank must call this. One rank of each node fetches the file, and all map it."""
    while url := world.on_main_process(lambda: latest(folder)):
        with tempfile.TemporaryDirectory(prefix="rsc-checkpoint-") as scratch:
            file = world.on_each_rank(lambda: _fetch(url, Path(scratch)) if world.local_rank == 0 else None)
            file = world.gather(file)[world.rank - world.local_rank]
            found = world.on_each_rank(partial(_load, file, audio_width)) if not world.any(not file) else None
            if not world.any(found is None):
                return found
    return None


def _fetch(url: str, scratch: Path) -> Path | None:
    """None if it is gone: an earlier launch that has not stopped yet may replace a checkpoint at any time."""
    try:
        if not (file := store.local_path(url)):
            store.download(url, file := scratch / "checkpoint")
        is_intact = f"-{_digest(file)}." in url
    except FileNotFoundError:
        return None
    require(is_intact, f"the checkpoint {url} is corrupt. Restore it, or delete it to train from the start.")
    return file


def _load(file: Path, audio_width: int) -> Checkpoint | None:
    """The tensors are views of the file, which take no memory of their own. `audio_width` upgrades format 1."""
    try:
        tensors = safetensors.torch.load_file(file)
    except (FileNotFoundError, RuntimeError):  # torch's, if the file goes between safetensors' open and its own
        if file.exists():
            raise
        return None
    state = json.loads(tensors["state"].numpy().tobytes())
    require(state["format"] <= FORMAT, f"the run's checkpoint has format {state['format']}. Upgrade rsc-dist.")

    def group(prefix: str) -> dict[str, Tensor]:
        stored = {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
        return upgrade_tensors(stored, state["format"], audio_width)

    adam = AdamState(state["updates"], group("adam/"))
    return Checkpoint(Progress(**state["progress"]), group("weights/"), group("best/"), adam, state["loss_scale"])


def _digest(file: Path) -> str:
    with file.open("rb") as opened:
        return hashlib.file_digest(opened, "sha256").hexdigest()[:16]


def _listed(folder: str) -> list[re.Match[str]]:
    return [found for name in store.sizes(folder) if (found := _NAME.fullmatch(name))]
