"""Finished stores as pages, figures and FITS files."""
