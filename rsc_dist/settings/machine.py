"""The mark of a setting that suits a run to its machine and does not define the result."""

MACHINE = {"machine": True}
"""Metadata for a dataclass field."""
