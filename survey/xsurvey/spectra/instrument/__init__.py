"""What a response does to photons: channels, grids, and the tiles that kernels fold."""
