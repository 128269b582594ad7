"""One optimiser step under DeepSpeed's ZeRO-1 or ZeRO-2, which divide Adam's state among the ranks."""

from typing import Any

import deepspeed
import torch
from deepspeed.utils import (
    lazy_init_hp_params_optimizer_state,
    safe_get_full_optimizer_state,
    safe_set_full_optimizer_state,
)
from torch import Tensor, nn

from rsc_dist.engine.optimiser import Optimiser
from rsc_dist.engine.world import World
from rsc_dist.methods.classifier import Classifier
from rsc_dist.settings.training import TrainConfig
from rsc_dist.stream.batches import Batch
from shards.errors import require

BUCKETS = {"reduce_bucket_size": 25_000_000, "allgather_bucket_size": 25_000_000}
"""In elements. DeepSpeed's default of 5e8 takes 2 GB, which is more than ZeRO saves on these models."""


class ZeroOptimiser(Optimiser):
    distributed: Any

    def __init__(self, model: Classifier, config: TrainConfig, world: World, precision: str) -> None:
        super().__init__(model, config, world, precision)
        # Links each parameter to its share of the state. DeepSpeed's own first step links only the first group.
        for parameters, group in zip(self.distributed.optimizer.bit16_groups, self.adam.param_groups, strict=True):
            lazy_init_hp_params_optimizer_state(parameters, group["params"][0], self.adam.state)

    def _distribute(self, model: nn.Module) -> nn.Module:
        """The launcher's config gives the ZeRO settings. All that defines the result comes from the recipe."""
        zero = self.world.accelerator.state.deepspeed_plugin.deepspeed_config["zero_optimization"]
        require(zero["stage"] in (1, 2), f"ZeRO stage {zero['stage']} is not supported; use 1 or 2.")
        offload = zero.get("offload_optimizer", {}).get("device", "none")
        require(offload == "none", "ZeRO's optimiser offload is not supported; leave it out.")
        settings = {
            "zero_optimization": BUCKETS | {key: value for key, value in zero.items() if not key.startswith("offload")},
            "train_batch_size": self.config.batch_size,
            "gradient_accumulation_steps": self.config.accumulation,
            "gradient_clipping": self.config.clip_norm or 0.0,
        }
        for parameter in model.parameters():  # DeepSpeed cannot broadcast timm's channels-last weights
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        return deepspeed.initialize(model=model, optimizer=self.adam, config=settings)[0]

    def _backward(self, batch: Batch, last: bool) -> dict[str, Tensor]:
        if self.scale:
            self.distributed.optimizer.override_loss_scale(self.scale.value)
        terms = self.distributed(batch)
        self.distributed.backward(sum(terms.values()))
        if not last:
            self.distributed.step()  # DeepSpeed counts the micro-batches, and updates at the last
        return terms

    def _update(self) -> bool:
        self.distributed.step()
        return self.distributed.optimizer.overflow

    def _moment(self, parameter: nn.Parameter, moment: str) -> Tensor:
        return safe_get_full_optimizer_state(parameter, moment)

    def _set_moment(self, parameter: nn.Parameter, moment: str, value: Tensor) -> None:
        safe_set_full_optimizer_state(parameter, value, moment)
