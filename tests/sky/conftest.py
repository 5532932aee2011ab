import itertools

import numpy as np
import pytest

import observed


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def binned(toy_rmf, tmp_path):
    numbers = itertools.count()
    return lambda inputs, **options: observed.bin_only(
        inputs, tmp_path / f"{next(numbers)}.zarr", **{"rmf": toy_rmf, **options}
    )


@pytest.fixture
def imaged(tmp_path, rng):
    """Ten events in each of 16 by 16 pixels."""
    return observed.write_imaged(tmp_path / "imaged.evt", observed.photons(np.full((16, 16), 10), rng))


@pytest.fixture
def resolve(tmp_path, rng):
    return observed.write_resolve(tmp_path / "resolve.evt", observed.resolve_events(np.full((6, 6), 100), rng))


@pytest.fixture
def events(rng):
    """Ten in each of 16 by 16 pixels."""
    return observed.photons(np.full((16, 16), 10), rng)
