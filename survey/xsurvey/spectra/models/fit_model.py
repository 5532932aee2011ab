"""The model to fit: one plasma, and whatever the user adds to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument, Span
from xsurvey.spectra import atomic
from xsurvey.spectra.models.settings import FIT_RANGES, LIMITS, MAX_NH, ModelSettings, by_name, checked_span
from xsurvey_kernels.spectra.models.parameters import ELEMENTS, NAMES, NUCLEUS, Layout, kind_of

MOST_PLASMAS = 3
REDSHIFT_ROOM = 1.1  # in 1 + z, above the source's own
MOST_FOLDED_NH = 0.1  # a free column is applied cell by cell, on top of this much that the folding holds exactly
# Default range, limits and starting value.
OTHERS: dict[str, tuple[Span, Span, float]] = {
    "nh": ((0, MAX_NH), (0, MAX_NH), 0),
    "photon_index": ((0.5, 3.5), (-3, 10), 1.9),
    "powerlaw_norm": ((0, 1e10), (0, 1e10), 0),
    "line_norm": ((0, 1e10), (0, 1e10), 0),
    "nucleus_nh": ((0, MAX_NH), (0, MAX_NH), 0),
    "line_sigma": ((0.01, 0.01), (0.002, 1), 0.01),
    "background_scale": ((0, 1e3), (0, 1e3), 1),
} | dict.fromkeys(ELEMENTS, (FIT_RANGES["abundance"], LIMITS["abundance"], 1))
OWN = ("kT", "norm", "redshift")  # what a further plasma need not share
FURTHER = [f"{name}_{number}" for number in range(2, MOST_PLASMAS + 1) for name in OWN]


class _Asked(NamedTuple):
    """What --freeze, --range and --free say, under our names."""

    frozen: dict[str, Any]
    ranges: dict[str, Any]
    loose: set[str]
    iron_is_abundance: bool
    defaults: Mapping[str, Span]

    @classmethod
    def checked(
        cls,
        freeze: Mapping[str, float],
        ranges: Mapping[str, Span],
        free: Sequence[str] | str,
        defaults: Mapping[str, Span],
    ) -> "_Asked":
        known = [*NAMES, *OTHERS, *FURTHER]
        words = ",".join([free] if isinstance(free, str) else free).replace(",", " ").split()
        frozen, chosen = by_name(freeze, "--freeze", known), by_name(ranges, "--range", known)
        loose = {*by_name(dict.fromkeys(words), "--free", known), *chosen}
        for name in frozen.keys() & loose:
            raise XsurveyError(f"{name} has both --freeze and --{'range' if name in chosen else 'free'}; give one")
        # Elements that are not named follow iron, unless they are given an abundance of their own.
        if "Fe" in loose and "abundance" not in {*loose, *frozen}:
            chosen = {"abundance" if name == "Fe" else name: span for name, span in chosen.items()}
            return cls(frozen, chosen, loose - {"Fe"}, True, defaults)
        return cls(frozen, chosen, loose, False, defaults)

    def span(self, name: str, kt_limits: Span) -> Span:
        kind = kind_of(name)
        default, limits = OTHERS[kind][:2] if kind in OTHERS else (self.defaults[kind], LIMITS.get(kind, kt_limits))
        if name in self.frozen or (name == "nucleus_nh" and name not in self.loose):
            return checked_span(name, (self.frozen.get(name, 0),) * 2, limits)
        return checked_span(name, self.ranges.get(name, self.ranges.get(kind, default)), limits)

    def check_within(self, possible: set[str]) -> None:
        if "nh" in self.frozen:
            raise XsurveyError("--freeze nh: it is held at --nh unless you pass --free nh; leave this out")
        if "line_sigma" in self.loose:
            raise XsurveyError("line_sigma cannot be fitted; set it with --freeze line_sigma=KEV")
        for name in sorted({*self.loose, *self.frozen} - possible):
            option = {"background_scale": "--background-template"}.get(name, "--nucleus")
            if name in FURTHER:
                option = f"--components {name[-1]}" + " --separate-redshifts" * (kind_of(name) == "redshift")
            raise XsurveyError(f"{name}: is not in this model; add {option}")


@dataclass(frozen=True)
class FitModel:
    plasma: ModelSettings  # the first
    layout: Layout
    ranges: tuple[Span, ...]  # for the layout's names; a frozen parameter's two ends are equal
    held: tuple[tuple[str, float], ...]  # frozen, and no coordinate: elements, line_sigma, background_scale
    iron_is_abundance: bool
    components: int | str
    nucleus: str | None
    z0: float | None

    @classmethod
    def checked(
        cls,
        nh: float,
        abund: str = "angr",
        freeze: Mapping[str, float] | None = None,
        ranges: Mapping[str, Span] | None = None,
        atomdb: PathArgument | None = None,
        free: Sequence[str] | str = (),
        components: int | str = 1,
        separate_redshifts: bool = False,
        nucleus: str | None = None,
        z0: float | None = None,
        has_template: bool = False,
        resolves_velocity: bool = True,
    ) -> "FitModel":
        """Without `resolves_velocity`, that parameter is held at 0 unless the user names it."""
        components, nucleus = _components(components, separate_redshifts), _nucleus(nucleus, z0)
        asked = _Asked.checked(freeze or {}, ranges or {}, free, FIT_RANGES | {"redshift": _redshift_range(z0)})
        if not resolves_velocity and "velocity" not in {*asked.frozen, *asked.loose}:
            asked.frozen["velocity"] = 0
        further = FURTHER[: len(OWN) * ((MOST_PLASMAS if components == "auto" else int(components)) - 1)]
        added = [name for name in further if separate_redshifts or kind_of(name) != "redshift"] + [*NUCLEUS] * bool(
            nucleus
        )
        optional = [*ELEMENTS, "nh", *["background_scale"] * has_template]
        asked.check_within({*NAMES, *added, *optional, *["line_sigma"] * bool(nucleus)})
        names = (*NAMES, *(name for name in optional if name in asked.loose), *added)

        frozen, chosen = ({name: given[name] for name in NAMES if name in given} for given in asked[:2])
        plasma = ModelSettings.checked(asked.defaults, nh, abund, frozen, chosen, atomdb)
        kt_limits = atomic.temperature_range(plasma.atomdb)
        spans = tuple(asked.span(name, kt_limits) for name in names)
        constants = sorted({*asked.frozen, *["line_sigma"] * bool(nucleus)} - {*names})
        held = tuple((name, asked.span(name, kt_limits)[0]) for name in constants)
        return cls(plasma, Layout(names), spans, held, asked.iron_is_abundance, components, nucleus, z0)

    @property
    def names(self) -> tuple[str, ...]:
        return self.layout.names

    @property
    def bounds(self) -> np.ndarray:
        return np.array(self.ranges).T

    @property
    def start(self) -> np.ndarray:
        """Values for what networks do not guess."""
        defaults = {name: default[2] for name, default in OTHERS.items()} | {"nh": self.plasma.nh}
        return np.clip([defaults.get(name, 1.0) for name in self.names], *self.bounds)

    @property
    def envelope(self) -> ModelSettings:
        """What one table and one folding must hold to serve every plasma."""
        spans = (self.bounds[:, self.layout.of_kind(name)] for name in NAMES)
        nh = min(self.plasma.nh, MOST_FOLDED_NH) if "nh" in self.layout else self.plasma.nh
        return replace(self.plasma, nh=nh, ranges=tuple((float(span.min()), float(span.max())) for span in spans))

    def record(self) -> dict[str, Any]:
        spans = dict(zip(self.names, self.ranges, strict=True))
        parts = ["bvapec" if ELEMENTS.keys() & {*spans, *dict(self.held)} else "bapec"] * len(self.layout.plasmas)
        parts += ["zTBabs*powerlaw", "zgauss"] * bool(self.nucleus)
        return self.plasma.record() | {
            "model": f"TBabs*({' + '.join(parts)})" if len(parts) > 1 else f"TBabs*{parts[0]}",
            "freeze": {name: low for name, (low, high) in spans.items() if low == high} | dict(self.held),
            "ranges": {name: [low, high] for name, (low, high) in spans.items() if low < high},
            **({"iron_is_abundance": True} if self.iron_is_abundance else {}),
            **({} if self.components == 1 else {"components": self.components}),
            **{name: value for name, value in (("nucleus", self.nucleus), ("z0", self.z0)) if value is not None},
        }


def _redshift_range(z0: float | None) -> Span:
    """The usual one, moved along ln(1 + z) as far as it takes to hold `z0` with room on both sides."""
    low, high = FIT_RANGES["redshift"]
    if z0 is None:
        return low, high
    stretch = max(REDSHIFT_ROOM * (1 + z0) / (1 + high), 1) * min(1 + z0, 1)
    low, high = np.clip(stretch * (1 + np.array([low, high])) - 1, *LIMITS["redshift"]).round(4).tolist()
    return low, high


def _components(given: int | str, separate_redshifts: bool) -> int | str:
    text = str(given).strip().lower()
    if text not in ("1", "2", "3", "auto"):
        raise XsurveyError(f"--components {given}: give 1, 2, 3 or auto")
    if separate_redshifts and text == "1":
        raise XsurveyError("--separate-redshifts needs several plasmas; add --components 2 or auto")
    return text if text == "auto" else int(text)


def _nucleus(given: str | None, z0: float | None) -> str | None:
    if z0 is not None:
        checked_span("--z0", (z0, z0), LIMITS["redshift"])
    if given is None:
        return None
    if str(given).lower() not in ("always", "auto"):
        raise XsurveyError(f"--nucleus {given}: give always, or auto to keep it only where it is detected")
    if z0 is None:
        raise XsurveyError("--nucleus needs the source's redshift, to place its iron line; give it with --z0")
    return given.lower()
