"""Bins that the user draws: regions in the forms of DS9, CIAO and SAS, and lists of detector pixels."""

from xsurvey.spectra.sky.regions.bins import read_regions, region_bins

__all__ = ["read_regions", "region_bins"]
