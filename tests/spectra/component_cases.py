"""Single components at given values, for xsurvey and for XSPEC. The peers' environment imports this too."""

from typing import NamedTuple

import numpy as np
from astropy.io import fits
from scipy.special import ndtr

ABUNDANCE_TABLES = ("aneb", "angr", "aspl", "feld", "felc", "grsa", "lodd", "lpgp", "lpgs", "wilm")


class Case(NamedTuple):
    xspec: str
    values: tuple[float, ...]  # in XSPEC's order, without the norm
    is_free: bool = False  # so that the tables must serve other values too
    abund: str = "angr"
    table: str = ""  # a file's name
    photon_index: float = 1.7  # of the power law on which a factor or a convolution is tried
    line: tuple[float, float, float] = (6.4, 0.001, 0.5)  # the energy, sigma and norm of a line under a convolution


# About the iron lines, a calorimeter whose energy bins are so fine that no line moves through them in steps.
# Elsewhere the channels are wide, which keeps the reference small.
FINE, SIGMA, STEP = (6.2, 6.5), 0.002, 2.5e-4  # keV, keV, and ln E


def _edges(low, high, coarse, fine):
    below, above = (np.exp(np.arange(*np.log(span), coarse)) for span in ((low, FINE[0]), (FINE[1], high)))
    return np.concatenate([below, np.linspace(*FINE, round((FINE[1] - FINE[0]) / fine), endpoint=False), above])


EDGES, CHANNEL_EDGES = _edges(0.4, 11, 5e-4, 5e-5), _edges(0.5, 10, 0.015, 1e-3)


def matrix():
    """(channel, energy bin)"""
    return np.diff(ndtr((CHANNEL_EDGES[:, None] - (EDGES[1:] + EDGES[:-1]) / 2) / SIGMA), axis=0)


CASES = {
    "powerlaw": Case("powerlaw", (2.3,)),
    "zpowerlw": Case("zpowerlw", (1.4, 0.3)),
    "cutoffpl": Case("cutoffpl", (0.8, 3.0)),
    "cool bbody": Case("bbody", (0.15,)),
    "hot bbody": Case("bbody", (30.0,)),
    "diskbb": Case("diskbb", (0.9,)),
    "cool bremss": Case("bremss", (0.4,)),
    "bremss below a jump": Case("bremss", (13.5,)),
    "bremss above a jump": Case("bremss", (13.7,)),
    "gaussian of no width": Case("gaussian", (6.400325, 0.0)),
    "narrow gaussian": Case("gaussian", (6.3, 0.001)),
    "gaussian that fills its window": Case("gaussian", (6.3, 0.03)),
    "gaussian that reaches zero": Case("gaussian", (1.0, 0.9)),
    "zgauss": Case("zgauss", (6.7, 0.004, 0.06)),
    "lorentz of no width": Case("lorentz", (6.301175, 0.0)),
    "narrow lorentz": Case("lorentz", (6.3, 0.002)),
    "broad lorentz": Case("lorentz", (2.0, 1.0)),
    "voigt of no width": Case("voigt", (6.302025, 0.0, 0.0)),
    "narrow voigt": Case("voigt", (6.3, 0.002, 0.003)),
    "voigt that is gaussian": Case("voigt", (5.0, 0.2, 0.0)),
    "broad voigt": Case("voigt", (1.5, 0.7, 0.5)),
    "zfeklor": Case("zfeklor", (0.0173,)),
    "saturated gabs": Case("gabs", (6.3, 0.0005, 0.02)),
    "resolved gabs": Case("gabs", (6.3, 0.02, 0.1)),
    "broad gabs": Case("gabs", (1.2, 0.6, 1.0)),
    "TBabs": Case("TBabs", (0.3,), abund="wilm"),
    "zTBabs": Case("zTBabs", (2.0, 0.13)),
    "free zTBabs": Case("zTBabs", (2.0, 0.13), is_free=True),
    "TBpcf": Case("TBpcf", (20.0, 0.8, 0.1)),
    "free TBpcf": Case("TBpcf", (20.0, 0.8, 0.1), is_free=True),
    **{f"phabs, {abund}": Case("phabs", (0.5,), abund=abund) for abund in ABUNDANCE_TABLES},
    "constant": Case("constant", (0.7,)),
    "atable": Case("atable", (2.7, 1.3, 0.4, 1.02, 0.05), is_free=True, table="toy.add"),
    "atable at its nodes": Case("atable", (8.0, 1.0, 0.0, 1.0, 0.03), table="toy.add"),
    "mtable": Case("mtable", (1.5, 1.7, 0.2, 0.99, 0.02), is_free=True, table="toy.mul"),
    "gsmooth of no width": Case("gsmooth", (0.0, 0.0)),
    **{f"gsmooth, index {index}": Case("gsmooth", (0.008, index)) for index in (0.0, 0.5, 1.0)},
    "gsmooth, index -1.0": Case("gsmooth", (0.001, -1.0)),  # 12 eV at the grid's end, beyond which it sees nothing
    "no gain": Case("gain", (1.0, 0.0)),
    "gain": Case("gain", (1.003, 0.0123)),
}


def write_table(path, is_additive, span=(0.8, 9), **keywords):
    """With a logarithmic, a linear and an additional parameter, and a line at 6.6 keV as narrow as a calorimeter's."""
    below, above = np.geomspace(span[0], 6.5, 300), np.geomspace(6.7, span[1], 50)
    edges = np.concatenate([below[:-1], np.linspace(6.5, 6.7, 401), above[1:]])
    energy, width, line = (edges[1:] + edges[:-1]) / 2, np.diff(edges), np.diff(ndtr((edges - 6.6) / 0.001))
    points = np.array([(kt, index) for kt in (1, 2, 4, 8) for index in (0, 1, 2)], float)
    kt, index = points.T[..., None]
    smooth = np.exp(-energy / kt) * (1 + energy) ** -index
    spectra = smooth * width + 0.02 * kt * line if is_additive else 1 - smooth - 0.2 * kt * line
    extra = (line * index + 0.01 * width if is_additive else 0.1 * smooth) * np.ones_like(spectra)

    def extension(name, **columns):
        def code(values):
            return "12A" if values.dtype.kind == "U" else f"{values[0].size}{'J' if values.dtype.kind == 'i' else 'E'}"

        arrays = {key: np.array(values) for key, values in columns.items()}
        return fits.BinTableHDU.from_columns([fits.Column(k, code(v), array=v) for k, v in arrays.items()], name=name)

    parameters = extension(
        "PARAMETERS", NAME=["kT", "Photon Index", "Fe/H"], METHOD=[1, 0, 0], INITIAL=[2.0, 1, 0],
        DELTA=[0.1, 0.1, -0.1], MINIMUM=[0.5, 0, 0], BOTTOM=[1.5, 0, 0], TOP=[8.0, 2, 1], MAXIMUM=[8.0, 2, 5],
        NUMBVALS=[4, 3, 0], VALUE=[[1.0, 2, 4, 8], [0, 1, 2, 0], [0, 0, 0, 0]],
    )  # fmt: skip
    parameters.header.update(NINTPARM=2, NADDPARM=1)
    primary = fits.PrimaryHDU()
    primary.header.update(
        MODLNAME="Toy", MODLUNIT="photons/cm^2/s", ADDMODEL=is_additive, REDSHIFT=True, ESCALE=True, LOELIMIT=0.3,
        HIELIMIT=0.9, HDUCLASS="OGIP", HDUCLAS1="XSPEC TABLE MODEL", HDUVERS="1.2.0",
    )  # fmt: skip
    primary.header.update(keywords)
    energies = extension("ENERGIES", ENERG_LO=edges[:-1], ENERG_HI=edges[1:])
    rows = extension("SPECTRA", PARAMVAL=points, INTPSPEC=spectra, ADDSP001=extra)
    fits.HDUList([primary, parameters, energies, rows]).writeto(path, overwrite=True)
    return path


def write_tables(folder, **options):
    write_table(folder / "toy.add", True, **options)
    write_table(folder / "toy.mul", False, **options)
    return folder
