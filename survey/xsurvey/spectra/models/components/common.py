"""What several kinds of component share."""

from dataclasses import replace
from importlib import import_module
from typing import Any

from xsurvey.spectra.models.component import AMPLITUDE
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

REDSHIFT = Parameter(
    "Redshift", start=0, range=(-0.01, 0.5), limits=(-0.9, 10), role=Role.SHIFT, is_held=True, prior=(0, 0.1)
)


def norm(meaning: str, title: str, unit: str = "1") -> Parameter:
    return replace(AMPLITUDE, meaning=meaning, title=title, unit=unit)


def kernels(name: str) -> Any:
    """A module of the kernels' models. Each imports JAX, which a driver does without."""
    return import_module(f"xsurvey_kernels.spectra.models.{name}")
