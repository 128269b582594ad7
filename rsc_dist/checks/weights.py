"""Random weights in place of the pretrained ones that the shipped recipes name, so that no network is needed."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import timm
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from rsc_dist.models.beats import Beats
from rsc_dist.settings.config import Config
from rsc_dist.settings.models import AudioConfig, TextConfig
from shards import store

BERTS = {
    "nlpie/tiny-clinicalbert": {"hidden_size": 312, "num_hidden_layers": 4, "intermediate_size": 1200},
    "sentence-transformers/all-MiniLM-L6-v2": {"hidden_size": 384, "num_hidden_layers": 6, "intermediate_size": 1536},
}
BEATS = {
    "input_patch_size": 16,
    "embed_dim": 512,
    "conv_bias": False,
    "conv_pos": 128,
    "conv_pos_groups": 16,
    "encoder_layers": 12,
    "encoder_embed_dim": 768,
    "encoder_ffn_embed_dim": 3072,
    "encoder_attention_heads": 12,
    "encoder_layerdrop": 0.05,
    "activation_fn": "gelu",
    "layer_norm_first": False,
    "deep_norm": True,
    "relative_position_embedding": True,
    "gru_rel_pos": True,
    "num_buckets": 320,
    "max_distance": 800,
    "dropout": 0.1,
    "dropout_input": 0.1,
    "attention_dropout": 0.1,
    "activation_dropout": 0.0,
}
NARROW: dict[str, Any] = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 48}


@dataclass(frozen=True)
class RandomWeights:
    folder: Path
    narrow: bool
    """Transformers of a few units, for a CPU. timm's models keep their size."""

    def overrides(self, config: Config) -> dict[str, str]:
        """The settings that put them in place. Each model is written when it is first asked for."""
        return {f"{name}.weights": str(self._path(one)) for name, one in config.encoders.items() if one.weights}

    def _path(self, section: AudioConfig | TextConfig) -> Path:
        name = str(section.weights)
        if not (path := self.folder / name).exists():
            (draft := self.folder / "draft" / name).mkdir(parents=True, exist_ok=True)
            transformers.logging.disable_progress_bar()
            torch.manual_seed(0)
            _WRITERS[str(section.backbone)](draft, name, self.narrow)
            path.parent.mkdir(exist_ok=True)
            draft.rename(path)
        return path


def _clap(folder: Path, name: str, narrow: bool) -> None:
    audio = {"patch_embeds_hidden_size": 8, "hidden_size": 64, "depths": [1] * 4, "num_attention_heads": [1] * 4}
    sizes: dict[str, Any] = {"text_config": NARROW, "audio_config": audio, "projection_dim": 16} if narrow else {}
    transformers.ClapModel(transformers.ClapConfig(**sizes)).save_pretrained(folder)
    _tokeniser(folder)


def _bert(folder: Path, name: str, narrow: bool) -> None:
    sizes: dict[str, Any] = NARROW if narrow else BERTS[name]
    transformers.BertModel(transformers.BertConfig(**sizes)).save_pretrained(folder)
    _tokeniser(folder)


def _ast(folder: Path, name: str, narrow: bool) -> None:
    transformers.ASTModel(transformers.ASTConfig(**(NARROW if narrow else {}))).save_pretrained(folder)


def _beats(folder: Path, name: str, narrow: bool) -> None:
    cfg = BEATS | ({"encoder_embed_dim": 48, "encoder_ffn_embed_dim": 48, "encoder_layers": 1} if narrow else {})
    torch.save({"cfg": cfg, "model": Beats(AudioConfig(), cfg).state_dict()}, folder / name)


def _timm(folder: Path, name: str, narrow: bool) -> None:
    architecture = name.removeprefix("timm/").partition(".")[0]
    save_file(timm.create_model(architecture).state_dict(), folder / "model.safetensors")
    store.write_json(str(folder / "config.json"), {"architecture": architecture})


def _tokeniser(folder: Path) -> None:
    """A token a word, which gives the prompts about their real length."""
    words = ["[PAD]", "<pad>", "[UNK]", "adult", "pediatric", "male", "female", "left", "right"]
    tokeniser = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, unk_token="[UNK]"))
    tokeniser.pre_tokenizer = pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokeniser).save_pretrained(folder)


_WRITERS = {
    "clap": _clap,
    "bert": _bert,
    "sentence": _bert,
    "ast": _ast,
    "beats": _beats,
    "timm": _timm,
    "resnet14": _timm,
    "resnet18": _timm,
}
