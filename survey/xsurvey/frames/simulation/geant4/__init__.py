"""Particle libraries, from protons transported through a mass model."""
