"""Each component on its own: against XSPEC's counts, and its slopes against finite differences."""

from pathlib import Path

import jax
import numpy as np
import pytest
from scipy import sparse

import toy
import xsurvey
from spectra.component_cases import CASES, EDGES, STEP, Case, matrix, write_tables
from spectra.component_cells import component_of, shape_parameters, spectrum_of
from xsurvey.errors import XsurveyError
from xsurvey.spectra.instrument.sampling import ModelGrid, Sampling
from xsurvey_kernels.spectra.models.coordinates import coordinate_of, value_of
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, Role

SAMPLING = Sampling(STEP, 0.3, LIGHT_KM_S * STEP)
FLOOR = np.float32(SAMPLING.velocity_floor)
MAX_STEPS = {Role.SHIFT: 0.1 * STEP, Role.CENTRE: STEP}  # a small part of a cell
# One of each component, and the ends of the ranges of widths.
SLOPED = {name: case for name, case in CASES.items() if "phabs," not in name and "jump" not in name}
del SLOPED["atable at its nodes"], SLOPED["zTBabs"], SLOPED["TBpcf"], SLOPED["gsmooth, index -1.0"]


class Folding:
    def __init__(self, sampling):
        self.matrix = sparse.csr_array(matrix())
        self.grid, self.integrals = ModelGrid.feeding(self.matrix, np.column_stack([EDGES[:-1], EDGES[1:]]), sampling)

    def __call__(self, cells):
        return self.matrix @ (self.integrals @ np.array(cells, float))


@pytest.fixture(scope="module")
def fold():
    return Folding(SAMPLING)


@pytest.fixture(scope="module")
def coarse_fold():
    return Folding(SAMPLING.coarse())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_tables(tmp_path_factory.mktemp("tables"))


def misplaced(counts, expected):
    return np.abs(counts - expected).sum() / np.abs(expected).sum()


def xspec_counts(name):
    return np.load(Path(__file__).with_name("component_counts.npz"))[name]


@pytest.mark.parametrize("name", CASES)
def test_counts_are_those_of_xspec(fold, folder, name):
    counts = fold(spectrum_of(CASES[name], fold.grid, folder)(*CASES[name].values))
    assert misplaced(counts, xspec_counts(name)) < 1e-3


@pytest.mark.parametrize("name", ["saturated gabs", "resolved gabs"])
def test_an_absorption_line_takes_the_counts_that_it_does_in_xspec(fold, folder, name):
    spectrum, values = spectrum_of(CASES[name], fold.grid, folder), CASES[name].values
    unabsorbed = fold(spectrum(*values[:2], 0.0))
    taken, expected = (unabsorbed - counts for counts in (fold(spectrum(*values)), xspec_counts(name)))
    near = taken > 1e-4 * taken.max()
    assert misplaced(taken[near], expected[near]) < 1e-3


@pytest.mark.parametrize("name", ["gaussian of no width", "zfeklor", "narrow voigt", "free zTBabs", "atable", "gain"])
def test_a_coarse_grid_comes_close(coarse_fold, folder, name):
    counts = coarse_fold(spectrum_of(CASES[name], coarse_fold.grid, folder)(*CASES[name].values))
    assert counts.sum() == pytest.approx(xspec_counts(name).sum(), rel=1e-3)
    assert misplaced(counts, xspec_counts(name)) < 0.25


@pytest.mark.parametrize("name", SLOPED)
def test_slopes_are_those_of_finite_differences(fold, folder, name):
    case = SLOPED[name]._replace(is_free=True)
    spectrum, parameters = spectrum_of(case, fold.grid, folder), shape_parameters(component_of(case, folder))
    roles = [parameter.role for parameter in parameters]
    point = np.array([coordinate_of(role, np.float32(v), FLOOR) for role, v in zip(roles, case.values, strict=True)])

    @jax.jit
    def with_slope(coords, direction):
        def at(coords):
            return spectrum(*(value_of(role, each, FLOOR) for role, each in zip(roles, coords, strict=True)))

        return jax.jvp(at, (coords,), (direction,))

    for parameter, direction in zip(parameters, np.eye(len(point), dtype="f4"), strict=True):
        if parameter.is_fittable:
            counts, slope = map(fold, with_slope(point, direction))
            # Upwards only, as from a width of zero. The step changes no channel by over 1% of the fullest.
            longest = MAX_STEPS.get(parameter.role, 0.02)
            step = min(0.01 * counts.max() / np.abs(slope).max(), longest) if slope.any() else longest
            moved = np.float32(point + step * direction)
            further, next_slope = map(fold, with_slope(moved, direction))
            change = (slope + next_slope) / 2 * ((moved - point) @ direction)
            assert np.abs(further - counts - change).sum() < 0.03 * np.abs(change).sum() + 2e-6 * counts.sum(), (
                parameter.name
            )


@pytest.mark.parametrize("xspec", sorted({case.xspec for case in CASES.values()}))
def test_values_and_slopes_are_finite_at_every_corner_of_the_limits(coarse_fold, folder, xspec):
    case = next(case for case in CASES.values() if case.xspec == xspec)._replace(is_free=True)
    ends = [parameter.limits or parameter.range for parameter in shape_parameters(component_of(case, folder))]
    corners = np.float32(np.meshgrid(*ends)).reshape(len(ends), -1)
    spectrum = spectrum_of(case, coarse_fold.grid, folder)
    results = jax.jit(jax.vmap(lambda *values: jax.jvp(spectrum, values, tuple(1 + 0 * v for v in values))))(*corners)
    assert np.isfinite(results).all()


def test_a_column_that_lets_nothing_through_is_refused_unless_it_covers_only_a_part(fold, folder):
    with pytest.raises(XsurveyError, match="no photon in the band gets through nh=1e"):
        spectrum_of(Case("phabs", (1e6,)), fold.grid, folder)
    partial = spectrum_of(Case("TBpcf", (1e6, 0.75, 0)), fold.grid, folder)(1e6, 0.75, 0.0)
    assert np.allclose(partial, spectrum_of(CASES["constant"], fold.grid, folder)(0.25))


def test_bremss_has_a_kink_at_each_side_of_its_jumps(folder):
    temperatures = np.exp(component_of(CASES["cool bremss"], folder).kinks(None)[0])
    assert temperatures == pytest.approx([0.01, *np.repeat([0.1358, 0.5432, 13.58, 54.32], 2), 200], rel=2e-3)


def test_a_fit_of_bremss_passes_a_jump(toy_rmf, tmp_path):
    model = {"rmf": toy_rmf, "model": "bremss"}
    counts = xsurvey.expected_counts([20, 0.1], exposure=toy.EXPOSURE, **model)
    maps = xsurvey.map_spectra(toy.write_pha(tmp_path / "a.pha", {"COUNTS": counts}), tmp_path / "a.zarr", **model)
    assert maps["bremss_kT"].item() == pytest.approx(20, rel=0.01)
