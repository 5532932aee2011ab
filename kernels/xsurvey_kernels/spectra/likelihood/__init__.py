"""From photons to counts, and the C-statistic with its derivatives."""
