"""JAX settings, which do not travel from the driver to workers."""

from functools import cache

from xsurvey.runtime.cache import cache_folder


@cache
def use_compilation_cache() -> None:
    """Keep compiled kernels between runs, unless the user has set up a cache of their own."""
    import jax

    if jax.config.jax_compilation_cache_dir is None and (folder := cache_folder("kernels")):  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.02)
