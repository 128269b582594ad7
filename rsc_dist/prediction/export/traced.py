"""The parts of the graph that torch exports: a model's own network, and the verdict from its windows."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from onnxscript import optimizer
from onnxscript.ir.passes import common as passes
from torch import Tensor, nn
from torch.export import Dim
from torch.overrides import TorchFunctionMode

from rsc_dist.methods.classifier import Classifier
from rsc_dist.models.encoder import Tokens
from rsc_dist.models.mel import LogMel
from rsc_dist.prediction.export.clips import OPSET
from rsc_dist.runs.calibration import calibration_for, ensemble_threshold
from rsc_dist.runs.saved import Model
from rsc_dist.scoring.scan import SHORTEST_RECORDING_SECONDS, UNUSABLE, pool_windows
from rsc_dist.stream.batches import Batch
from rsc_dist.stream.metadata import Metadata, describe
from shards.audio import SHORTEST_SECONDS, Sound
from shards.cycles import POOR_QUALITY
from shards.errors import UserError

REFUSALS = (POOR_QUALITY, "silent", "too short")
"""A verdict's number counts through the classes, and then through these."""


class Network(nn.Module):
    """From one clip, and the token ids of each prompt, to what the method predicts."""

    def __init__(self, net: Classifier) -> None:
        super().__init__()
        self.net, self.substitutes = net, _Substitutes(net)

    def forward(self, clip: Tensor, ids: list[Tensor]) -> dict[str, Tensor]:
        rows, named = torch.zeros(1, dtype=torch.long), zip(self.net.tokenisers, ids, strict=True)
        tokens = {name: Tokens(one[None], torch.ones_like(one[None]), rows) for name, one in named}
        with self.substitutes:
            predicted = self.net.predict(Batch(clip, tokens, {}))
        return {name: tensor[0] for name, tensor in predicted.items() if "/" not in name}


class Verdict(nn.Module):
    """`Scan.recording` for each model, and then the Predictor's calibration, mean and decision."""

    def __init__(self, models: Sequence[Model]) -> None:
        super().__init__()
        self.of_recordings = [calibration_for(model.calibrations, "recordings") for model in models]
        unit = "recordings" if all(model.hears_recordings for model in models) else "cycles"
        self.of_clips = [calibration_for(model.calibrations, unit) for model in models]

    def forward(
        self, seconds: Tensor, sample_sum: Tensor, one_clip: Tensor, scans: list[dict[str, Tensor]]
    ) -> tuple[Tensor, Tensor]:
        """Each scan has `probabilities` (windows, classes), `silent` (windows,) and perhaps `unusable`.

        `sample_sum` is not finite if any sample is not. Finite samples far beyond full scale overflow in the network.
        """
        pooled, refusals = zip(*map(_pooled, scans), strict=True)
        answers = []
        for calibrations in (self.of_clips, self.of_recordings):
            mean = torch.stack([one.apply(own) for one, own in zip(calibrations, pooled, strict=True)]).mean(dim=0)
            answers.append((mean, _decided(mean, ensemble_threshold([one.threshold for one in calibrations]))))
        probabilities, number = (torch.where(one_clip, clip, whole) for clip, whole in zip(*answers, strict=True))

        each = torch.stack(refusals)
        refusal = each.amax(dim=0) * (2 * (each > 0).sum() >= len(scans))
        is_finite = (sample_sum + probabilities.sum()).isfinite()
        refusal = torch.where(is_finite, refusal, 1 + REFUSALS.index(POOR_QUALITY))
        is_short = seconds < torch.where(one_clip, SHORTEST_SECONDS - 1e-8, SHORTEST_RECORDING_SECONDS)
        refusal = torch.where(is_short, len(REFUSALS), refusal)
        return probabilities, torch.where(refusal > 0, len(probabilities) + refusal - 1, number)


def _pooled(scan: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The probabilities, and 0 or else the place in REFUSALS, counted from 1."""
    audible = 1 - scan["silent"].float()
    unusable = scan["unusable"] if "unusable" in scan else 0 * audible
    is_poor = (unusable * audible).sum() >= UNUSABLE * audible.sum()
    refusal = is_poor.long() + (audible.sum() == 0).long()
    return pool_windows(scan["probabilities"], audible * (unusable < UNUSABLE)), refusal


def _decided(probabilities: Tensor, threshold: float | None) -> Tensor:
    if threshold is None:
        return probabilities.argmax()
    return (1 + probabilities[1:].argmax()) * (1 - probabilities[0] >= threshold)


class _Substitutes(TorchFunctionMode):
    """Puts equal operations in place of two that export badly."""

    def __init__(self, net: nn.Module) -> None:
        super().__init__()
        mels = [module for module in net.modules() if isinstance(module, LogMel)]
        self.frequencies = {mel: int(mel.filters.any(dim=0).nonzero().max()) + 1 for mel in mels}
        """How many of them each one's filters read."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.view_as_real:  # ONNX cannot write to a complex tensor through a view
            return func(*args).clone()
        for mel, frequencies in self.frequencies.items():
            if func is torch.stft and kwargs["window"] is mel.window:
                return _stft(args[0], mel.fft, mel.hop, mel.window, frequencies)
        return func(*args, **(kwargs or {}))


class _Spectra(NamedTuple):
    real: Tensor
    imag: Tensor


def _stft(waveforms: Tensor, fft: int, hop: int, window: Tensor, frequencies: int) -> _Spectra:
    """As a convolution, which ONNX Runtime computes much faster than its own STFT. Higher frequencies are 0."""
    angles = 2 * np.pi * np.outer(np.arange(frequencies), np.arange(fft)) / fft
    waves = torch.from_numpy(np.concatenate([np.cos(angles), -np.sin(angles)], dtype=np.float32))
    spare, padded = fft - len(window), F.pad(waveforms, (fft // 2, fft // 2), "reflect")
    basis = waves * F.pad(window, (spare // 2, spare - spare // 2))
    parts = F.conv1d(padded[:, None], basis[:, None], stride=hop).chunk(2, dim=1)
    return _Spectra(*(F.pad(part, (0, 0, 0, fft // 2 + 1 - frequencies)) for part in parts))


def prompt_ids(model: Model, metadata: Metadata | None = None) -> dict[str, Tensor]:
    """By the name of each text encoder. With no metadata, the prompts say that all is unknown."""
    tokens = model.inputs([[Sound(np.zeros(1, np.float32), model.inputs.rate)]], [metadata or describe({})]).tokens
    return {name: one.ids[0][one.mask[0] > 0] for name, one in tokens.items()}


def trace_network(model: Model, clip: Tensor) -> tuple[onnx.ModelProto, dict[str, Tensor]]:
    """The graph, and its outputs for that clip."""
    network, ids = Network(model.net).eval(), list(prompt_ids(model).values())
    with torch.no_grad():
        outputs = network(clip, ids)
    shapes = None, [{0: Dim.DYNAMIC} for _ in ids]
    return _trace(network, (clip, ids), shapes, list(outputs)), outputs


def trace_verdict(models: Sequence[Model], names: Sequence[Sequence[str]]) -> onnx.ModelProto:
    """`names` are the keys of each model's scan."""
    classes, windows = len(models[0].task.classes), 7

    def example(name: str) -> Tensor:
        shape = (windows, classes) if name == "probabilities" else (windows,)
        return torch.zeros(shape, dtype=torch.bool if name == "silent" else torch.float32)

    scans = [{name: example(name) for name in own} for own in names]
    shapes = None, None, None, [{name: {0: Dim.DYNAMIC} for name in own} for own in names]
    arguments = torch.tensor(1.0, dtype=torch.float64), torch.tensor(0.0), torch.tensor(False), scans
    return _trace(Verdict(models).eval(), arguments, shapes, ["pooled", "number"])


def _trace(module: nn.Module, arguments: tuple[Any, ...], shapes: Any, outputs: list[str]) -> onnx.ModelProto:
    # The exporter's own optimiser takes a constant below 1e-8 for zero, and so drops the floor under a logarithm.
    options: dict[str, Any] = {"optimize": False, "opset_version": OPSET, "verbose": False}
    with _quiet(), torch.no_grad():
        try:
            program = torch.onnx.export(module, arguments, dynamic_shapes=shapes, output_names=outputs, **options)
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().partition("\n")[0]
            raise UserError(f"torch cannot export this model to ONNX: {cause}") from None
    assert program
    passes.InlinePass()(program.model)
    optimizer.fold_constants(program.model, onnx_shape_inference=True)
    passes.RemoveUnusedNodesPass()(program.model)
    passes.CommonSubexpressionEliminationPass()(program.model)
    passes.ClearMetadataAndDocStringPass()(program.model)  # which have the path of each line of source
    return program.model_proto


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of much that users cannot change. Its result is checked instead."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)
