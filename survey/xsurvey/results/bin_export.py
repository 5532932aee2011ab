"""One bin as the files that XSPEC needs to fit it again."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.results.bundle import Bundle
from xsurvey.results.fits_output import observed
from xsurvey.results.maps import Maps
from xsurvey.results.xspec_script import PLAIN_NAME, script
from xsurvey.spectra.band import Band
from xsurvey.spectra.instrument import ogip_files
from xsurvey.spectra.review.fitted_store import FittedStore, OgipBin

MODEL_BACKGROUND = "the fitted background, as if from a very long exposure"


def write_bin(maps: Maps, number: int, output: Path, overwrite: bool) -> dict[Path, str]:
    row = maps.row_of(number)
    if not PLAIN_NAME.fullmatch(output.name):
        raise XsurveyError(f"{output}: XSPEC cannot read such a name; use only plain letters, digits, '_', '-' and '.'")
    review, settings = FittedStore(maps.result.path), maps.attrs["settings"]
    data, fit = review.ogip(number), {name: maps.bins.part(name, slice(row, row + 1)).item() for name in maps.bins}
    if not any(record["arf"] for record in maps.attrs["responses"]):
        data = _without_flat_area(data)
    channels = data.channels
    is_fitted = np.isin(np.arange(len(data.counts)), channels.in_band(Band.of_record(settings)))
    with ExitStack() as stack:
        files = Bundle(maps.result, output, overwrite, stack)
        links = _responses(files, data) | _background(files, data)
        hdu = ogip_files.spectrum(
            channels,
            data.counts,
            data.area_scale,
            np.ones(len(data.counts)),
            EXPOSURE=data.exposure,
            BIN=number,
            **links,
            **observed(maps.result),
        )
        files.write(output.suffix, f"the spectrum of bin {number}", hdu)
        name = output.with_suffix(".xcm").name
        _, draft = files.draft(".xcm", f"loads it with the best fit; in that folder, run: xspec - {name}")
        draft.write_text(script(output.name, is_fitted, settings, review.xspec_model(number), fit))
    return files.notes


def _without_flat_area(data: OgipBin) -> OgipBin:
    """Beside an RMF that holds the area, an ARF is only a factor, and its size belongs in AREASCAL."""
    if not isinstance(data.arf, tuple):
        return data
    bins, factors = data.arf
    arf = None if np.allclose(factors, factors.max()) else (bins, factors / factors.max())
    return data._replace(arf=arf, area_scale=data.area_scale * factors.max())


def _responses(files: Bundle, data: OgipBin) -> dict[str, str]:
    if not isinstance(data.rmf, Path):
        factors = data.arf[1] if isinstance(data.arf, tuple) else np.ones(len(data.rmf.energy_bins))
        hdus = ogip_files.whole_response(data.channels, data.rmf, factors)
        return {"RESPFILE": files.write(".rsp", "the response of its pixels together", *hdus)}
    if isinstance(data.arf, tuple):
        arf = files.write(
            ".arf", "the area of its pixels together", ogip_files.effective_area(data.channels, *data.arf)
        )
    else:
        arf = files.refer(data.arf, ".arf")
    return {"RESPFILE": files.refer(data.rmf, ".rmf"), "ANCRFILE": arf}


def _background(files: Bundle, data: OgipBin) -> dict[str, str]:
    if data.background is None:
        return {}
    counts, scale = data.background
    if data.background_is_model:  # whole counts, for the W-statistic, with none lost where there are few
        counts = np.diff(np.rint(np.cumsum(np.nan_to_num(counts))), prepend=0)
    hdu = ogip_files.spectrum(data.channels, counts, data.area_scale, 1 / scale, EXPOSURE=data.exposure, HDUCLAS2="BKG")
    return {
        "BACKFILE": files.write("_bkg.pha", MODEL_BACKGROUND if data.background_is_model else "its background", hdu)
    }
