"""From a finished map back to its spectra and models."""
