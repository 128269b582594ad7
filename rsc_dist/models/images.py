"""timm's image models on a log-mel spectrogram."""

import json
import math
from pathlib import Path
from typing import Any, Self, cast

import timm
import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from timm.models import adapt_input_conv
from torch import Tensor

from rsc_dist.models.encoder import AudioEncoder, Encoded, freeze_unused
from rsc_dist.models.mel import LogMel
from rsc_dist.settings.models import AudioConfig, is_hub_name
from shards.errors import UserError


class TimmEncoder(AudioEncoder):
    """A frame is the mean over frequency of the last feature map, and the pooled vector is the frames' mean."""

    default_stages: int | None = None

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        if not timm.is_model(architecture["model"]):  # create_model would also take an address to download from
            raise ValueError(f"timm has no model {architecture['model']}")
        self.mel = LogMel(config.mel)
        self.stages = config.stages or self.default_stages
        self.net = cast(Any, timm.create_model(architecture["model"], in_chans=1, num_classes=0))
        self.width = self.net.num_features
        if self.stages:
            if not hasattr(self.net, "prune_intermediate_layers") or self.stages > len(self.net.feature_info):
                raise ValueError(f"it does not have {self.stages} stages that can be cut off")
            self.net.prune_intermediate_layers([self.stages - 1], prune_norm=True)
            self.width = self.net.feature_info[self.stages - 1]["num_chs"]
        self.net.to(memory_format=torch.channels_last)
        self.supports_cuda_graph = isinstance(self.net, timm.models.ResNet)
        made_for = self.net.pretrained_cfg
        self.image_size = made_for["input_size"][1:] if made_for.get("fixed_input_size") else None

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        described = json.loads(_file(str(config.weights), "config.json").read_text())
        if "architecture" not in described:
            raise ValueError("its config.json is not that of a timm model")
        tag = described.get("pretrained_cfg", {}).get("tag")
        name = f"{described['architecture']}.{tag}"
        encoder = cls(config, {"model": name if name in timm.list_pretrained() else described["architecture"]})
        encoder.load_original(str(config.weights))
        return encoder

    def load_original(self, weights: str) -> None:
        """The first convolution's three colours become one. The classifier and any later stages are left out."""
        state, first = load_file(_file(weights, "model.safetensors")), self.net.pretrained_cfg["first_conv"]
        for name in [first] if isinstance(first, str) else first:
            state[f"{name}.weight"] = adapt_input_conv(1, state[f"{name}.weight"])
        if missing := self.net.load_state_dict(state, strict=False).missing_keys:
            raise ValueError(f"it lacks {missing[0]}")

    def fitted(self, config: AudioConfig, samples: int) -> Self:
        try:
            freeze_unused(self, samples)
        except (RuntimeError, AssertionError) as error:
            raise UserError(
                f"{self.architecture['model']} cannot take a spectrogram of this size ({error}). "
                "Change --audio.mel.bins or --clip.seconds."
            ) from None
        return self

    def front_end(self, waveforms: Tensor) -> Tensor:
        return self.mel(waveforms)

    def encode(self, spectrograms: Tensor) -> Encoded:
        if self.image_size:
            spectrograms = F.interpolate(spectrograms, self.image_size, mode="bilinear")
        features = self._features(spectrograms)
        if isinstance(features, list) or (features.dim() == 3 and features.shape[1] < 4):  # as of CrossViT or PiT
            return Encoded(self.net.forward_head(features, pre_logits=True))
        maps = self._as_maps(features)
        return Encoded(maps.mean(dim=(2, 3)), maps.mean(dim=2).mT, maps.flatten(2).mT)

    def _features(self, images: Tensor) -> Tensor | list[Tensor]:
        if not self.stages:
            return self.net.forward_features(images)
        options = {"stop_early": True, "intermediates_only": True}
        return self.net.forward_intermediates(images, indices=[self.stages - 1], **options)[0]

    def _as_maps(self, features: Tensor) -> Tensor:
        """(batch, width, frequency, time)"""
        if features.dim() == 3:  # tokens, of which the last are a square of patches
            side = math.isqrt(features.shape[1])
            return features[:, -(side**2) :].mT.unflatten(2, (side, side))
        return features if features.shape[1] == self.width else features.permute(0, 3, 1, 2)


class ResNet18(TimmEncoder):
    """Needs no config.json beside its weights."""

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, {"model": "resnet18"})

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        encoder = cls(config, {})
        encoder.load_original(str(config.weights))
        return encoder


class ResNet14(ResNet18):
    """ResNet-18 without its last stage, which holds three quarters of its parameters."""

    default_stages = 4  # timm counts the stem


def _file(weights: str, name: str) -> Path:
    """A file of the model that `weights` names: a hub name, a folder, or the weights file in a folder."""
    path = Path(weights).expanduser()
    if not path.exists():
        if not is_hub_name(weights):
            raise ValueError("there is no such folder or file")
        return Path(hf_hub_download(weights, name))
    if path.is_dir():
        return path / name
    return path if name.endswith(".safetensors") else path.with_name(name)
