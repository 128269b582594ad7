"""The typed settings of a run, and recipes. Free of torch, so that a mistake is reported at once."""
