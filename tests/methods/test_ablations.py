"""What each row of the papers' tables changes, with the rows taken from the shipped sweep files."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from rsc_dist.engine.start import initial_model
from rsc_dist.engine.world import World
from rsc_dist.reports.papers import best_on_test
from rsc_dist.scoring.scorer import Scorer
from rsc_dist.settings import recipe
from rsc_dist.settings.models import AudioConfig, TextConfig
from rsc_dist.settings.stream import StreamConfig
from rsc_dist.stream.data import batch_maker, open_data
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.plan import ALONE
from rsc_dist.sweeps import grid
from tests.methods.worked import array
from tests.support.servers import ROOT

CARD = {"factual", "counterfactual", "kl", "direct"}


class Row:
    """A row's first batch and loss terms, with tiny encoders in place of the paper's."""

    def __init__(self, data, table, title):
        sweep = grid.read(str(ROOT / "launch" / "sweeps" / f"{table}.yaml"), "unused", {"data": data})
        name = next(row["runs"][0] for row in sweep.tables[table]["rows"] if row["name"] == title)
        config = sweep.runs[name]
        tiny = {name: TextConfig(backbone="tiny") for name in config.encoders if name != "audio"}
        self.config = replace(config, audio=AudioConfig(), train=replace(config.train, batch_size=48), **tiny)
        data = open_data(self.config)
        model, _ = initial_model(self.config, data, World())
        self.model, self.data = model, data
        self.plan, maker = data.plan, batch_maker(self.config, data, model.inputs, model.values)
        (self.batch,) = maker.for_training(self.plan.draws(0), slice(0, 48), 1)
        with torch.no_grad():
            self.terms = {name: term.item() for name, term in model.net(self.batch).items() if term}
        self.pairs = self.batch.draws.second != ALONE

    def scored(self):
        """Six test cycles as a run scores them, and the Step of the same cycles. The head's weights are made large."""
        model, rows = self.model, self.data.scored["test"].rows[::18]
        torch.nn.init.normal_(model.net.method.head.weight)
        maker = batch_maker(self.config, self.data, model.inputs, model.values)
        with Loader(maker, StreamConfig(workers=0)) as loader:
            scored = Scorer(model, loader, batch_size=4).score({"test": rows})["test"]
        return scored, model.net.step(maker.for_scoring(rows))


@pytest.mark.parametrize(
    ("table", "title", "terms"),
    [
        ("bts-card-table-2", "BTS", {"main"}),
        ("bts-card-table-2", "Patch-Mix CL", {"main", "patchmix"}),
        ("bts-card-table-2", "SG-SCL", {"main", "sgscl"}),
        ("bts-card-table-2", "BTS-CARD as released", CARD - {"kl"} | {"location", "device"}),
        ("bts-card-table-3", "Full", CARD | {"location", "device"}),
        ("bts-card-table-3", "Without (a) counterfactual debiasing", {"factual", "direct", "location", "device"}),
        ("bts-card-table-3", "Without (b) the adversary", CARD),
        ("bts-card-table-4", "Age", CARD | {"age"}),
        ("bts-card-table-4", "Sex", CARD | {"sex"}),
        ("bts-card-table-4", "Location", CARD | {"location"}),
        ("bts-card-table-4", "Device", CARD | {"device"}),
        ("bts-card-table-4", "Age and sex", CARD | {"age", "sex"}),
        ("bts-card-table-4", "Age, location and device", CARD | {"age", "location", "device"}),
    ],
)
def test_the_loss_terms_of_a_bts_card_row(data, table, title, terms):
    assert set(Row(data, table, title).terms) == terms


@pytest.mark.parametrize(
    ("table", "title", "tries_alphas"),
    [
        ("bts-card-table-2", "BTS-CARD as released", True),
        ("bts-card-table-3", "Full", True),
        ("bts-card-table-3", "Without (a) counterfactual debiasing", False),
        ("bts-card-table-3", "Without (b) the adversary", True),
        ("bts-card-table-3", "Without (c) placeholders", True),
        ("bts-card-table-4", "Age and sex", True),
    ],
)
def test_a_bts_card_row_is_scored_at_alpha_0_and_tries_others_only_with_a_counterfactual(
    data, table, title, tries_alphas
):
    row = Row(data, table, title)
    scored, step = row.scored()
    m, gate = array(step.logits), expit(array(row.model.net.method.direct_logits(step)))
    assert not any("unknown" in prompt for prompt in step.batch.prompts["direct"])
    assert scored.probabilities == pytest.approx(softmax(m * gate, axis=1), abs=1e-5)

    alphas = np.linspace(0, 1, 11) if tries_alphas else []
    assert list(scored.variants) == [f"alphas/{alpha:.1f}" for alpha in alphas]
    for alpha, found in zip(alphas, scored.variants.values(), strict=True):
        assert found == pytest.approx(softmax((m - alpha) * gate, axis=1), abs=1e-5)
    best = best_on_test([{"epoch": 1, "test": scored.brief()}])["test"]
    assert (best["alpha"] is not None) == tries_alphas
    assert tries_alphas or best["score"] == scored.brief()["score"]


@pytest.mark.parametrize(
    ("table", "title", "seconds", "outputs"),
    [
        ("bts-card-table-2", "BTS", 8, 4),
        ("pcmcl-table-3", "CE", 5, 4),
        ("pcmcl-table-3", "Multi-label alone", 5, 3),
        ("pcmcl-table-3", "Concatenation alone", 10, 4),
        ("pcmcl-table-3", "Both", 10, 3),
        ("pcmcl-table-3", "Full", 10, 3),
        ("pcmcl-table-4", "Two labels", 10, 2),
        ("pcmcl-table-5", "Random negatives", 10, 3),
    ],
)
def test_any_other_row_is_scored_on_single_cycles_by_its_one_rule(data, table, title, seconds, outputs):
    scored, step = Row(data, table, title).scored()
    logits = array(step.logits)
    assert (step.batch.audio.shape[1] / 8000, logits.shape, scored.variants) == (seconds, (6, outputs), {})
    if outputs == 4:
        expected, predicted = softmax(logits, axis=1), logits.argmax(axis=1)
    else:
        c, w = expit(logits[:, -2:]).T
        expected = np.stack([(1 - c) * (1 - w), c * (1 - w), (1 - c) * w, c * w], axis=1)
        predicted = (c > 0.5) + 2 * (w > 0.5)
    assert scored.probabilities == pytest.approx(expected, abs=1e-4) and (scored.predicted == predicted).all()


def test_without_placeholders_no_attribute_is_replaced(data):
    for title, replaced in (("Full", True), ("Without (c) placeholders", False)):
        assert (
            any("unknown" in text for text in Row(data, "bts-card-table-3", title).batch.prompts["direct"]) == replaced
        )


@pytest.mark.parametrize(
    ("table", "title", "seconds", "pairs", "target", "terms"),
    [
        ("pcmcl-table-2", "BEATs, PAFA", 5, False, (48,), {"main", "pcsl", "gpal"}),
        ("pcmcl-table-3", "CE", 5, False, (48,), {"main"}),
        ("pcmcl-table-3", "Multi-label alone", 5, False, (48, 3), {"main"}),
        ("pcmcl-table-3", "Concatenation alone", 10, True, (48,), {"main"}),
        ("pcmcl-table-3", "Both", 10, True, (48, 3), {"main"}),
        ("pcmcl-table-3", "Full", 10, True, (48, 3), {"main", "matching"}),
        ("pcmcl-table-4", "Two labels", 10, True, (48, 2), {"main", "matching"}),
    ],
)
def test_the_inputs_targets_and_terms_of_a_pcmcl_row(data, table, title, seconds, pairs, target, terms):
    row = Row(data, table, title)
    found = row.batch.audio.shape[1] / 8000, row.pairs.any(), row.batch.target.shape, set(row.terms)
    assert found == (seconds, pairs, target, terms)


def test_only_random_negatives_join_patients_of_different_profiles(data):
    for title, crosses in (("Hard negatives", False), ("Random negatives", True)):
        row = Row(data, "pcmcl-table-5", title)
        pairs = row.batch.draws.take(row.pairs)
        assert np.any(row.plan.profile[pairs.first] != row.plan.profile[pairs.second]) == crosses


def test_the_matching_weight_scales_its_term_alone(data):
    low, high = (Row(data, "pcmcl-matching-weight", f"matching.weight {weight}").terms for weight in (0.1, 0.5))
    assert high == pytest.approx({"main": low["main"], "matching": 5 * low["matching"]})


def test_the_recipes_have_the_papers_values():
    def values(name):
        config = recipe.load(name)
        train = config.train
        assert (train.weight_decay, train.warmup_steps, config.validation.share) == (1e-6, 0, 0)
        return train.optimizer, train.lr, train.epochs, train.batch_size, config.clip.seconds, config.audio.rate

    assert values("bts-card") == ("adamw", 5e-5, 30, 8, 8, 48_000)
    assert values("bts") == values("audio-clap") == ("adam", 2.5e-5, 50, 8, 8, 48_000)
    assert values("pcmcl-beats") == values("pcmcl-ast") == ("adam", 2.5e-5, 50, 32, 10, 16_000)
    assert values("patchmix-ast") == values("sgscl-ast") == ("adam", 2.5e-5, 50, 8, 8, 16_000)
    assert values("pafa-beats") == ("adam", 2.5e-5, 100, 32, 5, 16_000)
    assert values("ce-beats") == values("ce-ast") == ("adam", 2.5e-5, 50, 32, 5, 16_000)
