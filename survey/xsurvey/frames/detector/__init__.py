"""The sensor, its pixels, and the events and tracks that they make."""
