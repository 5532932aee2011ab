"""Simulated spectra with their truth."""
