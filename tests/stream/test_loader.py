import json

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rsc_dist.models.tiny import hash_words
from rsc_dist.settings import recipe
from rsc_dist.stream import reader
from rsc_dist.stream.clips import make_clip
from rsc_dist.stream.data import batch_maker, model_inputs, open_data
from rsc_dist.stream.loader import Loader
from shards import store
from shards.audio import decode
from shards.corpora.synthetic import SITES
from shards.dataset import Dataset
from tests.support.commands import refused, rsc
from tests.support.servers import wait_for

DEVICES = [site.device for site in SITES]


def loader_of(data, name="pcmcl-tiny", rank=0, world=1, **overrides):
    config = recipe.load(name, {"data": data} | overrides)
    parts = open_data(config)
    inputs = model_inputs(config, {name: hash_words for name in config.encoders if name != "audio"})
    maker = batch_maker(config, parts, inputs, {"device": DEVICES})
    return Loader(maker, config.stream, parts.plan, rank=rank, world=world), parts


def preview(data, name, *words):
    said = rsc("preview", "--recipe", name, "--data", data, "--json", *words)
    return [json.loads(line) for line in said.out.splitlines()]


@pytest.fixture(scope="module")
def index(data):
    return {row["key"]: row for row in Dataset.open(data).index().to_pylist()}


@pytest.fixture(scope="module")
def one_shard(tmp_path_factory):
    url = str(tmp_path_factory.mktemp("one-shard"))
    rsc("prepare", "synthetic", url, "--cycles", 120)
    return url


@settings(max_examples=6)
@given(st.booleans(), st.sampled_from([2, 3]), st.integers(0, 3), st.sampled_from([1, 2]), st.integers(0, 9))
def test_batches_are_the_same_for_any_workers_and_ranks(data, one_shard, few, world, workers, accumulation, seed):
    def seen(world, **machine):
        both = {"seed": seed, "pairs": {"share": 1}, "train.batch_size": 12, "validation.share": 0}
        both["augment"] = {"balance": True, "shift": True, "response_db": 6, "mask": 0.2}
        by_rank = []
        for rank in range(world):
            with loader_of(one_shard if few else data, "bts-card-tiny", rank, world, **both, **machine)[0] as loader:
                edge = loader.plan.steps_per_epoch
                by_rank.append(list(loader.training(range(edge - 1, edge + 1))))
        batches = [batch for step in zip(*by_rank, strict=True) for passes in step for batch in passes]
        columns = [[b.audio, b.masks, b.target, *b.metadata["device"], *b.metadata["same_patient"]] for b in batches]
        prompts = [prompt for batch in batches for prompt in batch.prompts["direct"]]
        return [torch.cat(column) for column in zip(*columns, strict=True)], prompts

    plain = seen(1, stream={"workers": 0})
    spread = seen(world, stream={"workers": workers}, train={"accumulation": accumulation})
    assert all(map(torch.equal, plain[0], spread[0])) and plain[1] == spread[1]


def test_batches_that_are_kept_stay_as_they_were_while_the_workers_go_on(data):
    def kept(workers):
        with loader_of(data, stream={"workers": workers})[0] as loader:
            next(loader.training(range(3, 20)))  # left with work under way
            return torch.cat([batch.audio for (batch,) in list(loader.training(range(14)))])

    assert torch.equal(kept(2), kept(0))


@pytest.mark.parametrize("labels", ["three", "two", "classes"])
def test_pair_targets_and_patient_targets_are_true(data, index, labels):
    examples = preview(data, "pcmcl-tiny", "--steps", 8, "--labels", labels)
    for example in examples:
        found = {index[key]["label"] for key in example["keys"]}
        normal, crackle, wheeze = "normal" in found, bool(found & {"crackle", "both"}), bool(found & {"wheeze", "both"})
        expected = {"three": [normal, crackle, wheeze], "two": [crackle, wheeze], "classes": crackle + 2 * wheeze}
        patients = [index[key]["patient"] for key in example["keys"]]
        assert example["target"] == expected[labels] and example["patients"] == patients
        assert example["same_patient"] == (None if len(patients) == 1 else patients[0] == patients[1])
    assert {example["same_patient"] for example in examples} == {None, 0, 1}


def test_no_cycle_or_partner_comes_from_validation_or_test(data):
    parts = loader_of(data)[1]
    patients = {name: {parts.catalog.patient_name(row) for row in one.rows} for name, one in parts.scored.items()}
    trained = {patient for example in preview(data, "pcmcl-tiny", "--steps", 40) for patient in example["patients"]}
    assert [len(patients["validation"]), len(patients["test"]), len(trained)] == [2, 7, 14]
    assert not trained & (patients["validation"] | patients["test"])
    assert np.array_equal(loader_of(data, seed=5)[1].scored["validation"].rows, parts.scored["validation"].rows)


def test_the_audio_is_that_of_the_named_cycles(data, index):
    with loader_of(data)[0] as loader:
        (batch,) = next(loader.training(range(1)))
    inputs, keys = loader.maker.inputs, loader.maker.catalog.key
    for example, audio in enumerate(batch.audio):
        rows = [index[keys[row].as_py()] for row in batch.draws.cycles(example)]
        sounds = [decode(store.read(f"{data}/{row['shard']}")[row["offset"] :][: row["size"]]) for row in rows]
        assert torch.equal(audio, make_clip(sounds, inputs.clip, inputs.rate))


@pytest.mark.parametrize(("room", "most_reads"), [(10**9, 1), (10**5, 3)])
def test_an_epoch_of_pairs_decodes_a_cycle_once_while_there_is_room(data, monkeypatch, room, most_reads):
    decoded = []
    monkeypatch.setattr(reader, "KEPT_BYTES", room)
    monkeypatch.setattr(reader, "decode", lambda stored: decoded.append(stored) or decode(stored))
    with loader_of(data, stream={"workers": 0})[0] as loader:
        assert sum(1 for _ in loader.training(range(loader.plan.steps_per_epoch))) > 10
    assert round(len(decoded) / len(set(decoded))) == most_reads
    assert 0 < sum(sound.samples.nbytes for sound in loader.maker.reader.kept.values()) <= room


def test_a_shift_turns_a_cycle_anew_each_time_and_only_in_training(data):
    def clips(shift):
        loader, parts = loader_of(data, "bts-card-tiny", augment={"shift": shift}, clip={"fade": 0})
        draws = loader.plan.draws(0)
        same = draws.take([0] * 8)._replace(seed=draws.seed[:8])
        (trained,) = loader.maker.for_training(same, slice(0, 8), 1)
        length = len(loader.maker.reader.read(same.first[0]).samples)
        return trained.audio[:, :length], loader.maker.for_scoring(parts.scored["test"].rows[:8]).audio

    (plain, scored), (shifted, scored_with_shift) = clips(False), clips(True)
    assert torch.equal(scored, scored_with_shift)
    turns = [int(one.argmax() - plain[0].argmax()) for one in shifted]
    assert len(set(turns)) == 8 and torch.equal(shifted, torch.stack([plain[0].roll(turn) for turn in turns]))


def test_a_pairs_prompts_and_adversary_know_only_what_both_cycles_share(data, index):
    loader, parts = loader_of(data, "bts-card-tiny", pairs={"share": 1, "singles": 0}, prompt={"placeholders": 0})
    (batch,) = loader.maker.for_training(loader.plan.draws(0), loader.own, 1)
    seen, known = set(), batch.metadata["device"]
    for at in range(len(batch.audio)):
        devices = {index[parts.catalog.key[row].as_py()]["device"] for row in batch.draws.cycles(at)}
        seen.add(told := min(devices) if len(devices) == 1 else "unknown")
        assert f"{told} stethoscope" in batch.prompts["text"][at] and f"is {told}." in batch.prompts["direct"][at]
        assert (DEVICES[known.target[at]] if known.weight[at] else "unknown") == told
    assert len(seen) == 3


def test_placeholders_are_only_in_the_direct_prompt_and_only_in_training(data):
    examples = preview(data, "bts-card-tiny", "--steps", 30)
    assert not any("unknown" in example["prompt"] for example in examples)
    replaced = np.array([["unknown" in s for s in example["direct_prompt"].split(". ")] for example in examples])
    assert np.abs(replaced.mean(axis=0) - 0.25).max() < 0.06

    loader, parts = loader_of(data, "bts-card-tiny", prompt={"placeholders": 1})
    with loader:
        (trained,) = next(loader.training(range(1)))
        scored = [
            prompt for batch in loader.scoring(parts.scored["test"].rows, 32) for prompt in batch.prompts["direct"]
        ]
    assert all(prompt.count("unknown") == 4 for prompt in trained.prompts["direct"])
    devices = [DEVICES[number] for number in trained.metadata["device"].target]
    assert devices == [parts.catalog.metadata(row)["device"] for row in trained.draws.first]
    assert len(scored) == 105 and not any("unknown" in prompt for prompt in scored)


def test_the_next_window_is_fetched_before_it_is_needed(bucket, tmp_path):
    rsc("prepare", "synthetic", bucket, "--cycles", 345, "--shard-mb", 0.3)
    with loader_of(bucket, stream={"window_gb": 0.001, "cache": str(tmp_path), "workers": 0})[0] as loader:
        next(loader.training(range(1)))
        now, soon = loader.plan.windows_near(0, range(1))
        wanted = {loader.maker.catalog.shards[number].sha256 for number in now.pieces | soon.pieces}
        wait_for(lambda: {path.stem for path in tmp_path.glob("*.tar")} == wanted, 30)
    assert len(now.pieces) < len(wanted) < len(loader.plan.rows_of)


def test_preview_as_a_table_and_by_rank(data):
    assert " + " in rsc("preview", "--recipe", "pcmcl-tiny", "--data", data).out
    assert preview(data, "pcmcl-tiny", "--rank", 1, "--world", 2) == preview(data, "pcmcl-tiny")[12:]
    assert "does not divide among 5 ranks" in refused("preview", "--recipe", "pcmcl-tiny", "--data", data, "--world", 5)
