"""Holding a graph against the modules that it was made from, on synthetic lung sounds."""

import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from scipy.special import softmax

from rsc_dist.prediction.audio import array_audio
from rsc_dist.prediction.export.graph import prefix
from rsc_dist.prediction.export.traced import prompt_ids
from rsc_dist.prediction.predictor import Predictor
from rsc_dist.prediction.runtime import ONE_CLIP_INPUT, WINDOW, graph_inputs, open_session
from rsc_dist.runs.saved import Model
from rsc_dist.stream.clips import resample
from rsc_dist.stream.metadata import Metadata, describe
from shards.audio import Sound, decode
from shards.corpora import synthetic
from shards.errors import Failure

TOLERANCE = 1e-3
LOGITS = ("steady", "peak")
"""The outputs that are not probabilities."""
SOMEONE = {"age": "7", "sex": "F", "location": "left anterior", "device": "Meditron"}


def largest_difference(graph: bytes, models: Sequence[Model]) -> float:
    """Raises Failure if it is beyond the tolerance."""
    try:
        session = open_session(graph + ONE_CLIP_INPUT)
    except Exception as error:  # its errors have no base class of their own
        raise Failure(f"ONNX Runtime cannot load the graph, so nothing was written: {error}") from None
    names, differences = [output.name for output in session.get_outputs()], []
    for sound, metadata in _probes(max(model.clip_seconds for model in models)):
        ids = prompt_inputs(models, metadata)
        whole, clip = (
            dict(zip(names, session.run(None, graph_inputs(sound, one_clip=one_clip) | ids), strict=True))
            for one_clip in (False, True)
        )
        said = Predictor([], models).recording(array_audio(*sound), metadata)
        if whole["verdict"] != said.label:
            raise Failure(f"the graph says {whole['verdict']} and the model {said.label}, so nothing was written.")
        if said.probabilities:
            differences.append(abs(whole["probabilities"] - list(said.probabilities.values())).max())
        for number, model in enumerate(models, 1):
            own = prefix(number, len(models)) + WINDOW
            for name, expected in model.outputs([sound], [metadata]).items():
                if "/" not in name:
                    both = np.stack([clip[own + name], expected])
                    differences.append(np.ptp(softmax(both, axis=-1) if name in LOGITS else both, axis=0).max())
    largest = float(np.max(differences))
    if not largest <= TOLERANCE:
        raise Failure(f"the graph differs from the model by {largest:.2g}, so nothing was written.")
    return largest


def prompt_inputs(models: Sequence[Model], metadata: Metadata) -> dict[str, np.ndarray]:
    return {
        f"{prefix(number, len(models))}{name}_ids": ids.numpy()
        for number, model in enumerate(models, 1)
        for name, ids in prompt_ids(model, metadata).items()
    }


def _probes(clip_seconds: float) -> Iterator[tuple[Sound, Metadata]]:
    """One that is tiled, and one at another rate that takes several windows and ends in silence."""
    with tempfile.TemporaryDirectory() as folder:
        samples, rate = decode(synthetic.make(Path(folder), 50)[-1].audio.read_bytes())
    yield Sound(samples[: round(0.7 * rate)], rate), describe(SOMEONE)
    long = np.pad(np.resize(samples, round(1.4 * clip_seconds * rate)), (0, round(clip_seconds * rate)))
    yield resample(Sound(long, rate), 44_100), describe({})
