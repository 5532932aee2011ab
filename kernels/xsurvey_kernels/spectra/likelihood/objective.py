"""A model folded through an instrument: its counts, and all that a minimiser needs to know of its C-statistic."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from xsurvey_kernels.spectra.likelihood.background import best_level
from xsurvey_kernels.spectra.likelihood.cstat import MIN_COUNTS, LogSlopes, cstat, curvature, in_blocks
from xsurvey_kernels.spectra.likelihood.dataset import Dataset, ExpectedCounts
from xsurvey_kernels.spectra.likelihood.folding import Banded, block_sums
from xsurvey_kernels.spectra.likelihood.goodness import goodness
from xsurvey_kernels.spectra.models import compose
from xsurvey_kernels.spectra.models.coordinates import line_width
from xsurvey_kernels.spectra.models.parameter_map import ParameterMap
from xsurvey_kernels.spectra.models.parameters import ABUNDANCE, REDSHIFT, VELOCITY, Role

MIN_RATE = 1e-25
SHIFT_TRUST, LINE_TRUST = 3.0, 1.5  # line widths
MAX_LEAST_TRUST = 0.01  # a line may always move by its error, up to this in keV or redshift
PROPORTIONAL = (Role.ABUNDANCE, Role.AMPLITUDE, Role.COLUMN, Role.DEPTH)  # which may always double, or vanish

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


class FoldedBackground(NamedTuple):
    """A background's model. The `level` of a dataset's background is then the factor on its count rates."""

    source: compose.SourceModel
    folding: Banded  # without the ARF

    def rates(self, coords: Coords, has_slopes: bool = False) -> Float[Array, "batch row channel"]:
        return self.folding(jax.vmap(partial(compose.background_rows, self.source, has_slopes=has_slopes))(coords))


class _Template(NamedTuple):
    """A background that has no spectrum of its own."""

    counts: Float[Array, "batch channel"]
    coordinates: np.ndarray  # that change it
    slopes: Float[Array, "batch coordinate channel"]


class Objective(NamedTuple):
    source: compose.SourceModel
    folding: Banded  # ARF and RMF: from the source's cells to counts/s in channels
    # With these the quadratic model has the observed Hessian and a goodness, yet folds only two vectors.
    transposed: Banded | None = None
    binned: Banded | None = None  # onto the channels' `block_sums`, which are fine enough for products of slopes
    background: FoldedBackground | None = None

    @property
    def parameter_map(self) -> ParameterMap:
        return self.source.parameter_map

    def count_rates(self, coords: Coords) -> Float[Array, "batch channel"]:
        unit, spectra = jax.vmap(partial(compose.photons, self.source))(coords)
        return jnp.maximum(self.folding(spectra), 0) * unit[:, None]

    def flat_rates(self, coords: Float[Array, " n"]) -> Float[Array, " channel"]:
        """For one photon/cm^2/s per unit ln E, behind the absorption that covers the whole model."""
        return self.folding(compose.transmission(self.source, coords))

    def photons(self, data: Dataset, coords: Coords) -> tuple[Float[Array, "batch 1"], Float[Array, "batch cell"]]:
        """A unit, and in it what the folding takes."""
        unit, spectra = jax.vmap(partial(compose.photons, self.source))(coords)
        return unit[:, None], spectra if data.area is None else spectra * data.area

    def expected_counts(self, data: Dataset, coords: Coords) -> ExpectedCounts:
        unit, spectra = self.photons(data, coords)
        return _with_background(data, self._template(data, coords, False), self.folding(spectra) * data.exposure * unit)

    def quadratic(self, data: Dataset, coords: Coords, bounds: Bounds) -> QuadraticModel:
        emission = jax.vmap(partial(compose.emit, self.source))(coords, data.area)
        row, size = self.source.total_row, coords.shape[1]
        slopes = self.folding(emission.slopes) if self.binned is None else self.binned(emission.slopes)
        rates = slopes[:, row] if self.binned is None else self.folding(emission.slopes[:, row])
        coords, unit = (
            self._best_norm(data, coords, bounds, rates) if self.solves_norm(data) else (coords, emission.unit)
        )
        scale = data.exposure * unit[:, None]
        template = self._template(data, coords, True)
        expected = _with_background(data, template, rates * scale)
        statistic = cstat(data, expected)
        if self.transposed is None or self.binned is None:  # Fisher scoring
            rows, factor = log_slopes = self._log_slopes(slopes, template, expected)
            fisher = curvature(log_slopes, data, expected, is_observed=False)[:, :size, :size]
            score = jnp.sum(rows * ((data.counts - expected.total) * factor)[:, None], axis=2)[:, :size]
            return QuadraticModel(coords, statistic, score, fisher, fisher, jnp.zeros(len(coords)))

        excess = jnp.where(expected.total > MIN_COUNTS, (data.counts - expected.total) / expected.total, 0)
        weights = self.transposed(excess * scale)
        score, bend = jax.vmap(partial(compose.weighted_derivatives, self.source))(emission, weights)
        if template and len(template.coordinates):
            score = score.at[:, template.coordinates].add(jnp.sum(excess[:, None] * template.slopes, axis=2))
            summed = jax.vmap(partial(block_sums, blocks=self.binned.outputs))
            template = template._replace(slopes=summed(template.slopes))
        data, expected = in_blocks(data, expected, self.binned.outputs)
        curved = partial(curvature, self._log_slopes(slopes, template, expected), data, expected)
        fisher, observed = (curved(is_observed=each)[:, :size, :size] for each in (False, True))
        return QuadraticModel(coords, statistic, score, fisher, observed - bend, goodness(data.counts, expected.total))

    def solves_norm(self, data: Dataset) -> bool:
        return self.parameter_map.has_one_norm and data.background is None

    def trust_radii(self, point: QuadraticModel, solves_norm: bool) -> Float[Array, " n"]:
        """How far each coordinate of one fit can move before the model is far from linear in it."""
        structure, information = self.parameter_map, jnp.diag(point.fisher)
        widths = dict(structure.plasmas[:, [REDSHIFT, VELOCITY]].tolist())

        strengths = _strengths(structure)

        def of_scale(index: int) -> Array:
            """The information on a norm's logarithm: about the counts of its component."""
            return information[index] * (
                1 if structure.parameters[index].role is Role.NORM else point.coords[index] ** 2
            )

        counts = jnp.max(jnp.array([of_scale(index) for index in structure.norms]))

        def radius(index: int, role: Role, trust: float | None) -> Array | float:
            if role is Role.NORM and solves_norm:
                return jnp.inf
            if index in widths:
                return SHIFT_TRUST * line_width(point.coords[widths[index]])
            if index in strengths:  # the ratio of the two slopes is that of a line's width
                width = jnp.sqrt(sum(map(of_scale, strengths[index])) / (information[index] + 1e-6))
                return jnp.maximum(LINE_TRUST * width, lax.rsqrt(information[index] + MAX_LEAST_TRUST**-2))
            own_size = jnp.abs(point.coords[index]) if role in PROPORTIONAL else 0
            return own_size + (trust or 0.5 * jnp.sqrt((counts + 1) / (information[index] + 1e-6)))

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

    def _template(self, data: Dataset, coords: Coords, has_slopes: bool) -> _Template | None:
        if data.background is None or data.background.scale is not None:
            return None
        level = data.background.level
        if self.background:
            rows = self.background.rates(coords, has_slopes) * level[:, None]
            return _Template(jnp.maximum(rows[:, 0], 0), self.parameter_map.background_coordinates, rows[:, 1:])
        if (index := self.parameter_map.background_scale) is None:
            return _Template(level, np.zeros(0, int), level[:, None][:, :0])
        return _Template(level * coords[:, index, None], np.array([index]), level[:, None])

    def _log_slopes(self, slopes: Array, template: _Template | None, expected: ExpectedCounts) -> LogSlopes:
        rate, total = slopes[:, self.source.total_row], jnp.maximum(expected.total, MIN_COUNTS)
        factor = jnp.where(rate > 1e-14, 1 / rate, 0)  # its square must fit in float32
        if expected.background is not None:
            factor *= 1 - expected.background / total
        if not (template and len(template.coordinates)):
            return LogSlopes(slopes, factor)
        rows = (slopes * factor[:, None]).at[:, template.coordinates].add(template.slopes / total[:, None])
        return LogSlopes(rows, jnp.ones_like(factor))


def _with_background(data: Dataset, template: _Template | None, counts: Array) -> ExpectedCounts:
    counts = jnp.maximum(counts, MIN_COUNTS)
    if template:
        return ExpectedCounts(counts + template.counts, template.counts)
    if data.background is None or data.background.scale is None:
        return ExpectedCounts(counts)
    level = best_level(data.background, data.counts, counts)
    return ExpectedCounts(counts + level * data.background.scale, level * data.background.scale, level)


def _strengths(structure: ParameterMap) -> dict[int, list[int]]:
    """By each coordinate that moves lines, those that scale them."""
    sources = {tie.coordinate: [slot for _, slot in tie.sources] for tie in structure.ties}
    scales, found = structure.with_role(Role.NORM, Role.AMPLITUDE, Role.DEPTH), defaultdict[int, list[int]](list)
    for term in structure.expression.terms:
        own = [source for slot in term.slots for source in sources.get(slot, [slot])]
        for mover in np.intersect1d(own, structure.with_role(Role.CENTRE, Role.SHIFT)).tolist():
            found[mover] += np.intersect1d(own, scales).tolist()
    return {mover: sorted({*each}) for mover, each in found.items() if each}
