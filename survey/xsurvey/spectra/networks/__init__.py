"""Training and evaluating the networks, and the weights that ship."""
