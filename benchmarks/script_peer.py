"""Follows an exported XSPEC script with Sherpa and XSPEC's models, and fits again. Runs in the peers' environment."""

import json
import logging
import re
import sys
from pathlib import Path

import numpy as np
from peer import load_oracle
from sherpa.astro import ui

PARAMETERS = {"TBabs": 1, "zTBabs": 2, "bapec": 5, "bvapec": 17, "powerlaw": 2, "zgauss": 4}
LIBRARY_NAMES = {"TBabs": "tbabs", "zTBabs": "ztbabs", "powerlaw": "powerLaw"}
DISPLACED = 1.5  # sigmas from our values that Sherpa starts, so that it cannot agree by standing still
oracle = load_oracle()


def photons(expression, values, edges):
    values, parts = list(values), []
    for name in re.findall(r"\w+", expression):
        own, values = values[: PARAMETERS[name]], values[PARAMETERS[name] :]
        norm = 1 if "TBabs" in name else own.pop()
        parts.append(norm * oracle.xspec(LIBRARY_NAMES.get(name, name), edges, own))
    return eval(re.sub(r"\w+", "next(parts)", expression), {"parts": iter(parts)})


def load_data(lines):
    def argument(command):
        return [line.split()[-1] for line in lines if line.startswith(command)]

    oracle.abund(*argument("abund"))
    ui.load_pha(*argument("data"))
    data = ui.get_data()
    mask = np.asarray(data.quality) == 0
    for span in argument("ignore 1:"):
        first, last = map(int, span[2:].split("-"))
        mask[first - 1 : last] = False
    data.mask = mask
    ui.set_stat("wstat" if data.background_ids else "cstat")


def main(script):
    logging.getLogger("sherpa").setLevel("CRITICAL")
    lines = Path(script).read_text().splitlines()
    load_data(lines)
    start = next(number for number, line in enumerate(lines) if line.startswith("model "))
    expression, rows = lines[start].removeprefix("model "), [line.split() for line in lines[start + 1 :]]
    ui.load_user_model(lambda values, low, high: photons(expression, values, np.append(low, high[-1])), "m")
    numbers = np.array([rows[int(row[1][1:]) - 1] if row[0] == "=" else row for row in rows], float)
    values, steps, lows, _, _, highs = numbers.T
    names = [f"p{number + 1}" for number in range(len(rows))]
    ui.add_user_pars("m", names, *map(list, (values, lows, highs)), parfrozen=list(steps < 0))
    ui.set_source("m")
    parameters = ui.get_model_component("m").pars
    for parameter, row in zip(parameters, rows, strict=True):
        if row[0] == "=":
            ui.link(parameter, parameters[int(row[1][1:]) - 1])
    ours, errors = ui.calc_stat(), 10 * steps
    free = [number for number, parameter in enumerate(parameters) if not parameter.frozen]
    for number in free:
        parameters[number].val = min(values[number] + DISPLACED * errors[number], highs[number])
    ui.set_method("levmar"), ui.fit()
    ui.set_method_opt("epsfcn", 1e-9), ui.set_method_opt("ftol", 1e-10), ui.fit(), ui.fit()
    if stalled := ui.calc_stat() > ours + 0.05:  # as it may among parameters at their limits
        for number in free:
            parameters[number].val = values[number]
        ui.fit()
    shifts = {names[number]: (parameters[number].val - values[number]) / errors[number] for number in free}
    found = {"start": ours, "end": ui.calc_stat(), "dof": int(ui.get_fit_results().dof), "shifts": shifts}
    print(json.dumps({"ours": lines[1].lstrip("# "), "stalled": bool(stalled), **found}))


if __name__ == "__main__":
    main(sys.argv[1])
