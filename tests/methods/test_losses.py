"""Each loss against NumPy and SciPy, from the model's own weights and its encoders' outputs."""

import numpy as np
import pytest
import torch
from scipy.special import erf, expit, rel_entr, softmax

from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.world import World
from rsc_dist.methods.pcmcl import MultiLabel
from rsc_dist.settings.training import TrainConfig
from rsc_dist.tasks import ICBHI
from tests.methods.worked import (
    BITS,
    CLASSES,
    KNOWN,
    VALUES,
    cross_entropy,
    encoded,
    linear,
    standardised,
    terms,
    unit,
    worked_example,
)


def bts_logits(model, batch):
    return linear(model.method.head, np.hstack([unit(encoded(model, batch, name)) for name in ("text", "audio")]))


def direct_logits(model, batch):
    first, *_, last = model.method.direct_head
    return linear(last, np.maximum(linear(first, encoded(model, batch, "direct")), 0))


def test_cross_entropy(data):
    model, batch = worked_example(data, "bts-card-tiny", {"text.backbone": None, "direct.backbone": None})
    expected = cross_entropy(linear(model.method.head, encoded(model, batch, "audio")), CLASSES)
    assert terms(model, batch) == pytest.approx({"main": expected}, rel=1e-5)


def test_bts(data):
    model, batch = worked_example(data, "bts-card-tiny", {"direct.backbone": None})
    assert terms(model, batch) == pytest.approx({"main": cross_entropy(bts_logits(model, batch), CLASSES)}, rel=1e-5)


def test_pcmcl(data):
    model, batch = worked_example(data, "pcmcl-tiny")
    features = encoded(model, batch, "audio")
    p = expit(linear(model.method.head, features))
    expected = {
        "main": -np.log(np.where(BITS, p, 1 - p)).mean(),
        "matching": 0.1 * cross_entropy(linear(model.objectives["matching"].head, features), KNOWN["same_patient"]),
    }
    assert terms(model, batch) == pytest.approx(expected, rel=1e-5)


def test_bts_card(data):
    model, batch = worked_example(data, "bts-card-tiny")
    m, t = bts_logits(model, batch), direct_logits(model, batch)
    factual, counterfactual = m * expit(t), expit(t)
    expected = {
        "factual": cross_entropy(factual, CLASSES),
        "counterfactual": cross_entropy(counterfactual, CLASSES),
        "kl": rel_entr(softmax(counterfactual, axis=1), softmax(factual, axis=1)).sum(axis=1).mean(),
        "direct": cross_entropy(t, CLASSES),
    }
    z = standardised(t, axis=1)
    for name, weight in (("location", 0.01), ("device", 0.1)):
        first, *_, last = model.method.discriminators[name]
        hidden = linear(first, z)
        expected[name] = weight * cross_entropy(linear(last, hidden * (1 + erf(hidden / 2**0.5)) / 2), KNOWN[name])
    assert terms(model, batch) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("alpha", [0, 0.7])
def test_bts_card_predicts_the_factual_less_alpha_counterfactuals(data, alpha):
    model, batch = worked_example(data, "bts-card-tiny", {"card.alpha": alpha})
    gate = expit(direct_logits(model, batch))
    expected = softmax(bts_logits(model, batch) * gate - alpha * gate, axis=1)
    assert model.eval().predict(batch)["probabilities"].detach().numpy() == pytest.approx(expected, abs=1e-5)


def test_pcmcl_decides_by_the_crackle_and_wheeze_bits_alone():
    probabilities = torch.tensor([[0.1, 0.4, 0.4], [0.9, 0.6, 0.1], [0.9, 0.1, 0.6], [0.9, 0.6, 0.6]])
    for logits in (probabilities.logit(), probabilities[:, 1:].logit()):
        encoding = MultiLabel(ICBHI, with_normal=logits.shape[1] == 3)
        assert encoding.probabilities(logits).argmax(dim=1).tolist() == [0, 1, 2, 3]
        assert encoding.probabilities(logits)[1].tolist() == pytest.approx([0.36, 0.54, 0.04, 0.06])


def test_patient_matching_under_bts_card_cannot_read_the_prompt(data):
    model, batch = worked_example(data, "bts-card-tiny", {"labels": "three", "pairs.share": 1, "matching.weight": 0.1})
    model(batch)["matching"].backward()
    moved = {name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()}
    assert {".".join(name.split(".")[:2]) for name in moved} == {"encoders.audio", "objectives.matching"}


@pytest.mark.parametrize(
    ("overrides", "scale"), [({}, 3), ({"labels": "three"}, 30), ({"labels": "three", "direct.backbone": None}, 3)]
)
def test_the_head_learns_faster_where_the_gate_shrinks_independent_labels(data, overrides, scale):
    model, batch = worked_example(data, "bts-card-tiny", overrides)
    before = model.method.head.bias.detach().clone()
    Optimiser(model, TrainConfig(head_lr_scale=3), World(), "fp32").step([batch], lr=1e-3)
    assert (model.method.head.bias - before).abs().tolist() == pytest.approx([1e-3 * scale] * len(before), rel=1e-2)


MULTIMODAL = {"encoders.audio", "encoders.text", "method.head"}
DIRECT = {"encoders.direct", "method.direct_head"}
ADVERSARIES = {name: {"method.u", f"method.discriminators.{name}"} for name in VALUES}


@pytest.mark.parametrize(
    ("term", "moved"),
    [
        ("factual", MULTIMODAL | DIRECT),
        ("counterfactual", DIRECT),
        ("kl", DIRECT),
        ("direct", DIRECT),
        ("location", DIRECT | ADVERSARIES["location"]),
        ("device", DIRECT | ADVERSARIES["device"]),
    ],
)
def test_which_parameters_each_term_moves(data, term, moved):
    model, batch = worked_example(data, "bts-card-tiny")
    model(batch)[term].backward()
    parts = MULTIMODAL.union(DIRECT, *ADVERSARIES.values())
    with_gradient = [name for name, p in model.named_parameters() if p.grad is not None and p.grad.any()]
    assert {next(part for part in parts if name.startswith(part)) for name in with_gradient} == moved


@pytest.mark.parametrize(
    ("part", "direction"),
    [("method.discriminators", -1), ("method.u", 1), ("method.direct_head", 1), ("encoders.direct", 1)],
)
def test_the_discriminator_lowers_its_loss_and_the_direct_path_raises_it(data, part, direction):
    model, batch = worked_example(data, "bts-card-tiny")
    before = model(batch)["device"]
    before.backward()
    torch.optim.SGD(model.get_submodule(part).parameters(), lr=0.05).step()
    assert np.sign(terms(model, batch)["device"] - before.item()) == direction
