"""The folder of a run, and its saved model."""
