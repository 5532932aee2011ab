"""How well a spectrum is fitted by what most often passes for a plasma: a power law, and neutral iron.

The line is sought around the fitted plasma's Fe XXV and Fe XXVI, since only there can it have been taken for them. The
continuum is a power law, mixed with any share of that plasma moved to the line's redshift. All is on the coarse bins.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from xsurvey_kernels.programs import Program
from xsurvey_kernels.spectra.likelihood.cstat import MIN_COUNTS
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.folding import block_sums
from xsurvey_kernels.spectra.likelihood.objective import MIN_RATE, Objective
from xsurvey_kernels.spectra.models.parameters import REDSHIFT
from xsurvey_kernels.spectra.search.passes import in_passes, map_passes
from xsurvey_kernels.spectra.search.space import Search

NEUTRAL_IRON_KEV = 6.40
PLASMA_SHARES = (0.0, 0.25, 0.55, 1.0)  # of the continuum's counts
MIN_MOVE = 0.015  # in ln(1 + z); a line that moves the plasma less lies below Fe XXV, and is not taken for it
PHOTON_INDEX, PHOTON_INDEX_RANGE = 1.9, (-1.0, 3.5)
COLUMN_STEP = 0.1  # 10^22 cm^-2, over which the optical depth's slope is taken
CONTINUUM_BLOCKS = 64
FIRST_STEPS, LATER_STEPS, LINE_STEPS, ALTERNATIONS = 4, 1, 3, 2
LANES = 16


class LineSearch(NamedTuple):
    """Gaussians as the instrument blurs them, in a window of coarse bins. Positions are in ln(E / keV)."""

    # Of each width. They are scaled so that their products with counts have Poisson noise.
    profiles: tuple[Float[Array, "window centre"], ...]
    centres: tuple[Float[Array, " centre"], ...]  # from the window's first bin
    window_start: Float[Array, ""]  # in the plasma's rest frame
    bins: Float[Array, " bin"]
    shifts: Float[Array, " 2"]  # the range of ln(1 + z) that the line may have


class Rises(NamedTuple):
    """In cstat, from the fit to each impostor."""

    nucleus: Float[np.ndarray, " fit"]  # a power law and the line
    with_plasma: Float[np.ndarray, " fit"]  # and the plasma at the line's redshift, if that is another


def impostor_rises(search: Search, lines: LineSearch, rows: np.ndarray, coords: np.ndarray, columns: tuple) -> Rises:
    """`columns` are the coordinates of the fitted absorbers, which a power law may then have too."""
    space, batch = search.space, search.batch
    rises = _rises(
        space.coarse, batch.coarse, batch.gridded.area, lines, space.start, space.bounds,
        *in_passes(len(batch.total), LANES, rows, coords), columns=columns, code=search.parameter_map.code,
    )  # fmt: skip
    return Rises(*(each.ravel()[: len(rows)] for each in jax.device_get(rises)))


class _PowerLaw(NamedTuple):
    """Its counts are area * exp(weights . basis), where the basis is 1, ln E, and perhaps minus an optical depth."""

    area: Float[Array, " bin"]
    basis: Float[Array, "term bin"]

    def counts(self, weights: Float[Array, " term"]) -> Float[Array, " bin"]:
        return self.area * jnp.exp(sum(weight * term for weight, term in zip(weights, self.basis, strict=True)))

    def in_blocks(self) -> "_PowerLaw":
        area = _blocks(self.area)
        return _PowerLaw(area, block_sums(self.basis * self.area[None], CONTINUUM_BLOCKS) / (area[None] + MIN_RATE))

    def fitted(self, weights: Array, counts: Array, others: Array, steps: int) -> Float[Array, " term"]:
        """By Fisher scoring, beside the fixed counts of `others`."""

        def step(_: int, weights: Array) -> Array:
            own = self.counts(weights)
            slopes = self.basis * (own / (own + others))[None]
            information = jnp.sum(slopes[:, None] * (self.basis * own[None])[None], axis=2) + jnp.eye(len(weights))
            score = jnp.sum(slopes * (counts - own - others)[None], axis=1)
            change = _solved(information, score)
            weights += change / jnp.maximum(jnp.abs(change).max(), 1)
            return weights.at[1].set(1 - jnp.clip(1 - weights[1], *PHOTON_INDEX_RANGE))

        return lax.fori_loop(0, steps, step, weights)


class _Nucleus(NamedTuple):
    continuum: Float[Array, " bin"]
    first_bin: Int[Array, ""]  # of the window
    line: Float[Array, " window"]  # one count
    shift: Float[Array, ""]


@Program
def _rises(
    objective: Objective,
    data: Dataset,
    area: Float[Array, "spectrum cell"],
    lines: LineSearch,
    start: Float[Array, " n"],
    bounds: Float[Array, "2 n"],
    rows: Int[Array, "pass lane"],
    coords: Float[Array, "pass lane n"],
    columns: tuple[int, ...],
) -> Rises:
    redshifts = objective.parameter_map.plasmas[:, REDSHIFT]
    depth = None
    if columns:
        rates = objective.count_rates(jnp.stack([start, start.at[np.array(columns)].add(COLUMN_STEP)])) + MIN_RATE
        depth = jnp.log(rates[0] / rates[1]) / COLUMN_STEP

    def one_pass(rows: Array, coords: Array) -> Rises:
        spectra, shift = jax.tree.map(lambda array: array[rows], data), coords[:, redshifts[0]]
        fit = objective.expected_counts(spectra, coords)
        background = jnp.zeros_like(fit.total) if fit.background is None else fit.background
        background += MIN_COUNTS
        areas = block_sums(area[rows], len(lines.bins))
        nucleus = jax.vmap(partial(_fitted_nucleus, lines, depth))(spectra.counts, background, areas, shift)
        moved = coords.at[:, np.unique(redshifts)].add((nucleus.shift - shift)[:, None])
        moved = moved.at[:, redshifts].set(moved[:, redshifts].clip(*bounds[:, None, redshifts]))
        plasma = objective.expected_counts(spectra._replace(background=None), moved).total
        rises = jax.vmap(_mixture_rises)(spectra.counts, background, fit.total, nucleus, plasma)
        has_moved = nucleus.shift < shift - MIN_MOVE
        return Rises._make((rises[:, 0], jnp.where(has_moved, rises[:, 1:].min(axis=1), jnp.inf)))

    return map_passes(one_pass, rows, coords)


def _fitted_nucleus(
    lines: LineSearch, depth: Array | None, counts: Array, background: Array, area: Array, shift: Array
) -> _Nucleus:
    """Of one spectrum, whose fitted plasma is at ln(1 + z) = `shift`."""
    size, step = len(lines.profiles[0]), lines.bins[1] - lines.bins[0]
    first_bin = jnp.clip(jnp.round((lines.window_start - shift - lines.bins[0]) / step).astype(int), -size, len(area))
    window = partial(_window, first_bin=first_bin, size=size)
    # About their means, the terms hardly trade off against the norm.
    terms = [lines.bins] if depth is None else [lines.bins, -depth]
    basis = jnp.stack([jnp.ones_like(area), *(term - jnp.sum(term * counts) / (counts.sum() + 1) for term in terms)])
    power_law = _PowerLaw(area, basis)
    in_blocks, in_window = power_law.in_blocks(), _PowerLaw(window(area), jax.vmap(window)(basis))
    block_counts, block_background = _blocks(counts), _blocks(background) + MIN_COUNTS
    counts, background = window(counts), window(background) + MIN_COUNTS

    weights = jnp.zeros(len(basis)).at[1].set(1 - PHOTON_INDEX)
    net = jnp.maximum(jnp.sum(block_counts - block_background), 1)
    weights = weights.at[0].set(jnp.log(net / (in_blocks.counts(weights).sum() + MIN_RATE)))
    weights = in_blocks.fitted(weights, block_counts, block_background, FIRST_STEPS * (len(basis) - 1))

    below = in_window.counts(weights) + background
    origin = jnp.log(NEUTRAL_IRON_KEV) - lines.bins[0] - first_bin * step
    profiles, shifts = [], []
    for shapes, centres in zip(lines.profiles, lines.centres, strict=True):
        is_allowed = (origin - centres >= lines.shifts[0]) & (origin - centres <= lines.shifts[1])
        best = _strongest_line(shapes, counts, below, is_allowed)
        profiles.append(shapes[:, best] * in_window.area * is_allowed[best])
        shifts.append(origin - centres[best])
    candidates = jnp.stack([profile / (profile.sum() + MIN_RATE) for profile in profiles])
    best = jnp.argmax(jax.vmap(lambda line: _fitted_line(line, counts, below)[1])(candidates))
    line = candidates[best]

    spread = lax.dynamic_update_slice_in_dim(jnp.zeros(len(area) + 2 * size), line, first_bin + size, 0)
    block_line = _blocks(spread[size:-size])
    for _ in range(ALTERNATIONS):
        amplitude, _ = _fitted_line(line, counts, in_window.counts(weights) + background)
        weights = in_blocks.fitted(weights, block_counts, block_background + amplitude * block_line, LATER_STEPS)
    return _Nucleus(power_law.counts(weights), first_bin, line, jnp.stack(shifts)[best])


def _strongest_line(profiles: Array, counts: Array, below: Array, is_allowed: Bool[Array, " centre"]) -> Array:
    """By the Poisson likelihood ratio of the counts under each profile."""
    seen, expected = (jnp.matmul(each, profiles, precision="highest") + MIN_COUNTS for each in (counts, below))
    falls = jnp.where(seen > expected, seen * jnp.log(seen / expected) - (seen - expected), 0)
    return jnp.argmax(jnp.where(is_allowed, falls, -1))


def _fitted_line(line: Array, counts: Array, below: Array) -> tuple[Array, Array]:
    """The line's counts, which are not negative, and how much they lower cstat."""
    amplitude = jnp.maximum(jnp.sum(line * (counts - below)) / (jnp.sum(line**2) + MIN_COUNTS), 0)
    for _ in range(LINE_STEPS):
        share = line / (below + amplitude * line)
        claimed = jnp.sum(counts * share)
        # Newton's method on the score's reciprocal, which is linear where the line is all that there is.
        change = claimed * (claimed - 1) / (jnp.sum(counts * share**2) + MIN_COUNTS)
        amplitude = jnp.maximum(amplitude + change, 0)
    return amplitude, 2 * (jnp.sum(counts * jnp.log1p(amplitude * line / below)) - amplitude)


def _mixture_rises(counts: Array, background: Array, fit: Array, nucleus: _Nucleus, plasma: Array) -> Array:
    """From the `fit`, for each of `PLASMA_SHARES`."""
    window = partial(_window, first_bin=nucleus.first_bin, size=len(nucleus.line))
    power_law, change = nucleus.continuum + background, plasma * nucleus.continuum.sum() / plasma.sum()
    change -= nucleus.continuum
    near_counts, near_power_law, near_change = window(counts), window(power_law), window(change)

    def rise(share: Array) -> Array:
        rival = jnp.maximum(power_law + share * change, MIN_COUNTS)
        below = jnp.maximum(near_power_law + share * near_change, MIN_COUNTS)
        _, fall = _fitted_line(nucleus.line, near_counts, below)
        return 2 * jnp.sum(rival - fit - counts * jnp.log(rival / fit)) - fall

    return jax.vmap(rise)(jnp.array(PLASMA_SHARES))


def _solved(matrix: Float[Array, "n n"], vector: Float[Array, " n"]) -> Float[Array, " n"]:
    """By Gauss-Jordan elimination, since LAPACK's overhead would exceed all the rest for so small a matrix."""
    rows = list(jnp.column_stack([matrix, vector]))
    for n in range(len(rows)):
        pivot = rows[n] / rows[n][n]
        rows = [pivot if m == n else row - row[n] * pivot for m, row in enumerate(rows)]
    return jnp.stack([row[-1] for row in rows])


def _window(values: Float[Array, " bin"], first_bin: Array, size: int) -> Float[Array, " window"]:
    """With zeros beyond the band."""
    places = first_bin + jnp.arange(size)
    return jnp.where((places >= 0) & (places < len(values)), values.take(places, mode="clip"), 0)


def _blocks(values: Float[Array, " bin"]) -> Float[Array, " block"]:
    return block_sums(values[None], CONTINUUM_BLOCKS)[0]
