"""Made-up instruments with Gaussian line spread, for the demo, the generic network and tests."""

from pathlib import Path

import numpy as np
from astropy.io import fits
from scipy import sparse, special

from xsurvey.spectra.instrument.channels import FWHM_PER_SIGMA
from xsurvey.spectra.ogip.rmf import Response


def gaussian_response(edges: np.ndarray, fwhm: np.ndarray, area: np.ndarray, name: str) -> Response:
    """Channels are the energy bins; `fwhm` (keV) and `area` (cm^2) are per bin."""
    bins, size = np.column_stack([edges[:-1], edges[1:]]), len(edges) - 1
    sigma = fwhm / FWHM_PER_SIGMA
    reach = int(np.ceil(5 * (sigma / np.diff(edges)).max()))
    channels = np.clip(np.arange(size) - reach, 0, size - 2 * reach - 1)[:, None] + np.arange(2 * reach + 1)
    shares = np.diff(special.ndtr((bins[channels] - bins.mean(axis=1)[:, None, None]) / sigma[:, None, None]))
    values = (shares[..., 0] * area[:, None]).astype(np.float32)
    pointers = np.arange(size + 1) * channels.shape[1]
    matrix = sparse.csc_array((values.ravel(), channels.ravel(), pointers), shape=(size, size))
    return Response(bins, bins, np.arange(size), matrix, {"TELESCOP": "XSURVEY", "INSTRUME": name, "CHANTYPE": "PI"})


def xifu_like() -> Response:
    """2.5 eV resolution up to 7 keV and 1 m^2 at 1 keV, from 0.3 to 10 keV in 0.5 eV channels."""
    edges = np.linspace(0.3, 10.0, 19401)
    energy = (edges[1:] + edges[:-1]) / 2
    gold_edge = 1 - 0.35 * special.expit((energy - 2.2) / 0.02)
    area = 14500 * np.exp(-((0.5 / energy) ** 2.5)) * gold_edge / (1 + (energy / 2.6) ** 2)
    return gaussian_response(edges, 2.5e-3 * np.maximum(energy / 7, 1), area, "XIFU-LIKE")


def write_response(path: Path, response: Response) -> None:
    """As one OGIP file with the area included; the response must come from `gaussian_response`."""
    size, width = response.matrix.shape[1], response.matrix.indptr[1]
    column = fits.Column
    matrix = [
        column("ENERG_LO", "D", "keV", array=response.energy_bins[:, 0]),
        column("ENERG_HI", "D", "keV", array=response.energy_bins[:, 1]),
        column("N_GRP", "I", array=np.ones(size)),
        column("F_CHAN", "J", array=response.matrix.indices[::width]),
        column("N_CHAN", "J", array=np.full(size, width)),
        column("MATRIX", f"{width}E", "cm2", array=response.matrix.data.reshape(size, width)),
    ]
    bounds = [
        column("CHANNEL", "J", array=response.channel_numbers),
        column("E_MIN", "D", "keV", array=response.channel_bins[:, 0]),
        column("E_MAX", "D", "keV", array=response.channel_bins[:, 1]),
    ]
    hdus = [
        fits.BinTableHDU.from_columns(matrix, name="SPECRESP MATRIX"),
        fits.BinTableHDU.from_columns(bounds, name="EBOUNDS"),
    ]
    for hdu, kind in zip(hdus, ("RSP_MATRIX", "EBOUNDS"), strict=True):
        hdu.header.update(response.labels, HDUCLASS="OGIP", HDUCLAS1="RESPONSE", HDUCLAS2=kind, DETCHANS=size)
    hdus[0].header.update(HDUCLAS3="FULL", TLMIN4=0)
    fits.HDUList([fits.PrimaryHDU(), *hdus]).writeto(path)
