"""Partitions, workers and the runner that joins them."""
