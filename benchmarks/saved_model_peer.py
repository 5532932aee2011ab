"""XSPEC and Sherpa's side of saved_models.py. Runs in the peers' environment."""

import gzip
import json
import logging
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from astropy.io import fits
from peer import ABUND, INSTRUMENTS, SHARED, load_oracle
from saved_model_cases import CASES, Case

PERSEUS = SHARED / "data/hitomi/ah100040040sxs_src_grp.pha.gz"
TABLE = Path("rcs.mod")
oracle = load_oracle()


class XspecModel:
    """Parameters are numbered from 1, as XSPEC numbers them."""

    def __init__(self, case):
        self.case, self.rows, self.memory = case, [], {}
        TABLE.write_bytes(gzip.decompress((SHARED / "data/tables/xspec-tablemodel-RCS.mod.gz").read_bytes()))
        for term, (component, given) in enumerate(case.components):
            if component == "atable":
                usual = {row["NAME"]: (0, row["MINIMUM"], row["MAXIMUM"]) for row in fits.getdata(TABLE, 1)}
            else:
                usual = oracle.definition(component)[1]
            usual = usual | ({"norm": (1, 0, 1e24)} if "norm" in given else {})
            assert given.keys() <= usual.keys()
            self.rows += [(term, name, given.get(name, value), *limits) for name, (value, *limits) in usual.items()]
        self.free = {f"p{number}": row for number, row in enumerate(self.rows, 1) if isinstance(row[2], tuple)}
        if case.removes_w:
            self.scratch = tempfile.TemporaryDirectory()
            oracle.remove_line(self.scratch.name, 26, 25, 7, 1)

    def saved(self):
        names = (f"atable{{{TABLE}}}" if name == "atable" else name for name, _ in self.case.components)
        lines = ["method leven 10 0.01", f"abund {ABUND}", "xsect vern", "cosmo 70 0 0.73", "xset delta 0.01"]
        lines += ['xset APECREMOVELINES "Fe XXV 7 1"'] if self.case.removes_w else []
        lines += ["systematic 0", f"model  {self.case.expression.format(*names)}"]
        for _, name, given, low, high in self.rows:
            value, step = (given[0], 0.01) if isinstance(given, tuple) else (given, -0.01)
            numbers = [value] if name == "switch" else [value, step, low, low, high, high]
            lines.append(f"= {given}" if isinstance(given, str) else "".join(f"{each:>15g}" for each in numbers))
        return "\n".join([*lines, "bayes off", ""])

    def photons(self, edges, free):
        """Each component is computed again only when its own parameters change, as XSPEC does."""
        values = {f"p{number}": row[2] for number, row in enumerate(self.rows, 1)} | free
        values = [eval(each, values) if isinstance(each, str) else each for each in list(values.values())]
        parts = {}
        for term, (component, given) in enumerate(self.case.components):
            own = [value for value, row in zip(values, self.rows, strict=True) if row[0] == term]
            norm = own.pop() if "norm" in given else 1
            if self.memory.get(term, (None,))[0] != (len(edges), own):
                if is_table := component == "atable":  # XSPEC crashes beyond a table's ends, where `covar` may look
                    low, high = np.array([row[3:] for row in self.rows if row[0] == term][:-1], float).T
                    own = np.nan_to_num(own).clip(low * (1 + 1e-6), high * (1 - 1e-6)).tolist()
                flux = oracle.table_model(TABLE, "add", edges, own) if is_table else oracle.xspec(component, edges, own)
                self.memory[term] = (len(edges), own), flux
            parts[f"c{term}"] = norm * self.memory[term][1]
        return eval(self.case.expression.format(*parts), parts)

    def draw(self, rng):
        truth, unit = {}, None
        for key, (_, name, (_, low, high), *_) in self.free.items():
            truth[key] = low * (high / low) ** rng.random() * (unit or 1) if name == "norm" else rng.uniform(low, high)
            unit = unit or (truth[key] if name == "norm" else None)
        return truth


def make(name, models, spectra):
    case, rng = CASES[name], np.random.default_rng(14)
    model, setup = XspecModel(case), INSTRUMENTS[case.instrument]
    Path("model.xcm").write_text(model.saved())
    if name == "perseus":
        return
    response, truth = oracle.Response(setup["rmf"], setup["arf"]), [model.draw(rng) for _ in range(models)]
    mean = case.exposure * np.array([response.matrix @ model.photons(response.edges, each) for each in truth])
    counts = np.concatenate([rng.poisson(mean).astype("i4") for _ in range(-(-spectra // models))])[:spectra]
    response.write_pha("spectra.pha", counts, case.exposure)
    band = (response.hi > setup["band"][0] * (1 + 1e-6)) & (response.lo < setup["band"][1] * (1 - 1e-6))
    cstat = [
        2 * np.sum(expected - seen + seen * np.log(np.maximum(seen, 1) / expected))
        for row in range(spectra)
        for seen, expected in [(counts[row, band], mean[row % models, band])]
    ]
    np.savez("truth.npz", counts=counts[:100], cstat=cstat, **{key: [each[key] for each in truth] for key in truth[0]})


def fit(name, rows):
    """One fit from the truth is timed, with its errors. Sherpa often stops short, so it then goes on."""
    from sherpa.astro import ui

    logging.getLogger("sherpa").setLevel("CRITICAL")
    case, fits_ = CASES[name], {}
    model, setup = XspecModel(case), INSTRUMENTS[case.instrument]
    response, keys = oracle.Response(setup["rmf"], setup["arf"]), list(model.free)
    for row in rows:
        spectrum, start = PERSEUS, [each[2][0] for each in model.free.values()]
        if name != "perseus":
            made, spectrum = np.load("truth.npz"), Path(f"one_{row}.pha")
            start = [made[key][row] for key in keys]
            response.write_pha(spectrum, made["counts"][row], case.exposure)
        ui.clean(), ui.load_pha(str(spectrum)), ui.load_arf(str(setup["arf"])), ui.load_rmf(str(setup["rmf"]))
        if ui.get_data().grouped:
            ui.ungroup()
        ui.notice(*setup["band"]), ui.set_stat("cstat"), ui.set_method("levmar")
        ui.set_method_opt("epsfcn", 1.2e-7), ui.set_method_opt("ftol", 1.2e-7)
        ui.load_user_model(lambda p, lo, hi: model.photons(np.append(lo, hi[-1]), dict(zip(keys, p))), "m")  # noqa: B905
        ui.add_user_pars("m", keys, start, *([float(each[n]) for each in model.free.values()] for n in (3, 4)))
        ui.set_source("m"), ui.calc_stat()  # which loads AtomDB untimed
        began = time.process_time()
        ui.fit(), ui.covar()
        seconds = time.process_time() - began
        ui.set_method_opt("epsfcn", 1e-9), ui.set_method_opt("ftol", 1e-10), ui.fit(), ui.fit()
        values = [parameter.val for parameter in ui.get_model_component("m").pars]
        fits_[row] = {"value": dict(zip(keys, values, strict=True)), "cstat": ui.calc_stat(), "cpu_s": seconds}
    Path("sherpa.json").write_text(json.dumps(fits_))


def plasmas(instrument, draws):
    """Each form of each plasma at random usual values, as files and as counts. The last have no w."""
    response, rng = (
        oracle.Response(*(INSTRUMENTS[instrument][kind] for kind in ("rmf", "arf"))),
        np.random.default_rng(3),
    )
    usual = {"kT": (1, 10), "Tmean": (1, 10), "Tsigma": (0.1, 4), "Redshift": (0, 0.2), "Velocity": (0, 600)}
    forms = [start + family for family in ("apec", "gadem") for start in ("", "v", "vv", "b", "bv", "bvv")]
    for form, removes_w in [*((form, False) for form in forms), ("bvvapec", True)]:
        names = [name for name in oracle.definition(form)[1] if name not in ("nH", "switch")]
        for draw in range(draws):
            given = {name: round(rng.uniform(*usual.get(name, (0.2, 2))), 4) for name in names} | {"norm": 1}
            model = XspecModel(Case("{}", [(form, given)], removes_w=removes_w))
            Path(file := f"{instrument}-{form}{'_no_w' * removes_w}-{draw}.xcm").write_text(model.saved())
            np.save(file, response.matrix @ model.photons(response.edges, {}))


if __name__ == "__main__":
    {"make": make, "fit": fit, "plasmas": plasmas}[sys.argv[1]](*json.loads(sys.argv[2]))
