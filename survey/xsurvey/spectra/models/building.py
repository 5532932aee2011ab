"""From the user's options to a `ModelSpec`: a definition's settings apply first, and then the options."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.options import Span, with_defaults
from xsurvey.spectra import atomic
from xsurvey.spectra.atomic.atomdb import AtomdbFiles
from xsurvey.spectra.models.binding import Binder, redshifts_around
from xsurvey.spectra.models.choices import Choice, Choices
from xsurvey.spectra.models.components.absorption import COLUMN
from xsurvey.spectra.models.components.apec import Plasma
from xsurvey.spectra.models.definition import Definition
from xsurvey.spectra.models.expression import parse, with_lines
from xsurvey.spectra.models.fingerprints import sampled
from xsurvey.spectra.models.presets import REMEDIES, Preset, preset_for
from xsurvey.spectra.models.spec import BACKGROUND_SCALE, ModelSpec, bound
from xsurvey.spectra.models.stated import definition_of, named_lines, stated_settings
from xsurvey.spectra.models.xcm import GAIN
from xsurvey.spectra.options import ModelOptions
from xsurvey_kernels.spectra.models.parameter_map import Node
from xsurvey_kernels.spectra.models.parameters import Role


def fit_model(options: Mapping[str, Any], *, resolves_velocity: bool = True) -> ModelSpec:
    """Without `resolves_velocity`, line widths are frozen at 0 unless the user names them."""
    builder = _Builder(options)

    def span_of(choice: Choice) -> Span:
        if choice.span is not None:
            return choice.span
        if choice.parameter.role is Role.SHIFT and (choice.has_start or builder.z0 is not None):
            return redshifts_around(choice.start if choice.has_start else float(builder.z0 or 0))
        if choice.parameter.role is Role.WIDTH and not resolves_velocity and not choice.is_named:
            return 0, 0
        low, high = choice.parameter.range
        return min(low, choice.start), max(high, choice.start)

    return builder.built(span_of)


def prior_model(options: Mapping[str, Any], priors: Mapping[str, Span] = {}) -> ModelSpec:
    """With what simulations draw from: the user's ranges or values, or else these, or else the parameters' own."""
    builder = _Builder(options)
    if "auto" in (str(options.get(name)).strip().lower() for name in ("components", "nucleus")):
        raise XsurveyError("auto is for fits; to simulate, give a number of --components and --nucleus always")

    def span_of(choice: Choice) -> Span:
        if choice.span is not None and not choice.is_from_file:
            return choice.span
        if choice.has_start:
            return choice.start, choice.start
        is_at_z0 = choice.is_of_plasma and choice.parameter.role is Role.SHIFT and builder.z0 is not None
        if (span := priors.get(choice.name, (builder.z0,) * 2 if is_at_z0 else choice.parameter.prior)) is None:
            raise XsurveyError(f"{choice.name}: has no usual value to simulate; give it with --freeze or --range")
        return span  # type: ignore[return-value]

    return builder.built(span_of)


@contextmanager
def _blaming(definition: Definition) -> Iterator[None]:
    try:
        yield
    except XsurveyError as error:
        raise XsurveyError(f"{definition.file}: {error}" if definition.file else str(error)) from None


class _Builder:
    def __init__(self, given: Mapping[str, Any]) -> None:
        options = self.options = with_defaults(ModelOptions, given)
        self.z0, self.doubts, preset = options["z0"], list[str](), preset_for(options)
        self.definition = definition = definition_of(preset.expression if preset else options["model"])
        self.atomdb = None if options["atomdb"] is None else AtomdbFiles.find(Path(options["atomdb"]).expanduser())
        self.stated = stated_settings(options)
        self.lines = named_lines(options, definition)
        with _blaming(definition):
            self.expression = self._expression()
        behind = None if given.get("background_model") is None else definition_of(given["background_model"], True)
        self.background = self._background(behind) if behind else None
        has_template = bool(given.get("background_template"))
        self.choices = Choices(self.expression, self.background, has_template, preset.renamed if preset else {})
        self._apply_defaults(preset)
        self._apply_definition(definition, is_background=False)
        if behind:
            self._apply_definition(behind, is_background=True)
        self._check_file(behind)
        self._apply_options(preset)
        self._apply_nh()
        self._place_at_z0(is_needed=bool(preset))

    def _expression(self) -> Node:
        text, keys = self.definition.expression, [*self.definition.settings, *(key for _, key, _ in self.stated)]
        expression = parse(text, self.definition.folders)
        if any(key.strip().lower() in GAIN for key in keys) and expression.terms[0].component.xspec != "gain":
            expression = parse(f"gain*({text})", self.definition.folders)
        if any(term.component.xspec == "gain" for term in expression.terms[1:]):
            raise XsurveyError("gain is the response's, not a component; name gain_offset or gain_slope instead")
        if self.lines and not any(term.component.is_plasma for term in expression.terms):
            raise XsurveyError(f"the line {min(self.lines)}: the model has no plasma; add one, or leave this out")
        for line in (line for line in self.lines if not atomic.has_transition(self.atomdb, line.code)):
            raise XsurveyError(f"the line {line}: is not in the atomic data; check its ion and levels, upper first")
        return with_lines(expression, tuple(self.lines), self.definition.is_thermal)

    def _background(self, definition: Definition) -> Node:
        with _blaming(definition):
            node = parse(definition.expression, definition.folders, first_number=len(self.expression.terms))
            for term in (term for term in node.terms if term.component.is_plasma):
                raise XsurveyError(f"{term.component.xspec} comes from the sky, through the ARF; put it in --model")
        return node

    def _apply_defaults(self, preset: Preset | None) -> None:
        plasmas = [own for own in self.choices.by_term.values() if next(iter(own.values())).is_of_plasma]
        for own in plasmas[1:]:
            for name in [*(line.variable for line in self.lines), *(preset.shared if preset else ())]:
                own[name].tie = plasmas[0][name].name
        for line, is_free in self.lines.items():
            strength = plasmas[0][line.variable]
            strength.start, strength.is_frozen, strength.is_constant = float(is_free), not is_free, True
        for name, is_constant in preset.frozen.items() if preset else ():
            self.choices.by_name[name].is_frozen, self.choices.by_name[name].is_constant = True, is_constant

    def _apply_definition(self, definition: Definition, is_background: bool) -> None:
        with _blaming(definition):
            wanted, listed_ = len(self.choices.numbered(is_background)), len(definition.settings.keys() - {*GAIN})
            if definition.file and listed_ != wanted:
                cause = "several data groups" if listed_ > wanted and not listed_ % wanted else "lines missing or added"
                raise XsurveyError(
                    f"lists {listed_} parameters for a model of {wanted}, so it has {cause}; save it for one spectrum"
                )
            for key, setting in definition.settings.items():
                choice = self.choices.found(key, is_background)
                if definition.file and setting.is_frozen is None:  # a switch, or a value on its own
                    setting = setting._replace(is_frozen=choice.is_frozen or choice.tie is not None)
                self.choices.apply(choice, setting, is_background)
                choice.is_from_file = bool(definition.file)
                choice.is_constant |= choice.is_from_file
        self._follow_iron()

    def _check_file(self, background: Definition | None) -> None:
        definition, file = self.definition, self.definition.file
        if definition.other_models and not background:
            raise XsurveyError(
                f"{file}: also holds the model {definition.other_models[0]}; "
                "give the file as --background-model too, or take that model out"
            )
        if definition.xsect != "vern" and any(term.component.xspec == "phabs" for term in self.expression.terms):
            raise XsurveyError(
                f"{file}: has `xsect {definition.xsect}`, but phabs has only vern here; change it to that"
            )
        has_plasma, root = any(choice.is_of_plasma for choice in self.choices), definition.apec_root
        if has_plasma and root and not self.atomdb and not root.endswith(atomic.EMBEDDED_RELEASE.split()[-1]):
            raise XsurveyError(
                f"{file}: has `xset APECROOT {root}`, but {atomic.EMBEDDED_RELEASE} is built in; "
                "give that release with --atomdb, or take the line out"
            )

    def _apply_options(self, preset: Preset | None) -> None:
        options: dict[Choice, list[str]] = {}
        for option, key, setting in self.stated:
            choice = self._chosen(option, key, preset)
            for other in options.setdefault(choice, []):
                if other == option != "--free":
                    raise XsurveyError(f"{option} {choice.name}: given twice; give it once")
                if other != option and {other, option} & {"--freeze", "--tie"}:
                    raise XsurveyError(f"{choice.name} has both {other} and {option}; give one")
            options[choice].append(option)
            self.choices.apply(choice, setting)
        self.stated_values = [choice for choice, given in options.items() if "--freeze" in given]
        for choice in (each for each, given in options.items() if "--start" in given and (each.is_frozen or each.tie)):
            raise XsurveyError(f"--start {choice.name}: it is not fitted; add --free, or use --freeze")
        if preset and (column := self.choices.by_name["nh"]).is_named and column.is_frozen:
            raise XsurveyError("--freeze nh: it is held at --nh unless you pass --free nh; leave this out")
        for choice in (each for each in self.choices if preset and each.is_of_plasma and not each.is_named):
            first = self.choices.by_name[choice.parameter.name]
            choice.span = first.span  # the range of kT is that of kT_2 too
            if choice is not first and first.is_named and choice.parameter.name in atomic.ELEMENTS:
                choice.tie = first.name
        self._follow_iron()

    def _chosen(self, option: str, key: str, preset: Preset | None) -> Choice:
        remedies = (REMEDIES if preset else {}) | {BACKGROUND_SCALE.name: "--background-template"}
        for name in (name for name in remedies if name.lower() == key.strip().lower() and not self.choices.find(key)):
            raise XsurveyError(f"{name}: is not in this model; add {remedies[name]}")
        try:
            choice = self.choices.found(key)
        except XsurveyError as error:
            raise XsurveyError(f"{option} {error}") from None
        if choice.is_of_plasma and choice.parameter.role is Role.WIDTH and not choice.parameter.range[1]:
            raise XsurveyError(f"{choice.name}: this plasma has no broadening; use its form with a b, such as bapec")
        is_iron = choice.parameter.name == "abundance" and not choice.is_named and str(choice.tie).startswith("Fe")
        return self.choices.by_name[str(choice.tie)] if is_iron else choice

    def _follow_iron(self) -> None:
        """`abundance`, unless it is named, is iron's once iron is free or no element follows it."""
        for own in (own for own in self.choices.by_term.values() if "abundance" in own and "Fe" in own):
            abundance, iron = own["abundance"], own["Fe"]
            is_followed = any(choice.tie == abundance.name for choice in own.values())
            is_iron_free = iron.tie is None and not iron.is_frozen
            if not abundance.is_named and abundance.tie is None and (is_iron_free or not is_followed):
                abundance.tie = iron.name

    def _apply_nh(self) -> None:
        nh, columns = self.options["nh"], [choice for choice in self.choices if choice.parameter.name == "nh"]
        unset = [choice for choice in columns if not (choice.has_start or choice.tie)]
        if nh is None and unset:
            raise XsurveyError("--nh: is required; give the absorbing column in 1e22 cm^-2")
        if nh is None:
            return
        if not columns:
            raise XsurveyError("--nh: the model has no TBabs; add that, or leave this out")
        if not 0 <= nh <= COLUMN.range[1]:
            raise XsurveyError(
                f"--nh {nh:g}: must lie in 0-{COLUMN.range[1]:g}; its unit is 1e22 cm^-2, so 1.4e21 is 0.14"
            )
        for choice in unset or [each for each in columns if not each.tie][:1] or columns[:1]:
            if choice.tie or (choice.is_frozen and choice in self.stated_values):
                raise XsurveyError(f"--nh: {choice.name} is {'tied' if choice.tie else 'frozen'} already; give one")
            choice.start = nh

    def _place_at_z0(self, is_needed: bool) -> None:
        """A redshift that is held, and that nobody has set, is the source's."""
        if self.z0 is not None:
            bound("--z0", Plasma.redshift, (self.z0, self.z0), None)
        for choice in self.choices:
            if choice.parameter.role is not Role.SHIFT or choice.is_of_plasma or choice.has_start or choice.tie:
                continue
            if self.z0 is not None:
                choice.start = self.z0
            elif is_needed:
                raise XsurveyError(f"{choice.name}: needs the source's redshift; give it with --z0")
            elif choice.is_frozen:
                self.doubts.append(f"{choice.name} is held at {choice.start:g}; set it with --z0, --freeze or --tie")

    def built(self, span_of: Callable[[Choice], Span]) -> ModelSpec:
        abund = (self.options["abund"] or self.definition.abund or "angr").lower()
        if abund not in atomic.abundance_tables():
            origin = "--abund" if self.options["abund"] else f"{self.definition.file}: abund"
            raise XsurveyError(f"{origin} {abund}: unknown table; use one of {', '.join(atomic.abundance_tables())}")
        terms = (*self.expression.terms, *(self.background.terms if self.background else ()))
        with _blaming(self.definition):
            binder = Binder(self.choices, span_of, self.atomdb, self.z0)
            model = ModelSpec(
                self.expression, tuple(map(binder.links, terms)), binder.bindings(), abund, self.atomdb,
                binder.aliases(), sampled(terms), self.background,
            )  # fmt: skip
        has_starts = any(
            choice.has_start and not (choice.is_frozen or choice.tie) and choice.term in self.expression.terms
            for choice in self.choices
        )
        for command, options in self.definition.unused.items():
            self.doubts.append(f"{self.definition.file}: its `{command}` is not used; give {options} for that")
        return replace(model, has_starts=has_starts, doubts=tuple(self.doubts))
