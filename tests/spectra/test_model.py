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
from spectra.xspec_cases import CASES
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic import atomdb
from xsurvey.spectra.atomic.absorption import optical_depth
from xsurvey.spectra.band import Band
from xsurvey.spectra.fitting.space import LoadedInstrument
from xsurvey.spectra.instrument import tiling
from xsurvey.spectra.instrument.folding import InstrumentKey
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.ogip.response import ResponseFiles
from xsurvey_kernels.spectra.inference.trust_region import bounded_newton_step
from xsurvey_kernels.spectra.likelihood.background import Background
from xsurvey_kernels.spectra.likelihood.dataset import Dataset
from xsurvey_kernels.spectra.likelihood.objective import Objective, QuadraticModel
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.models.parameters import LIGHT_KM_S
from xsurvey_kernels.spectra.networks.simulation import poisson

DERIVED = CASES | {
    "a scaled template": (
        {"background_template": "t", "free": "background_scale"},
        CASES["one plasma"][1] | {"background_scale": 1.2},
    ),
    "ties and a free line": (
        {"components": 2, "free_lines": "w", "free": "Ni", "ties": {"kT_2": "0.5*kT + 0.2", "norm_2": "norm/3"}},
        CASES["one plasma"][1] | {"Ni": 0.8, "w_strength": 0.7, "kT_2": 2.2, "norm_2": 0.03},
    ),
    "a distribution": ({"model": "TBabs*bgadem"}, CASES["one plasma"][1] | {"kT_sigma": 1.5}),
    "no plasma": ({"model": "TBabs*powerlaw", "free": "nh"}, {"nh": 20, "photon_index": 1.7, "powerlaw_norm": 0.1}),
}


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
    through = np.exp(-toy.NH * optical_depth(response.energy_bins, "angr"))
    return response.matrix @ (photons * through) * norm / (1 + redshift)


def loaded(rmf, **options):
    model = fit_model({"nh": toy.NH, **options})
    return model, LoadedInstrument(InstrumentKey(ResponseFiles.at(rmf, None), Band.checked((4, 8))), model, None)


@pytest.fixture(scope="module")
def rates(toy_rmf):
    (_, instrument), count_rates = loaded(toy_rmf), jax.jit(Objective.count_rates)
    return lambda values: count_rates(instrument.space.exact, to_coordinates(values[None], instrument.velocity_floor))[
        0
    ]


@given(st.floats(0.8, 20), st.floats(0, 3), st.floats(-0.01, 0.5), st.floats(0, 1500))
def test_table_matches_a_sum_over_lines(rates, kt, abundance, redshift, velocity):
    values = np.array([kt, abundance, redshift, velocity, 0.3])
    brute = line_by_line(*values)
    # Below 3 keV the unbroadened pseudo-continuum rules this band. Its spikes snap to the centres of the
    # toy's coarse energy bins, which the table follows only roughly.
    assert np.abs(rates(values) - brute).sum() < (1e-3 if kt > 3 else 1e-2) * brute.sum()


@pytest.mark.parametrize("case", DERIVED)
def test_score_and_hessian_match_automatic_differentiation(toy_rmf, case):
    options, truth = DERIVED[case]
    model, instrument = loaded(toy_rmf, **options)
    objective, level = instrument.space.exact, np.full((1, toy.CHANNELS), 30, "f4")
    start = to_coordinates(np.float32([[truth[name] for name in model.names]]), instrument.velocity_floor, model.roles)
    blank = Dataset(level, np.full((1, 1), toy.EXPOSURE, "f4"), None, Background(level) if "template" in case else None)
    counts = np.random.default_rng(0).poisson(jax.jit(Objective.expected_counts)(objective, blank, start).total)
    data = blank._replace(counts=counts.astype("f4"))
    found = jax.jit(Objective.quadratic)(objective, data, start, instrument.space.bounds[None])

    def half_cstat(coords, objective):
        expected = objective.expected_counts(data, coords[None]).total
        return jax.numpy.sum(expected - counts + counts * jax.numpy.log(np.maximum(counts, 1) / expected))

    derivatives = jax.jit(lambda *point: (*jax.value_and_grad(half_cstat)(*point), jax.hessian(half_cstat)(*point)))
    value, gradient, hessian = jax.device_get(derivatives(found.coords[0], objective))
    scale = np.sqrt(np.diag(found.fisher[0])) + 1e-10  # a tied coordinate has no slope
    assert float(found.cstat[0]) == pytest.approx(2 * float(value), abs=0.1)
    np.testing.assert_allclose(found.score[0] / scale, -gradient / scale, atol=0.02)
    bent = np.array([name != "kT_sigma" for name in model.names])  # whose second derivatives the model leaves out
    np.testing.assert_allclose(((found.hessian[0] - hessian) / np.outer(scale, scale))[bent], 0, atol=0.02)


@given(st.integers(0, 10_000))
def test_a_step_is_the_best_inside_its_box(seed):
    rng = np.random.default_rng(seed)
    design, target = rng.normal(size=(12, 8)) + 5 * rng.normal(size=(12, 1)), 5 * rng.normal(size=12)
    low, high = -rng.random(8) * (rng.random(8) < 0.6), rng.random(8) + 1e-3
    point = QuadraticModel(None, None, np.float32(design.T @ target), None, np.float32(design.T @ design), None)
    step = np.asarray(jax.jit(bounded_newton_step)(point, np.float32(low), np.float32(high)))
    best = optimize.lsq_linear(design, target, (low, high), "bvls")
    assert np.sum((design @ step - target) ** 2) == pytest.approx(2 * best.cost, abs=0.01)


def test_no_product_in_the_likelihood_may_use_tf32(toy_rmf):
    space = loaded(toy_rmf)[1].space
    for objective in (space.exact, space.coarse):
        data = Dataset(np.ones((1, objective.folding.outputs), "f4"), np.ones((1, 1), "f4"))
        program = jax.jit(Objective.quadratic).lower(objective, data, space.bounds[:1], space.bounds[None]).as_text()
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
        *(toy.column(name, [each]) for name, each in {"Element": 26, "Ion": 25, "UpperLev": 7, "LowerLev": 1}.items()),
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


def test_a_broad_tail_is_smoothed_and_escape_peaks_are_kept():
    offset = np.arange(2500) - np.arange(1500)[:, None] * 1.5
    matrix = np.exp(-((offset / 4) ** 2)) + 0.01 * np.exp(-(((offset - 700) / 4) ** 2)) + 1e-4 * (offset > 0)
    lines = np.ones((1, 2500), "f4")
    lines[0, [1003, 2111]] = 1000
    tiles = tiling.tiled(sparse.csr_array(matrix), tolerance=tiling.EXACT._replace(max_weights=100_000))
    assert sum(group.weights.size for group in tiles.groups) < matrix.size / 8
    np.testing.assert_allclose(jax.jit(lambda tiles: tiles(lines))(tiles), lines @ matrix.T, rtol=1e-2)
