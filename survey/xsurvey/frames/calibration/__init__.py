"""Measures a camera from frames of an X-ray line."""
