"""A model folded through an instrument: its counts, and all that a minimiser needs to know of its C-statistic."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.background import best_level
from xsurvey_kernels.spectra.likelihood.cstat import MIN_COUNTS, LogSlopes, cstat, curvature, in_blocks
from xsurvey_kernels.spectra.likelihood.dataset import Dataset, ExpectedCounts
from xsurvey_kernels.spectra.likelihood.folding import Banded
from xsurvey_kernels.spectra.likelihood.goodness import goodness
from xsurvey_kernels.spectra.models import compose
from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameter_map import ParameterMap
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, REDSHIFT, VELOCITY, Role

MIN_RATE = 1e-25
SHIFT_TRUST = 3.0  # line widths

Coords = Float[Array, "batch n"]
Bounds = Float[Array, "batch 2 n"]


class QuadraticModel(NamedTuple):
    """Derivatives are those of cstat / 2. Where one norm scales all counts, `coords` has the best inside its bounds."""

    coords: Coords
    cstat: Float[Array, " batch"]
    score: Float[Array, "batch n"]  # minus the gradient
    fisher: Float[Array, "batch n n"]  # the curvature expected if the model is true
    hessian: Float[Array, "batch n n"]  # the curvature observed
    goodness: Float[Array, " batch"]


class Objective(NamedTuple):
    source: compose.SourceModel
    folding: Banded  # ARF and RMF: from the source's cells to counts/s in channels
    # With these the quadratic model has the observed Hessian and a goodness, yet folds only two vectors.
    transposed: Banded | None = None
    binned: Banded | None = None  # onto the channels' `block_sums`, which are fine enough for products of slopes

    @property
    def parameter_map(self) -> ParameterMap:
        return self.source.parameter_map

    def count_rates(self, coords: Coords) -> Float[Array, "batch channel"]:
        unit, spectra = jax.vmap(partial(compose.photons, self.source))(coords)
        return jnp.maximum(self.folding(spectra), 0) * unit[:, None]

    def flat_rates(self, coords: Float[Array, " n"]) -> Float[Array, " channel"]:
        """For one photon/cm^2/s per unit ln E, behind the absorption that covers the whole model."""
        return self.folding(compose.transmission(self.source, coords))

    def expected_counts(self, data: Dataset, coords: Coords) -> ExpectedCounts:
        unit, spectra = jax.vmap(partial(compose.photons, self.source))(coords)
        rates = self.folding(spectra if data.area is None else spectra * data.area)
        return self._with_background(data, coords, rates * data.exposure * unit[:, None])

    def quadratic(self, data: Dataset, coords: Coords, bounds: Bounds) -> QuadraticModel:
        emission = jax.vmap(partial(compose.emit, self.source))(coords, data.area)
        row, size = self.source.total_row, coords.shape[1]
        slopes = self.folding(emission.slopes) if self.binned is None else self.binned(emission.slopes)
        rates = slopes[:, row] if self.binned is None else self.folding(emission.slopes[:, row])
        coords, unit = (
            self._best_norm(data, coords, bounds, rates) if self.solves_norm(data) else (coords, emission.unit)
        )
        scale = data.exposure * unit[:, None]
        expected = self._with_background(data, coords, rates * scale)
        statistic = cstat(data, expected)
        if self.transposed is None or self.binned is None:  # Fisher scoring
            rows, factor = log_slopes = self._log_slopes(slopes, data, expected)
            fisher = curvature(log_slopes, data, expected, is_observed=False)[:, :size, :size]
            score = jnp.sum(rows * ((data.counts - expected.total) * factor)[:, None], axis=2)[:, :size]
            return QuadraticModel(coords, statistic, score, fisher, fisher, jnp.zeros(len(coords)))

        excess = jnp.where(expected.total > MIN_COUNTS, (data.counts - expected.total) / expected.total, 0)
        weights = self.transposed(excess * scale)
        score, bend = jax.vmap(partial(compose.weighted_derivatives, self.source))(emission, weights)
        if (index := self.parameter_map.background_scale) is not None and data.background:
            score = score.at[:, index].set(jnp.sum(excess * data.background.level, axis=1))
        data, expected = in_blocks(data, expected, self.binned.outputs)
        curved = partial(curvature, self._log_slopes(slopes, data, expected), data, expected)
        fisher, observed = (curved(is_observed=each)[:, :size, :size] for each in (False, True))
        return QuadraticModel(coords, statistic, score, fisher, observed - bend, goodness(data.counts, expected.total))

    def solves_norm(self, data: Dataset) -> bool:
        return self.parameter_map.has_one_norm and data.background is None

    def trust_radii(self, point: QuadraticModel, solves_norm: bool) -> Float[Array, " n"]:
        """How far each coordinate of one fit can move before the model is far from linear in it."""
        structure, information = self.parameter_map, jnp.diag(point.fisher)
        widths = dict(structure.plasmas[:, [REDSHIFT, VELOCITY]].tolist())

        def radius(index: int, role: Role, trust: float | None) -> Array | float:
            if role is Role.NORM and solves_norm:
                return jnp.inf
            if index in widths:
                return SHIFT_TRUST * line_width(point.coords[widths[index]])
            own_size = point.coords[index] if role in (Role.ABUNDANCE, Role.AMPLITUDE, Role.COLUMN) else 0
            return own_size + (trust or 0.5 * jnp.sqrt((information[structure.norm] + 1) / (information[index] + 1e-6)))

        return jnp.array([radius(n, each.role, each.trust) for n, each in enumerate(structure.parameters)])

    def kinks(self) -> dict[int, Float[Array, " node"]]:
        """By coordinate, the nodes of its table, at which the slope jumps."""
        return {
            term.slots[own]: nodes
            for term in self.parameter_map.expression.terms
            for own, nodes in term.component.kinks(self.source.tables[term.number]).items()
            if term.slots[own] < len(self.parameter_map.parameters)
        }

    def tolerance_factor(self, point: QuadraticModel) -> Array | float:
        """A lone plasma's strong lines make cstat so quadratic that a last, unchecked step may be a long one."""
        if not self.parameter_map.is_one_plasma:
            return 1.0
        abundance = self.parameter_map.plasmas[0, ABUNDANCE]
        return jnp.clip(point.coords[abundance] ** 2 * point.fisher[abundance, abundance] / 10, 1, 400)

    def _best_norm(self, data: Dataset, coords: Coords, bounds: Bounds, rates: Array) -> tuple[Coords, Array]:
        norm, total = self.parameter_map.norm, jnp.maximum(jnp.sum(rates * data.exposure, axis=1), MIN_RATE)
        log_norm = jnp.clip(jnp.log(data.counts.sum(axis=1) / total), bounds[:, 0, norm], bounds[:, 1, norm])
        return coords.at[:, norm].set(log_norm), jnp.exp(log_norm)

    def _with_background(self, data: Dataset, coords: Coords, counts: Array) -> ExpectedCounts:
        counts, background, index = (
            jnp.maximum(counts, MIN_COUNTS),
            data.background,
            self.parameter_map.background_scale,
        )
        if background is None:
            return ExpectedCounts(counts)
        if background.scale is None:
            template = background.level if index is None else background.level * coords[:, index, None]
            return ExpectedCounts(counts + template, template)
        level = best_level(background, data.counts, counts)
        return ExpectedCounts(counts + level * background.scale, level * background.scale, level)

    def _log_slopes(self, slopes: Array, data: Dataset, expected: ExpectedCounts) -> LogSlopes:
        rate, total = slopes[:, self.source.total_row], jnp.maximum(expected.total, MIN_COUNTS)
        factor = jnp.where(rate > 1e-14, 1 / rate, 0)  # its square must fit in float32
        if expected.background is not None:
            factor *= 1 - expected.background / total
        if (index := self.parameter_map.background_scale) is None or data.background is None:
            return LogSlopes(slopes, factor)
        return LogSlopes(
            (slopes * factor[:, None]).at[:, index].set(data.background.level / total), jnp.ones_like(factor)
        )
