"""What the user chooses about the model, checked."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Span
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import HIGHEST_ENERGY, AtomdbFiles
from xsurvey.spectra.band import Band
from xsurvey_kernels.spectra.models.parameters import NAMES, kind_of

T = TypeVar("T")

LEAST_NORM = 1e-20
FIT_RANGES = {
    "kT": (0.3, 20.0),
    "abundance": (0.0, 5.0),
    "redshift": (-0.01, 0.5),
    "velocity": (0.0, 1500.0),
    "norm": (LEAST_NORM, 1e10),
}
# Ichinohe et al. 2018, section 2.1
PAPER_PRIOR = {
    "kT": (1.0, 10.0),
    "abundance": (0.1, 1.5),
    "redshift": (0.0, 0.1),
    "velocity": (160.0, 160.0),
    "norm": (0.01, 1.0),
}
LIMITS = {"abundance": (0.0, 1000.0), "redshift": (-0.5, 5.0), "velocity": (0.0, 20000.0), "norm": (0.0, 1e10)}
MAX_NH = 1000.0
XSPEC_SPELLINGS = {"abundanc": "abundance", "phoindex": "photon_index"}


@dataclass(frozen=True)
class ModelSettings:
    """TBabs*bapec and the ranges of its parameters. A frozen parameter's two ends are equal."""

    nh: float
    abund: str
    atomdb: AtomdbFiles | None
    ranges: tuple[Span, ...]  # in the order of NAMES

    @classmethod
    def checked(
        cls,
        defaults: Mapping[str, Span],
        nh: float,
        abund: str = "angr",
        freeze: Mapping[str, float] | None = None,
        ranges: Mapping[str, Span] | None = None,
        atomdb: PathArgument | None = None,
    ) -> "ModelSettings":
        if not 0 <= nh <= MAX_NH:
            raise XsurveyError(f"--nh {nh:g}: must lie in 0-{MAX_NH:g}; its unit is 1e22 cm^-2, so 1.4e21 is 0.14")
        if abund.lower() not in atomic.abundance_tables():
            raise XsurveyError(f"--abund {abund}: unknown table; use one of {', '.join(atomic.abundance_tables())}")
        files = AtomdbFiles.find(Path(atomdb).expanduser()) if atomdb is not None else None
        frozen, chosen = by_name(freeze or {}, "--freeze"), by_name(ranges or {}, "--range")
        for name in frozen.keys() & chosen.keys():
            raise XsurveyError(f"{name} has both --freeze and --range; give one")
        spans = {**defaults, **chosen, **{name: (value, value) for name, value in frozen.items()}}
        limits = {**LIMITS, "kT": atomic.temperature_range(files)}
        return cls(
            float(nh), abund.lower(), files, tuple(checked_span(name, spans[name], limits[name]) for name in NAMES)
        )

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ModelSettings":
        if options.get("nh") is None:
            raise XsurveyError("--nh: is required; give the absorbing column in 1e22 cm^-2")
        others = (options.get(name) for name in ("freeze", "ranges", "atomdb"))
        return cls.checked(PAPER_PRIOR, options["nh"], options.get("abund") or "angr", *others)

    @property
    def bounds(self) -> np.ndarray:
        return np.array(self.ranges).T

    @property
    def free(self) -> np.ndarray:
        return self.bounds[0] < self.bounds[1]

    def check_band(self, band: Band) -> None:
        if band.span[1] * (1 + self.ranges[NAMES.index("redshift")][1]) > HIGHEST_ENERGY:
            raise XsurveyError(
                f"the band {band} keV: at the highest redshift this passes the atomic data's "
                f"{HIGHEST_ENERGY:g} keV; lower the band or the redshift range"
            )

    def record(self) -> dict[str, Any]:
        spans = dict(zip(NAMES, self.ranges, strict=True))
        files = self.atomdb
        return {
            "model": "TBabs*bapec",
            "nh": self.nh,
            "abund": self.abund,
            "atomdb": {"line": files.line.record(), "coco": files.coco.record()} if files else atomic.EMBEDDED_RELEASE,
            "freeze": {name: low for name, (low, high) in spans.items() if low == high},
            "ranges": {name: [low, high] for name, (low, high) in spans.items() if low < high},
        }


def by_name(given: Mapping[str, T], option: str, names: Sequence[str] = NAMES) -> dict[str, T]:
    known = {name.lower(): name for name in names}
    named = {}
    for key, value in given.items():
        name = known.get(XSPEC_SPELLINGS.get(key.strip().lower(), key.strip().lower()))
        if name is None:
            raise XsurveyError(f"{option} {key}: unknown parameter; use one of {', '.join(names)}")
        if name in named:
            raise XsurveyError(f"{option} {name}: given twice; give it once")
        named[name] = value
    return named


def _pair(name: str, values: Any) -> Span:
    try:
        low, high = map(float, values)
    except (TypeError, ValueError):
        raise XsurveyError(f"{name}: {values!r} is not two numbers; give a low and a high one") from None
    return low, high


def checked_span(name: str, span: Span, limits: Span) -> Span:
    low, high = _pair(name, span)
    if not (math.isfinite(low + high) and limits[0] <= low <= high <= limits[1]) or (kind_of(name), high) == (
        "norm",
        0,
    ):
        given = f"{low:g}" if low == high else f"{low:g}:{high:g}"
        raise XsurveyError(f"{name}={given}: out of bounds or reversed; stay within {limits[0]:.3g}:{limits[1]:.5g}")
    return (max(low, LEAST_NORM), max(high, LEAST_NORM)) if kind_of(name) == "norm" else (low, high)


def check_exposure(seconds: float, source: object = "--exposure") -> float:
    if not 0 < seconds < 1e12:
        raise XsurveyError(f"{source}: an exposure of {seconds:g} is not possible; give a positive time in seconds")
    return float(seconds)
