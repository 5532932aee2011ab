"""Finds each spectrum's global minimum and its intervals."""
