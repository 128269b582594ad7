"""Opening the models that a user names."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rsc_dist.prediction.predictor import Labeller, Predictor
from rsc_dist.prediction.runtime import ExportedModel
from rsc_dist.runs.sources import members, read_manifest

if TYPE_CHECKING:
    from rsc_dist.runs.saved import Model


def load_predictor(runs: Sequence[str], backbone: str | None = None) -> Predictor:
    folders = members(runs)
    return Predictor(folders, [_load_labeller(folder, backbone) for folder in folders], backbone)


def _load_labeller(folder: str, backbone: str | None) -> Labeller:
    manifest = read_manifest(folder)
    return ExportedModel(folder, manifest) if manifest and not manifest["prompts"] else load_on_device(folder, backbone)


def load_on_device(run: str, backbone: str | None) -> "Model":
    """On the GPU, if there is one."""
    import torch

    from rsc_dist.runs import saved

    model = saved.load(saved.locate(run), backbone)
    model.net.to("cuda" if torch.cuda.is_available() else "cpu")
    return model
