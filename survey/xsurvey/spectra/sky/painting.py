"""Spreads each bin's results over its pixels."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from xsurvey.runtime.job import Done
from xsurvey.runtime.partitions import Box
from xsurvey.spectra.fitting.variables import ORIGIN, Status
from xsurvey.spectra.sky import stored
from xsurvey.store.zarr_store import Variable, read_array, variables_along, write_region


def fitted_variables(store: Path) -> dict[str, Variable]:
    variables = variables_along(store / stored.GROUP, ["spectrum"])
    return {name: variable for name, variable in variables.items() if name not in stored.OF_BINS | ORIGIN}


class Painting(NamedTuple):
    store: Path
    region: Box


def paint(task: Painting) -> Done:
    group, files = task.store / stored.GROUP, []
    rows = stored.row_of_bin(read_array(group / "bin"), read_array(task.store / "bin", task.region))
    for name in fitted_variables(task.store):
        values = read_array(group / name)
        outside = Status.EMPTY.value if name == "status" else np.nan if values.dtype.kind == "f" else 0
        files += write_region(task.store, task.region, {name: np.append(values, values.dtype.type(outside))[rows]})
    return Done(None, files)
