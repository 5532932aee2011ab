"""Simulated frames, with their truth."""
