"""Running a model over the cycles and recordings of a catalog."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device

from rsc_dist.runs.calibration import Calibration, calibration_for, ensemble_threshold
from rsc_dist.runs.saved import Model
from rsc_dist.scoring.results import Scored
from rsc_dist.scoring.scan import Judgement, Scan, mean_judgement, mean_timeline
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.windows import Windows, window_hop
from shards.errors import require

Outputs = dict[str, np.ndarray]
Work = Callable[[int, int], Outputs]
"""Given a rank and the number of ranks, does that rank's part."""


@dataclass(frozen=True)
class Scorer:
    model: Model
    loader: Loader
    batch_size: int
    after_batch: Callable[[], Any] = lambda: None
    on_all_ranks: Callable[[Work], list[Outputs]] = lambda work: [work(0, 1)]

    def score(self, sets: dict[str, np.ndarray]) -> dict[str, Scored]:
        """Each set is rows of cycles, or of recordings. The probabilities are not calibrated yet."""
        catalog, hears_recordings = self.loader.maker.catalog, self.model.hears_recordings
        scanned = [catalog.parent[rows] for rows in sets.values() if hears_recordings or catalog.is_recording[rows[0]]]
        scans, scored = self._scan(np.unique(np.concatenate(scanned))) if scanned else {}, {}
        for name, rows in sets.items():
            if catalog.is_recording[rows[0]]:
                verdicts = _columns([scans[row].recording() for row in rows])
                scored[name] = Scored(catalog, rows, *verdicts, timelines=[scans[row].timeline() for row in rows])
            elif hears_recordings:
                cycles = [scans[catalog.parent[row]].cycle(catalog.start[row], catalog.end[row]) for row in rows]
                scored[name] = Scored(catalog, rows, *_columns(cycles))
            else:
                outputs = self._outputs(rows, len(rows))
                variants = {key: found for key, found in outputs.items() if "/" in key}
                scored[name] = Scored(catalog, rows, outputs["probabilities"], outputs["faults"], variants=variants)
        return scored

    def _scan(self, recordings: np.ndarray) -> dict[int, Scan]:
        length, durations = self.model.clip_seconds, self.loader.maker.catalog.seconds[recordings]
        windows = Windows.covering(recordings, durations, length, window_hop(length, self.model.hears_recordings))
        outputs, scans = self._outputs(windows, len(windows.rows)), {}
        for row in recordings:
            own = slice(*np.searchsorted(windows.rows, [row, row + 1]))
            own_outputs = {name: found[own] for name, found in outputs.items()}
            scans[row] = Scan(windows.start[own], windows.end[own], length, own_outputs)
        return scans

    def _outputs(self, what: np.ndarray | Windows, count: int) -> Outputs:
        """Each rank takes a stretch, so that each cycle or window counts once."""

        def work(rank: int, ranks: int) -> Outputs:
            own = np.array_split(np.arange(count), ranks)[rank]
            return self._predict(what.take(own))

        outputs = _joined(self.on_all_ranks(work))
        require(
            np.isfinite(outputs["probabilities"]).all(),
            "the model's outputs are not finite. Start a new run with a lower --train.lr.",
        )
        return outputs

    @torch.no_grad()
    def _predict(self, what: np.ndarray | Windows) -> Outputs:
        net, found = self.model.net.eval(), []
        for batch in self.loader.scoring(what, self.batch_size):
            predicted = net.predict(send_to_device(batch, net.device, non_blocking=True))
            found.append({name: tensor.cpu().numpy() for name, tensor in predicted.items()})
            found[-1]["faults"] = np.array([fault or "" for fault in batch.faults or ()])
            self.after_batch()
        return _joined(found)


def calibrated(scored: Scored, calibrations: dict[str, Calibration]) -> Scored:
    calibration = calibration_for(calibrations, scored.unit)
    return replace(
        scored,
        probabilities=calibration.apply(scored.probabilities),
        threshold=calibration.threshold,
        variants={name: calibration.apply(found) for name, found in scored.variants.items()},
    )


def ensemble(each: Sequence[Scored]) -> Scored:
    """Of several models on the same rows."""
    if len(each) == 1:
        return each[0]
    by_model = [map(Judgement, one.probabilities, one.refusals) for one in each]
    judgements = [mean_judgement(of_row) for of_row in zip(*by_model, strict=True)]
    timelines = [mean_timeline(of_row) for of_row in zip(*(one.timelines for one in each), strict=True)]
    threshold = ensemble_threshold([one.threshold for one in each])
    return Scored(each[0].catalog, each[0].rows, *_columns(judgements), threshold, timelines=timelines)


def _columns(judgements: list[Judgement]) -> tuple[np.ndarray, np.ndarray]:
    return np.array([one.probabilities for one in judgements]), np.array([one.refusal or "" for one in judgements])


def _joined(parts: list[Outputs]) -> Outputs:
    """A rank that had nothing to do gives an empty part."""
    parts = [part for part in parts if part]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]} if parts else {}
