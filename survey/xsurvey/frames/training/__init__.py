"""Trains the learned methods, and compares them."""
