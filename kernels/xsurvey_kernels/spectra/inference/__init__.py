"""Local minimisation and covariances, for any objective."""
