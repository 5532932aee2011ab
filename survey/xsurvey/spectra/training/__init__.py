"""Trains and evaluates the networks that guess."""
