"""A row of a sweep's table, with a score for each seed. Under cross-validation a seed is a run for each fold."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from statistics import mean
from typing import Any

from rsc_dist.reports.scores import unit
from rsc_dist.runs.folder import RunFolder
from rsc_dist.scoring.compare import Tally
from rsc_dist.scoring.metrics import MEASURES
from rsc_dist.scoring.pooled import pooled_scores
from rsc_dist.sweeps.grid import run_url
from rsc_dist.sweeps.status import Standing

Scores = Mapping[str, Any]


class Row:
    def __init__(self, out: str, stored: Mapping[str, Any], standings: Mapping[str, Standing]) -> None:
        self.out, self.name, self.published = out, stored["name"], stored["published"]
        self.folds: list[str] = stored.get("folds", [])
        """Their titles."""
        runs, size = stored["runs"], len(self.folds) or 1
        each = [runs[start : start + size] for start in range(0, len(runs), size)]
        self.runs: dict[int, list[str]] = dict(zip(stored.get("seeds", range(len(each))), each, strict=True))
        """By seed, in the order of the folds."""
        self.results = {run: result for run in runs if (result := standings[run].result)}

    def score_of(self, run: str, scored: str, kind: str = "scores") -> Scores | None:
        return self.results.get(run, {}).get(kind, {}).get(scored)

    def is_pooled(self, scored: str) -> bool:
        """Each fold has its own validation set. All of them score the same test set."""
        return bool(self.folds) and scored.startswith("validation")

    def scores(self, scored: str, kind: str = "scores") -> dict[int, Scores]:
        """By seed. A seed that lacks a fold has none, since its score would be of other patients."""
        found: dict[int, Scores] = {}
        for seed, runs in self.runs.items():
            folds = [scores for run in runs if (scores := self.score_of(run, scored, kind))]
            if not self.is_pooled(scored):
                if len(folds) == len(runs):
                    found[seed] = {measure: _mean([fold[measure] for fold in folds]) for measure in MEASURES}
            elif folds and self.results.keys() >= set(runs):
                with suppress(FileNotFoundError):
                    found[seed] = pooled_scores(self._predictions(seed, scored))
        return found

    def tally(self, seed: int, scored: str) -> Tally:
        """Of the predictions of all its folds. Raises FileNotFoundError if they have been removed."""
        return Tally.of(self._predictions(seed, scored))

    def has_overlapping_folds(self, seed: int) -> bool:
        """Return whether a patient is in two of the seed's finished `folds`.

        A `hold_out` fold, whose title is COLUMN=VALUE, may share patients with another.
        """
        counts: Counter[str] = Counter()
        for title, run in zip(self.folds, self.runs[seed], strict=False):
            if "=" not in title and run in self.results:
                with suppress(FileNotFoundError):
                    predictions = RunFolder(run_url(self.out, run)).predictions("validation")
                    counts.update({prediction["patient"] for prediction in predictions})
        return any(count > 1 for count in counts.values())

    def _predictions(self, seed: int, scored: str) -> list[dict[str, str]]:
        sets = [(run, name) for run in self.runs[seed] for name in self.results[run]["scores"]]
        chosen = [(run, name) for run, name in sets if name == scored]
        if self.is_pooled(scored):  # a fold with no cycles has its recordings under the name that others give cycles
            units = {one: unit(self.results[one[0]]["scores"][one[1]]) for one in sets if self.is_pooled(one[1])}
            wanted = "cycles" if any(units[one] == "cycles" for one in chosen) else "recordings"
            chosen = [one for one, its_unit in units.items() if its_unit == wanted]
        return [line for run, name in chosen for line in RunFolder(run_url(self.out, run)).predictions(name)]


def _mean(values: list[Any]) -> float | None:
    return None if None in values else mean(values)
