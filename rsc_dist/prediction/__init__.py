"""Saved models applied to new recordings."""
