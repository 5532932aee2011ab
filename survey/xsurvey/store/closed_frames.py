"""An event store of frames that no X-rays reached, as a measure of an observation's particle background."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.store.event_store import KIND, EventStore, likelihood_ratio, probability
from xsurvey.store.finished import open_finished
from xsurvey.store.zarr_store import attributes_of, is_store

# Each with its value in a store that does not state it.
CAMERA_SETTINGS: dict[str, Any] = {"shape": None, "gap": 0, "band": None, "mip_threshold": None, "island": 3, "chip": 0}
EXCESS_SIGMA, EXCESS_SHARE = 5.0, 0.25


def check_closed(path: Path, observation: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the store's attributes. `observation` has the `settings` and `inputs` of the other store."""
    if not is_store(path, KIND):
        raise XsurveyError(f"{path}: is not a finished event store; make one of the closed frames with `frames filter`")
    closed = attributes_of(path)
    for name, default in CAMERA_SETTINGS.items():
        theirs, own = (store["settings"].get(name) or default for store in (closed, observation))
        if not np.array_equal(theirs, own):
            raise XsurveyError(f"{path}: its {name} is {theirs}, and the observation's {own}; filter the two alike")
    if {file["fingerprint"] for file in closed["inputs"]} & {file["fingerprint"] for file in observation["inputs"]}:
        raise XsurveyError(f"{path}: was made from the observation's own frames; give a store of closed frames")
    if not (closed["n_tracks"] and closed["n_valid"]):
        raise XsurveyError(f"{path}: has no particle tracks or no valid events; take more closed frames")
    return closed


def check_no_xrays(path: Path, closed: Mapping[str, Any], observation: Mapping[str, Any]) -> None:
    """From the two stores' attributes. The observation must have at least the valid events that its tracks imply."""
    track_ratio = observation["n_tracks"] / closed["n_tracks"]
    expected = closed["n_valid"] * track_ratio
    allowed = max(EXCESS_SIGMA * np.sqrt(expected * (1 + track_ratio)), EXCESS_SHARE * expected)
    if expected - observation["n_valid"] > allowed:
        raise XsurveyError(
            f"{path}: has more valid events for each track than the observation, so it saw X-rays; "
            "give a store of closed frames"
        )


def same_filter(one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two stores, by their attributes, have their scores from one method and one set of weights."""
    first, second = ((own["method"], (own["network"] or {}).get("fingerprint")) for own in (one, other))
    return first == second


class ClosedFrames:
    """`observation` has the attributes of the other store."""

    def __init__(self, path: Path, observation: Mapping[str, Any]) -> None:
        self.path, self.observation, self.store = path, observation, EventStore(open_finished(path))
        names = ("x", "y", "energy", "p_cosmic")
        blocks = [[block[name][block["valid"]] for name in names] for block in self.store.blocks(*names[:3])]
        self.x, self.y, self.energy, self.p_cosmic = map(np.concatenate, zip(*blocks, strict=True))
        self.track_ratio = observation["n_tracks"] / self.store.attrs["n_tracks"]
        check_no_xrays(path, self.store.attrs, observation)

    def cut_like(self, threshold: float) -> tuple[np.ndarray, float]:
        """Which events the observation's `threshold` would keep, and the share of X-rays that this cut keeps here.

        `p_cosmic` cannot be compared as it is. Its prior differs, and every method divides the evidence of an
        event's company by the rate of tracks.
        """
        own, prior = self.store.attrs, self.store.attrs["particle_share"]
        thresholds, efficiency = (self.store.data[f"loss_{name}"].values[::-1] for name in ("threshold", "efficiency"))
        if threshold >= 1:
            return np.ones(len(self.x), bool), 1.0
        alone = likelihood_ratio(self.p_cosmic.min(), prior)
        evidence = max(likelihood_ratio(threshold, self.observation["particle_share"]) - alone, 0)
        rate_ratio = self.track_ratio * own["frames"] / self.observation["frames"]
        cut = max(probability(np.log(alone + evidence * rate_ratio), prior), thresholds[0])
        return self.p_cosmic <= cut, float(np.interp(cut, thresholds, efficiency))
