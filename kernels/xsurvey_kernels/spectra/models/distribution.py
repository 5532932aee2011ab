"""A plasma with a Gaussian distribution of emission measure: denser weights along a `PlasmaTable`'s temperatures.

Its coordinates are a plasma's, and then the logarithm of the spread. As in XSPEC's gadem, the distribution is
exp(-((T - mean) / spread)^2), summed in 21 steps over six spreads, from three below the mean or else from 0.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.models import plasma
from xsurvey_kernels.spectra.models.parameters import KT
from xsurvey_kernels.spectra.models.plasma import spectra as spectra
from xsurvey_kernels.spectra.models.plasma import weighted_derivatives as weighted_derivatives

STEPS, SPREADS = 21, 3.0
# From the sum and its slopes along the mean and the spread to `Mixture.by_kt`; second derivatives are left out.
BY_KT = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 0], [0, 0, 1], [0, 0, 0]], np.float32)


def kinks(table: plasma.PlasmaTable) -> dict[int, Array]:
    """The many steps smooth the nodes over."""
    return {}


def node_weights(nodes: Float[Array, " kT"], logs: Float[Array, " 2"]) -> Float[Array, " kT"]:
    mean, spread = jnp.exp(logs)
    edges = jnp.maximum(mean - SPREADS * spread, 0) + spread * np.linspace(0, 2 * SPREADS, STEPS + 1, dtype="f4")
    shares, kt = jnp.diff(erf((edges - mean) / spread)) / 2, (edges[1:] + edges[:-1]) / 2
    past = jnp.clip((kt[:, None] - nodes[None, :-1]) / jnp.diff(nodes)[None], 0, 1)
    hats = -jnp.diff(past, axis=1, prepend=1.0, append=0.0)
    return jnp.sum(hats * jnp.where((kt >= nodes[0]) & (kt <= nodes[-1]), shares, 0)[:, None], axis=0)


def mixture(table: plasma.PlasmaTable, cells: int, coords: Float[Array, " n"]) -> plasma.Mixture:
    logs = coords[np.array([KT, -1])]
    slopes = jax.jacfwd(node_weights, 1)(table.temperatures, logs)
    weights = jnp.vstack([node_weights(table.temperatures, logs), slopes.T])
    summed = table._replace(emission=jnp.tensordot(weights, table.emission, 1, precision="highest"))
    return plasma.around(summed, cells, coords[:-1], jnp.zeros((), int), jnp.asarray(BY_KT))
