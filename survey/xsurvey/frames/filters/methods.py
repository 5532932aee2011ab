"""The ways of scoring events. Networks are loaded and compiled once in each process."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import METHODS, MODES, check_choice
from xsurvey.options import PathArgument
from xsurvey.store.provenance import InputFile
from xsurvey.store.weights import read_record

if TYPE_CHECKING:
    from xsurvey.frames.detector.scene import Rates, Scene

# Gives, for the chosen events, the log of how much likelier their company is round a particle than an X-ray.
Scorer = Callable[["Scene", "Rates", np.ndarray], np.ndarray]

LEARNED = ("context", "cascade")
SHIPPED = Path(__file__).with_name("data")


@dataclass(frozen=True)
class Method:
    name: str
    mode: str | None = None
    weights: InputFile | None = None

    @classmethod
    def checked(cls, name: str, mode: str | None = None, network: PathArgument | None = None) -> "Method":
        name, mode = name.lower(), mode and mode.lower()
        check_choice("--method", name, METHODS)
        if mode is not None and name != "cascade":
            raise XsurveyError(f"--mode {mode}: belongs to --method cascade; choose that, or leave it out")
        if name not in LEARNED:
            if network is not None:
                raise XsurveyError(f"{network}: --method {name} uses no network; leave out --network")
            return cls(name)
        if name == "cascade":
            check_choice("--mode", mode := mode or MODES[0], MODES)
        weights = InputFile.at(SHIPPED / f"{name}.safetensors" if network is None else network)
        read_record(weights.path, name)
        return cls(name, mode, weights)

    @property
    def label(self) -> str:
        return f"{self.name} ({self.mode})" if self.mode else self.name


@lru_cache(maxsize=8)
def scorer(method: Method) -> Scorer:
    from xsurvey.frames.filters import sac

    if method.weights is None:
        return sac.score if method.name == "sac" else lambda scene, rates, events: np.zeros(len(events))
    from xsurvey.frames.filters import cascade, context
    from xsurvey.frames.filters.networks import load_network

    if method.name == "context":
        return context.ContextScorer(load_network(context.ContextNetwork, method.weights.path))
    classifier = load_network(cascade.WindowClassifier, method.weights.path)
    return cascade.CascadeScorer(
        classifier, load_network(cascade.UNet, method.weights.path), method.mode == "aggressive"
    )
