"""Runs a method over an observation, and measures the X-rays that it loses."""
