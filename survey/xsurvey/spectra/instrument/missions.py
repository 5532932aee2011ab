"""Each mission's conventions: what its events' channels mean, which response they name, and the unit of BACKSCAL.

docs/observations.md says what each was checked against.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.instrument.channels import Channels
from xsurvey.spectra.ogip.headers import Keywords, is_simulated
from xsurvey.store.keywords import text

CHIP_COLUMNS = ("TM_NR", "CCDNR", "CCD_ID")  # of eROSITA, XMM-Newton and Chandra
MODULE_COLUMN = "TM_NR"
CALORIMETER_BACK_SCALE = 1 / 64  # of a pixel: xselect's DET image is 8 pixels square
CALORIMETER_PIXELS = 36
MAX_EPIC_SHIFT_KEV = 0.05  # the EBOUNDS of a pn RMF lie up to 0.035 from SAS's channels


class PiScale(NamedTuple):
    """Channel n of PI starts at `zero_kev` + n `width_kev`."""

    channels: int
    width_kev: float
    zero_kev: float = 0.0

    def kev(self, pi: np.ndarray) -> np.ndarray:
        return self.zero_kev + (pi + 0.5) * self.width_kev


@dataclass(frozen=True)
class Mission:
    """An instrument, or a simulator, whose files share conventions."""

    name: str
    telescope: str = ""  # patterns of TELESCOP and INSTRUME
    instrument: str = ".*"
    kind: Literal["imager", "resolve", "sxs", "sixte"] = "imager"  # all but imagers have numbered pixels
    channel_columns: tuple[str, ...] = ("PI", "ENERGY")  # the best first; a real PHA is not calibrated
    response_keywords: tuple[str, str] = ("RESPFILE", "ANCRFILE")
    pi_scale: PiScale | None = None  # where PI is a channel number
    pi_in_ev: bool = False
    has_even_channels: bool = False  # of whole eV from 0, whatever the RMF's EBOUNDS say
    least_pi: int | None = None  # of the usual screen
    has_modules: bool = False  # telescopes that see the same sky, and whose areas add up
    # "share" is of the range of X and Y; "pixel" is one unit of X squared; "detector" is CALORIMETER_BACK_SCALE.
    back_scale_unit: Literal["share", "pixel", "deg2", "detector"] | None = "share"
    sky_side: int | None = None  # of the whole image in X and Y
    detector_side: int | None = None  # and in DETX and DETY, where regions are drawn on either
    back_scale_arcmin2: float | None = None  # the solid angle of a BACKSCAL of 1, where a spectrum alone tells it
    # The mission's models of the particle background are for this many pixels, and for a diagonal response.
    background_model_pixels: int | None = None

    def sky_area(self, back_scale: np.ndarray) -> np.ndarray | None:
        """In arcmin^2; None where these values of BACKSCAL do not tell. Software writes 1 where it measured none."""
        if self.back_scale_arcmin2 is None or np.any(back_scale == 1):
            return None
        if self.back_scale_unit == "detector":
            pixels = back_scale / CALORIMETER_BACK_SCALE
            if not np.allclose(pixels, pixels.round().clip(1, CALORIMETER_PIXELS), rtol=1e-3):
                return None
        return back_scale * self.back_scale_arcmin2


def _square(arcsec: float) -> float:
    return (arcsec / 60) ** 2


EPIC = Mission(
    "XMM-Newton",
    "XMM.*",
    "(?!RGS).*",
    pi_in_ev=True,
    has_even_channels=True,
    back_scale_unit="pixel",
    back_scale_arcmin2=_square(0.05),
)
EPIC_PN = replace(EPIC, name="EPIC pn", instrument="E?PN")
EROSITA = Mission(
    "eROSITA", "EROSITA|SRG.EROSITA", pi_in_ev=True, has_modules=True, back_scale_unit="deg2", back_scale_arcmin2=3600
)
RESOLVE = Mission(
    "XRISM Resolve", "XRISM", "RESOLVE", "resolve", ("PI",),
    pi_scale=PiScale(60000, 0.0005), least_pi=600, back_scale_unit="detector", back_scale_arcmin2=_square(8 * 30),
    background_model_pixels=34,
)  # fmt: skip
SXS = Mission(
    "Hitomi SXS", "HITOMI|ASTRO-H", "SXS", "sxs", ("PI",),
    pi_scale=PiScale(32768, 0.0005), least_pi=400, back_scale_unit="detector", back_scale_arcmin2=_square(8 * 30),
)  # fmt: skip
XTEND = Mission("XRISM Xtend", "XRISM", "XTEND", pi_scale=PiScale(4096, 0.006), sky_side=2430, detector_side=1810)
MISSIONS = (
    Mission(
        "Chandra ACIS",
        "CHANDRA|AXAF",
        "ACIS.*",
        pi_scale=PiScale(1024, 0.0146, -0.0146),
        sky_side=8192,
        back_scale_arcmin2=_square(8192 * 0.492),
    ),
    replace(EPIC, name="EPIC MOS", instrument="E?MOS.*"),
    EPIC_PN,
    EPIC,
    EROSITA,
    RESOLVE,
    SXS,
    XTEND,
    replace(XTEND, name="Hitomi SXI", telescope=SXS.telescope, instrument="SXI"),
    Mission("Suzaku XIS", "SUZAKU", "XIS.*", pi_scale=PiScale(4096, 0.00365), sky_side=1536, detector_side=1024),
    Mission("Swift XRT", "SWIFT", "XRT", pi_scale=PiScale(1024, 0.01), sky_side=1000, back_scale_arcmin2=_square(2357)),
    Mission(
        "NuSTAR", "NUSTAR", "FPM.*", pi_scale=PiScale(4096, 0.04, 1.6), sky_side=1000, back_scale_arcmin2=_square(2458)
    ),
)
OTHER = Mission("another mission", channel_columns=("PI", "PHA", "ENERGY"))

# Simulators write a real mission's TELESCOP but keep conventions of their own.
SIMULATOR = replace(OTHER, name="a simulator", back_scale_unit=None)  # SOXS among them
SIXTE_CALORIMETER = replace(SIMULATOR, name="SIXTE", kind="sixte", channel_columns=("SIGNAL",))
SIXTE_IMAGER = replace(SIMULATOR, name="SIXTE", channel_columns=("PHA", "SIGNAL", "PI"))  # whose PI is -1
SIXTE_CORRECTED = replace(SIXTE_IMAGER, channel_columns=("PI",), response_keywords=("PIRMF", "SPECARF"))


def mission_of(keywords: Keywords) -> Mission:
    """The mission that TELESCOP and INSTRUME name, in a file of any kind."""
    telescope, instrument = (text(keywords, key).upper() for key in ("TELESCOP", "INSTRUME"))
    for mission in MISSIONS:
        if re.fullmatch(mission.telescope, telescope) and re.fullmatch(mission.instrument, instrument):
            return mission
    return OTHER


def mission_of_events(keywords: Keywords, columns: Collection[str]) -> Mission:
    """The mission whose conventions an event table with these columns follows."""
    if {"PIXID", "SIGNAL", "RA", "DEC"} <= {*columns}:
        return SIXTE_CALORIMETER
    for calorimeter in (RESOLVE, SXS):
        if "PIXEL" in columns and re.fullmatch(calorimeter.telescope, text(keywords, "TELESCOP").upper()):
            return calorimeter
    named = mission_of(keywords)
    if named is EROSITA and (MODULE_COLUMN in columns or "PAT_TYP" in columns):  # SIXTE, too, writes this format
        return named
    if text(keywords, "PHA2PI").lower() not in ("", "none"):
        return SIXTE_CORRECTED
    has_own_names = {"EVTYPE", "PHA2PI"} & {*keywords} or {"PH_ID", "SRC_ID"} <= {*columns}
    if has_own_names or "sixte" in text(keywords, "CREATOR").lower():
        return SIXTE_IMAGER
    if is_simulated(keywords):
        return SIMULATOR
    return named if named.kind == "imager" else replace(named, kind="imager", least_pi=None, back_scale_unit=None)


def channel_edges(mission: Mission, channels: Channels) -> np.ndarray:
    """The rising energies, in keV, at which the mission's software divides events among these channels."""
    edges = np.append(np.sort(channels.bins[:, 0]), channels.bins.max()).astype(float)
    if not (mission_of(channels.labels) if mission is OTHER else mission).has_even_channels:
        return edges
    even = np.arange(len(edges)) * round(1000 * edges[-1] / (len(edges) - 1)) / 1000
    is_linear = np.allclose(edges, np.linspace(edges[0], edges[-1], len(edges)), rtol=0, atol=1e-4)
    if np.abs(edges - even).max() < (1e-4 if is_linear else MAX_EPIC_SHIFT_KEV):
        return even
    if not is_linear and mission_of(channels.labels) is EPIC_PN:
        raise XsurveyError(
            f"{channels.source}: its channels are not SAS's even steps of PI from 0, and a pn RMF's EBOUNDS do not "
            "say which events they hold; use the RMF as rmfgen made it"
        )
    return edges
