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
# Forms of plasma, with the values that differ from XSPEC's defaults. The last has no line w.
FORMS = {
    "vapec": {"kT": 2.5, "He": 0.5, "Si": 1.7, "Fe": 0.4, "Redshift": Z0},
    "gadem": {"Tmean": 2.0, "Tsigma": 1.5, "abundanc": 0.3, "Redshift": Z0},
    "bvvgadem": {"Tmean": 5.0, "Tsigma": 1.0, "Na": 30.0, "Cr": 4.0, "Fe": 0.6, "Redshift": Z0, "Velocity": 250.0},
    "bvvapec": {"kT": 4.0, "H": 0.5, "Mn": 5.0, "Zn": 9.0, "Fe": 0.6, "Redshift": Z0, "Velocity": 250.0},
}
