import pytest


@pytest.fixture(scope="module")
def client():
    """Real workers in this process, which share its compiled kernels."""
    from distributed import Client

    with Client(
        processes=False, n_workers=2, threads_per_worker=1, dashboard_address=None, set_as_default=False
    ) as client:
        yield client
