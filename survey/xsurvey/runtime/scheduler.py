"""A Dask scheduler in the driver that is safe on a shared machine."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from distributed import Client

# Other users of a login node can reach loopback too, so there is always TLS, and there are no HTTP pages.
DASK_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.scheduler.allowed-failures": 6,
}
NO_PAGES = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}


@contextmanager
def private_scheduler(settings: Mapping[str, Any] = {}, /, **listen: str) -> Iterator[tuple["Client", dict[str, Any]]]:
    """A client, and the address and new keys that workers need. `listen` is a host or an interface."""
    import dask
    from distributed import Client, Scheduler, Security, SpecCluster

    security = Security.temporary()
    scheduler = {
        "cls": Scheduler,
        "options": {**listen, **NO_PAGES, "port": 0, "protocol": "tls", "security": security},
    }
    keys = {name: getattr(security, name) for name in ("tls_ca_file", "tls_worker_cert", "tls_worker_key")}
    with (
        dask.config.set({**DASK_SETTINGS, **settings}),
        SpecCluster(scheduler=scheduler, security=security, silence_logs=logging.CRITICAL) as cluster,
        Client(cluster, security=security, set_as_default=False) as client,
    ):
        yield client, {"address": cluster.scheduler_address, "keys": keys}
