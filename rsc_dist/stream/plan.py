"""What is trained on at each step, as a pure function of the index, the recipe and the seed.

Each epoch shuffles the shards and lines their cycles up. The line is cut into equal lanes, and each lane into
shuffle windows that fit the cache. Order, partners and placeholders are drawn within a window, from random numbers
keyed by (seed, epoch, lane, window), so any step can be made without those before it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from rsc_dist.settings.stream import PairsConfig, PromptConfig, StreamConfig
from rsc_dist.settings.training import TrainConfig
from rsc_dist.stream.catalog import Catalog
from rsc_dist.stream.indexes import narrowed
from rsc_dist.stream.pairs import draw_partners, profiles
from shards.errors import require

ALONE = -1


class Draws(NamedTuple):
    """Examples, a row each."""

    first: np.ndarray
    """The catalog's row of the first cycle."""
    second: np.ndarray
    """That of the second, or ALONE."""
    anchor: np.ndarray
    """Whichever of the two the example was drawn for."""
    replaced: np.ndarray
    """(examples, prompt attributes): which ones the direct path sees as placeholders."""
    seed: np.ndarray
    """Of the example's augmentation."""

    def cycles(self, example: int) -> list[int]:
        """The rows of an example's one or two cycles."""
        return [row for row in (self.first[example], self.second[example]) if row != ALONE]

    def take(self, rows: slice | np.ndarray) -> "Draws":
        return Draws(*(column[rows] for column in self))

    @staticmethod
    def join(parts: Iterable["Draws"]) -> "Draws":
        return Draws(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass(frozen=True)
class ShuffleWindow:
    plan: "Plan"
    key: tuple[int, int, int]
    """Epoch, lane, and number in the lane."""
    pieces: dict[int, np.ndarray]
    """For each of its shards, the rows that it has from there."""
    start: int
    """Position in the lane of its first cycle."""
    stop: int

    @cached_property
    def draws(self) -> Draws:
        plan = self.plan
        rng, pool = plan.random(1, *self.key), np.concatenate(list(self.pieces.values()))
        counts = plan.counts(self.stop) - plan.counts(self.start)
        is_normal = plan.catalog.label[pool] == 0
        singles, anchors = (_evenly(rng, is_normal & plan.balance, count) for count in counts)
        hard = plan.pairs.negatives == "hard"
        partners = draw_partners(rng, anchors, plan.catalog.patient[pool], plan.profile[pool], hard)
        anchor_is_first = rng.random(len(anchors)) < 0.5
        draws = Draws(
            first=pool[np.concatenate([singles, np.where(anchor_is_first, anchors, partners)])],
            second=np.concatenate([np.full(len(singles), ALONE), pool[np.where(anchor_is_first, partners, anchors)]]),
            anchor=pool[np.concatenate([singles, anchors])],
            replaced=rng.random((counts.sum(), len(plan.prompt.attributes))) < plan.prompt.placeholders,
            seed=plan.random(3, *self.key).integers(2**63, size=counts.sum()),
        )
        return draws.take(rng.permutation(counts.sum()))


def _evenly(rng: np.random.Generator, group: np.ndarray, count: int) -> np.ndarray:
    """`count` positions in `group`: as many of each group, and within a group each as often as any other."""
    members = [np.flatnonzero(group == one) for one in np.unique(group)]
    each = [np.resize(rng.permutation(of_group), -(-count // len(members))) for of_group in members]
    return np.stack(each, axis=1).ravel()[:count]


class Lane(NamedTuple):
    windows: list[ShuffleWindow]
    edges: np.ndarray
    """The position among the lane's examples at which each window starts, and the last one stops."""

    def span(self, start: int, stop: int) -> range:
        """The windows that hold the examples from `start` to `stop`."""
        return range(np.searchsorted(self.edges, start, "right") - 1, np.searchsorted(self.edges, stop))


class Plan:
    def __init__(
        self,
        catalog: Catalog,
        rows: np.ndarray,
        train: TrainConfig,
        stream: StreamConfig,
        pairs: PairsConfig,
        prompt: PromptConfig,
        *,
        seed: int,
        balance: bool,
    ) -> None:
        """`rows` are cycles, or whole recordings. Below, "cycle" stands for either."""
        self.catalog, self.rows, self.seed, self.balance = catalog, catalog.shared(rows), seed, balance
        self.train, self.stream, self.pairs, self.prompt = train, stream, pairs, prompt
        shards, starts = np.unique(catalog.shard[rows], return_index=True)
        self.rows_of = dict(zip(shards.tolist(), np.split(self.rows, starts[1:]), strict=True))
        profile = np.zeros(len(catalog.label), np.int32)
        profile[rows] = profiles(catalog.patient[rows], catalog.label[rows], catalog.task)
        self.profile = catalog.shared(narrowed(profile))

        self.slots = train.batch_size // stream.lanes
        """Examples that each lane gives to a step."""
        self.steps_per_epoch = int(self.counts(len(self.rows) // stream.lanes).sum()) // self.slots
        require(
            self.steps_per_epoch,
            f"{len(rows)} training examples do not fill a batch of {train.batch_size}. Lower --train.batch_size.",
        )
        steps = train.epochs * self.steps_per_epoch
        self.steps = min(steps, train.max_steps or steps)
        self._laid_out: dict[int, list[Lane]] = {}

    def draws(self, step: int) -> Draws:
        """The global batch of a step, counted from 0: the slots of lane 0, then those of lane 1, and so on."""
        epoch, start = self._locate(step)
        parts = []
        for lane in self._lanes(epoch):
            span = lane.span(start, start + self.slots)
            if span.start:
                vars(lane.windows[span.start - 1]).pop("draws", None)  # a window that is behind us
            for number in span:
                offset = start - lane.edges[number]
                parts.append(lane.windows[number].draws.take(slice(max(offset, 0), offset + self.slots)))
        return Draws.join(parts)

    def rank_slice(self, rank: int, world: int) -> slice:
        """The part of each global batch that a rank takes."""
        size, accumulation = self.train.batch_size, self.train.accumulation
        divided = f" with {accumulation} micro-batches each" if accumulation > 1 else ""
        require(
            size % (world * accumulation) == 0,
            f"train.batch_size {size} is the global batch and does not divide among {world} ranks{divided}. "
            "Change it, the number of ranks or train.accumulation.",
        )
        return slice(rank * size // world, (rank + 1) * size // world)

    def lanes_of(self, own: slice) -> range:
        return range(own.start // self.slots, (own.stop - 1) // self.slots + 1)

    def windows_near(self, step: int, lanes: range) -> list[ShuffleWindow]:
        """The windows that some lanes read at a step, then the one that each reads next."""
        epoch, start = self._locate(step)
        now, soon = [], []
        for number in lanes:
            lane = self._lanes(epoch)[number]
            current = lane.span(start, start + self.slots).start
            now.append(lane.windows[current])
            if current + 1 < len(lane.windows):
                soon.append(lane.windows[current + 1])
            elif (epoch + 1) * self.steps_per_epoch < self.steps:
                soon.append(self._lanes(epoch + 1)[number].windows[0])
        return now + soon

    def counts(self, cycles: int) -> np.ndarray:
        """The singles and the pairs that the first `cycles` cycles of a lane give."""
        repeats = np.array([self.pairs.singles, self.pairs.share])
        return np.floor(repeats * cycles + 1e-6).astype(np.int64)

    def random(self, *key: int) -> np.random.Generator:
        return np.random.Generator(np.random.Philox(np.random.SeedSequence(self.seed, spawn_key=key)))

    def _locate(self, step: int) -> tuple[int, int]:
        """The epoch of a step, and the position in each lane of its first example."""
        epoch, within = divmod(step, self.steps_per_epoch)
        return epoch, within * self.slots

    def _lanes(self, epoch: int) -> list[Lane]:
        if epoch not in self._laid_out:
            self._laid_out = {near: lanes for near, lanes in self._laid_out.items() if abs(near - epoch) == 1}
            self._laid_out[epoch] = [self._lane(epoch, *numbered) for numbered in enumerate(self._line_up(epoch))]
        return self._laid_out[epoch]

    def _line_up(self, epoch: int) -> Iterator[dict[int, np.ndarray]]:
        """The pieces of shards in each lane. A shard at a lane's end is shared with the next lane."""
        shards = self.random(0, epoch).permutation(list(self.rows_of)).tolist()
        edges = np.cumsum([0, *(len(self.rows_of[shard]) for shard in shards)])
        lanes = self.stream.lanes
        for lane in range(lanes):
            start, stop = lane * len(self.rows) // lanes, (lane + 1) * len(self.rows) // lanes
            yield {
                shards[at]: self.rows_of[shards[at]][max(start - edges[at], 0) : stop - edges[at]]
                for at in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
            }

    def _lane(self, epoch: int, lane: int, pieces: dict[int, np.ndarray]) -> Lane:
        """Cut a lane into the fewest windows of about equal size, so that the last one mixes as well."""
        sizes = np.array([self.catalog.shards[shard].size for shard in pieces])
        count = np.ceil(sizes.sum() / (self.stream.window_gb * 1e9))
        numbers = (np.cumsum(sizes) - sizes / 2) * count // sizes.sum()
        grouped: dict[float, dict[int, np.ndarray]] = {}
        for number, (shard, rows) in zip(numbers, pieces.items(), strict=True):
            grouped.setdefault(number, {})[shard] = rows
        windows: list[ShuffleWindow] = []
        for group in grouped.values():
            start = windows[-1].stop if windows else 0
            stop = start + sum(map(len, group.values()))
            windows.append(ShuffleWindow(self, (epoch, lane, len(windows)), group, start, stop))
        return Lane(windows, np.array([0, *(self.counts(window.stop).sum() for window in windows)]))
