"""The photons from the sky, and their derivatives: plasmas and a nucleus, behind absorption."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.models import plasma
from xsurvey_kernels.spectra.models.parameters import NORM, NUCLEUS, Layout


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Extras:
    """What a model with more than five parameters needs on its table's grid."""

    layout: Layout = field(default=Layout(), metadata={"static": True})
    # Arrays by cell, or None where the layout has no use for them.
    depth: Any = None  # optical, for a column of 1e22 cm^-2
    log_energy: Any = None
    nucleus_depth: Any = None
    iron_line: Any = None  # of one photon/cm^2/s
    folded_nh: Any = None  # the column that the folding already holds


class Emission(NamedTuple):
    """Of one spectrum, in units of `unit`, which keeps float32 in range."""

    unit: Float[Array, ""]
    slopes: Float[Array, "row cell"]  # along each coordinate; with several norms, then the spectrum itself
    mixtures: list[plasma.Mixture]
    shares: list[Array | float]  # of each plasma
    through: Float[Array, " cell"] | None


def total_row(layout: Layout) -> int:
    return NORM if layout.has_one_norm else len(layout.names)


def emit(table: plasma.PlasmaTable, extras: Extras, cells: int, at: Array, area: Array | None) -> Emission:
    """`area` is the spectrum's effective area over the folding's."""
    layout = extras.layout
    mixtures = [plasma.mixture(table, cells, at[own]) for own in layout.plasmas]
    norms = jnp.exp(at[layout.plasmas[:, NORM]])
    unit = norms.sum() + (at[layout["powerlaw_norm"]] if "powerlaw_norm" in layout else 0)
    shares: list[Array | float] = [1.0] if layout.has_one_norm else list(norms / unit)
    if len(layout.names) == layout.plasmas.shape[1]:
        slopes = plasma.spectra(mixtures[0])
    else:
        slopes = _joined(
            extras, at, unit, [share * plasma.spectra(mix) for share, mix in zip(shares, mixtures, strict=True)]
        )
    if "nh" in layout:
        absorbed = jnp.exp(jnp.minimum((extras.folded_nh - at[layout["nh"]]) * extras.depth, 40))
        area = absorbed if area is None else area * absorbed
    return Emission(unit, slopes if area is None else slopes * area[None], mixtures, shares, area)


def _joined(extras: Extras, at: Array, unit: Array, plasmas: list[Array]) -> Float[Array, "row cell"]:
    layout, total = extras.layout, sum(slopes[NORM] for slopes in plasmas)
    rows = {name: jnp.zeros_like(total) for name in layout.names}
    for own, slopes in zip(layout.plasmas, plasmas, strict=True):
        for coordinate, slope in zip(own, slopes, strict=True):
            rows[layout.names[coordinate]] += slope
    if "powerlaw_norm" in layout:
        index, norm, line_norm, column = (at[layout[name]] for name in NUCLEUS)
        shape = jnp.exp((1 - index) * extras.log_energy - column * extras.nucleus_depth) / unit
        line = extras.iron_line / unit
        by_name = (-extras.log_energy * norm * shape, shape, line, -extras.nucleus_depth * norm * shape)
        rows.update(zip(NUCLEUS, by_name, strict=True))
        total += norm * shape + line_norm * line
    if "nh" in layout:
        rows["nh"] = -total * extras.depth
    return jnp.stack([*rows.values()] if layout.has_one_norm else [*rows.values(), total])


def weighted_derivatives(layout: Layout, emission: Emission, weights: Float[Array, " cell"]) -> tuple[Array, Array]:
    """Gradient and Hessian of the spectrum's weighted sum.

    Only the plasmas' own second derivatives count: the rest are smooth, so residuals all but cancel in them.
    """
    size, inner = len(layout.names), weights if emission.through is None else weights * emission.through
    gradient, hessian = jnp.zeros(size), jnp.zeros((size, size))
    for own, share, mix in zip(layout.plasmas, emission.shares, emission.mixtures, strict=True):
        slope, bend = plasma.weighted_derivatives(mix, inner)
        if len(own) == size:
            return slope, bend
        gradient, hessian = gradient.at[own].add(share * slope), hessian.at[np.ix_(own, own)].add(share * bend)
    others = np.setdiff1d(np.arange(size), layout.plasmas)
    return gradient.at[others].set(jnp.sum(emission.slopes[others] * weights[None], axis=1)), hessian
