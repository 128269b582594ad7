"""Breathing cycles as WebDataset shards: corpus readers, the format, the store and the cache."""
