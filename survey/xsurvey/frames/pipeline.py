"""Detector frames in, a store of graded and filtered events out."""

from collections.abc import Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import numpy as np

from xsurvey.frames.detector.settings import FRAME_TIME, Thresholds, check_range
from xsurvey.frames.filtering.plan import EVENT_VARIABLES, Bands, Chunk, Filtering, Partition
from xsurvey.frames.filtering.prior import ParticleYield
from xsurvey.frames.filtering.pulse_heights import island_stages
from xsurvey.frames.filters.methods import Method
from xsurvey.frames.inputs.dense import LISTED
from xsurvey.frames.inputs.exposures import CameraOptions
from xsurvey.frames.inputs.headers import CLOCK_KEYWORDS
from xsurvey.frames.inputs.intake import Intake
from xsurvey.frames.inputs.observation import InputOptions, input_files, open_observation
from xsurvey.frames.inputs.scan import partition
from xsurvey.frames.options import FilterKeywords, FilterOptions
from xsurvey.options import PathArgument, spelled_out, with_defaults
from xsurvey.runtime.execution import Execution
from xsurvey.runtime.job import Job, Stage, Stages, Task
from xsurvey.runtime.progress import Progress, silent
from xsurvey.runtime.runner import run_job
from xsurvey.store import zarr_store
from xsurvey.store.event_store import KIND
from xsurvey.store.provenance import InputFile
from xsurvey.store.workspace import Workspace

if TYPE_CHECKING:
    import xarray as xr

WORKER = "xsurvey.frames.filtering.worker"
FILE_OPTIONS = ("dark", "camera", "bad_pixels", "wcs", "network", "background")  # recorded with their fingerprints
PARTITION_ROWS = 2**19
LEAST_CHUNK, MAX_CHUNK, CHUNKS = 2**20, 2**22, 128
# The fewest measure a 2% loss to 0.06 points, or 0.1 for the slower cascade.
FEWEST_PROBES, FEWEST_CASCADE_PROBES, MAX_PROBES = 64_000, 26_000, 1_300_000


@spelled_out
def filter_frames(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Unpack[FilterKeywords],
) -> "xr.Dataset":
    """Find and grade the events in detector frames, write the Zarr store `output`, and return it, unloaded.

    Parameters
    ----------
    inputs
        Pixel lists (SIXTE raw FITS, or Zarr), level-1 event lists, or dense frames (FITS or Zarr), in order.
    progress
        Called with the frames done and their total.

    Raises
    ------
    XsurveyError
        For bad input, with the cause and the remedy.
    """
    job = events_job(inputs, output, **with_defaults(FilterOptions, options))
    run_job(job, Execution.of(options), overwrite, progress)
    return zarr_store.open_store(job.output)


@spelled_out
def events_job(
    inputs: PathArgument | Sequence[PathArgument], output: PathArgument, **given: Unpack[FilterOptions]
) -> Job:
    """The work of `filter_frames`, not yet started."""
    options = with_defaults(FilterOptions, given)

    def stages(workspace: Workspace) -> Stages:
        check_range("--max-loss", options["max_loss"], 0, 0.5)
        check_range("--gain", options["gain"], 1e-6)
        check_range("--frame-time", options["frame_time"], 1e-9)
        check_range("--gap", options["gap"], 0)
        thresholds_for = partial(
            Thresholds.checked,
            options["event_threshold"],
            options["split_threshold"],
            options["mip_threshold"],
            options["band"],
            island=options["island"],
        )
        chosen, thresholds = Method.checked(options["method"], options["mode"], options["network"]), thresholds_for()
        files, dark_files = input_files(inputs), input_files(options["dark"] or ())
        named = {"camera": options["camera"], "bad_pixels": options["bad_pixels"], "wcs_file": options["wcs"]}
        others = {name: InputFile.at(path) for name, path in named.items() if path is not None}
        paths = {name: file.path for name, file in others.items()}
        reading = InputOptions(
            camera=CameraOptions(
                darks=[file.path for file in dark_files],
                file=paths.get("camera"),
                amplifiers=options["amplifiers"],
                common_mode=options["common_mode"],
                bad_pixels=paths.get("bad_pixels"),
            ),
            gain=options["gain"],
            shape=options["shape"],
            gap=options["gap"],
            chip=options["chip"],
            wcs=paths.get("wcs_file"),
            pulse_heights=options["pulse_heights"],
        )
        observation = open_observation([file.path for file in files], reading, workspace.scratch)
        layout = observation.layout
        settings = {name: value for name, value in options.items() if name not in FILE_OPTIONS}
        settings |= {"method": chosen.name, "mode": chosen.mode, "band": thresholds.band}
        closed = None if options["background"] is None else InputFile.at(options["background"])
        identity = {
            "settings": settings | {"shape": layout.shape, "gap": layout.gap},
            "inputs": [file.record() for file in files],
            "darks": [file.record() for file in dark_files],
            "network": chosen.weights.record() if chosen.weights else None,
            **{name: file.record() for name, file in others.items()},
            **({"background": closed.record()} if closed else {}),
        }
        particle_yield = ParticleYield.measured(closed, identity)
        workspace.begin(identity)
        intake = yield from observation.steps(thresholds_for=thresholds_for, frame_time=options["frame_time"])
        filtering = Filtering(
            workspace.store,
            workspace.scratch,
            chosen,
            options["max_loss"],
            layout,
            intake.thresholds,
            intake.frame_time or FRAME_TIME,
            intake.own_times,
            observation.is_dense,
            particle_yield,
        )
        summary = yield from _filter(filtering, intake, options["pulse_heights"])
        # The input's epoch holds only for the input's own times.
        kept = {
            key: value
            for key, value in observation.declared.observation
            if intake.own_times or key not in CLOCK_KEYWORDS
        }
        workspace.attributes.update(summary, observation=kept)
        if observation.wcs:
            workspace.attributes["wcs"] = observation.wcs
        return summary

    return Job(Path(output).expanduser(), KIND, stages)


def _filter(filtering: Filtering, intake: Intake, pulse_heights: bool) -> Stages:
    partitions = _partition_tasks(filtering, intake)
    found = yield Stage("events", partitions)
    total = {name: sum(result[name] for result in found) for name in ("events", "valid", "tracks")}
    prior = filtering.particle_yield.share(total["tracks"], total["valid"])
    everything = [f"events/{number}" for number in range(len(found))]
    (calibration,) = yield Stage(
        "calibrate", [Task(f"{WORKER}:calibrate", (filtering, len(found), prior, intake.good_times), 0, everything)]
    )
    bands = Bands(*calibration["bands"])
    packs = _pack_tasks(filtering, [result["events"] for result in found], prior, bands.cuts)
    packed = yield Stage("pack", packs)
    if pulse_heights:
        yield from island_stages(partitions, packs, total["events"])
    if intake.mask:
        needs = ["pedestal/0"] if intake.mask.amplifiers else []
        task = Task("xsurvey.frames.filtering.masked:write_mask", (intake.mask, filtering.store), needs=needs)
        yield Stage("mask", [task])
    counted = {"frames": intake.frames, "n_tracks": total["tracks"], "n_valid": total["valid"], "particle_share": prior}
    tallied = (filtering, bands, [result["in_bands"] for result in packed], counted)
    (rejection,) = yield Stage("rejection", [Task(f"{WORKER}:measure_rejection", tallied)])
    hot = sorted({pixel for result in found for pixel in result["hot"]})
    return {
        "method": filtering.method.label,
        "frames": intake.frames,
        "first_frame": intake.first_frame,
        "frame_time": filtering.frame_time,
        "frame_time_assumed": intake.frame_time is None,
        "exposure": intake.exposure,
        "thresholds_kev": {name: cut for name, cut in asdict(filtering.thresholds).items() if name != "island"},
        **{f"n_{name}": count for name, count in total.items()},
        "n_kept": sum(result["kept"] for result in packed),
        "particle_share": prior,
        "valid_per_track": filtering.particle_yield.valid_per_track,
        **{name: value for name, value in calibration.items() if name != "bands"},
        **rejection,
        **intake.notes,
        "n_hot_pixels": max([len(hot), *(result["n_hot"] for result in found)]),
        "hot_pixels": [list(divmod(pixel, filtering.layout.width))[::-1] for pixel in hot[:LISTED]],
    }


def _partition_tasks(filtering: Filtering, intake: Intake) -> list[Task]:
    is_cascade = filtering.method.name == "cascade"
    size = PARTITION_ROWS // 4 if is_cascade else PARTITION_ROWS
    # One task needs no cluster, and starting one takes longer than a second share would.
    is_small = sum(source.rows for source in intake.sources) <= 2 * size and not is_cascade
    shares = partition(intake.sources, intake.blocks, 2 * size if is_small else size)
    rows = sum(share.rows for share in shares)
    # Probing a few frames over and over soon tells nothing new.
    fewest = min(FEWEST_CASCADE_PROBES if is_cascade else FEWEST_PROBES, 8000 + 25 * intake.frames)
    probes, tasks = min(max(rows // 80, fewest), MAX_PROBES), []
    for number, share in enumerate(shares):
        part = Partition(filtering, number, share, -(-probes * share.rows // rows))
        needs = [f"{intake.made_by}/{source}" for source in share.sources] if intake.made_by else []
        frames = 0 if intake.made_by else share.last - share.first + 1
        tasks.append(Task(f"{WORKER}:find_events", part, frames, needs))
    return tasks


def _pack_tasks(filtering: Filtering, counts: list[int], prior: float, cuts: list[float]) -> list[Task]:
    """Partitions end anywhere, but each chunk of the store must have one writer."""
    starts = np.cumsum([0, *counts]).tolist()
    size = min(max(starts[-1] // CHUNKS, LEAST_CHUNK), MAX_CHUNK, max(starts[-1], 1))
    zarr_store.add_variables(filtering.store, EVENT_VARIABLES, {"event": starts[-1]}, (size,))
    tasks = []
    for start in range(0, starts[-1], size):
        parts = range(
            int(np.searchsorted(starts, start, "right")) - 1,
            min(int(np.searchsorted(starts, start + size)), len(counts)),
        )
        pieces = tuple((part, max(start - starts[part], 0), start + size - starts[part]) for part in parts)
        needs = [f"events/{part}" for part in parts]
        tasks.append(Task(f"{WORKER}:pack_events", Chunk(filtering, start, pieces, prior, cuts), 0, needs))
    return tasks
