"""Our tuned path and the plain one compute the same loss and gradients."""

import pytest

from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.settings import recipe
from rsc_dist.stream.data import batch_maker, open_data
from tests.benchmarks import baselines


@pytest.mark.parametrize("name", ["bts-card", "pcmcl-beats", "pcmcl-ast"])
def test_tuned_and_plain_agree(name, data, paper_weights):
    config = recipe.load(name, paper_weights[name] | {"data": data, "train.batch_size": 8})
    parts = open_data(config)
    model, _ = initial_model(config, parts, World())
    ours, maker = model.net, batch_maker(config, parts, model.inputs, model.values)
    draws = parts.plan.draws(0).take([0, 1, 2, 3, 4, 5, 0])  # with a repeated prompt
    (batch,) = maker.for_training(draws, slice(0, 7), 1)
    if name == "bts-card":
        plain = baselines.BtsCard(paper_weights[name], len(model.values["location"]), len(model.values["device"]))
        heads = {"direct": ours.method.direct_head, "u": ours.method.u, **ours.method.discriminators}
    else:
        plain, heads = baselines.PcMcl(paper_weights[name]), {"matching": ours.objectives["matching"].head}
    for part, head in {"head": ours.method.head, **heads}.items():
        plain.get_submodule(part).load_state_dict(head.state_dict())

    losses = sum(ours.eval()(batch).values()), plain.eval()(*baselines.plain_batch(name, paper_weights[name], batch))
    assert losses[0].item() == pytest.approx(losses[1].item(), abs=1e-5)
    for loss in losses:
        loss.backward()
    # The two name their parameters differently, so each is known by its values, which both loaded from one file.
    found = [
        {p.detach().numpy().tobytes(): p.grad for p in m.parameters() if p.grad is not None} for m in (ours, plain)
    ]
    assert found[0].keys() == found[1].keys()
    largest = max(gradient.norm() for gradient in found[1].values())
    for values, gradient in found[1].items():
        assert (found[0][values] - gradient).norm() <= 2e-3 * gradient.norm() + 1e-6 * largest
