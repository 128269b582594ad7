"""Readers that turn the files of a corpus into recordings with labelled cycles."""
