"""Models and tokenisers of transformers: loading the originals, and building them again from JSON."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from accelerate.utils import patch_environment
from tokenizers import Tokenizer
from transformers.initialization import no_init_weights

from rsc_dist.models.encoder import MOST_TOKENS

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()

_UNUSED = ("pooler.", "masked_spec_embed")
"""Tensors that a checkpoint may lack."""


def read_config(weights: str) -> Any:
    return transformers.AutoConfig.from_pretrained(locate(weights), trust_remote_code=False)


def load(kind: Any, weights: str) -> Any:
    """A pretrained model. transformers would give a missing or misshapen tensor a random start."""
    options = {"output_loading_info": True, "ignore_mismatched_sizes": True, "trust_remote_code": False}
    source, config = locate(weights), read_config(weights)
    if kind is not transformers.AutoModel and not isinstance(config, kind.config_class):
        raise ValueError(f"it is a {config.model_type} model, not {kind.config_class.model_type}")
    # Where the hub has only a .bin, transformers would ask a web service to convert it, in a thread that delays exit.
    with patch_environment(DISABLE_SAFETENSORS_CONVERSION="true"):
        net, report = kind.from_pretrained(source, config=_config(describe(config)), dtype=torch.float32, **options)
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith(_UNUSED)):
        raise ValueError(f"it lacks {missing[0]}")
    if misshapen := sorted(report["mismatched_keys"]):
        raise ValueError(f"{misshapen[0][0]} does not have the shape that config.json implies")
    return net


def describe(config: Any) -> dict[str, Any]:
    return _plain(config.to_dict())


def build(make: Any, described: dict[str, Any]) -> Any:
    """`make(config)`, with weights that are yet to be loaded."""
    with no_init_weights():
        return make(_config(described))


def tokeniser_json(weights: str, vocabulary: int) -> str:
    tokeniser = transformers.AutoTokenizer.from_pretrained(locate(weights), trust_remote_code=False)
    if len(tokeniser) <= len(tokeniser.all_special_ids):  # what transformers makes of a folder with no vocabulary
        raise ValueError("it has no tokenizer files")
    if len(tokeniser) > vocabulary:
        raise ValueError("its tokenizer belongs to another model")
    return tokeniser.backend_tokenizer.to_str()


class SavedTokeniser:
    """A tokenizers pipeline, from its JSON. Pads to the longest prompt of the batch."""

    def __init__(self, saved: str, padding: int) -> None:
        self.pipeline = Tokenizer.from_str(saved)
        self.pipeline.no_padding()
        self.pipeline.enable_truncation(MOST_TOKENS)
        self.padding = padding

    def __call__(self, prompts: Sequence[str]) -> tuple[torch.Tensor, torch.Tensor]:
        rows = [torch.tensor(self.pipeline.encode(prompt).ids) for prompt in prompts]
        ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1)
        return ids.where(ids >= 0, self.padding), (ids >= 0).long()


def locate(weights: str) -> str:
    """A hub name or a folder. A weights file stands for its folder, which has its config."""
    path = Path(weights).expanduser()
    if path.is_file() and path.name not in ("model.safetensors", "pytorch_model.bin"):
        raise ValueError("a file must be the model.safetensors or pytorch_model.bin beside a config.json")
    if not path.exists() and weights.startswith(("/", ".", "~")):
        raise ValueError("there is no such folder")
    return str(path.parent if path.is_file() else path) if path.exists() else weights


def _config(described: dict[str, Any]) -> Any:
    return transformers.AutoConfig.for_model(**_plain(described))


def _plain(settings: dict[str, Any]) -> dict[str, Any]:
    """Without the keys that make transformers fetch and run code, and those that say nothing of the encoder."""
    left_out = ("auto_map", "quantization_config", "id2label", "label2id", "dtype", "torch_dtype")
    return {
        key: _plain(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if key not in left_out and not key.startswith("_") and "implementation" not in key
    }
