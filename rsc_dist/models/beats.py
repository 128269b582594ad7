"""BEATs, from the authors' checkpoint file, with fused attention and only torch's random numbers."""

import math
import re
from pathlib import Path
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from rsc_dist.models import kaldi
from rsc_dist.models.encoder import AudioEncoder, Encoded
from rsc_dist.models.weights import local_file
from rsc_dist.settings.models import AudioConfig

MEAN, DEVIATION = 15.41663, 6.55582

# What all released checkpoints have in common, and so all that is implemented.
_RELEASED = {
    "deep_norm": True,
    "layer_norm_first": False,
    "relative_position_embedding": True,
    "gru_rel_pos": True,
    "activation_fn": "gelu",
}
# The file's names for our parameters.
_RENAMED = {
    r"^encoder\.layers\.0\.self_attn\.relative_attention_bias": "distances",
    r"^encoder\.pos_conv\.0": "positions",
    r"^encoder\.layer_norm": "input_norm",
    r"^layer_norm": "patch_norm",
    r"^encoder\.|self_attn\.": "",
}


class Beats(AudioEncoder):
    time_is_last = False
    supports_cuda_graph = True
    advice = (
        "Download BEATs_iter3_plus_AS2M.pt (SHA-256 d43cbfad4d7b56381c061d7a24774f908d4d94c72961f6eb1d9090ff18cd8d34), "
        "then give its path or URL as --{section}.weights. If the link at "
        "https://github.com/microsoft/unilm/tree/master/beats is dead, use a recipe on AST, such as pcmcl-ast."
    )

    def __init__(self, config: AudioConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        cfg, self.scale, self.subtract_median = architecture, config.scale, config.mel.subtract_median
        patch, embedding, kernel = cfg["input_patch_size"], cfg["embed_dim"], cfg["conv_pos"]
        self.width = width = cfg["encoder_embed_dim"]
        self.bank = kaldi.KaldiBank(kaldi.POVEY, MEAN, DEVIATION)
        self.patch_embedding = nn.Conv2d(1, embedding, patch, patch, bias=cfg["conv_bias"])
        self.patch_norm = nn.LayerNorm(embedding)
        self.post_extract_proj = nn.Linear(embedding, width) if embedding != width else nn.Identity()
        positions = nn.Conv1d(width, width, kernel, padding=kernel // 2, groups=cfg["conv_pos_groups"])
        self.positions = nn.utils.parametrizations.weight_norm(positions, dim=2)
        self.input_norm = nn.LayerNorm(width)
        self.distances = nn.Embedding(cfg["num_buckets"], cfg["encoder_attention_heads"])
        self.layers = nn.ModuleList(_Layer(cfg) for _ in range(cfg["encoder_layers"]))

    @classmethod
    def pretrained(cls, config: AudioConfig) -> Self:
        with local_file(str(config.weights)) as path:
            checkpoint = _read(path / "BEATs_iter3_plus_AS2M.pt" if path.is_dir() else path)
        cfg = {key: value for key, value in checkpoint["cfg"].items() if isinstance(value, int | float | str)}
        if odd := [key for key, value in _RELEASED.items() if cfg.get(key) != value]:
            raise ValueError(f"its {odd[0]} is not that of the released BEATs models")
        state = {}
        for name, tensor in checkpoint["model"].items():
            for pattern, ours in _RENAMED.items():
                name = re.sub(pattern, ours, name)
            if not name.startswith("predictor.") and "relative_attention_bias" not in name:  # layer 0's again
                state[name] = tensor
        encoder = cls(config, cfg)
        encoder.load_state_dict(state)
        return encoder

    def front_end(self, waveforms: Tensor) -> Tensor:
        spectrograms = self.bank(waveforms * self.scale)
        return self.bank.less_median(spectrograms) if self.subtract_median else spectrograms

    def encode(self, spectrograms: Tensor) -> Encoded:
        """The mean over the tokens. A frame is the mean of the tokens of one moment."""
        cfg = self.architecture
        x = self.patch_norm(self.patch_embedding(spectrograms.unsqueeze(1)).flatten(2).mT)
        x = F.dropout(self.post_extract_proj(x), cfg["dropout_input"], self.training)
        x = x + F.gelu(self.positions(x.mT)[..., : x.shape[1]]).mT
        x = F.dropout(self.input_norm(x), cfg["dropout"], self.training)
        bias, decay = self._distance_bias(x.shape[1]), cfg.get("layer_wise_gradient_decay_ratio", 1)
        for layer in self.layers:
            if decay != 1:
                x = torch.lerp(x.detach(), x, decay)  # x itself, with a smaller gradient
            after = layer(x, bias)
            # A dropped layer is still run, so that every rank has a gradient for every parameter.
            drops = self.training and cfg["encoder_layerdrop"]
            x = torch.where(torch.rand((), device=x.device) < drops, x, after) if drops else after
        bands = kaldi.BINS // cfg["input_patch_size"]
        return Encoded(x.mean(dim=1), x.unflatten(1, (-1, bands)).mean(dim=2), x)

    def _distance_bias(self, tokens: int) -> Tensor:
        """(heads, tokens, tokens). Each direction has a bucket for each near distance, and wider ones beyond."""
        half = self.architecture["num_buckets"] // 2
        near, offsets = half // 2, torch.arange(1 - tokens, tokens, device=self.distances.weight.device)
        reach = (offsets.abs().clamp(min=near) / near).log() / math.log(self.architecture["max_distance"] / near)
        far = (near + (reach * (half - near)).long()).clamp(max=half - 1)
        by_offset = self.distances(torch.where(offsets.abs() < near, offsets.abs(), far) + half * (offsets > 0))
        return by_offset.T.unfold(1, tokens, 1).flip(1)


class _Layer(nn.Module):
    """A post-norm transformer layer with DeepNorm's scaled residuals, whose queries gate the distance bias."""

    def __init__(self, cfg: dict[str, Any]) -> None:
        super().__init__()
        width, inner = cfg["encoder_embed_dim"], cfg["encoder_ffn_embed_dim"]
        self.cfg, self.heads = cfg, cfg["encoder_attention_heads"]
        self.residual_scale = (2 * cfg["encoder_layers"]) ** 0.25
        self.q_proj, self.k_proj, self.v_proj, self.out_proj = (nn.Linear(width, width) for _ in range(4))
        self.grep_linear = nn.Linear(width // self.heads, 8)
        self.grep_a = nn.Parameter(torch.ones(1, self.heads, 1, 1))
        self.self_attn_layer_norm, self.final_layer_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.fc1, self.fc2 = nn.Linear(width, inner), nn.Linear(inner, width)

    def forward(self, x: Tensor, bias: Tensor) -> Tensor:
        """x is (batch, tokens, width)."""
        x = self.self_attn_layer_norm(self._add(x, self._attend(x, bias)))
        hidden = F.dropout(F.gelu(self.fc1(x)), self.cfg["activation_dropout"], self.training)
        return self.final_layer_norm(self._add(x, self.fc2(hidden)))

    def _add(self, x: Tensor, update: Tensor) -> Tensor:
        return torch.add(F.dropout(update, self.cfg["dropout"], self.training), x, alpha=self.residual_scale)

    def _attend(self, x: Tensor, bias: Tensor) -> Tensor:
        projections = self.q_proj, self.k_proj, self.v_proj
        q, k, v = (project(x).unflatten(-1, (self.heads, -1)).transpose(1, 2) for project in projections)
        first, second = self.grep_linear(q).unflatten(-1, (2, 4)).sum(dim=-1).sigmoid().chunk(2, dim=-1)
        gate = first * (second * self.grep_a - 1) + 2
        dropout = self.cfg["attention_dropout"] if self.training else 0.0
        attended = F.scaled_dot_product_attention(q, k, v, gate.to(q.dtype) * bias.to(q.dtype), dropout)
        return self.out_proj(attended.transpose(1, 2).flatten(2))


def _read(file: Path) -> dict[str, Any]:
    if not file.is_file():
        raise FileNotFoundError("there is no such file")
    try:
        checkpoint = torch.load(file, map_location="cpu", weights_only=True)
    except Exception:  # torch's own message invites loading it unsafely
        raise ValueError("it is not a torch file of plain tensors") from None
    if not (isinstance(checkpoint, dict) and {"cfg", "model"} <= checkpoint.keys()):
        raise ValueError("it does not have the cfg and model of a BEATs checkpoint")
    return checkpoint
