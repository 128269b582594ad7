"""Train, score and apply respiratory sound classifiers."""

__version__ = "0.2.0"
