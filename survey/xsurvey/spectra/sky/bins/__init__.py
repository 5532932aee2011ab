"""Chooses the bins, and gives each its area and response."""
