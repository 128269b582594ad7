"""Replay the forward and backward pass as a CUDA graph, so that a step does not wait for Python's dispatch."""

import gc
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from rsc_dist.stream.batches import Batch, list_tensors, map_tensors

LossTerms = dict[str, Tensor]
Shapes = tuple[torch.Size, ...]


class CapturedPass(NamedTuple):
    """A graph, and the static tensors that each replay reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    terms: LossTerms
    gradients: list[Tensor | None]


class CudaGraphRunner:
    """Run the first batch of each shape eagerly as a warm-up, capture the second, and replay from then on.

    A replay reads the CUDA generator's current seed, so dropout equals an eager step's. The optimizer stays outside
    the graph: its few kernels are queued while the graph runs.
    """

    def __init__(
        self, compute_gradients: Callable[[Batch, Tensor], LossTerms], parameters: Sequence[nn.Parameter]
    ) -> None:
        """`compute_gradients(batch, loss_scale)` sets the `grad` of `parameters`, and returns detached loss terms."""
        self.compute_gradients = compute_gradients
        self.parameters = parameters
        self.loss_scale = torch.ones((), device=parameters[0].device)
        self.stream = torch.cuda.Stream()
        # The graphs can share memory because each replay's outputs are consumed before the next replay.
        self.memory_pool = torch.cuda.graph_pool_handle()
        self.warm_shapes: set[Shapes] = set()
        self.passes: dict[Shapes, CapturedPass] = {}

    def run(self, batch: Batch, loss_scale: float) -> LossTerms:
        """Set each parameter's `grad`, which must be None before. The next call overwrites the returned terms."""
        self.loss_scale.fill_(loss_scale)
        tensors = list_tensors(batch)
        shapes = tuple(tensor.shape for tensor in tensors)
        if shapes not in self.warm_shapes:
            self.warm_shapes.add(shapes)
            return self._warm_up(batch)
        if shapes not in self.passes:
            self.passes[shapes] = self._capture(batch)
        captured = self.passes[shapes]
        for static_input, tensor in zip(captured.inputs, tensors, strict=True):
            static_input.copy_(tensor)
        captured.graph.replay()
        for parameter, gradient in zip(self.parameters, captured.gradients, strict=True):
            parameter.grad = gradient
        return captured.terms

    def _warm_up(self, batch: Batch) -> LossTerms:
        """Run on the capture stream, so that cuBLAS, cuDNN, cuFFT and the compiler initialize before the capture."""
        torch.cuda.synchronize()
        with torch.cuda.stream(self.stream):
            terms = self.compute_gradients(batch, self.loss_scale)
        torch.cuda.synchronize()
        return terms

    def _capture(self, batch: Batch) -> CapturedPass:
        gc.collect()  # collecting an earlier run's graph during the capture would invalidate it
        static_batch = map_tensors(batch, Tensor.clone)
        graph = torch.cuda.CUDAGraph()
        # thread_local allows the loader's pinning thread to allocate during the capture.
        with torch.cuda.graph(graph, self.memory_pool, self.stream, capture_error_mode="thread_local"):
            terms = self.compute_gradients(static_batch, self.loss_scale)
        return CapturedPass(graph, list_tensors(static_batch), terms, [parameter.grad for parameter in self.parameters])
