"""A model: its encoders, the method that predicts from them, and any further objectives that train it."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import Tensor, nn

from rsc_dist.methods import bts
from rsc_dist.methods.objective import Method, Objective, Step
from rsc_dist.models.encoder import AudioEncoder, Encoder, TextEncoder, Tokeniser
from rsc_dist.settings.training import TrainConfig
from rsc_dist.stream.batches import Batch
from shards.errors import require


class Classifier(nn.Module):
    def __init__(self, encoders: dict[str, Encoder], method: Method, objectives: dict[str, Objective]) -> None:
        super().__init__()
        self.encoders = nn.ModuleDict(encoders)
        self.method = method
        self.objectives = nn.ModuleDict(objectives)

    @property
    def device(self) -> torch.device:
        return self.method.head.weight.device

    @property
    def tokenisers(self) -> dict[str, Tokeniser]:
        return {name: one.tokeniser for name, one in self.encoders.items() if isinstance(one, TextEncoder)}

    @property
    def columns(self) -> list[str]:
        """The metadata that training reads."""
        parts = [self.method, *cast(list[Objective], self.objectives.values())]
        return sorted({column for part in parts for column in part.columns})

    @property
    def supports_cuda_graph(self) -> bool:
        parts = [*self.encoders.values(), self.method, *self.objectives.values()]
        return all(part.supports_cuda_graph for part in parts)

    @property
    def audio_encoder(self) -> AudioEncoder:
        return cast(AudioEncoder, self.encoders["audio"])

    def encoder(self, name: str) -> Encoder:
        return cast(Encoder, self.encoders[name])

    def step(self, batch: Batch) -> Step:
        audio = self.audio_encoder(batch.audio, batch.masks)
        if "text" not in self.encoders:
            return Step(self, batch, audio, audio.pooled)
        return Step(self, batch, audio, bts.join(self.encoders["text"](batch.tokens["text"]), audio.pooled))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """The terms of the training loss, each a weighted scalar. The loss is their sum."""
        objectives = cast(dict[str, Objective], self.objectives)
        for objective in objectives.values():
            batch = objective.augment(batch, self.audio_encoder)
        step = self.step(batch)
        further: dict[str, Tensor] = {}
        for name, objective in objectives.items():  # first, as they may set priors
            more = objective(step)
            require(
                isinstance(more, dict) and all(isinstance(one, Tensor) and not one.dim() for one in more.values()),
                f"the objective {name} must return a dict of scalar tensors.",
            )
            _require_new(more, further)
            further |= more
        terms = self.method(step)
        require("main" in terms or "main" not in further, "this method has no term `main` for an objective to replace.")
        _require_new([name for name in further if name != "main"], terms)
        return terms | further

    @torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # or a GPU's float32 would not be a CPU's
    def predict(self, batch: Batch) -> dict[str, Tensor]:
        return self.method.predict(self.step(batch))

    def lr_scales(self, config: TrainConfig) -> dict[str, float]:
        """For each parameter that is trained, by name: its learning rate as a multiple of train.lr."""
        by_prefix = {f"encoders.{name}.": config.text_lr_scale for name in self.tokenisers}
        for prefix in self.method.head_prefixes:
            by_prefix[f"method.{prefix}"] = config.head_lr_scale * self.method.head_lr_scale
        return {
            name: next((scale for prefix, scale in by_prefix.items() if name.startswith(prefix)), 1.0)
            for name, parameter in self.named_parameters()
            if parameter.requires_grad
        }


def _require_new(names: Iterable[str], terms: dict[str, Tensor]) -> None:
    for name in names:
        require(name not in terms, f"two objectives have a term named {name}.")
