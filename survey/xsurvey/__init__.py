"""Batch analysis of X-ray observations on Dask and JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from xsurvey.errors import XsurveyError, XsurveyWarning

if TYPE_CHECKING:
    from xsurvey.frames.calibration.calibrate import calibrate_camera as calibrate_camera
    from xsurvey.frames.pipeline import filter_frames as filter_frames
    from xsurvey.frames.simulation.geant4.particles import simulate_particles as simulate_particles
    from xsurvey.frames.simulation.simulate import simulate_frames as simulate_frames
    from xsurvey.frames.training.evaluate import evaluate_filters as evaluate_filters
    from xsurvey.frames.training.train import train_filter as train_filter
    from xsurvey.results.export import export_store as export_store
    from xsurvey.results.figures import plot_bin as plot_bin
    from xsurvey.results.figures import plot_events as plot_events
    from xsurvey.results.figures import plot_map as plot_map
    from xsurvey.results.figures import write_figure as write_figure
    from xsurvey.results.report import write_report as write_report
    from xsurvey.spectra.arrays import fit_spectra as fit_spectra
    from xsurvey.spectra.fitting.variables import Status as Status
    from xsurvey.spectra.models.component import Additive as Additive
    from xsurvey.spectra.models.component import Multiplicative as Multiplicative
    from xsurvey.spectra.models.component import Parameter as Parameter
    from xsurvey.spectra.models.component import Role as Role
    from xsurvey.spectra.models.objects import Free as Free
    from xsurvey.spectra.models.objects import Model as Model
    from xsurvey.spectra.pipeline import map_spectra as map_spectra
    from xsurvey.spectra.simulation.simulate import expected_counts as expected_counts
    from xsurvey.spectra.simulation.simulate import simulate_spectra as simulate_spectra
    from xsurvey.spectra.training.evaluate import evaluate_network as evaluate_network
    from xsurvey.spectra.training.sweep import sweep_networks as sweep_networks
    from xsurvey.spectra.training.train import train_network as train_network
    from xsurvey.store.health import store_status as store_status
    from xsurvey.survey import run_survey as run_survey

# Loaded on first use, so that `xsurvey --help` does not wait for JAX.
_MODULES = {
    "Additive": "spectra.models.expression",
    "Free": "spectra.models.objects",
    "Model": "spectra.models.objects",
    "Multiplicative": "spectra.models.expression",
    "Parameter": "spectra.models.component",
    "Role": "spectra.models.component",
    "Status": "spectra.fitting.variables",
    "calibrate_camera": "frames.calibration.calibrate",
    "evaluate_filters": "frames.training.evaluate",
    "evaluate_network": "spectra.training.evaluate",
    "expected_counts": "spectra.simulation.simulate",
    "export_store": "results.export",
    "filter_frames": "frames.pipeline",
    "fit_spectra": "spectra.arrays",
    "map_spectra": "spectra.pipeline",
    "plot_bin": "results.figures",
    "plot_events": "results.figures",
    "plot_map": "results.figures",
    "run_survey": "survey",
    "simulate_frames": "frames.simulation.simulate",
    "simulate_particles": "frames.simulation.geant4.particles",
    "simulate_spectra": "spectra.simulation.simulate",
    "store_status": "store.health",
    "sweep_networks": "spectra.training.sweep",
    "train_filter": "frames.training.train",
    "train_network": "spectra.training.train",
    "write_figure": "results.figures",
    "write_report": "results.report",
}
__all__ = ["XsurveyError", "XsurveyWarning"]
__all__ += _MODULES


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'xsurvey' has no attribute {name!r}")
    return getattr(import_module(f"xsurvey.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
