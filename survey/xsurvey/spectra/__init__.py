"""From spectra to maps of plasma parameters."""
