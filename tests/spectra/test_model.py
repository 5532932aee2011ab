"""The tabulated model and its derivatives, against brute force."""

import jax
import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, sparse, special

import toy
import xsurvey
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic import atomdb
from xsurvey.spectra.band import Band
from xsurvey.spectra.fitting.problem import Setup, load_problem
from xsurvey.spectra.instrument import tiling
from xsurvey.spectra.models.fit_model import FitModel
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey_kernels.spectra.inference import minimiser as fitter
from xsurvey_kernels.spectra.likelihood.objective import Likelihood, Model, Spectra, count_rates
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S, to_coordinates
from xsurvey_kernels.spectra.networks.simulation import poisson


def line_by_line(kt, abundance, redshift, velocity, norm):
    apec, edges = atomic.load_apec(None), toy.EDGES * (1 + redshift)
    fine = np.linspace(edges[0], edges[-1], 20 * toy.CHANNELS + 1)
    upper = np.searchsorted(apec.temperatures, kt)
    share = (kt - apec.temperatures[upper - 1]) / np.diff(apec.temperatures)[upper - 1]
    photons = np.zeros(toy.CHANNELS)
    for node, weight in ((upper - 1, 1 - share), (upper, share)):
        scale = {element: weight * (abundance if element in atomic.SCALED_ELEMENTS else 1) for element in range(31)}
        for element, energy, flux in apec.continua(node):
            density = np.interp((fine[1:] + fine[:-1]) / 2, energy, flux, 0, 0)
            photons += scale[element] * (density * np.diff(fine)).reshape(-1, 20).sum(axis=1)
        for element, energy, flux in apec.lines(node):
            near = (energy > edges[0] * 0.95) & (energy < edges[-1] * 1.05)
            thermal = apec.temperatures[node] / (atomic.ATOMIC_WEIGHTS[element] * atomic.AMU_KEV)
            sigma = energy[near, None] * np.sqrt(thermal + (velocity / LIGHT_KM_S) ** 2)
            photons += scale[element] * flux[near] @ np.diff(special.ndtr((edges - energy[near, None]) / sigma))
    response = toy.response()
    through = atomic.transmission(response.energy_bins, toy.NH, "angr")
    return response.matrix @ (photons * through) * norm / (1 + redshift)


@pytest.fixture(scope="module")
def problem(toy_rmf):
    problem, folded = load_problem(
        Setup(ResponseFiles.at(toy_rmf, None), Band.checked((4, 8)), FitModel.checked(toy.NH))
    )
    return problem, folded.exact_spec.velocity_floor


@pytest.fixture(scope="module")
def rates(problem):
    problem, floor = problem
    return lambda values: count_rates(Model(*problem.exact[:2]), to_coordinates(values[None], floor))[0]


@given(st.floats(0.8, 20), st.floats(0, 3), st.floats(-0.01, 0.5), st.floats(0, 1500))
def test_table_matches_a_sum_over_lines(rates, kt, abundance, redshift, velocity):
    values = np.array([kt, abundance, redshift, velocity, 0.3])
    brute = line_by_line(*values)
    # Below 3 keV the unbroadened pseudo-continuum rules this band. Its spikes snap to the centres of the
    # toy's coarse energy bins, which the table follows only roughly.
    assert np.abs(rates(values) - brute).sum() < (1e-3 if kt > 3 else 1e-2) * brute.sum()


def test_score_and_hessian_match_automatic_differentiation(problem, counts):
    problem, floor = problem
    data = Spectra(counts[None].astype("f4"), np.full((1, 1), toy.EXPOSURE, "f4"))
    start = to_coordinates(np.array([[4.1, 0.55, 0.03004, 230, 0.1]]), floor).astype("f4")
    found = jax.jit(problem.exact.likelihood)(data, start, problem.bounds[None])

    def half_cstat(at):
        expected = count_rates(Model(*problem.exact[:2]), at[None])[0] * toy.EXPOSURE
        return jax.numpy.sum(expected - counts + counts * jax.numpy.log(np.maximum(counts, 1) / expected))

    value, gradient = jax.jit(jax.value_and_grad(half_cstat))(found.at[0])
    hessian = np.asarray(jax.jit(jax.hessian(half_cstat))(found.at[0]))
    scale = np.sqrt(np.diag(hessian))
    assert float(found.cstat[0]) == pytest.approx(2 * float(value), abs=0.1)
    np.testing.assert_allclose(found.score[0] / scale, -gradient / scale, atol=0.02)
    np.testing.assert_allclose(found.hessian[0] / np.outer(scale, scale), hessian / np.outer(scale, scale), atol=0.02)


@given(st.integers(0, 10_000))
def test_a_step_is_the_best_inside_its_box(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(12, 8)) + 5 * rng.normal(size=(12, 1)), 5 * rng.normal(size=12)
    low, high = -rng.random(8) * (rng.random(8) < 0.6), rng.random(8) + 1e-3
    point = Likelihood(None, None, np.float32(design.T @ target), None, np.float32(design.T @ design), None)
    step = np.asarray(jax.jit(fitter._step)(point, np.float32(low), np.float32(high)))
    best = optimize.lsq_linear(design, target, (low, high), "bvls")
    assert np.sum((design @ step - target) ** 2) == pytest.approx(2 * best.cost, abs=0.01)


def test_no_product_in_the_likelihood_may_use_tf32(problem):
    problem, _ = problem
    for model in (problem.exact, problem.coarse):
        data = Spectra(np.ones((1, model.folding.outputs), "f4"), np.ones((1, 1), "f4"))
        program = jax.jit(type(model).likelihood).lower(model, data, problem.bounds[:1], problem.bounds[None]).as_text()
        products = [line for line in program.splitlines() if "dot_general" in line]
        assert products
        assert all("HIGHEST, HIGHEST" in line for line in products)


@given(st.integers(1, 150), st.integers(1, 150), st.integers(1, 60), st.integers(0, 1000))
def test_tiles_equal_their_matrix(outputs, inputs, breadth, seed):
    rng = np.random.default_rng(seed)
    distance = np.abs(np.linspace(0, 1, outputs)[:, None] ** 2 * inputs - np.arange(inputs))
    matrix = rng.random((outputs, inputs)) * (distance < breadth) * (rng.random((outputs, 1)) < 0.8)
    values = rng.random((3, inputs)).astype("f4")
    folded = jax.jit(lambda tiles: tiles(values))(tiling.tiled(sparse.csr_array(matrix)))
    np.testing.assert_allclose(folded, values @ matrix.T, rtol=1e-4, atol=1e-5)


def test_another_atomdb_release(tmp_path, toy_rmf):
    """One iron line and a flat continuum, whose counts can be worked out by hand."""
    grid = [toy.column("kT", [0.1, 1.0, 30.0])]
    line = [
        toy.column("Lambda", [atomdb.KEV_ANGSTROM / 6.6]),
        toy.column("Epsilon", [2e-16]),
        toy.column("Element", [26]),
    ]
    curves = {"Z": [1], "rmJ": [0], "N_Cont": [2], "E_Cont": [[0.01, 100]], "Continuum": [[1e-17] * 2]}
    curves |= {"N_Pseudo": [0], "E_Pseudo": [[0.0] * 2], "Pseudo": [[0.0] * 2]}
    for name, columns in {"line": line, "coco": [toy.column(*item) for item in curves.items()]}.items():
        tables = [fits.BinTableHDU.from_columns(each) for each in (grid, columns, columns, columns)]
        fits.HDUList([fits.PrimaryHDU(), *tables]).writeto(tmp_path / f"apec_v9_{name}.fits")
    counts = xsurvey.expected_counts([2, 0.5, 0.1, 100, 3], rmf=toy_rmf, nh=0, exposure=10, atomdb=tmp_path)
    continuum = 1e-3 * 0.002 * np.linspace(300, 150, toy.CHANNELS) * 3 * 10
    lines = (counts - continuum)[20:-20]
    assert lines.sum() == pytest.approx(2e-2 * 0.5 * 225 * 3 * 10 / 1.1, rel=1e-3)
    assert np.average(toy.EDGES[20:-21] + 0.001, weights=lines) == pytest.approx(6.0, abs=1e-4)


@pytest.mark.parametrize("mean", [0.01, 1, 5.9, 6.1, 300])
def test_training_noise_is_poisson(mean):
    draws = np.asarray(poisson(jax.random.key(0), jax.numpy.full(400_000, float(mean))), float)
    assert draws.mean() == pytest.approx(mean, abs=4 * np.sqrt(mean / len(draws)))
    assert draws.var() == pytest.approx(mean, rel=0.05)


def test_a_broad_tail_is_smoothed_and_escape_peaks_are_kept(monkeypatch):
    monkeypatch.setattr(tiling, "MOST_BAND_WEIGHTS", 100_000)
    offset = np.arange(2500) - np.arange(1500)[:, None] * 1.5
    matrix = np.exp(-((offset / 4) ** 2)) + 0.01 * np.exp(-(((offset - 700) / 4) ** 2)) + 1e-4 * (offset > 0)
    lines = np.ones((1, 2500), "f4")
    lines[0, [1003, 2111]] = 1000
    tiles = tiling.tiled(sparse.csr_array(matrix))
    assert sum(group.weights.size for group in tiles.groups) < matrix.size / 8
    np.testing.assert_allclose(jax.jit(lambda tiles: tiles(lines))(tiles), lines @ matrix.T, rtol=1e-2)
