"""From stacks of spectra to values, errors and a status."""
