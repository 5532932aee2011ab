"""Event reconstruction, and the networks that score events."""
