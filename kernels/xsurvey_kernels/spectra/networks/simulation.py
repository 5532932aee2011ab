"""Random spectra for training, made on the device."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from xsurvey_kernels.spectra.baseline import Gridded
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameters import NAMES, NORM
from xsurvey_kernels.spectra.networks.mlp import VELOCITY_FLOOR

CPU_PART = 16  # the most spectra whose table rows stay in a CPU's cache


class Examples(NamedTuple):
    spectra: Gridded
    truth: Float[Array, "batch 5"]  # coordinates, with `VELOCITY_FLOOR`
    components: Int[Array, " batch"] | None = None


# From a random key. A `jax.tree_util.Partial`, so that its tables are arguments of a kernel and not constants in it.
ExampleSampler = Callable[[Array], Examples]


class Simulator(NamedTuple):
    objective: Objective  # of one plasma, onto a network's cells
    area: Float[Array, " cell"]  # as `Gridded.area`, for one second
    velocity_floor: float

    def rates(self, values: Float[Array, "batch 5"]) -> Float[Array, "batch cell"]:
        return _in_parts(self.objective.count_rates, to_coordinates(values, self.velocity_floor))


def _in_parts(function: Callable[..., PyTree], *arrays: Array) -> PyTree:
    rows = len(arrays[0])
    size = max(n for n in range(1, CPU_PART + 1) if rows % n == 0) if jax.default_backend() == "cpu" else rows
    parts = [array.reshape(-1, size, *array.shape[1:]) for array in arrays]
    return jax.tree.map(lambda result: result.reshape(rows, *result.shape[2:]), lax.map(lambda a: function(*a), parts))


@jax.jit
def rates_and_information(
    simulator: Simulator, values: Float[Array, "batch 5"], seconds: Float[Array, "batch cell_or_1"]
) -> tuple[Float[Array, "batch cell"], Float[Array, "batch 5 5"]]:
    """The information is Fisher's, on the coordinates."""

    def part(coords: Array, seconds: Array) -> tuple[Array, Array]:
        # Spectra do not depend on each other's parameters, so one shift serves them all.
        slopes = jax.jacfwd(lambda shift: simulator.objective.count_rates(coords + shift[None]))(jnp.zeros(len(NAMES)))
        rates = slopes[..., NORM]
        relative = slopes / jnp.maximum(rates, 1e-30)[..., None]
        return rates, jnp.einsum("bci,bcj->bij", relative * (rates * seconds)[..., None], relative, precision="highest")

    return _in_parts(part, to_coordinates(values, simulator.velocity_floor), seconds)


def poisson(key: Array, mean: Array) -> Array:
    """Exact below a mean of 6 and right to the third moment above: far quicker than `jax.random.poisson`."""
    uniform = jax.random.uniform(key, mean.shape, minval=1e-7, maxval=1 - 1e-7)
    small = jnp.minimum(mean, 6)
    term = below = jnp.exp(-small)
    few = jnp.zeros_like(mean)
    for count in range(1, 20):
        few = few + (uniform > below).astype(float)
        term = term * small * (1 / count)
        below = below + term
    normal = jax.scipy.special.erfinv(2 * uniform - 1) * 2**0.5
    many = jnp.round(mean + jnp.sqrt(mean) * normal + (normal**2 - 1) / 6)
    return jnp.where(mean < 6, few, jnp.maximum(many, 0))


def from_prior(
    simulator: Simulator, bounds: Float[Array, "2 5"], exposure: Float[Array, "2"], key: Array, *, size: int
) -> Examples:
    """Uniform between the bounds; the norm and the exposure in their logarithms."""
    by_parameter, by_exposure, noise = jax.random.split(key, 3)
    shares = jax.random.uniform(by_parameter, (size, len(NAMES)))
    values = bounds[:1] + shares * (bounds[1:] - bounds[:1])
    values = values.at[:, NORM].set(in_log(shares[:, NORM], *bounds[:, NORM]))
    seconds = in_log(jax.random.uniform(by_exposure, (size, 1)), *exposure)
    spectra = Gridded(poisson(noise, simulator.rates(values) * seconds), simulator.area[None] * seconds)
    return Examples(spectra, to_coordinates(values, VELOCITY_FLOOR))


def in_log(share: Array, low: Array | float, high: Array | float) -> Array:
    return low * (high / low) ** share
