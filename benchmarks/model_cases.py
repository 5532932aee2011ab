"""The models beyond one plasma that are compared with Sherpa: xsurvey's options, and the ranges of the truth."""

from typing import NamedTuple

Z0 = 0.0173
PLASMA = {"kT": (2, 8), "abundance": (0.3, 1.2), "redshift": (0.01, 0.03), "velocity": (120, 300), "norm": (0.1, 1)}
METALS = ("Si", "S", "Ar", "Ca", "Ni")


class Case(NamedTuple):
    options: list
    truth: dict  # uniform ranges; kT_2 and the further norms are in units of the first plasma's
    exposure: float = 3e5


CASES = {
    "background": Case(["--background", "background.pha"], PLASMA | {"norm": (0.03, 0.2)}),
    "nucleus": Case(
        ["--nucleus", "always", "--z0", Z0],
        PLASMA | {"photon_index": (1.6, 2.2), "powerlaw_norm": (0.03, 0.15), "line_norm": (1e-4, 5e-4)},
        1e6,
    ),
    "elements": Case(["--free", "Si,S,Ar,Ca,Fe,Ni"], PLASMA | dict.fromkeys(METALS, (0.4, 1.2))),
    "absorption": Case(["--free", "nh"], PLASMA | {"nh": (0.3, 3)}),
    "profile": Case(["--errors", "profile"], PLASMA, 3e4),
    "two-plasmas": Case(["--components", 2], PLASMA | {"kT": (1.5, 4), "kT_2": (1.8, 2.5), "norm_2": (0.43, 2.3)}, 1e6),
    "two-redshifts": Case(
        ["--components", 2, "--separate-redshifts"],
        PLASMA | {"kT": (1.5, 4), "kT_2": (1.8, 2.5), "norm_2": (0.43, 2.3), "redshift_2": (0.015, 0.025)},
        1e6,
    ),
}
RELATIVE = {"kT_2": "kT", "norm_2": "norm", "powerlaw_norm": "norm", "line_norm": "norm"}
