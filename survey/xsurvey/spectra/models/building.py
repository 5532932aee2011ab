"""From the user's options to a `ModelSpec`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.options import Span, listed, with_defaults
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import AtomdbFiles
from xsurvey.spectra.models.component import NORMS, Binding
from xsurvey.spectra.models.components.absorption import COLUMN, TBabs
from xsurvey.spectra.models.components.apec import Apec
from xsurvey.spectra.models.expression import parse
from xsurvey.spectra.models.presets import REMEDIES, preset_for
from xsurvey.spectra.models.spec import BACKGROUND_SCALE, ModelSpec, bound, sampled
from xsurvey.spectra.options import ModelOptions
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

REDSHIFT_ROOM = 1.1  # in 1 + z, above the source's own
XSPEC_SPELLINGS = {"abundanc": "abundance", "phoindex": "photon_index"}


def fit_model(options: Mapping[str, Any], *, resolves_velocity: bool = True) -> ModelSpec:
    """Without `resolves_velocity`, line widths are frozen at 0 unless the user names them."""
    builder = _Builder(with_defaults(ModelOptions, options), has_template=bool(options.get("background_template")))
    spans = {name: parameter.range for name, parameter in builder.parameters.items()}
    for name, parameter in builder.parameters.items():
        if parameter is Apec.redshift and builder.z0 is not None:
            spans[name] = _redshifts_around(builder.z0)
        elif parameter is Apec.velocity and not resolves_velocity and name not in builder.freed:
            spans[name] = 0, 0
    return builder.built(spans)


def prior_model(options: Mapping[str, Any], priors: Mapping[str, Span] = {}) -> ModelSpec:
    """With the ranges from which simulations draw: the user's, or else these, or else the parameters' own."""
    builder = _Builder(with_defaults(ModelOptions, options), has_template=False)
    if "auto" in (str(options.get(name)).strip().lower() for name in ("components", "nucleus")):
        raise XsurveyError("auto is for fits; to simulate, give a number of --components and --nucleus always")
    spans = {
        name: (builder.z0, builder.z0) if parameter is Apec.redshift and builder.z0 is not None else parameter.prior
        for name, parameter in builder.parameters.items()
    }
    return builder.built({**spans, **priors})


class _Builder:
    """A parameter's name is that of its attribute, with _2 and so on for repeats. Plasmas are named first."""

    def __init__(self, options: ModelOptions, has_template: bool) -> None:
        self.options, self.preset, self.z0 = options, preset_for(options), options["z0"]
        self.expression, seen = parse(self.preset.expression), Counter[str]()
        self.names: dict[int, dict[str, str]] = {}  # by term, from its own names
        self.parameters: dict[str, Parameter] = {}
        for term in sorted(self.expression.terms, key=lambda term: not term.component.is_plasma):
            for parameter in term.component.parameters:
                seen[parameter.name] += 1
                name = parameter.name if seen[parameter.name] == 1 else f"{parameter.name}_{seen[parameter.name]}"
                self.names.setdefault(term.number, {})[parameter.name] = name = self.preset.ties.get(name, name)
                self.parameters.setdefault(name, parameter)
        if has_template:
            self.parameters[BACKGROUND_SCALE.name] = BACKGROUND_SCALE
        words = ",".join(listed(options["free"] or ())).replace(",", " ").split()
        self.frozen, self.ranges = self._named(options["freeze"], "--freeze"), self._named(options["ranges"], "--range")
        self.freed = {*self._named(dict.fromkeys(words), "--free"), *self.ranges}
        self._check()
        self.aliases = {}
        if "Fe" in self.freed and "abundance" not in {*self.freed, *self.frozen}:  # the other metals then follow iron
            self.aliases, self.freed = {"Fe": "abundance"}, self.freed - {"Fe"}
            self.ranges = {self.aliases.get(name, name): span for name, span in self.ranges.items()}

    def _named(self, given: Mapping[str, Any] | None, option: str) -> dict[str, Any]:
        """Under our spelling of the names."""
        remedies = ({} if self.options["model"] else REMEDIES) | {BACKGROUND_SCALE.name: "--background-template"}
        known, named = {name.lower(): name for name in (*remedies, *self.parameters)}, {}
        for key, value in (given or {}).items():
            if (name := known.get(XSPEC_SPELLINGS.get(typed := key.strip().lower(), typed))) is None:
                raise XsurveyError(f"{option} {key}: unknown parameter; use one of {', '.join(self.parameters)}")
            if name not in self.parameters:
                raise XsurveyError(f"{name}: is not in this model; add {remedies[name]}")
            if name in named:
                raise XsurveyError(f"{option} {name}: given twice; give it once")
            named[name] = value
        return named

    def _check(self) -> None:
        for name in self.frozen.keys() & self.freed:
            raise XsurveyError(f"{name} has both --freeze and --{'range' if name in self.ranges else 'free'}; give one")
        for name in (name for name in self.freed if not self.parameters[name].is_fittable):
            raise XsurveyError(f"{name} cannot be fitted; set it with --freeze {name}=VALUE")
        if "nh" in self.frozen:
            raise XsurveyError("--freeze nh: it is held at --nh unless you pass --free nh; leave this out")
        if (nh := self.options["nh"]) is None and "nh" in self.parameters:
            raise XsurveyError("--nh: is required; give the absorbing column in 1e22 cm^-2")
        if nh is not None and "nh" not in self.parameters:
            raise XsurveyError("--nh: the model has no TBabs; add that, or leave this out")
        if nh is not None and not 0 <= nh <= COLUMN.range[1]:
            raise XsurveyError(
                f"--nh {nh:g}: must lie in 0-{COLUMN.range[1]:g}; its unit is 1e22 cm^-2, so 1.4e21 is 0.14"
            )
        if self.z0 is not None:
            bound("--z0", Apec.redshift, (self.z0, self.z0), None)

    def built(self, spans: Mapping[str, Span | None]) -> ModelSpec:
        """`spans` are for the parameters that vary and have no range from the user."""
        abund, path = (self.options["abund"] or "angr").lower(), self.options["atomdb"]
        if abund not in atomic.abundance_tables():
            raise XsurveyError(f"--abund {abund}: unknown table; use one of {', '.join(atomic.abundance_tables())}")
        atomdb = None if path is None else AtomdbFiles.find(Path(path).expanduser())
        links = tuple(tuple(self._links(term.number, term.component.parameters)) for term in self.expression.terms)
        used = {BACKGROUND_SCALE.name}.union(*links)
        bindings = tuple(self._binding(name, spans[name], atomdb) for name in self.parameters if name in used)
        return ModelSpec(
            self.expression, links, bindings, abund, atomdb, tuple(self.aliases.items()), sampled(self.expression)
        )

    def _links(self, term: int, parameters: Iterable[Parameter]) -> Iterable[str]:
        for parameter in parameters:
            name = self.names[term][parameter.name]
            is_own = parameter.follows is None or name in {*self.freed, *self.frozen}
            yield name if is_own else self.names[term][str(parameter.follows)]

    def _binding(self, name: str, span: Span | None, atomdb: AtomdbFiles | None) -> Binding:
        parameter = self.parameters[name]
        start: Any = self.options["nh"] if parameter is TBabs.nh else parameter.start
        is_source_redshift = parameter.role is Role.SHIFT and not parameter.is_fittable
        if is_source_redshift and (start := self.frozen.get(name, self.z0)) is None:
            raise XsurveyError(f"{name}: needs the source's redshift; give it with --z0")
        is_held = parameter.is_held or not parameter.is_fittable or parameter.follows is not None
        if is_held and name not in self.freed:
            is_norm = (
                parameter.role in NORMS and parameter is not BACKGROUND_SCALE
            )  # kernels count those among coordinates
            return bound(name, parameter, [self.frozen.get(name, start)] * 2, atomdb)._replace(is_constant=not is_norm)
        if name in self.frozen or (name in self.preset.frozen and name not in self.freed):
            return bound(name, parameter, [(self.preset.frozen | self.frozen)[name]] * 2, atomdb)
        if not self.options["model"]:  # the range of kT is that of kT_2 too
            span = self.ranges.get(parameter.name, span)
        if (span := self.ranges.get(name, span)) is None:
            raise XsurveyError(f"{name}: has no usual value to simulate; give it with --freeze or --range")
        binding = bound(name, parameter, span, atomdb)
        return binding._replace(start=float(start)) if parameter is TBabs.nh else binding


def _redshifts_around(z0: float) -> Span:
    """The usual range, moved along ln(1 + z) as far as it takes to hold `z0` with room on both sides."""
    usual = 1 + np.array(Apec.redshift.range)
    stretch = max(REDSHIFT_ROOM * (1 + z0) / usual[1], 1) * min(1 + z0, 1)
    low, high = np.clip(stretch * usual - 1, *Apec.redshift.limits).round(4).tolist()  # type: ignore[misc]
    return low, high
