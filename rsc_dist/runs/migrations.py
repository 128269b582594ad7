"""Bringing the tensors of earlier formats up to date."""

from torch import Tensor

_RENAMED_IN_2 = {
    "head.": "method.head.",
    "card.head.": "method.direct_head.",
    "card.": "method.",
    "matching.": "objectives.matching.",
}


def upgrade_tensors(tensors: dict[str, Tensor], stored_format: int, audio_width: int) -> dict[str, Tensor]:
    """A model's weights, or Adam's moments of them, from a model or a checkpoint."""
    if stored_format >= 2:
        return tensors
    upgraded = {}
    for name, tensor in tensors.items():
        if name.startswith("matching.head.weight"):  # which also had columns for the prompt, and zeros to read there
            tensor = tensor[:, -audio_width:].contiguous()
        old = next((prefix for prefix in _RENAMED_IN_2 if name.startswith(prefix)), "")
        upgraded[_RENAMED_IN_2.get(old, "") + name.removeprefix(old)] = tensor
    return upgraded
