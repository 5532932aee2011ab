"""The models that options such as --components and --nucleus stand for."""

from typing import NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.spectra.options import ModelOptions

MAX_PLASMAS = 3
# What to add for a parameter that the chosen preset lacks.
REMEDIES = dict.fromkeys(("photon_index", "powerlaw_norm", "line_norm", "line_sigma", "nucleus_nh"), "--nucleus") | {
    f"{name}_{number}": f"--components {number}"
    for number in range(2, MAX_PLASMAS + 1)
    for name in ("kT", "norm", "redshift")
}


class Preset(NamedTuple):
    expression: str
    shared: tuple[str, ...]  # by all its plasmas, unless the user names one's own
    frozen: dict[str, bool]  # unless the user names them; with whether each is left out of the store
    renamed: dict[str, str]


def preset_for(options: ModelOptions) -> Preset | None:
    plasmas, nucleus = plasma_choice(options), nucleus_choice(options)
    if options["model"] is not None:
        if plasmas != "1" or nucleus:
            raise XsurveyError("--model names every component; leave out --components and --nucleus")
        return None
    shared = ("abundance", "velocity") if options["separate_redshifts"] else ("abundance", "velocity", "redshift")
    sources, frozen = ["bapec"] * (MAX_PLASMAS if plasmas == "auto" else int(plasmas)), {}
    if nucleus:
        sources += ["zTBabs*powerlaw", "zgauss"]
        frozen = {"nucleus_nh": False, "line_energy": True, "line_sigma": True}
    return Preset(f"TBabs*({' + '.join(sources)})", shared, frozen, {"intrinsic_nh": "nucleus_nh"})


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
