import os
from pathlib import Path

import pytest
from hypothesis import settings

# Workers inherit these, so every kernel is checked for silent broadcasting.
os.environ.setdefault("JAX_NUMPY_RANK_PROMOTION", "raise")

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()  # of one of the processes that share the tests out
    os.environ.setdefault(
        "XSURVEY_CACHE", str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")
    )


@pytest.fixture(scope="session")
def shared():
    """The reference data, which is not part of the project."""
    folder = Path(os.environ.get("XSURVEY_SHARED", Path(__file__).parents[2] / "shared")) / "data"
    if not folder.is_dir():
        pytest.skip(f"no reference data at {folder}; set XSURVEY_SHARED")
    return folder


@pytest.fixture(scope="session")
def toy_rmf(tmp_path_factory):
    import toy
    from xsurvey.spectra.instrument.synthetic import write_response

    path = tmp_path_factory.mktemp("toy") / "toy.rsp"
    write_response(path, toy.response())
    return path
