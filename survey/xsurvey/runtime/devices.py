"""JAX settings, which do not travel from the driver to workers."""

import math
from functools import cache

from xsurvey.runtime.cache import cache_folder, keep_compiled_kernels
from xsurvey.runtime.compiling import watch_compilations


def batch_size(on_cpu: int, bytes_each: int) -> int:
    """`on_cpu`, or on an accelerator the largest power of two for which two batches fit in its memory."""
    import jax

    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)
    return 2 ** int(math.log2(max(limit / (2 * bytes_each), 1))) if limit else on_cpu


@cache
def use_compilation_cache() -> None:
    """Keep compiled kernels between runs, unless the user has set up a cache of their own."""
    import jax

    watch_compilations()
    if jax.config.jax_compilation_cache_dir is None and (folder := cache_folder("kernels")):  # type: ignore[attr-defined]
        keep_compiled_kernels(folder)
