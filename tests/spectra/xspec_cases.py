"""Models whose XSPEC spectra are in xspec_photons.npz: the options that fit each, and its true values."""

import numpy as np

EDGES, NH, Z0 = np.linspace(1.0, 9.0, 4001), 0.1, 0.02
PLASMA = {"kT": 3.7, "abundance": 0.6, "redshift": Z0, "velocity": 250.0, "norm": 0.1}
NUCLEUS = {"photon_index": 1.8, "powerlaw_norm": 0.05, "line_norm": 1e-4, "nucleus_nh": 8.0}
CASES = {
    "one plasma": ({}, PLASMA),
    "free absorption": ({"free": "nh"}, PLASMA | {"nh": 2.5}),
    "elements": (
        {"free": "Si,S,Ni", "freeze": {"Ca": 2.0, "He": 0.5}},
        PLASMA | {"Si": 1.1, "S": 0.3, "Ni": 1.5, "Ca": 2.0, "He": 0.5},
    ),
    "absorbed nucleus": ({"nucleus": "always", "z0": Z0, "free": "nucleus_nh"}, PLASMA | NUCLEUS),
    "two redshifts": (
        {"components": 2, "separate_redshifts": True},
        PLASMA | {"kT": 2.4, "kT_2": 6.2, "redshift_2": 0.026, "norm_2": 0.07},
    ),
    "three plasmas": (
        {"components": 3},
        PLASMA | {"kT": 1.2, "norm": 0.04, "kT_2": 3.1, "norm_2": 0.1, "kT_3": 9.6, "norm_3": 0.08},
    ),
}
