import itertools

import numpy as np
import pytest

import toy
import xsurvey


@pytest.fixture(scope="session")
def fold(toy_rmf):
    return lambda rows, exposure=toy.EXPOSURE: xsurvey.expected_counts(rows, rmf=toy_rmf, nh=toy.NH, exposure=exposure)


@pytest.fixture(scope="session")
def counts(fold):
    return np.random.default_rng(0).poisson(fold(toy.PLASMA))


@pytest.fixture(scope="session")
def fit(toy_rmf, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("maps"), itertools.count()

    def run(inputs, **options):
        return xsurvey.map_spectra(
            inputs, folder / f"{next(numbers)}.zarr", **{"rmf": toy_rmf, "nh": toy.NH, **options}
        )

    return run


@pytest.fixture(scope="session")
def plain_fit(fit, counts, tmp_path_factory):
    return fit(toy.write_pha(tmp_path_factory.mktemp("plain") / "plain.pha", {"COUNTS": counts}))


@pytest.fixture(scope="session")
def instruments(shared):
    def files(folder):
        return {kind: next((shared / folder).glob(f"*.{kind}.gz")) for kind in ("rmf", "arf")}

    return {"hitomi": {**files("hitomi"), "nh": 0.138}, "xifu": {**files("xifu"), "nh": 0.03}}
