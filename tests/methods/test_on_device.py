"""What can be shown of a GPU's training step without a GPU, for every shipped recipe.

Fake CUDA tensors have a device, a shape and a type but no values, and allow only the forward pass.
"""

from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from accelerate.utils import send_to_device
from torch._decomp import decomposition_table
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import rsc_dist
from rsc_dist.checks.weights import RandomWeights
from rsc_dist.engine.optimiser import Optimiser, uses_cuda_graph
from rsc_dist.engine.precision import Autocast
from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.methods.objective import Objective
from rsc_dist.settings import recipe
from rsc_dist.stream.batches import list_tensors, map_tensors
from rsc_dist.stream.data import batch_maker, open_data

RECIPES = sorted(path.stem for path in Path(rsc_dist.__file__).with_name("recipes").glob("*.yaml"))
PAPERS = ["audio-clap", "bts", "bts-card", "ce-ast", "pcmcl-ast", "ce-beats", "pcmcl-beats"]
BATCH = 4
aten = torch.ops.aten


class Syncs(TorchDispatchMode):
    """Lists the operations at which Python would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        reads_values = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(func.tags)
        if func in (aten.index.Tensor, aten.index_put_.default):
            reads_values = any(index is not None and index.dtype == torch.bool for index in args[1])
        moves = func is aten._to_copy.default and (kwargs.get("device") or args[0].device) != args[0].device
        if reads_values or (moves and not kwargs.get("non_blocking")):
            self.found.append(str(func))
        return func(*args, **kwargs)


class Reads(TorchFunctionMode):
    """Lists the reads of a tensor that are not operations. On a GPU each needs a copy to the host."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.cpu):
            self.found.append(func.__name__)
        return func(*args, **kwargs or {})


@pytest.fixture(scope="module")
def start(data, paper_weights, tmp_path_factory):
    """Gives a recipe's new model, its settings, and a function from a step to its batch."""
    random_weights = RandomWeights(tmp_path_factory.mktemp("weights"), narrow=True)

    @cache
    def opened(name):
        weights = paper_weights.get(name) or random_weights.overrides(recipe.load(name))
        config = recipe.load(name, weights | {"data": data, "train.batch_size": BATCH})
        return config, open_data(config)

    def of(name):
        config, parts = opened(name)
        model, _ = initial_model(config, parts, World())
        for encoder in model.net.encoders.values():
            encoder.embedding_cache = None  # as on a GPU
        maker = batch_maker(config, parts, model.inputs, model.values)
        return model.net.train(), config, lambda step: maker.for_training(parts.plan.draws(step), slice(0, BATCH), 1)[0]

    return of


@contextmanager
def on_fake_gpu(net, monkeypatch):
    monkeypatch.setattr(torch.cuda.amp.common, "amp_definitely_not_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda *_, **__: True)
    monkeypatch.setattr(torch.nn.GRU, "flatten_parameters", lambda _: None)  # cuDNN's GRU asks the driver
    monkeypatch.setattr(torch._VF, "gru", decomposition_table[aten.gru.input])
    with FakeTensorMode(allow_non_fake_inputs=True), torch.no_grad():
        for module in net.modules():
            for held in (module._parameters, module._buffers):
                for name, real in held.items():
                    if real is not None:
                        held[name] = torch.empty_strided(real.shape, real.stride(), dtype=real.dtype, device="cuda:0")
        yield


@pytest.mark.parametrize("name", RECIPES)
def test_a_step_never_waits_for_the_device_and_has_no_tensor_on_the_cpu(name, start, monkeypatch):
    net, config, batch_at = start(name)
    batch, optimiser = batch_at(0).with_few_shapes(), Optimiser(net, config.train, World(), "bf16")
    # Real tensors too, for the backward pass, and since transformers leaves out its own waits for fake ones.
    with Syncs() as syncs, Reads() as reads:
        names = optimiser.step([batch], 1e-3).keys()
    assert syncs.found + reads.found == []

    with on_fake_gpu(net, monkeypatch):
        batch = send_to_device(batch, "cuda:0")
        for precision in ("bf16", "fp16"):
            with Syncs() as syncs:
                terms = Autocast(net, precision)(batch)
            assert syncs.found == [] and terms.keys() == names
            assert all(term.is_cuda and term.dtype == torch.float32 for term in terms.values())
        assert net.eval().predict(batch)["probabilities"].is_cuda


def test_the_checks_notice_a_wait_and_a_tensor_on_the_cpu(start, monkeypatch):
    net, _, batch_at = start("bts-card")
    batch = batch_at(0)
    ids, mask, _ = batch.tokens["direct"]
    with Syncs() as syncs, Reads() as reads:
        net.encoders["direct"].net(input_ids=ids, attention_mask=mask)
        ids[mask > 0].tolist()
    assert syncs.found + reads.found == ["aten._local_scalar_dense.default", "aten.index.Tensor", "tolist"]
    with on_fake_gpu(net, monkeypatch), pytest.raises(RuntimeError, match="cpu"):
        net(send_to_device(batch, "cuda:0")._replace(target=batch.target))


@pytest.mark.parametrize("name", PAPERS)
def test_a_papers_step_compiles_to_one_graph_that_later_steps_reuse(name, start):
    net, _, batch_at = start(name)
    torch.compiler.reset()
    graphs = []
    compiled = torch.compile(Autocast(net, "bf16"), backend=lambda graph, _: graphs.append(graph) or graph)
    for step in range(3):
        assert sum(compiled(batch_at(step).with_few_shapes()).values()).isfinite()
    assert len(graphs) == 1


@pytest.mark.parametrize("name", ["bts-card", "best-tiny"])
def test_padding_leaves_one_shape_and_the_same_loss(name, start):
    net, _, batch_at = start(name)
    plain = [batch_at(step) for step in range(12)]
    padded = [batch.with_few_shapes() for batch in plain]

    def shapes(batches):
        parts = [[*one.tokens.values(), one.annotations or ()] for one in batches]
        return {tuple(tensor.shape for part in of_batch for tensor in part) for of_batch in parts}

    assert len(shapes(padded)) == 1 < len(shapes(plain))
    with torch.no_grad():
        torch.testing.assert_close(net.eval()(padded[0]), net(plain[0]))


@pytest.mark.parametrize("name", ["bts-card-tiny", "pcmcl-tiny", "best-tiny", "pafa-small"])
def test_a_model_that_supports_cuda_graphs_reads_only_the_tensors_of_a_batch(name, start):
    """A replay copies the new batch's tensors into the captured batch, whose other fields stay stale."""
    net, _, batch_at = start(name)
    captured = map_tensors(batch_at(0).with_few_shapes(), torch.Tensor.clone)
    batch = batch_at(1).with_few_shapes()
    for static_input, tensor in zip(list_tensors(captured), list_tensors(batch), strict=True):
        static_input.copy_(tensor)
    losses = []
    for inputs in (captured, batch):
        torch.manual_seed(0)
        losses.append(net(inputs))
    assert net.supports_cuda_graph
    torch.testing.assert_close(*losses, rtol=0, atol=0)


def test_cuda_graphs_are_off_wherever_a_replay_would_be_wrong(start):
    def is_replayed(name="pcmcl-tiny", backend="single", objective=None, **settings):
        net, config, _ = start(name)
        if objective:
            net.objectives["custom"] = objective
        world = SimpleNamespace(backend=backend, device=torch.device("cuda"))
        return uses_cuda_graph(net, replace(config.train, **{"cuda_graph": True} | settings), world)

    assert is_replayed()
    assert not is_replayed(cuda_graph=False)
    assert not is_replayed(accumulation=2)
    assert not is_replayed(backend="ddp")
    assert not is_replayed(backend="zero1")
    assert not is_replayed(objective=Objective())
    assert not is_replayed("patchmix-small")  # it draws with NumPy at each step
    assert not is_replayed("sgscl-small")
