"""The plasma model, its fitter and the networks that start it."""
