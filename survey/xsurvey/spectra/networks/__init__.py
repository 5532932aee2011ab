"""The networks that guess, and their weights."""
