"""Spectra and their backgrounds, as files hold them."""
