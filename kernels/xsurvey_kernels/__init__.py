"""JAX and Flax kernels: arrays in, arrays out."""
