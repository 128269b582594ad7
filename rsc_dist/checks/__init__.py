"""What `rsc check` runs to test a machine, on synthetic sounds and random weights."""
