"""The networks that guess, and their training."""
