"""The words that people use for lung sounds, as our labels."""

import re
from functools import lru_cache

from shards.cycles import ABNORMAL, LABELS, POOR_QUALITY

SOUNDS = {"rhonchi": "wheeze", "stridor": "wheeze", "wheezing": "wheeze", "wheezes": "wheeze", "crackles": "crackle"}
BREATH_PHASES = ("i", "e")
"""HF_Lung's inhalation and exhalation. It has no normal label: a healthy recording has only these."""


def plain(text: str) -> str:
    """In lower case, with single spaces."""
    return " ".join(text.lower().split())


@lru_cache(maxsize=4096)
def recognise(text: str) -> str | None:
    """One of LABELS, ABNORMAL or POOR_QUALITY, or None if the words are not clearly one of them."""
    if "?" in text:
        return None
    words = re.findall(r"[^\W_]+", re.sub(r"\b(fine|coarse|and)\b", "", text.lower().replace("_", " ")))
    if " ".join(words) in (ABNORMAL, POOR_QUALITY):
        return " ".join(words)
    found = {SOUNDS.get(word, word) for word in words}
    if found == {"crackle", "wheeze"}:
        return "both"
    return found.pop() if len(found) == 1 and found <= set(LABELS) else None


def can_coincide(label: str | None, other: str | None) -> bool:
    """Return whether two rows may give these labels to one span: they are equal, or both are abnormal sounds."""
    return label == other or {label, other} <= {*LABELS[1:], ABNORMAL}


def of_flags(crackle: bool, wheeze: bool) -> str:
    return LABELS[crackle + 2 * wheeze]
