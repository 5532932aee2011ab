"""Stores of models other than one plasma."""

import numpy as np
import pytest
import xarray as xr
from astropy.io import fits
from astropy.table import Table
from matplotlib.figure import Figure

import toy
import xsurvey
from results.test_report import choose, pixels_of, show
from xsurvey.results.component_lines import STYLES, component_lines
from xsurvey.results.grouping import grouped
from xsurvey.results.maps import Maps
from xsurvey.results.model_summary import model_rows
from xsurvey.results.scales import scale_of, units_of
from xsurvey.results.stores import Result
from xsurvey.spectra.fitting.variables import parameter_variables
from xsurvey.spectra.models.building import fit_model
from xsurvey.spectra.review.fitted_store import ComponentCounts, FittedStore, labelled_terms

ENERGY = (toy.EDGES[1:] + toy.EDGES[:-1]) / 2
PER_RATE = 0.002 * toy.EXPOSURE  # counts in a channel for 1 count/s/keV
LABELS = ["powerlaw", "gaussian", "gaussian 2 (negative)"]
BACKGROUND = "model powerlaw\n0 -1 -3 -2 9 10\n0.1 0.01 0 0 1e20 1e24\n"


def line(energy):
    return np.exp(-(((ENERGY - energy) / 0.03) ** 2) / 2) / (0.03 * np.sqrt(2 * np.pi))


TRUE = np.array([0.05 / ENERGY**2, 1e-4 * line(5), -5e-5 * line(6.7)]) * np.linspace(300, 150, toy.CHANNELS) * PER_RATE


@pytest.fixture(scope="module")
def lines(sky, toy_rmf, tmp_path_factory):
    """No plasma: a power law with a line in emission and one in absorption, over a modelled background.

    Of its two rows of two pixels, the last is empty, and the band has a gap.
    """
    folder = tmp_path_factory.mktemp("lines")
    counts = np.random.default_rng(0).poisson(np.tile(TRUE.sum(axis=0) + 0.1 * PER_RATE, (4, 1)))
    counts[3] = 0
    header = sky.to_header()
    header["EXPOSURE"] = toy.EXPOSURE
    fits.writeto(folder / "cube.fits", counts.T.reshape(-1, 2, 2).astype("i4"), header)
    (folder / "background.xcm").write_text(BACKGROUND)
    xsurvey.map_spectra(
        folder / "cube.fits", folder / "maps.zarr", rmf=toy_rmf, band=(4.1, 7.9), ignore=[(7.2, 7.3)],
        model="powerlaw + gaussian + gaussian",
        freeze={"line_energy": 5, "line_energy_2": 6.7, "line_sigma": 0.03, "photon_index": 2},
        ranges={"line_norm_2": (-1e-3, 0)}, ties={"line_sigma_2": "line_sigma"},
        background_model=folder / "background.xcm", background_area=0.06**2,
    )  # fmt: skip
    return folder / "maps.zarr"


def test_components_are_signed_and_sum_to_the_model(lines, cube):
    fitted, empty = FittedStore(lines).spectra([0, 3])
    assert [each.label for each in fitted.components] == ["powerlaw", "gaussian", "gaussian 2"]
    parts = np.array([each.counts for each in fitted.components])
    np.testing.assert_allclose(parts.sum(axis=0) + fitted.background, fitted.model, rtol=1e-4)
    np.testing.assert_allclose(parts.sum(axis=1), TRUE[:, np.r_[50:1600, 1650:1950]].sum(axis=1), rtol=0.2)
    assert empty.components == next(FittedStore(cube).spectra([0])).components == ()


def test_summed_components_lose_nothing(lines):
    (apart,), (summed,) = (FittedStore(lines).spectra([1], most) for most in (None, 2))
    assert summed.components[1].label == "gaussian 1\N{EN DASH}2"
    np.testing.assert_allclose(
        summed.components[1].counts, apart.components[1].counts + apart.components[2].counts, atol=1e-3
    )


@pytest.mark.parametrize(
    ("most", "labels"),
    [
        (6, ["bbody", "gaussian", "bbody 2", "gaussian 2", "gaussian 3", "powerlaw"]),
        (4, ["bbody", "gaussian 1-3", "bbody 2", "powerlaw"]),
        (2, ["bbody 1-2", "others"]),
    ],
)
def test_the_commonest_kind_is_summed_first(most, labels):
    sources = fit_model({"model": "bbody + gauss + bbody + gauss + gauss + po"}).parameter_map.sources
    components = labelled_terms(sources, most)
    assert [label.replace("\N{EN DASH}", "-") for label in components] == labels
    assert sorted(term.number for terms in components.values() for term in terms) == list(range(6))


def test_every_line_has_its_own_style_and_tells_its_sign():
    signs = [np.where(ENERGY < 6, 1.0, -1.0), *np.ones((STYLES - 1, toy.CHANNELS))]
    parts = [ComponentCounts(number, "a", counts) for number, counts in enumerate(signs)]
    model = np.sum(signs, axis=0)
    drawn = component_lines(
        grouped(np.column_stack([toy.EDGES[:-1], toy.EDGES[1:]]), model, model, 0 * model, 5000, parts)
    )
    assert len({(each.colour, each.dashes) for each in drawn}) == STYLES
    assert [each.label for each in drawn][:2] == ["a (partly negative)", "a"]


def test_a_figure_draws_each_component_in_view(lines):
    (axes,) = xsurvey.plot_bin(lines, 0, Figure().add_subplot())
    drawn = {each.get_label(): each.get_data() for each in axes.lines}
    assert {text.get_text() for text in axes.get_legend().get_texts()} == {"Data", "Model", "Background", *LABELS}
    energy, level = drawn[LABELS[2]]
    assert energy[level.argmax()] == pytest.approx(6.7, abs=0.02)
    assert axes.get_ylim()[0] < level.max() == pytest.approx(-TRUE[2].min() / 0.002, rel=0.2)
    (axes,) = xsurvey.plot_bin(lines, 0, Figure().add_subplot(), band=(4.5, 5.5))
    assert LABELS[2] not in [each.get_label() for each in axes.lines]


def test_a_page_draws_each_component_and_shows_the_model(browser, lines, tmp_path):
    assert show(browser, lines, tmp_path, bins=[0]) == []
    assert browser.text("#legend").split("\n") == LABELS
    screen = pixels_of(browser, "canvas")
    columns = np.nonzero(np.abs(screen - (0xAA, 0x44, 0x99)).max(axis=2) < 25)[1]
    assert 4.1 + 3.8 * (np.median(columns) - 62) / (screen.shape[1] - 70) == pytest.approx(6.7, abs=0.1)
    panels = browser.value("[...document.querySelectorAll('figure')].map(figure => figure.dataset.name)")
    assert panels[:6:2] == ["powerlaw_norm", "line_norm", "line_norm_2"]
    assert not [name for name in panels if name.startswith("background")]
    assert browser.text("#values tr:last-child th") == "Background: Power-law norm"
    assert browser.text("#provenance .record").split("\n") == [
        "expression\tpowerlaw + gaussian + gaussian",
        "background\tpowerlaw",
        "tie.line_sigma_2\tline_sigma_2 = line_sigma",
    ]
    choose(browser, 3, ".field", 0.75, 0.75)
    assert browser.text("#legend") == ""
    assert browser.faults() == []


def test_the_background_comes_last_and_is_drawn_on_request(lines, tmp_path, verified):
    xsurvey.write_figure(lines, tmp_path / "maps.svg")
    assert "Line norm 2" in (text := (tmp_path / "maps.svg").read_text())
    assert "Background" not in text
    axes = xsurvey.plot_map(lines, "background_powerlaw_norm", Figure().add_subplot())
    assert axes.child_axes[0].get_ylabel().startswith("Background: Power-law norm")
    xsurvey.export_store(lines, tmp_path / "maps.fits")
    xsurvey.export_store(lines, tmp_path / "maps.ecsv")
    table = Table.read(tmp_path / "maps.ecsv")
    assert table.colnames[-4:] == [f"background_powerlaw_norm{end}" for end in ("", "_err", "_low", "_high")]
    assert table.meta["provenance"]["model.background"] == "powerlaw"
    image = fits.getdata(verified(tmp_path / "maps.fits"), "LINE_NORM_2")
    np.testing.assert_array_equal(image, xr.open_zarr(lines)["line_norm_2"])


def test_many_parameters_go_component_by_component(tmp_path):
    model = fit_model({"model": "bbody + apec" + " + gaussian" * 10, "free": ["Ni"]})
    variables = {
        name + end: ("spectrum", [1], each.described())
        for name, each in parameter_variables(model).items()
        for end in ("", "_err")
    }
    names = Maps(Result(tmp_path, xr.Dataset(variables | {"status": ("spectrum", [0])}))).parameters
    assert names[:8] == ["kT", "abundance", "redshift", "velocity", "norm", "Ni", "bbody_kT", "bbody_norm"]
    assert names[-6:] == [f"line_{name}_{number}" for number in (9, 10) for name in ("energy", "sigma", "norm")]


@pytest.mark.parametrize(
    ("options", "ties"),
    [
        ({"nucleus": "always", "z0": 0.02}, []),
        ({"components": 2}, ["abundance_2 = abundance", "redshift_2 = redshift", "velocity_2 = velocity"]),
        ({"model": "TBabs*(apec + apec)", "ties": {"kT_2": "0.5*kT"}}, ["kT_2 = 0.5*kT"]),
    ],
)
def test_provenance_lists_ties_of_both_kinds(options, ties):
    rows = model_rows(fit_model({"nh": 0.1, **options}).record())
    assert [text for name, text in rows if name.startswith("tie.")] == ties


def test_provenance_needs_no_component_to_be_defined():
    record = fit_model({"model": "bbody + po"}).record() | {"expression": "mine + powerlaw"}
    assert dict(model_rows(record)) == {"expression": "mine + powerlaw"}


def test_only_the_source_s_norms_are_per_pixel(tmp_path):
    variables = dict.fromkeys(("bbody_norm", "background_bbody_norm", "status"), ("spectrum", [1]))
    maps = Maps(Result(tmp_path, xr.Dataset(variables, attrs={"norm_per": "pixel"})))
    assert [units_of(maps.data[name]) for name in variables] == ["per pixel", "", ""]


def test_norms_of_both_signs_get_a_linear_scale():
    scale = scale_of("line_norm_2", np.linspace(-1, 1, 100), None, np.ones(100, bool))
    assert scale.norm(0) == pytest.approx(0.5)
