"""Lists of runs: from a file, run here or as a Kubernetes Job, and reported together."""
