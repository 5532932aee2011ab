"""The methods that score events, and their shipped weights."""
