"""Writing an export's folder. It gets no patient's id, no path and no credential."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import onnx
from huggingface_hub import constants

from rsc_dist import __version__
from rsc_dist.models.encoder import TextEncoder
from rsc_dist.prediction.export import graph
from rsc_dist.prediction.export.card import model_card
from rsc_dist.prediction.export.check import largest_difference, prompt_inputs
from rsc_dist.prediction.export.publish import CARD, check_destination, publish_export
from rsc_dist.runs import saved
from rsc_dist.runs.calibration import write_calibrations
from rsc_dist.runs.saved import Model
from rsc_dist.runs.seen import copy_seen
from rsc_dist.runs.sources import FORMAT, GRAPH, member_folder, members
from rsc_dist.settings import recipe
from rsc_dist.settings.models import is_hub_name
from rsc_dist.stream.metadata import describe
from rsc_dist.tasks import shared_task
from shards import store
from shards.console import note
from shards.errors import require

WITHHELD = "withheld"


def export(
    runs: Sequence[str], folder: str, backbone: str | None = None, per: str = "recording", audio_digests: bool = False
) -> float:
    """Return the largest difference that the check found between the graph and the models.

    `per` is what the graph takes its audio for. `audio_digests` adds the digests of the training and calibration audio.
    """
    require(per in ("cycle", "recording"), f"per must be cycle or recording, got {per!r}.")
    check_destination(folder)
    runs = members(runs)
    loaded = [saved.load_with_tensors(saved.locate(run), backbone) for run in runs]
    models = [_anonymous(model) for model, _ in loaded]
    shared_task([model.task for model in models])
    require(
        per == "recording" or not any(model.hears_recordings for model in models),
        "--per cycle needs models that were trained on cycles. A whole-recording model classifies a cycle within its "
        "recording: export it without --per, and use the outputs window_steady and window_peak.",
    )
    size = sum(tensor.nbytes for model in models for tensor in model.net.state_dict().values())
    require(
        size < 0.95 * onnx.checker.MAXIMUM_PROTOBUF,
        f"the weights take {size / 1e9:.1f} GB, and one ONNX file holds 2 GB. Export fewer or smaller models.",
    )
    note("Exporting the graph")
    built = graph.build(models, one_clip=per == "cycle").SerializeToString()
    note("Checking it against the model")
    difference = largest_difference(built, models)

    with tempfile.TemporaryDirectory(prefix="rsc-export-") as staging_directory:
        for number, (run, model, (_, tensors)) in enumerate(zip(runs, models, loaded, strict=True), 1):
            model_directory = member_folder(staging_directory, number, len(models))
            saved.save(model_directory, model, tensors, model.step)
            write_calibrations(model_directory, model.calibrations)
            if audio_digests:
                copy_seen(run, model_directory)
            _write_tokenisers(model_directory, model)
        Path(staging_directory, GRAPH).write_bytes(built)
        Path(staging_directory, CARD).write_bytes(model_card(models, runs, difference, per).encode())
        publish_export(Path(staging_directory), folder, _build_manifest(models, per))
    return difference


def _anonymous(model: Model) -> Model:
    """Its settings may name files and a held-out value, and its `values` are from the training metadata."""

    def public(key: str, value: Any) -> Any:
        if key.endswith(".weights") and isinstance(value, str):
            return value if _is_from_hub(value) else WITHHELD
        if isinstance(value, list):
            return [public(key, one) for one in value]
        may_be_path = isinstance(value, str) and {"/", "\\"} & set(value) and key not in ("task", "normal_class")
        return WITHHELD if may_be_path else value

    settings = recipe.flatten(model.config.settings() | {"objectives": {}, "validation.hold_out": None})
    config = recipe.build({key: public(key, value) for key, value in settings})
    values = {column: [WITHHELD] * len(own) for column, own in model.values.items()}
    return replace(model, config=config, values=values)


def _is_from_hub(weights: str) -> bool:
    """A relative path looks like a hub name from any other folder, so the name must also be in the hub's cache."""
    return is_hub_name(weights) and Path(constants.HF_HUB_CACHE, f"models--{weights.replace('/', '--')}").exists()


def _write_tokenisers(folder: str, model: Model) -> None:
    for name, encoder in model.net.encoders.items():
        if isinstance(encoder, TextEncoder) and (pipeline := getattr(encoder.tokeniser, "pipeline", None)):
            store.write(store.join(folder, f"{name}-tokenizer.json"), pipeline.to_str().encode())


def _build_manifest(models: Sequence[Model], per: str) -> dict[str, Any]:
    return {
        "format": FORMAT,
        "rsc-dist": __version__,
        "per": per,
        "models": len(models),
        "task": models[0].task.name,
        "classes": models[0].task.classes,
        "rate": max(model.inputs.rate for model in models),
        "clip_seconds": min(model.clip_seconds for model in models),
        "whole_recordings": all(model.hears_recordings for model in models),
        "prompts": any(model.inputs.prompts for model in models),
        "prompt_ids": {name: ids.tolist() for name, ids in prompt_inputs(models, describe({})).items()},
    }
