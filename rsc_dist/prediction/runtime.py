"""An exported model on ONNX Runtime, which starts in a fraction of the time that importing torch takes."""

import hashlib
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from rsc_dist.runs.calibration import read_calibrations
from rsc_dist.runs.sources import GRAPH, MANIFEST
from rsc_dist.stream.metadata import Metadata
from rsc_dist.tasks import stored_task
from shards import store
from shards.audio import Sound
from shards.errors import UserError, require

WINDOW = "window_"
"""Begins the names of the outputs that have a row a window."""
MOST_THREADS = 8
ONE_CLIP_INPUT = b":\x14Z\x12\n\x08one_clip\x12\x06\n\x04\x08\t\x12\x00"
"""A serialized ModelProto that declares only the bool input `one_clip`.

Protobuf merges concatenated messages, so appending this to model.onnx turns that constant into an input. One session
then serves windows and cycles, without importing onnx.
"""


def open_session(graph: bytes) -> Any:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or the import would start reporting to its makers
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3  # it warns of each input that has a default
    options.intra_op_num_threads = _threads()
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def graph_inputs(sound: Sound, *, one_clip: bool) -> dict[str, np.ndarray]:
    return {"audio": sound.samples, "rate": np.array(sound.rate, np.int64), "one_clip": np.array(one_clip)}


class ExportedModel:
    """A Labeller, for the export of one model that reads no prompts."""

    def __init__(self, folder: str, manifest: dict[str, Any]) -> None:
        self.task = stored_task(manifest["task"], manifest["classes"])
        self.clip_seconds, self.hears_recordings = manifest["clip_seconds"], manifest["whole_recordings"]
        self.calibrations = read_calibrations(folder)
        url = store.join(folder, GRAPH)
        try:
            graph = store.read(url)
        except FileNotFoundError:
            raise UserError(f"{url} is missing.") from None
        is_intact = hashlib.sha256(graph).hexdigest() == manifest["sha256"]
        require(is_intact, f"{url} is corrupt: its digest is not that in {MANIFEST}.")
        self.session = open_session(graph if manifest["format"] == 1 else graph + ONE_CLIP_INPUT)
        self.names = [one.name for one in self.session.get_outputs() if one.name.startswith(WINDOW)]

    def outputs(self, sounds: Sequence[Sound], metadata: Sequence[Metadata]) -> dict[str, np.ndarray]:
        each = [self.session.run(self.names, graph_inputs(sound, one_clip=True)) for sound in sounds]
        return {
            name.removeprefix(WINDOW): np.concatenate(rows)
            for name, rows in zip(self.names, zip(*each, strict=True), strict=True)
        }


def _threads() -> int:
    """Left alone, ONNX Runtime takes every core of the machine, whichever ones the process was given."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(cores, int(limit) if limit.isdecimal() and int(limit) else MOST_THREADS)
