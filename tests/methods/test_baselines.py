"""Patch-Mix CL, SG-SCL and PAFA against loops in NumPy, written from the papers' definitions."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import logsumexp, softmax

from rsc_dist.methods.contrastive import with_spec_augment
from rsc_dist.methods.pafa import patient_losses
from rsc_dist.methods.patchmix import Mix
from rsc_dist.models.encoder import load_pretrained, masked
from rsc_dist.settings import recipe
from tests.methods.agreement import assert_two_ranks_train_like_one
from tests.methods.worked import (
    CLASSES,
    array,
    cross_entropy,
    linear,
    partial_target,
    standardised,
    terms,
    unit,
    worked_example,
)
from tests.support.commands import refused

TINY = {"audio.backbone": "tiny", "audio.weights": None, "audio.mel.bins": 32, "clip.seconds": 1}


def example(data, name, overrides=None):
    """Also returns a list that gets (spectrograms, Encoded) of each pass through the backbone."""
    model, batch = worked_example(data, f"{name}-small", TINY | (overrides or {}))
    encode, passes = model.audio_encoder.encode, []

    def recorded(spectrograms):
        passes.append((spectrograms, encode(spectrograms)))
        return passes[-1][1]

    model.audio_encoder.encode = recorded
    return model, batch, passes


def projected(projector, features):
    return unit(linear(projector[3], np.maximum(standardised(linear(projector[0], array(features)), axis=0), 0)))


def sources_of_patches(clean, mixed):
    """For each example, whose each of its 16 x 16 patches is. Found by comparing the two inputs."""
    corners = list(itertools.product(*(range(0, size - 15, 16) for size in clean.shape[2:])))
    found = [[] for _ in clean]
    for example, (y, x) in itertools.product(range(len(clean)), corners):
        errors = (clean - mixed[example])[:, 0, y : y + 16, x : x + 16].abs().amax(dim=(1, 2))
        (source,) = (errors < 1e-5).nonzero()
        found[example].append(int(source))
    return found


def test_patch_mix(data):
    model, batch, passes = example(data, "patchmix", {"objectives.patchmix.weight": 0.5})
    counts_of_sources = set()
    for seed in range(12):
        found = terms(model, batch._replace(seed=seed))
        (clean, f), (mixed, g) = passes[-2:]
        s = projected(model.objectives["patchmix"].projector, g.pooled) @ unit(array(f.pooled)).T / 0.06
        sources = sources_of_patches(clean, mixed)
        # l a_ii + (1 - l) a_i,r(i) is the mean of a_ij over the sources j of i's patches.
        contrast = np.mean([[logsumexp(s[i]) - s[i, j] for j in of_i] for i, of_i in enumerate(sources)])
        main = cross_entropy(linear(model.method.head, array(f.pooled)), CLASSES)
        assert found == pytest.approx({"main": main, "patchmix": 0.5 * contrast}, rel=1e-4)

        places = {tuple(j != i for j in of_i) for i, of_i in enumerate(sources) if set(of_i) != {i}}
        donors = [j for i, of_i in enumerate(sources) for j in set(of_i) - {i}]
        assert len(places) <= 1 and len(donors) == len(set(donors))
        counts_of_sources |= {len(set(of_i)) for of_i in sources}
    assert counts_of_sources == {1, 2}  # so some example was its own donor


def test_patch_mix_learns_through_the_mixed_pass_alone(data):
    model, batch, passes = example(data, "patchmix")
    gradients = torch.autograd.grad(model(batch)["patchmix"], [one.pooled for _, one in passes], allow_unused=True)
    assert gradients[0] is None and gradients[1].any()


@torch.no_grad()
def test_on_ast_the_948_embeddings_are_mixed_before_the_positions_are_added(data, paper_weights):
    config = recipe.load("patchmix-ast", paper_weights["patchmix-ast"]).audio
    encoder = load_pretrained("audio", config).fitted(config, 8 * 16_000).train()
    model, batch, _ = example(data, "patchmix")
    embedded, clips = [], torch.randn(4, 8 * 16_000, generator=torch.Generator().manual_seed(0))
    encoder.net.embeddings.register_forward_hook(lambda _, __, output: embedded.append(output))
    mix = Mix(model.step(batch._replace(seed=0)), 4)
    encoder(clips, edit=mix), encoder(clips)

    mixed, clean = embedded
    changed = (mixed != clean).any(dim=(0, 2))
    assert mixed.shape[1] == 2 + 948 and not changed[:2].any() and 0 < mix.kept < 1
    assert changed.sum() == round(948 * (1 - mix.kept))
    assert torch.equal(mixed[:, changed], clean[mix.donors][:, changed])


@pytest.mark.parametrize("devices", [[1, 0, 0, 1], [0, 0, 0, 0], [0, 1, 2, 3], [0, None, 0, None], [None] * 4])
def test_sg_scl(data, devices):
    model, batch, passes = example(data, "sgscl", {"objectives.sgscl.weight": 0.5})
    found = terms(model, batch._replace(metadata={"device": partial_target(devices)}))
    z = np.vstack([projected(model.objectives["sgscl"].projector, view.pooled) for _, view in passes])
    s, device, losses = z @ z.T / 0.06, devices * 2, []
    for i in [i for i in range(8) if device[i] is not None]:
        others = [j for j in range(8) if j != i]
        losses.append(np.mean([logsumexp(s[i, others]) - s[i, j] for j in others if device[j] == device[i]]))
    main = cross_entropy(linear(model.method.head, array(passes[0][1].pooled)), CLASSES)
    assert found == pytest.approx({"main": main, "sgscl": 0.5 * np.mean(losses or [0])}, rel=1e-4)


def test_sg_scls_projector_gets_the_true_gradient_and_the_backbone_its_opposite(data):
    model, batch, passes = example(data, "sgscl")
    projector, loss = model.objectives["sgscl"].projector, model(batch)["sgscl"]
    first, second = (view.pooled for _, view in passes)
    z = torch.cat([projector(first), projector(second).detach()])
    a = (z @ z.T / 0.06 - 1e6 * torch.eye(8)).log_softmax(dim=1)
    device = [1, 0, 0, 1] * 2
    plain = -sum(a[i, j] for i, j in itertools.permutations(range(8), 2) if device[i] == device[j]) / (8 * 3)
    found, true = (torch.autograd.grad(one, [projector[0].weight, first]) for one in (loss, plain))
    for mine, expected in zip(found, (true[0], -true[1]), strict=True):
        assert (mine - expected).norm() < 1e-3 * expected.norm()


def hidden(spectrograms):
    """For each example, the bins and the frames that are masked."""
    planes = spectrograms[:, 0]
    return torch.cat([planes.std(dim=2) == 0, planes.std(dim=1) == 0], dim=1)


def test_sg_scl_masks_a_whole_view_alike_and_patch_mix_each_example(data):
    model, batch, passes = example(data, "sgscl")
    model(batch._replace(seed=1))
    first, second = (hidden(spectrograms) for spectrograms, _ in passes)
    assert (first == first[0]).all() and (second == second[0]).all()
    assert (second >= first).all() and 0 < first.sum() < second.sum()
    model, batch, passes = example(data, "patchmix")
    model(batch)
    assert len(hidden(passes[0][0]).unique(dim=0)) > 2


@pytest.mark.parametrize("name", ["patchmix-ast", "pafa-beats", "bts", "pcmcl-tiny"])
def test_spec_augment_has_the_papers_widths_on_the_right_axes(data, paper_weights, name):
    config = recipe.load(name, paper_weights.get(name)).audio
    encoder, (_, batch, _) = load_pretrained("audio", config), example(data, "patchmix")
    rngs = [np.random.default_rng(seed) for seed in range(2000)]
    masks = with_spec_augment(batch._replace(audio=torch.zeros(2000, 1)), encoder, rngs).masks
    widths = masks[..., 1::2] - masks[..., ::2]
    time = int(np.argmax(encoder.spectrograms(torch.zeros(1, 8 * config.rate)).shape[-2:]))
    assert widths.amax(dim=(0, 2))[[1 - time, time]].tolist() == pytest.approx([48 / 128, 160 / 798], abs=0.002)
    assert widths.any(dim=(1, 2)).float().mean() == pytest.approx(0.84, abs=0.03)
    assert masks.min() >= 0 and masks.max() <= 1


def test_several_masks_on_an_axis():
    spectrograms = torch.arange(40.0).view(1, 4, 10)
    expected = spectrograms.clone()
    expected[:, [0, 3]] = expected[..., [2, 3, 4, 9]] = 19.5
    assert torch.equal(masked(spectrograms, torch.tensor([[[0, 0.25, 0.75, 1], [0.2, 0.5, 0.9, 1]]])), expected)


def test_pafas_terms_by_hand():
    """The centroids are 1 and 7. W = 1 + 1 + 0, D = 36, and each centroid is 3 from their mean."""
    found = patient_losses(torch.tensor([[0.0], [2.0], [7.0], [100.0]]), torch.tensor([5, 5, 0, -1]))
    assert [term.item() for term in found] == pytest.approx([2 / 36, 9])


@pytest.mark.parametrize(
    "patients", [[7, 3, 7, 3], [7, 7, 7, 0], [0, 1, 2, 3], [7, 7, 7, 7], [7, -1, 7, 3], [7, -1, 7, -1], [-1] * 4]
)
def test_pafa(data, patients):
    model, batch, passes = example(data, "pafa")
    found, pafa = model(batch._replace(patient=torch.tensor(patients))), model.objectives["pafa"]
    x = array(passes[0][1].frames)
    pooled = (softmax(linear(pafa.attention, x), axis=1) * x).sum(axis=1)
    z = linear(pafa.projector[3], np.maximum(standardised(linear(pafa.projector[0], pooled), axis=1), 0))
    c = {p: z[np.equal(patients, p)].mean(axis=0) for p in set(patients) - {-1}}
    pcsl = gpal = 0
    if len(c) > 1:
        within = sum(np.sum((z_i - c[p]) ** 2) for z_i, p in zip(z, patients, strict=True) if p in c)
        pcsl = within / (sum(np.sum((c[p] - c[q]) ** 2) for p, q in itertools.combinations(c, 2)) + 1e-6)
        gpal = np.mean([np.sum((c_p - np.mean(list(c.values()), axis=0)) ** 2) for c_p in c.values()])
    assert [found["pcsl"].item(), found["gpal"].item()] == pytest.approx([50 * pcsl, 0.0005 * gpal], rel=1e-3)

    sum(found.values()).backward()  # DDP needs a gradient for every parameter, even when the terms are 0
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    assert all(parameter.grad.any() == (len(c) > 1) for parameter in pafa.parameters())


@torch.no_grad()
def test_pafa_pools_all_248_of_beats_tokens(paper_weights):
    encoder = load_pretrained("audio", recipe.load("pafa-beats", paper_weights["pafa-beats"]).audio).train()
    encoded = encoder(torch.randn(1, 5 * 16_000))
    assert encoded.tokens.shape == (1, 248, encoder.width) and torch.equal(encoded.tokens.mean(dim=1), encoded.pooled)


def test_two_ranks_train_all_three_like_one(data, paper_weights, tmp_path):
    """On AST, so that gradients also go back through the patches that an example took from the other rank."""
    words = "--recipe", "patchmix-ast", "--audio.weights", paper_weights["patchmix-ast"]["audio.weights"]
    words += ("--objectives.sgscl.class", "rsc_dist.methods.sgscl.SgScl", "--clip.seconds", 0.5, "--data", data)
    words += ("--objectives.pafa.class", "rsc_dist.methods.pafa.Pafa", "--objectives.pafa.pcsl", 1)
    found = assert_two_ranks_train_like_one(tmp_path, *words)
    assert all(terms[name] > 0 for terms in found for name in ("patchmix", "sgscl", "pcsl", "gpal"))


@pytest.mark.parametrize(
    ("name", "words", "expected"),
    [
        *((name, ["--train.accumulation", 2], "accumulation must be 1") for name in ("patchmix", "sgscl", "pafa")),
        ("patchmix", ["--train.batch_size", 1], "batch_size of at least 2"),
        ("sgscl", ["--train.batch_size", 1], "batch_size of at least 2"),
        ("sgscl", ["--objectives.sgscl.column", "ward"], "no training example has one"),
        ("sgscl", ["--objectives.sgscl.temperature", 0], "temperature"),
        ("pafa", ["--objectives.pafa.pcsl", -1], "pcsl"),
    ],
)
def test_what_cannot_work_is_refused(data, tmp_path, name, words, expected):
    tiny = "--audio.backbone", "tiny", "--audio.weights", "null", "--stream.workers", 0, "--train.max_steps", 1
    assert expected in refused("train", "--recipe", f"{name}-small", *tiny, "--data", data, "--out", tmp_path, *words)
