"""The training loop, its processes and its run folder."""
