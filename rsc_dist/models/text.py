"""BERT-like text encoders: Clinical TinyBERT, MiniLM and their kin."""

from typing import Any, Self

from torch import Tensor
from transformers import AutoModel

from rsc_dist.models import hub
from rsc_dist.models.encoder import TextEncoder
from rsc_dist.settings.models import TextConfig

PLAIN_ATTENTION = ("bert", "distilbert", "electra", "roberta", "xlm-roberta")
"""The kinds of model that are known to take an `attention_bias`."""


def attention_bias(mask: Tensor) -> Tensor:
    """(prompts, tokens) -> (prompts, 1, 1, tokens): 0, or minus infinity at padding.

    Given the mask itself, transformers would wait for the device to learn whether there is any padding.
    """
    return mask[:, None, None].float().log()


class FirstTokenEncoder(TextEncoder):
    """The output at the first token."""

    def __init__(self, config: TextConfig, architecture: dict[str, Any]) -> None:
        super().__init__(config, architecture)
        self.net = hub.build(AutoModel.from_config, architecture["model"])
        self.net.pooler = None
        self.width = self.net.config.hidden_size
        self.supports_cuda_graph = self.net.config.model_type in PLAIN_ATTENTION
        self.tokeniser = hub.SavedTokeniser(architecture["tokeniser"], self.net.config.pad_token_id or 0)

    @classmethod
    def pretrained(cls, config: TextConfig) -> Self:
        net = hub.load(AutoModel, str(config.weights))
        net.pooler = None
        tokeniser = hub.tokeniser_json(str(config.weights), net.config.vocab_size)
        encoder = cls(config, {"model": hub.describe(net.config), "tokeniser": tokeniser})
        encoder.net.load_state_dict(net.state_dict())
        return encoder

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return self.token_outputs(ids, mask)[:, 0]

    def token_outputs(self, ids: Tensor, mask: Tensor) -> Tensor:
        mask = attention_bias(mask) if self.net.config.model_type in PLAIN_ATTENTION else mask
        return self.net(input_ids=ids, attention_mask=mask).last_hidden_state


class SentenceEncoder(FirstTokenEncoder):
    """The mean over the tokens, as sentence-transformers' models were trained to be read."""

    def encode(self, ids: Tensor, mask: Tensor) -> Tensor:
        return (self.token_outputs(ids, mask) * mask[..., None]).sum(dim=1) / mask.sum(dim=1, keepdim=True)
