"""What the options say of a model, before they meet its parameters."""

from os import PathLike
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.options import listed
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.definition import Definition, Setting
from xsurvey.spectra.models.expression import names_a_file
from xsurvey.spectra.models.objects import Model
from xsurvey.spectra.models.xcm import read_xcm
from xsurvey.spectra.options import ModelOptions


def definition_of(given: Any, is_background: bool = False) -> Definition:
    if isinstance(given, Model):
        return given.definition()
    if not isinstance(given, str | PathLike):
        raise XsurveyError(f"the model {given!r}: give an expression, a file from XSPEC or an xsurvey.Model")
    if isinstance(given, PathLike) or is_background or names_a_file(given):
        return read_xcm(Path(given).expanduser(), is_background)
    return Definition(str(given))


def stated_settings(options: ModelOptions) -> list[tuple[str, str, Setting]]:
    """Each option that names a parameter, the name, and what it says."""

    def number(key: str, value: Any) -> float:
        try:
            return float(value)
        except (TypeError, ValueError):
            raise XsurveyError(f"{key}: {value!r} is not a number; to tie it to a parameter, use `ties`") from None

    freed = ",".join(listed(options["free"] or ())).replace(",", " ").split()
    return [
        *(("--freeze", key, Setting(number(key, value), True)) for key, value in (options["freeze"] or {}).items()),
        *(("--free", key, Setting(is_frozen=False)) for key in freed),
        *(("--range", key, Setting(None, False, span)) for key, span in (options["ranges"] or {}).items()),
        *(("--start", key, Setting(number(key, value))) for key, value in (options["start"] or {}).items()),
        *(("--tie", key, Setting(tie=str(formula))) for key, formula in (options["ties"] or {}).items()),
    ]


def named_lines(options: ModelOptions, definition: Definition) -> dict[Transition, bool]:
    """Whether each has a free strength, or else none."""
    removed, freed = (
        [line for text in listed(given or ()) for line in Transition.listed(text)]
        for given in (options["remove_lines"], options["free_lines"])
    )
    for line in {*removed} & {*freed}:
        raise XsurveyError(f"the line {line} has both --remove-line and --free-line; give one")
    return dict(
        sorted((dict.fromkeys([*definition.removed_lines, *removed], False) | dict.fromkeys(freed, True)).items())
    )
