"""The models that options such as --components and --nucleus stand for."""

from typing import NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic import ELEMENTS
from xsurvey.spectra.options import ModelOptions

MAX_PLASMAS = 3
# What to add for a parameter that the chosen preset lacks.
REMEDIES = dict.fromkeys(("photon_index", "powerlaw_norm", "line_norm", "line_sigma", "nucleus_nh"), "--nucleus") | {
    f"{name}_{number}": f"--components {number}{more}"
    for number in range(2, MAX_PLASMAS + 1)
    for name, more in (("kT", ""), ("norm", ""), ("redshift", " --separate-redshifts"))
}


class Preset(NamedTuple):
    expression: str
    ties: dict[str, str]  # from the name that a parameter would have to the one that it takes
    frozen: dict[str, float]  # unless the user names them


def preset_for(options: ModelOptions) -> Preset:
    plasmas, nucleus = plasma_choice(options), nucleus_choice(options)
    if options["model"] is not None:
        if plasmas != "1" or nucleus:
            raise XsurveyError("--model names every component; leave out --components and --nucleus")
        return Preset(options["model"], {}, {})
    count = MAX_PLASMAS if plasmas == "auto" else int(plasmas)
    shared = ["abundance", "velocity", *ELEMENTS, *([] if options["separate_redshifts"] else ["redshift"])]
    ties = {f"{name}_{number}": name for name in shared for number in range(2, count + 1)}
    sources = ["bapec"] * count + (["zTBabs*powerlaw", "zgauss"] if nucleus else [])
    return Preset(f"TBabs*({' + '.join(sources)})", ties | {"intrinsic_nh": "nucleus_nh"}, {"nucleus_nh": 0})


def plasma_choice(options: ModelOptions) -> str:
    if (choice := str(options["components"]).strip().lower()) not in ("1", "2", "3", "auto"):
        raise XsurveyError(f"--components {options['components']}: give 1, 2, 3 or auto")
    if options["separate_redshifts"] and choice == "1":
        raise XsurveyError("--separate-redshifts needs several plasmas; add --components 2 or auto")
    return choice


def nucleus_choice(options: ModelOptions) -> str | None:
    if options["nucleus"] is None:
        return None
    if (choice := str(options["nucleus"]).lower()) not in ("always", "auto"):
        raise XsurveyError(f"--nucleus {options['nucleus']}: give always, or auto to keep it only where it is detected")
    return choice
