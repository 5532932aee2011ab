"""Event files: their columns, screening, channels and exposure."""
