"""model.onnx: for each model a loop of its network over the windows of the audio, and then one verdict."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from rsc_dist.prediction.export import clips
from rsc_dist.prediction.export.traced import REFUSALS, prompt_ids, trace_network, trace_verdict
from rsc_dist.prediction.runtime import WINDOW
from rsc_dist.runs.saved import Model
from rsc_dist.stream.windows import window_hop
from shards.cycles import to_samples

IR_VERSION = 10


@dataclass
class Graph:
    """One that is being put together. Its values are known by their names."""

    name: str
    proto: onnx.GraphProto = field(default_factory=onnx.GraphProto)

    def constant(self, value: Any, name: str = "") -> str:
        name = name or f"{self.name}/constant{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def input(self, name: str, kind: int, shape: Sequence[int | str]) -> str:
        self.proto.input.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def output(self, value: str, name: str, kind: int, shape: Sequence[int | str]) -> None:
        self.node("Identity", [value], [name])
        self.proto.output.append(helper.make_tensor_value_info(name, kind, shape))

    def node(self, operator: str, inputs: Sequence[str], outputs: Sequence[str], **attributes: Any) -> None:
        self.proto.node.append(helper.make_node(operator, inputs, outputs, **attributes))

    def call(self, part: Any, *inputs: str) -> list[str]:
        """Add a model, or a function of ONNX Script. Returns its outputs."""
        model = part if isinstance(part, onnx.ModelProto) else part.to_model_proto()
        graph = onnx.compose.add_prefix_graph(model.graph, f"{self.name}/{len(self.proto.node)}/", inplace=True)
        for value, declared in zip(inputs, graph.input, strict=True):
            self.node("Identity", [value], [declared.name])
        self.proto.node.extend(graph.node)
        self.proto.initializer.extend(graph.initializer)
        return [output.name for output in graph.output]

    def finished(self) -> onnx.GraphProto:
        self.proto.name = self.name
        return self.proto


def prefix(number: int, count: int) -> str:
    """Of the inputs and outputs that belong to one model of an ensemble."""
    return "" if count == 1 else f"model-{number}/"


def build(models: Sequence[Model], *, one_clip: bool) -> onnx.ModelProto:
    """Build the graph. With `one_clip` it takes the audio for one cycle, and otherwise for a recording.

    No input has a default: ONNX Runtime's JavaScript bindings ignore or reject an input that has an initializer.
    """
    graph, classes = Graph("rsc"), models[0].task.classes
    graph.input("audio", TensorProto.FLOAT, ["samples"])
    graph.input("rate", TensorProto.INT64, [])
    graph.constant(one_clip, "one_clip")
    graph.node("ReduceSum", ["audio"], ["rsc/sample_sum"], keepdims=0)
    scans = [_scan(graph, model, prefix(number, len(models))) for number, model in enumerate(models, 1)]
    pooled = [{name: scan[name] for name in ("probabilities", "silent", "unusable") if name in scan} for scan in scans]

    verdict = trace_verdict(models, [list(scan) for scan in pooled])
    values = [value for scan in pooled for value in scan.values()]
    probabilities, number = graph.call(verdict, scans[0]["seconds"], "rsc/sample_sum", "one_clip", *values)
    graph.node("Gather", [graph.constant(np.array([*classes, *REFUSALS], object)), number], ["rsc/verdict"])
    graph.output(probabilities, "probabilities", TensorProto.FLOAT, [len(classes)])
    graph.output("rsc/verdict", "verdict", TensorProto.STRING, [])
    graph.proto.output.sort(key=lambda output: WINDOW in output.name)
    opsets = [helper.make_opsetid("", clips.OPSET)]
    return helper.make_model(graph.finished(), opset_imports=opsets, ir_version=IR_VERSION, producer_name="rsc-dist")


def _scan(graph: Graph, model: Model, own: str) -> dict[str, str]:
    """One window is in memory at a time. Returns the audio's `seconds`, and the outputs with a row a window."""
    clip, rate = model.config.clip, model.inputs.rate
    lengths = map(graph.constant, map(float, (clip.seconds, window_hop(clip.seconds, model.hears_recordings))))
    seconds, start, first, stop = graph.call(clips.windows, "audio", "rate", "one_clip", *lengths)
    sinc = graph.call(clips.sinc_filter, "rate", graph.constant(float(rate)))
    ids = [graph.input(f"{own}{name}_ids", TensorProto.INT64, [f"{own}{name}_tokens"]) for name in prompt_ids(model)]

    size, faded = to_samples(clip.seconds, rate), to_samples(clip.fade, rate)
    fade = torch.cat([torch.ones(size - faded), torch.linspace(1, 0, faded)]).numpy()
    body = Graph(f"{own}window")
    bounds = [body.input(f"{body.name}/{name}", TensorProto.INT64, [1]) for name in ("first", "stop")]
    samples, silent = body.call(clips.stretch, "audio", *bounds)
    (resampled,) = body.call(clips.resample, samples, *sinc)
    (filled,) = body.call(clips.fill, resampled, *map(body.constant, ([size], int(clip.crop == "centre"), fade)))
    body.node("Reshape", [filled, body.constant([1, size])], [f"{body.name}/clip"])  # so that its shape is known
    network, example = trace_network(model, torch.zeros(1, size))
    values = [silent, *body.call(network, f"{body.name}/clip", *ids)]

    kinds: dict[str, tuple[int, list[int]]] = {"silent": (TensorProto.BOOL, [])}
    kinds |= {name: (TensorProto.FLOAT, [*output.shape]) for name, output in example.items()}
    stacked, windows = {name: f"rsc/{own}{name}" for name in kinds}, f"{own}windows"
    for value, (name, (kind, shape)) in zip(values, kinds.items(), strict=True):
        body.output(value, f"{body.name}/{name}", kind, shape)
    graph.node("Scan", [first, stop], list(stacked.values()), body=body.finished(), num_scan_inputs=2)
    graph.output(start, f"{own}{WINDOW}start", TensorProto.DOUBLE, [windows])
    for name, (kind, shape) in kinds.items():
        graph.output(stacked[name], f"{own}{WINDOW}{name}", kind, [windows, *shape])
    return stacked | {"seconds": seconds}
