"""train.text_lr_scale 0: frozen text encoders, whose embeddings a CPU caches."""

import pytest
import torch

from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.models import encoder as encoder_module
from rsc_dist.settings import recipe
from rsc_dist.stream.data import batch_maker, open_data


@pytest.fixture
def training(data, paper_weights):
    """BTS-CARD on narrow transformers, which have dropout, and its first three batches."""
    config = recipe.load("bts-card", paper_weights["bts-card"] | {"data": data, "train.text_lr_scale": 0})
    run_data = open_data(config)
    model, _ = initial_model(config, run_data, World())
    maker = batch_maker(config, run_data, model.inputs, model.values)
    batches = [maker.for_training(run_data.plan.draws(step), slice(0, 8), 1)[0] for step in range(3)]
    return model.net.train(), config, batches


def test_a_step_changes_the_heads_and_not_the_text_encoders(training):
    net, config, batches = training
    initial = {name: tensor.clone() for name, tensor in net.state_dict().items()}
    Optimiser(net, config.train, World(), "fp32").step(batches[:1], 1e-2)
    changed = [name for name, tensor in net.state_dict().items() if not torch.equal(tensor, initial[name])]
    assert {"method.head.weight", "method.direct_head.0.weight"} <= set(changed)
    assert not [name for name in changed if name.startswith(("encoders.text.", "encoders.direct."))]


@pytest.mark.parametrize("name", ["text", "direct"])
def test_cached_embeddings_equal_computed_ones_whatever_the_cache_held(training, name, monkeypatch):
    net, _, batches = training
    encoder = net.encoders[name]
    cached = [encoder(batch.tokens[name]) for batch in batches]
    assert len(encoder.embedding_cache) == len({prompt for batch in batches for prompt in batch.prompts[name]})

    monkeypatch.setattr(encoder_module, "MAX_CACHED_PROMPTS", 2)
    encoder.embedding_cache.clear()
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(encoder(batches[2].tokens[name]), cached[2])  # as after a resume
    assert len(encoder.embedding_cache) <= 2

    encoder.embedding_cache = None
    torch.testing.assert_close([encoder(batch.tokens[name]) for batch in batches], cached, atol=1e-5, rtol=1e-4)
