from collections import Counter

import numpy as np
from hypothesis import assume, given
from hypothesis import strategies as st

from rsc_dist.settings.stream import PairsConfig, PromptConfig, StreamConfig, ValidationConfig
from rsc_dist.settings.training import TrainConfig
from rsc_dist.stream.plan import ALONE, Draws, Plan
from rsc_dist.stream.splits import validation_patients
from tests.support.corpora import catalog_of

SOUNDS = [{"normal"}, {"crackle"}, {"wheeze"}, {"crackle", "wheeze"}]


def plan_of(catalog, rows=None, *, seed=0, batch=8, lanes=1, window=10**9, balance=False, **pairs):
    rows = np.arange(len(catalog.label)) if rows is None else rows
    train, stream = TrainConfig(epochs=3, batch_size=batch), StreamConfig(lanes=lanes, window_gb=window / 1e9)
    return Plan(catalog, rows, train, stream, PairsConfig(**pairs), PromptConfig(), seed=seed, balance=balance)


def epoch(plan, number=0):
    return Draws.join(plan.draws(number * plan.steps_per_epoch + step) for step in range(plan.steps_per_epoch))


def pairs_of(draws):
    """(anchor, partner)"""
    paired = draws.take(draws.second != ALONE)
    return paired.anchor, paired.first + paired.second - paired.anchor


def clinic(patients=60, cycles=20, cycles_a_shard=100):
    """Patients of four profiles."""
    patient = np.repeat(np.arange(patients), cycles)
    return catalog_of(patient, (patient % 4) * (np.arange(len(patient)) % 2), cycles_a_shard)


@st.composite
def plans(draw, shares=(0, 0.5, 1, 2)):
    sizes = draw(st.lists(st.integers(1, 12), min_size=8, max_size=25))
    rng = np.random.default_rng(seed := draw(st.integers(0, 1000)))
    patients = [None if number % 7 == 6 else number for number, size in enumerate(sizes) for _ in range(size)]
    catalog = catalog_of(patients, rng.choice(4, len(patients), p=[0.7, 0.1, 0.1, 0.1]), draw(st.integers(1, 60)))
    rows = np.flatnonzero(rng.random(len(patients)) < 0.85)
    lanes, slots = draw(st.integers(1, 3)), draw(st.integers(1, 5))
    singles, share = draw(st.sampled_from([0, 0.3, 1, 2])), draw(st.sampled_from(shares))
    assume(sum(int(len(rows) // lanes * times) for times in (singles, share)) >= slots)
    window = draw(st.sampled_from([1, 20_000, 10**9]))
    options = {"singles": singles, "share": share, "negatives": draw(st.sampled_from(["hard", "random"]))}
    return plan_of(catalog, rows, seed=seed, batch=lanes * slots, lanes=lanes, window=window, **options), rows


@given(plans(), st.integers(0, 2))
def test_each_cycle_is_used_as_often_as_the_recipe_says(drawn, number):
    plan, rows = drawn
    draws = epoch(plan, number)
    rounding = 0 if plan.stream.lanes == 1 else 6 * plan.stream.lanes
    expected = sum(int(share * len(rows) + 1e-6) for share in (plan.pairs.singles, plan.pairs.share))
    assert 0 <= expected - len(draws.anchor) < plan.train.batch_size + rounding
    for share, of_kind in ((plan.pairs.singles, draws.second == ALONE), (plan.pairs.share, draws.second != ALONE)):
        uses = Counter(draws.anchor[of_kind])
        assert max(uses.values(), default=0) <= np.ceil(share)
        assert sum(max(int(share) - uses[row], 0) for row in rows) <= expected - len(draws.anchor)


@given(st.integers(0, 200), st.integers(0, 200), st.integers(0, 9))
def test_a_balanced_epoch_has_as_many_normal_as_abnormal_cycles_and_favours_none(normal, abnormal, seed):
    assume(normal + abnormal)
    labels = np.random.default_rng(seed).permutation([0] * normal + [1 + n % 3 for n in range(abnormal)])
    drawn = epoch(plan_of(catalog_of(np.arange(len(labels)), labels, 50), seed=seed, batch=1, balance=True)).anchor
    uses = [np.bincount(drawn, minlength=len(labels))[group] for group in (labels == 0, labels > 0) if group.any()]
    assert len(drawn) == len(labels) and np.ptp([of_group.sum() for of_group in uses]) <= 1
    assert all(np.ptp(of_group) <= 1 for of_group in uses)


@given(plans(), st.randoms())
def test_a_step_does_not_depend_on_the_steps_before_it(drawn, random):
    plan, rows = drawn
    in_order = [plan.draws(step) for step in range(plan.steps)]
    fresh = Plan(plan.catalog, rows, plan.train, plan.stream, plan.pairs, plan.prompt, seed=plan.seed, balance=False)
    for step in random.choices(range(plan.steps), k=8):
        assert all(map(np.array_equal, fresh.draws(step), in_order[step]))
        assert len(in_order[step].first) == plan.train.batch_size


@given(plans(shares=(0.5, 1, 2)))
def test_examples_come_from_the_training_rows_and_the_lanes_windows(drawn):
    plan, rows = drawn
    for step in range(plan.steps):
        draws = plan.draws(step)
        for example, anchor in enumerate(draws.anchor):
            assert anchor in draws.cycles(example) and set(draws.cycles(example)) <= set(rows)
        for lane in range(plan.stream.lanes):
            near = {shard for window in plan.windows_near(step, range(lane, lane + 1)) for shard in window.pieces}
            assert set(plan.catalog.shard[draws.cycles(lane * plan.slots)]) <= near


@given(plans(shares=(1, 2)))
def test_partners_are_of_the_wanted_kind_wherever_there_is_one(drawn):
    plan, rows = drawn
    assume(plan.stream.lanes == 1)
    plan = plan_of(plan.catalog, rows, batch=1, **vars(plan.pairs))
    patient, shown = plan.catalog.patient, {}
    for row in rows:
        shown.setdefault(patient[row], set()).update(SOUNDS[plan.catalog.label[row]])
    shown.pop(-1, None)
    for anchor, partner in zip(*pairs_of(epoch(plan)), strict=True):
        assert anchor != partner or len(rows) == 1
        one, other = patient[anchor], patient[partner]
        if plan.pairs.negatives == "hard" and one not in (other, -1):
            has_twin = list(shown.values()).count(shown[one]) > 1
            assert (shown.get(other) == shown[one]) == has_twin


def test_half_of_the_pairs_are_of_one_patient_and_the_anchor_takes_either_side():
    catalog = clinic(cycles=100)
    draws = epoch(plan_of(catalog, share=1, singles=0))
    anchor, partner = pairs_of(draws)
    same_patient = catalog.patient[anchor] == catalog.patient[partner]
    same_class = catalog.label[anchor] == catalog.label[partner]
    assert abs(same_patient.mean() - 0.5) < 0.03
    assert abs((draws.first == draws.anchor).mean() - 0.5) < 0.03
    assert len(set(zip(same_patient, same_class, strict=True))) == 4


def test_random_negatives_ignore_the_profile():
    catalog = clinic(cycles=100)
    for negatives, expected in (("hard", 1), ("random", 14 / 59)):
        rows = pairs_of(epoch(plan_of(catalog, share=1, negatives=negatives)))
        one, other = (np.array([int(catalog.patient_name(row)) for row in side]) for side in rows)
        assert abs((one % 4 == other % 4)[one != other].mean() - expected) < 0.03


def test_epochs_and_seeds_differ_in_order_partners_and_placeholders():
    catalog = clinic()
    first, second = epoch(plan_of(catalog, share=1)), epoch(plan_of(catalog, share=1), 1)
    for other in (second, epoch(plan_of(catalog, share=1, seed=1))):
        assert (first.anchor == other.anchor).mean() < 0.02
        assert (first.replaced == other.replaced).all(axis=1).mean() < 0.25
        pairs = [set(zip(*pairs_of(draws), strict=True)) for draws in (first, other)]
        assert len(pairs[0] & pairs[1]) < 0.05 * len(pairs[0])


def test_each_attribute_is_replaced_independently_at_a_quarter():
    replaced = epoch(plan_of(clinic(cycles=400, cycles_a_shard=5000), batch=400)).replaced
    patterns = Counter(map(tuple, replaced))
    assert len(patterns) == 16
    for pattern, count in patterns.items():
        expected = len(replaced) * 0.25 ** sum(pattern) * 0.75 ** (4 - sum(pattern))
        assert abs(count - expected) < 4 * expected**0.5


def test_each_lane_reads_its_own_part_of_the_shards():
    plan = plan_of(clinic(cycles_a_shard=20), lanes=4, window=100_000, share=1)
    first = plan.catalog.shard[epoch(plan).first].reshape(-1, 4, plan.slots)
    read = [set(first[:, lane].flat) for lane in range(4)]
    assert [len(shards) for shards in read] == [15] * 4 and len(set.union(*read)) == 60


def test_validation_is_a_stratified_share_of_the_known_patients():
    patient = np.repeat(np.arange(80), 4)
    catalog = catalog_of([*patient, None], [*(patient % 4), 0], 50)
    rows = np.arange(len(catalog.label))
    drawn = [validation_patients(catalog, rows, ValidationConfig(seed=seed)) for seed in (0, 0, 1)]
    assert list(drawn[0]) == list(drawn[1]) != list(drawn[2])
    held_out = np.isin(catalog.patient, drawn[0])
    assert np.bincount(catalog.label[held_out]).tolist() == [12] * 4 and not held_out[-1]
