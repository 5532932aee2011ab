"""XSPEC and Sherpa's side of models.py. Runs in the peers' environment."""

import json
import logging
import sys
import time
from pathlib import Path

import numpy as np
from model_cases import CASES, RELATIVE, Z0
from peer import INSTRUMENTS, SHARED, load_oracle

MODELS = 100
BVAPEC = ("He", "C", "N", "O", "Ne", "Mg", "Al", "Si", "S", "Ar", "Ca", "Fe", "Ni")
PERSEUS = SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"
PERSEUS_START = {"kT": 4, "abundance": 0.5, "redshift": Z0, "velocity": 180, "norm": 0.17, "nh": 0.5}
PERSEUS_START |= {"photon_index": 1.9, "powerlaw_norm": 3e-3, "line_norm": 5e-6, "kT_2": 6, "norm_2": 0.05}
LIMITS = {"kT": (0.3, 20), "redshift": (-0.01, 0.5), "velocity": (0, 1500), "photon_index": (0.5, 3.5), "nh": (0, 100)}
oracle = load_oracle()


def photons(edges, p, nh, memory):
    """Each part is computed again only when its own parameters change, as XSPEC does."""

    def part(slot, model, values):
        if memory.get(slot, (None,))[0] != (len(edges), values):
            memory[slot] = (len(edges), values), oracle.xspec(model, edges, values)
        return memory[slot][1]

    def plasma(end):
        motion = [p.get("redshift" + end, p["redshift"]), p["velocity"]]
        if "Si" not in p:
            return p["norm" + end] * part(end, "bapec", [p["kT" + end], p["abundance"], *motion])
        metals = [1, *(p.get(name, p["abundance"]) for name in BVAPEC[1:])]
        return p["norm" + end] * part(end, "bvapec", [p["kT" + end], *metals, *motion])

    total = plasma("") + (plasma("_2") if "kT_2" in p else 0)
    if "photon_index" in p:
        total = total + p["powerlaw_norm"] * part("power", "powerLaw", [p["photon_index"]])
        total = total + p["line_norm"] * part("line", "zgauss", [6.4, 0.01, Z0])
    return total * part("absorption", "tbabs", [p.get("nh", nh)])


def make(folder, name, instrument, spectra):
    case, setup, folder, rng = CASES[name], INSTRUMENTS[instrument], Path(folder), np.random.default_rng(5)
    response, memory = oracle.Response(setup["rmf"], setup["arf"]), {}
    truth = {key: rng.uniform(*span, MODELS) for key, span in case.truth.items()}
    truth |= {key: truth[key] * truth[unit] for key, unit in RELATIVE.items() if key in truth}
    truth |= {key: values * setup["faintness"] for key, values in truth.items() if "norm" in key}
    rows = [{key: values[row] for key, values in truth.items()} for row in range(MODELS)]
    mean = case.exposure * np.array([response.matrix @ photons(response.edges, p, setup["nh"], memory) for p in rows])
    if name == "background":  # with enough counts in every channel that the W-statistic is unbiased
        level = 0.5 + 5 * np.exp(-0.5 * ((response.lo - 7.47) / 0.005) ** 2)
        response.write_pha(folder / "background.pha", rng.poisson(100 * level), 100 * case.exposure)
        mean += level
    counts = np.concatenate([rng.poisson(mean).astype("i4") for _ in range(-(-spectra // MODELS))])[:spectra]
    response.write_pha(folder / "spectra.pha", counts, case.exposure)
    np.savez(folder / "truth.npz", counts=counts[:MODELS], **truth)


def sherpa_fit(folder, name, setup, spectrum, start, timed):
    """The first fit, with its errors, is timed. Sherpa often stops short, so it then goes on to give the reference."""
    from sherpa.astro import ui

    logging.getLogger("sherpa").setLevel("CRITICAL")
    ui.clean(), ui.load_pha(str(spectrum)), ui.load_arf(str(setup["arf"])), ui.load_rmf(str(setup["rmf"]))
    if name == "background":
        ui.load_bkg(str(folder / "background.pha"))
    if ui.get_data().grouped:
        ui.ungroup()
    ui.notice(*setup["band"]), ui.set_stat("wstat" if name == "background" else "cstat"), ui.set_method("levmar")
    keys, memory = list(start), {}
    ui.load_user_model(lambda p, lo, hi: photons(np.append(lo, hi[-1]), dict(zip(keys, p)), setup["nh"], memory), "m")  # noqa: B905
    limits = np.transpose([LIMITS.get(key.removesuffix("_2"), (0, 100)) for key in keys])
    ui.add_user_pars("m", keys, list(start.values()), *map(list, limits)), ui.set_source("m")
    ui.set_conf_opt("numcores", 1), ui.calc_stat()  # which loads AtomDB untimed
    began = time.process_time()
    ui.fit(), ui.conf() if name == "profile" else ui.covar()
    seconds = time.process_time() - began
    errors = ui.get_conf_results() if name == "profile" else ui.get_covar_results()
    if not timed:
        ui.set_method_opt("epsfcn", 1e-9), ui.set_method_opt("ftol", 1e-10), ui.fit(), ui.fit()
    values = [parameter.val for parameter in ui.get_model_component("m").pars]
    columns = {"value": values, "low": errors.parmins, "high": errors.parmaxes}
    return {part: dict(zip(keys, column, strict=True)) for part, column in columns.items()} | {
        "cstat": ui.calc_stat(),
        "cpu_s": seconds,
    }


def fit(folder, name, instrument, rows):
    """From the truth; row -1 is Perseus."""
    setup, folder, fits = INSTRUMENTS[instrument], Path(folder), {}
    response, made = oracle.Response(setup["rmf"], setup["arf"]), dict(np.load(folder / "truth.npz"))
    for row in rows:
        spectrum, start = (
            PERSEUS,
            {key: PERSEUS_START.get(key, Z0 if "red" in key else 0.5) for key in CASES[name].truth},
        )
        if row >= 0:
            spectrum, start = folder / f"one_{row}.pha", {key: made[key][row] for key in start}
            response.write_pha(spectrum, made["counts"][row], CASES[name].exposure)
        fits[row] = sherpa_fit(folder, name, setup, spectrum, start, timed=name == "profile")
    (folder / f"sherpa_{rows[0]}.json").write_text(json.dumps(fits))


if __name__ == "__main__":
    {"make": make, "fit": fit}[sys.argv[1]](*json.loads(sys.argv[2]))
