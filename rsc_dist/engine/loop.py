"""The training loop. It knows no method: a model gives loss terms, and a scorer gives scores."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch import Tensor

from rsc_dist.engine import checkpoints, setups
from rsc_dist.engine.checkpoints import Checkpoint, Progress
from rsc_dist.engine.optimiser import Optimiser, learning_rate, snapshot
from rsc_dist.engine.precision import LossScale
from rsc_dist.engine.stop import Stopped
from rsc_dist.engine.uploader import Uploader
from rsc_dist.engine.world import World
from rsc_dist.methods.classifier import Classifier
from rsc_dist.models.allocator import release_freed_memory
from rsc_dist.runs.folder import RunFolder
from rsc_dist.stream.batches import Batch
from rsc_dist.stream.loader import Loader
from rsc_dist.stream.plan import Plan
from shards.console import progress
from shards.errors import UserError

PUBLISH_SECONDS = 15
"""Least time between uploads of metrics.jsonl and status.json."""


class Loop:
    def __init__(
        self,
        model: Classifier,
        plan: Plan,
        loader: Loader,
        world: World,
        folder: RunFolder,
        score: Callable[[str], dict[str, Any]],
        chooser: str | None,
        check_stop: Callable[[], None],
    ) -> None:
        """`score(precision)` gives an epoch's scores by set. That of the set `chooser`, if any, chooses the model."""
        self.model, self.plan, self.loader, self.world, self.folder = model, plan, loader, world, folder
        self.config, self.score, self.chooser, self.check_stop = plan.train, score, chooser, check_stop
        self.progress = Progress()
        self.best_weights: dict[str, Tensor] = {}
        self.optimiser, self.precision = self._resume()
        self.saver, self.publisher = Uploader(), Uploader()
        self.unlogged: list[dict[str, Tensor]] = []
        self.waited = 0.0
        self.logged_at = self.saved_at = self.published_at = time.monotonic()
        self.saved = self.progress.step, self.progress.scored_step

    def run(self) -> tuple[int, dict[str, Tensor]]:
        """Train to the plan's end. Returns the chosen step, and on the main process its weights."""
        state, plan = self.progress, self.plan
        try:
            with progress("Training", plan.steps, start=state.step, show=self.world.is_main_process) as advance:
                self._end_epoch()
                while state.step < plan.steps:
                    self._train_epoch(advance)
                    self._end_epoch()
        except Stopped:
            self.world.note(f"Saving the progress up to step {state.step} before stopping")
            self._log()
            self._flush()
            raise
        self._flush()
        return (state.best_step, self.best_weights) if state.best_step else (state.step, self._weights())

    def _resume(self) -> tuple[Optimiser, str]:
        world, width = self.world, self.model.encoder("audio").width
        found = checkpoints.load_latest(self.folder.path("checkpoints"), world, width)
        if found:
            self.model.load_state_dict(found.weights)
            self.progress = found.progress
            self.best_weights = {name: snapshot(t) for name, t in found.best_weights.items() if world.is_main_process}
            world.note(f"Resuming after step {self.progress.step} of {self.plan.steps}")
        precision = setups.begin(self.progress, self.plan, world)
        kind = Optimiser
        if world.zero:
            from rsc_dist.engine.zero import ZeroOptimiser

            kind = ZeroOptimiser
        optimiser = kind(self.model, self.config, world, precision)
        if found:
            optimiser.load(found.adam)
            if optimiser.scale and found.loss_scale:
                optimiser.scale = LossScale(**found.loss_scale)
        return optimiser, precision

    def _train_epoch(self, advance: Callable[..., None]) -> None:
        state, plan, config = self.progress, self.plan, self.config
        steps = range(state.step, min(plan.steps, (state.step // plan.steps_per_epoch + 1) * plan.steps_per_epoch))
        batches, detail = self.loader.training(steps), ""
        self.model.train()
        self.logged_at = time.monotonic()
        for step in steps:
            micro_batches = self.world.on_each_rank(partial(self._next, batches))
            _seed(self.world.device, int(plan.random(2, step, self.world.rank).integers(2**63)))
            self.unlogged.append(self.optimiser.step(micro_batches, learning_rate(config, step, plan.steps)))
            state.step += 1
            due = bool(config.checkpoint_every and state.step % config.checkpoint_every == 0)
            if due or state.step % config.log_every == 0 or state.step == steps.stop:
                self._log()
                detail = f"epoch {self._epoch()}, loss {state.history[-1]['loss']:.3f}"
                if self.world.any(due or time.monotonic() - self.saved_at > 60 * config.checkpoint_minutes):
                    self._checkpoint()
            advance(detail=detail)

    def _next(self, batches: Iterator[list[Batch]]) -> list[Batch]:
        """This rank's next micro-batches, unless there is a reason to stop."""
        self.check_stop()
        self.saver.check()
        self.publisher.check()
        asked = time.monotonic()
        micro_batches = next(batches)
        self.waited += time.monotonic() - asked
        return send_to_device(micro_batches, self.world.device, non_blocking=True)

    def _end_epoch(self) -> None:
        """Score the epoch that has just ended, unless that was done before a resume."""
        state = self.progress
        if state.scored_step == state.step or (state.step % self.plan.steps_per_epoch and state.step < self.plan.steps):
            return
        scores = self.score(self.precision)
        state.scored_step = state.step
        if scores:
            state.history.append({"step": state.step, "epoch": self._epoch(), **scores})
        for name in scores.keys() & {"validation", "tuning"}:
            if scores[name]["score"] is not None:  # a held-out fold may have only one class
                self.world.note(f"Epoch {self._epoch()}: {name} score {scores[name]['score']:.2f}")
        if self.chooser and (score := scores[self.chooser]["score"]) > state.best_score:
            state.best_step, state.best_score, self.best_weights = state.step, score, self._weights()

    def _log(self) -> None:
        """Fetch the losses since the last line from the device: the loop's only wait for it."""
        if not self.unlogged:
            return
        state, names = self.progress, list(self.unlogged[0])
        own = torch.stack([term for terms in self.unlogged for term in terms.values()]).view(-1, len(names))
        losses = np.mean(self.world.gather(own.cpu().double().numpy()), axis=0)
        for step, terms in enumerate(losses, state.step - len(losses) + 1):
            if bad := [name for name, term in zip(names, terms, strict=True) if not math.isfinite(term)]:
                raise UserError(
                    f"the loss is not finite at step {step} ({', '.join(bad)}). Start a new run with a lower "
                    "--train.lr, with --train.clip_norm 1, or with --train.precision fp32."
                )
        seconds = time.monotonic() - self.logged_at
        state.history.append(
            {
                "step": state.step,
                "epoch": self._epoch(),
                "loss": losses.sum(axis=1).mean(),
                "terms": dict(zip(names, losses.mean(axis=0), strict=True)),
                "lr": learning_rate(self.config, state.step - 1, self.plan.steps),
                "examples_per_second": round(len(losses) * self.config.batch_size / seconds, 3),
                "data_wait": round(self.waited / seconds, 4),
            }
        )
        self.unlogged, self.waited, self.logged_at = [], 0.0, time.monotonic()
        if self.logged_at - self.published_at > PUBLISH_SECONDS:
            self._publish()

    def _publish(self) -> None:
        step, history = self.progress.step, list(self.progress.history)

        def publish() -> None:
            self.folder.write_history(history)
            self.folder.report(step=step, steps=self.plan.steps)

        self.published_at = time.monotonic()
        if self.world.is_main_process:
            self.publisher.submit(publish)

    def _checkpoint(self) -> None:
        """Copy the state off the device. It is serialised and uploaded in the background."""
        state, scale = self.progress, self.optimiser.scale
        self.saved, self.saved_at = (state.step, state.scored_step), time.monotonic()
        release_freed_memory()
        checkpoint = Checkpoint(
            replace(state, history=list(state.history)),
            self._weights(),
            self.best_weights,
            self.optimiser.state(),
            asdict(scale) if scale else None,
        )

        def save() -> None:
            self.folder.ensure_newest()
            checkpoints.save(self.folder.path("checkpoints"), checkpoint)

        if self.world.is_main_process:
            self.saver.submit(save)

    def _flush(self) -> None:
        """Have all progress in the store."""
        if self.saved != (self.progress.step, self.progress.scored_step):
            self._checkpoint()
        self._publish()
        self.world.on_each_rank(self.saver.finish)
        self.world.on_each_rank(self.publisher.finish)

    def _weights(self) -> dict[str, Tensor]:
        return {name: snapshot(t) for name, t in self.model.state_dict().items()} if self.world.is_main_process else {}

    def _epoch(self) -> int:
        """Counted from 1."""
        return math.ceil(self.progress.step / self.plan.steps_per_epoch)


def _seed(device: torch.device, seed: int) -> None:
    """Key dropout by the step, so that a checkpoint needs no generator's state."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed(seed)
