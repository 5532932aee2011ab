"""Parameters, and the photons that a model emits with their derivatives."""
