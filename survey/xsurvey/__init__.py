"""Batch analysis of X-ray observations on Dask and JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError

if TYPE_CHECKING:
    from xsurvey.spectra.pipeline import map_spectra
    from xsurvey.spectra.simulate import expected_counts, simulate_spectra
    from xsurvey.spectra.train import train_network
    from xsurvey.spectra.variables import Status

__all__ = ["Status", "XsurveyError", "expected_counts", "map_spectra", "simulate_spectra", "train_network"]

# Loaded on first use, so that `xsurvey --help` does not wait for JAX.
_MODULES = {
    "Status": "spectra.variables",
    "expected_counts": "spectra.simulate",
    "map_spectra": "spectra.pipeline",
    "simulate_spectra": "spectra.simulate",
    "train_network": "spectra.train",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'xsurvey' has no attribute {name!r}")
    return getattr(import_module(f"xsurvey.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
