"""Objectives: heads, losses and decision rules."""
