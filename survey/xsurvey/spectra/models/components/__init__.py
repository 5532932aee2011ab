"""The built-in components, one kind to a file."""
