"""What a launch does once it holds the run: train what is left, save the model, calibrate it and score it."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from rsc_dist.engine import setups
from rsc_dist.engine.loop import Loop
from rsc_dist.engine.precision import autocast
from rsc_dist.engine.world import World
from rsc_dist.models.allocator import release_freed_memory
from rsc_dist.reports import papers, run_report
from rsc_dist.reports.predictions import predictions_csv
from rsc_dist.runs import saved
from rsc_dist.runs.calibration import Calibration, has_calibration, mark_calibration_pending, write_calibrations
from rsc_dist.runs.folder import RESULT, RunFolder, weight_sources
from rsc_dist.runs.saved import Model
from rsc_dist.runs.seen import write_seen
from rsc_dist.scoring.calibrate import default_calibration
from rsc_dist.scoring.results import Scored
from rsc_dist.scoring.scorer import Outputs, Scorer, Work, calibrated
from rsc_dist.scoring.shortcuts import describe_shortcuts, find_shortcuts
from rsc_dist.settings.config import Config
from rsc_dist.stream.data import RunData
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.splits import RECORDINGS
from shards import store
from shards.errors import UserError, require, without_secrets

FORMAT = 1


@dataclass(frozen=True)
class Launch:
    config: Config
    data: RunData
    loader: Loader
    world: World
    folder: RunFolder
    check_stop: Callable[[], None]
    weight_stamps: dict[str, str]
    """As they were before the weights were read."""

    @property
    def chooser(self) -> str | None:
        """The set whose best epoch becomes the model."""
        return self.data.tuning if self.config.validation.choose_epoch else None

    def complete(self, model: Model) -> dict[str, Any]:
        try:
            if not self.world.on_main_process(lambda: saved.exists(self.folder.path("model"))):
                self._fit(model)
            return self._finish()
        except torch.OutOfMemoryError:
            raise UserError(
                "the GPU is out of memory. Raise --train.accumulation or lower --score.batch_size, and run it again."
            ) from None

    def _fit(self, model: Model) -> None:
        """Train, and save the chosen weights as the run's model."""
        config, data, world, folder, net = self.config, self.data, self.world, self.folder, model.net
        watched = [name for name in data.scored if name == data.tuning or config.score.best_on_test]

        def score(precision: str) -> dict[str, Any]:
            world.broadcast(buffer for name, buffer in net.named_buffers() if ".running_" in name)  # BatchNorm's
            with autocast(precision, world.device):
                return {name: one.brief() for name, one in self._score(model, watched).items()}

        if data.cropped:
            world.note(data.cropped)
        world.note(world.on_main_process(lambda: describe_shortcuts(find_shortcuts(data.catalog, data.train))))
        loop = Loop(net, data.plan, self.loader, world, folder, score, self.chooser, self.check_stop)
        world.note(
            f"Training on {len(data.plan.rows)} {'recordings' if model.hears_recordings else 'cycles'} for "
            f"{data.plan.steps} steps of {config.train.batch_size}: "
            f"{world.size} x {world.device.type}, {world.backend}, {loop.precision}"
        )
        step, weights = loop.run()

        def save() -> None:
            release_freed_memory()
            finite = all(tensor.isfinite().all() for tensor in weights.values())
            require(finite, "the model's weights are not finite. Start a new run with a lower --train.lr.")
            setups.write(folder, loop.progress)
            write_seen(folder.url, folder.path("model"), data.seen)
            if data.tuning:
                mark_calibration_pending(folder.path("model"))
            saved.save(folder.path("model"), model, weights, step)

        world.on_main_process(save)

    def _finish(self) -> dict[str, Any]:
        """Score the model as it is stored, in float32 so that any machine agrees, and write the result last."""
        release_freed_memory()
        world = self.world
        model = world.on_each_rank(
            lambda: saved.load_uncalibrated(self.folder.path("model"), self.config.audio.backbone)
        )
        model.net.to(world.device)
        # The model is unusable until it is calibrated, so that precedes the scoring of the other sets.
        scored = self._score(
            model, [name for name in self.data.scored if name.removesuffix(RECORDINGS) == self.data.tuning]
        )
        calibrations = world.on_main_process(lambda: self._calibrate(scored.values()))
        scored |= self._score(model, [name for name in self.data.scored if name not in scored])
        return world.on_main_process(
            lambda: self._write(model, {name: calibrated(scored[name], calibrations) for name in self.data.scored})
        )

    def _score(self, model: Model, names: Iterable[str]) -> dict[str, Scored]:
        world = self.world

        def on_all_ranks(work: Work) -> list[Outputs]:
            return world.gather(world.on_each_rank(lambda: work(world.rank, world.size)))

        scorer = Scorer(model, self.loader, self.config.score.batch_size, self.check_stop, on_all_ranks)
        return scorer.score({name: self.data.scored[name].rows for name in names})

    def _calibrate(self, tuning_sets: Iterable[Scored]) -> dict[str, Calibration]:
        """One that the user has stored is kept. The run's scores never use it, as it may have been fitted on them."""
        calibrations = {scored.unit: default_calibration(scored, self.config.recording) for scored in tuning_sets}
        for unit in (unit for unit, one in calibrations.items() if one == Calibration()):
            self.world.note(f"The {unit} are not calibrated, since {self.data.tuning} lacks normal or abnormal ones")
        if self.data.tuning and not has_calibration(self.folder.path("model")):
            self.folder.ensure_newest()
            write_calibrations(self.folder.path("model"), calibrations)
        return calibrations

    def _write(self, model: Model, scored: dict[str, Scored]) -> dict[str, Any]:
        config, data, folder = self.config, self.data, self.folder
        scores = {}
        for name, one in scored.items():
            scores[name] = one.summary(data.scored[name].seen, data.scored[name].left_out, model.unseen_classes)
            folder.write(f"predictions/{name}.csv", predictions_csv(one).encode())
        result = {
            "format": FORMAT,
            "scores": scores,
            "model": {
                "chosen_by": self.chooser or "last epoch",
                "epoch": math.ceil(model.step / data.plan.steps_per_epoch),
                "step": model.step,
            },
            "data": [
                {"url": without_secrets(one.url), "corpus": one.manifest["corpus"], "digest": one.digest}
                for one in data.catalog.datasets
            ],
            "weights": weight_sources(config),
            "weight_stamps": self.weight_stamps,
            **setups.summary(folder),
        }
        if best := papers.best_on_test(folder.history()):
            result["best_on_test"] = best
        if config.pairs.share and scored:
            cycles = data.catalog.cycles(scored["test" if "test" in scored else next(iter(scored))].rows)
            points = papers.pair_map(model.net, self.loader, cycles, config.score.batch_size)
            folder.write(run_report.PAIR_MAP, store.json_bytes(points))
        run_report.write(folder, result)
        folder.report("done", step=data.plan.steps, steps=data.plan.steps)
        folder.write(RESULT, store.json_bytes(result))
        return result
