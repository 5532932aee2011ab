"""What xsurvey writes: Zarr stores, weights and their provenance."""
