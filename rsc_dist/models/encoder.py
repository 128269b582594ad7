"""What every backbone provides, and how one is built from its name."""

import pkgutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.models.hub_outage import is_hub_outage
from rsc_dist.settings.models import AUDIO_BACKBONES, TEXT_BACKBONES, AudioConfig, TextConfig, is_hub_name
from rsc_dist.settings.plugins import import_class, typed_arguments
from shards.errors import StoreDown, UserError, require

MOST_TOKENS = 64
MAX_CACHED_PROMPTS = 20_000
PATCH = 16
"""The side of a spectrogram's patches, as in BEATs."""

PatchEdit = Callable[[Tensor], Tensor]
"""Takes and gives (batch, patches, features)."""

Tokeniser = Callable[[Sequence[str]], tuple[Tensor, Tensor]]
"""Gives the ids and the mask of prompts, both (prompts, tokens). The mask is 0 at padding."""


class Tokens(NamedTuple):
    """A batch has few distinct prompts, so each is encoded once. Equal ones share their dropout."""

    ids: Tensor
    mask: Tensor
    rows: Tensor
    """(batch,): each example's row of `ids` and `mask`."""

    @staticmethod
    def of(prompts: Sequence[str], tokeniser: Tokeniser) -> "Tokens":
        row_of = {prompt: row for row, prompt in enumerate(dict.fromkeys(prompts))}
        return Tokens(*tokeniser(list(row_of)), torch.tensor([row_of[prompt] for prompt in prompts]))


class Encoded(NamedTuple):
    """What an audio backbone makes of a batch of clips."""

    pooled: Tensor
    """(batch, width)"""
    frames: Tensor | None = None
    """(batch, frames, width), evenly spaced over the clip."""
    tokens: Tensor | None = None
    """(batch, tokens, width), in training, from a backbone that has several for each frame."""

    @staticmethod
    def of_frames(frames: Tensor) -> "Encoded":
        return Encoded(frames.mean(dim=1), frames)


class Encoder(nn.Module):
    """An audio or text backbone.

    `cls(config, architecture)` builds it with no network, ready for its weights. The architecture is JSON, and
    holds whatever else `pretrained` learnt from the original files, so that a saved model needs none of them.
    """

    width: int
    supports_cuda_graph = False
    """Set it only if each step runs the same GPU operations on its input tensors: a replay skips all Python code."""
    advice = (
        "Where there is a network, run `hf download {name} --local-dir FOLDER`, then give --{section}.weights FOLDER."
    )
    """What to tell a user whose weights do not load."""

    def __init__(self, config: Any, architecture: dict[str, Any]) -> None:
        super().__init__()
        self.architecture = architecture

    @classmethod
    def pretrained(cls, config: Any) -> Self:
        """Build it with the weights that `config.weights` names."""
        return cls.build(config, {})

    @classmethod
    def build(cls, config: Any, architecture: dict[str, Any]) -> Self:
        """A backbone of the user's own also gets its `audio.args`."""
        is_custom = isinstance(config, AudioConfig) and config.is_custom
        return cls(config, architecture, **(typed_arguments(cls, config.args, positional=2) if is_custom else {}))


class AudioEncoder(Encoder):
    """Takes waveforms (batch, samples) at `config.rate`."""

    time_is_last = True
    """Whether the front end's last two axes are frequency and time, and not time and frequency."""

    def fitted(self, config: AudioConfig, samples: int) -> Self:
        """This encoder for clips of that length. Most take any length as they are."""
        if config.is_custom:
            freeze_unused(self, samples)
        return self

    def front_end(self, waveforms: Tensor) -> Tensor:
        """Usually spectrograms."""
        return waveforms

    def encode(self, spectrograms: Tensor) -> Encoded:
        raise NotImplementedError

    def encode_edited(self, spectrograms: Tensor, edit: PatchEdit) -> Encoded:
        """`encode`, after an edit of the patches. They are squares of the spectrogram, and any remainder is kept."""
        planes = _planes(spectrograms)
        size = planes.shape[2], planes.shape[3]
        patch = min(PATCH, *size)
        patches = F.unfold(planes, patch, stride=patch)
        change = F.fold(edit(patches.mT).mT - patches, size, patch, stride=patch)
        return self.encode(spectrograms + change.view_as(spectrograms))

    def spectrograms(self, waveforms: Tensor) -> Tensor:
        """The front end, never in half precision."""
        with torch.autocast(waveforms.device.type, enabled=False):
            return torch.cat([self.front_end(part) for part in _parts(waveforms.float(), samples=200_000)])

    def forward(self, waveforms: Tensor, masks: Tensor | None = None, edit: PatchEdit | None = None) -> Encoded:
        """`masks` and `edit` apply only in training."""
        if self.training:
            spectrograms = self.spectrograms(waveforms)
            spectrograms = spectrograms if masks is None else masked(spectrograms, masks)
            return self.encode_edited(spectrograms, edit) if edit else self.encode(spectrograms)
        # BatchNorm no longer needs the whole batch.
        parts = [self.encode(self.spectrograms(part)) for part in _parts(waveforms, samples=1_600_000)]
        frames = [part.frames for part in parts if part.frames is not None]
        return Encoded(torch.cat([part.pooled for part in parts]), torch.cat(frames) if frames else None)


def masked(spectrograms: Tensor, masks: Tensor) -> Tensor:
    """SpecAugment: stretches of each of the last two axes become the clip's mean.

    `masks` is (batch, 2, 2 * stretches): for each axis, the fractions of it at which each stretch starts and stops.
    """
    planes, hidden = _planes(spectrograms), []
    for size, spans in zip(planes.shape[2:], masks[..., None].unbind(dim=1), strict=True):
        at = (torch.arange(size, device=planes.device) + 0.5) / size
        hidden.append(((spans[:, ::2] <= at) & (at < spans[:, 1::2])).any(dim=1))
    mean = planes.mean(dim=(2, 3), keepdim=True)
    return torch.where(hidden[0][:, None, :, None] | hidden[1][:, None, None], mean, planes).view_as(spectrograms)


def _planes(spectrograms: Tensor) -> Tensor:
    """(batch, channels, one axis, the other)"""
    require(spectrograms.dim() > 2, "this backbone has no spectrogram, which augment.mask, Patch-Mix and SG-SCL need.")
    return spectrograms.flatten(1, -3) if spectrograms.dim() > 3 else spectrograms[:, None]


def _parts(waveforms: Tensor, samples: int) -> tuple[Tensor, ...]:
    """A GPU is fastest on a whole batch. A CPU is on parts, whose buffers stay in its caches and are reused."""
    if waveforms.is_cuda or torch.compiler.is_compiling():
        return (waveforms,)
    return waveforms.split(max(samples // waveforms.shape[1], 1))


class TextEncoder(Encoder):
    """Takes the Tokens that its `tokeniser`, which is picklable, makes in the loader's workers."""

    tokeniser: Tokeniser
    is_frozen = False
    embedding_cache: dict[tuple[int, ...], Tensor] | None = None
    """A frozen encoder's output by token ids. A GPU has none: looking the ids up would wait for the device."""

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        raise NotImplementedError

    def freeze(self, *, use_cache: bool) -> None:
        """Keep the weights as they are and turn dropout off, so that a prompt always has the same embedding."""
        self.is_frozen = True
        self.embedding_cache = {} if use_cache else None
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and not self.is_frozen)

    def forward(self, tokens: Tokens) -> Tensor:
        if self.embedding_cache is None or torch.compiler.is_compiling():
            embeddings = self.encode(tokens.ids, tokens.mask)
        else:
            prompts = zip(tokens.ids, tokens.mask, strict=True)
            embeddings = torch.cat([self._encode_cached(ids[mask > 0]) for ids, mask in prompts])
        return embeddings.index_select(0, tokens.rows)

    def _encode_cached(self, ids: Tensor) -> Tensor:
        """Encode one prompt alone and in float32, so that the result does not depend on the batch that first has it."""
        assert self.embedding_cache is not None
        key = tuple(ids.tolist())
        if key not in self.embedding_cache:
            if len(self.embedding_cache) >= MAX_CACHED_PROMPTS:
                self.embedding_cache.clear()
            with torch.autocast("cpu", enabled=False):
                self.embedding_cache[key] = self.encode(ids[None], torch.ones_like(ids)[None]).clone()
        return self.embedding_cache[key]


def freeze_unused(encoder: AudioEncoder, samples: int) -> None:
    """Keep from training whatever the output does not depend on, since DDP would wait for its gradient."""
    was_training = encoder.training
    parameters = [parameter for parameter in encoder.parameters() if parameter.requires_grad]
    with torch.enable_grad():
        output = encoder.eval().encode(encoder.spectrograms(torch.zeros(2, samples)))
        require(
            isinstance(output, Encoded) and output.pooled.shape == (2, getattr(encoder, "width", 0)),
            f"{type(encoder).__name__}.encode must return an Encoded whose `pooled` is (batch, self.width).",
        )
        gradients = torch.autograd.grad(output.pooled.sum(), parameters, allow_unused=True) if parameters else ()
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.requires_grad_(gradient is not None)
    encoder.train(was_training)


def encoder_class(config: AudioConfig | TextConfig) -> type[Encoder]:
    if isinstance(config, AudioConfig) and config.is_custom:
        return import_class(config.backbone, AudioEncoder)
    table = AUDIO_BACKBONES if isinstance(config, AudioConfig) else TEXT_BACKBONES
    return pkgutil.resolve_name(f"rsc_dist.models.{table[str(config.backbone)].encoder}")


def load_pretrained(section: str, config: AudioConfig | TextConfig) -> Encoder:
    """Whatever a hub, a file or a misshapen tensor raises becomes a message that says what to fetch."""
    kind = encoder_class(config)
    if not config.weights:
        return kind.pretrained(config)
    try:
        return kind.pretrained(config)
    except Exception as error:
        cause = " ".join(str(error).split())[:300].rstrip(".")
        advice = kind.advice.format(section=section, name=config.weights if is_hub_name(config.weights) else "NAME")
        message = f"cannot load {section}.weights {config.weights}: {cause}."
        uses_hub = is_hub_name(config.weights) and not Path(config.weights).exists()
        if uses_hub and is_hub_outage(error, config.weights):
            raise StoreDown(f"{message}\nThe hub is unreachable. Run the same command later. {advice}") from None
        raise (StoreDown if isinstance(error, StoreDown) else UserError)(f"{message}\n{advice}") from None
