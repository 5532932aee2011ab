"""A short simulated observation, filtered, and a picture of one of its frames."""

from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.frames.detector.nearby import Points, nearest_distance
from xsurvey.frames.detector.pixels import Layout, Pixels, take
from xsurvey.frames.detector.scene import Rates, Scene
from xsurvey.frames.detector.settings import Thresholds
from xsurvey.frames.filters.cascade import CascadeScorer
from xsurvey.frames.filters.methods import Method, scorer
from xsurvey.frames.pipeline import events_job
from xsurvey.frames.simulation.simulate import simulate_frames
from xsurvey.frames.training.plots import Window, plot_frame
from xsurvey.runtime.devices import use_compilation_cache
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.store.output import made_by, staged
from xsurvey.store.zarr_store import open_store
from xsurvey_kernels.frames.unet import COSMIC_PIXEL
from xsurvey_kernels.frames.windows import BINNINGS, SIDE

FRAMES, EVENTS, PICTURE = "frames.zarr", "events.zarr", "frame.png"
CREATOR = "xsurvey demo"
COUNT = 30_000


def run(folder: Path, execution: Execution, overwrite: bool, progress: Progress = silent) -> dict[str, Any]:
    """The summary of the event store, with the shares of X-rays and of background that it truly rejects."""
    import zarr

    with staged(folder / PICTURE, overwrite, made_by(CREATOR)) as picture:
        simulate_frames(folder / FRAMES, COUNT, sources=[(330, 200, 0.2)], diffusion=0.08, noise=3, overwrite=overwrite)
        summary = run_job(events_job(folder / FRAMES, folder / EVENTS), execution, overwrite, progress)
        simulated, store = zarr.open_group(folder / FRAMES, mode="r"), open_store(folder / EVENTS)
        frame, x, y, energy, cosmic = (np.asarray(simulated[name]) for name in (*Pixels._fields, "cosmic"))
        use_compilation_cache()
        scene = Scene(
            Pixels(frame.astype(int), x.astype(int), y.astype(int), energy),
            Layout(*store.settings["shape"]),
            Thresholds(),
        )
        events = {name: store[name].values for name in ("frame", "x", "y", "valid", "p_cosmic", "keep")}
        is_particle = cosmic[scene.events.pixel] > 0
        events["truth"] = np.where(is_particle, "cosmic", "an X-ray")
        _draw(scene, events, is_particle).savefig(picture, format="png", dpi=100, metadata={"Title": CREATOR})
    lost, removed = (1 - events["keep"][events["valid"] & kind].mean() for kind in (~is_particle, is_particle))
    return {**summary, "true_xray_loss": float(lost), "true_background_removed": float(removed)}


def _draw(scene: Scene, events: dict[str, np.ndarray], is_particle: np.ndarray) -> Any:
    """A frame in which a secondary is rejected and some X-rays are kept, if there is one."""
    cascade, rates = scorer(Method.checked("cascade")), Rates.of(scene, COUNT)
    assert isinstance(cascade, CascadeScorer)
    valid, frame = np.flatnonzero(events["valid"]), events["frame"]
    close = next(cascade.classified(scene, rates, valid, 1))
    centres = valid[close.windows]
    points = Points(frame[valid], *scene.true_position(valid))
    cramped = nearest_distance(points, points, own=np.arange(len(valid))) < 110  # their labels would overlap
    xrays_kept = np.bincount(frame, events["keep"] & ~is_particle) * ~np.isin(
        np.arange(frame[-1] + 1), frame[valid[cramped]]
    )
    caught = is_particle & ~events["keep"] & (np.maximum(abs(events["x"] - 256), abs(events["y"] - 256)) < 160)
    best = np.lexsort((close.centre, np.minimum(xrays_kept[frame[centres]], 2), caught[centres]))[-1]
    (images,) = cascade.images(scene, valid, close.others, close.windows[[best]], 1)

    here, x, y = frame == frame[centres[best]], events["x"], events["y"]
    shown = np.flatnonzero(here & events["valid"])
    windows = [
        Window(x[event], y[event], SIDE * binning, kind)
        for binning in BINNINGS
        for found in cascade.classified(scene, rates, shown, binning)
        for event, kind in zip(shown[found.windows], found.classes.argmax(axis=1), strict=True)
    ]
    pixels, closeup = (
        take(scene.pixels, scene.pixels.frame == frame[centres[best]]),
        Window(x[centres[best]], y[centres[best]], SIDE, 0),
    )
    rows = {name: values[here] for name, values in events.items()}
    return plot_frame(pixels, scene.layout, rows, windows, closeup, cascade.segment(images)[0, ..., COSMIC_PIXEL])
