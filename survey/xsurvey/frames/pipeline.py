"""Detector frames in, a store of graded and filtered events out."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import FRAME_TIME, MAX_LOSS, PathArgument, Thresholds, check_range, listed
from xsurvey.frames.filtering.plan import EVENT_VARIABLES, Bands, Chunk, Filtering, Partition
from xsurvey.frames.filtering.prior import ParticleYield
from xsurvey.frames.filters.methods import Method
from xsurvey.frames.inputs.arrays import PixelList
from xsurvey.frames.inputs.dense import LISTED
from xsurvey.frames.inputs.inputs import CLOCK_KEYWORDS, READERS, kev_a_unit, layout_of, open_inputs
from xsurvey.frames.inputs.intake import Intake, check_darks, take_frames, take_lists
from xsurvey.frames.inputs.scan import partition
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
    from distributed import Client

WORKER = "xsurvey.frames.filtering.worker"
PARTITION_ROWS = 2**19
LEAST_CHUNK, MOST_CHUNK, CHUNKS = 2**20, 2**22, 128
# The fewest measure a 2% loss to 0.05 points, or 0.08 for the slower cascade.
FEWEST_PROBES, FEWEST_CASCADE_PROBES, MOST_PROBES = 100_000, 40_000, 2_000_000


def filter_frames(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    workers: int | None = None,
    client: "Client | None" = None,
    cluster: PathArgument | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **settings: Any,
) -> "xr.Dataset":
    """Find and grade the events in detector frames, write the Zarr store `output`, and return it, unloaded.

    Parameters
    ----------
    inputs
        Pixel lists (SIXTE raw FITS, or Zarr) or dense frames (FITS cubes or images, or Zarr), in order.
    method
        "context" (the default), "cascade", "sac" or "grade".
    max_loss
        The share of true X-rays that `keep` may cost; 0.02 by default.
    gain, dark
        For dense frames: eV in one ADU, and dark frames. Without darks the pedestal comes from the data.
    background
        An event store of closed frames, which measures how much background each particle track stands for.
    mode, network
        "conservative" or "aggressive", for the cascade; weights from `train_filter`.
    event_threshold, split_threshold, mip_threshold, band
        In keV. The first two default to 0.1 and 0.05, or to 6 and 4 times the read noise if that is more.
    frame_time, shape, gap
        Seconds; (rows, columns); and the pixels between the quadrants of a whole plane. Each defaults to
        what the input declares, or else to one WFI quadrant's.
    workers, client, cluster
        The size of the local cluster; a Dask cluster whose workers see the same files; or a profile.
    progress
        Called with the frames done and their total.

    Raises
    ------
    XsurveyError
        For bad input, with the cause and the remedy.
    """
    job = events_job(inputs, output, **settings)
    run_job(job, Execution(workers, client, cluster), overwrite, progress)
    return zarr_store.open_store(job.output)


def events_job(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    method: str = "context",
    max_loss: float = MAX_LOSS,
    gain: float | None = None,
    dark: PathArgument | Sequence[PathArgument] | None = None,
    background: PathArgument | None = None,
    mode: str | None = None,
    network: PathArgument | None = None,
    event_threshold: float | None = None,
    split_threshold: float | None = None,
    mip_threshold: float = Thresholds.mip,
    band: tuple[float, float] = Thresholds.band,
    frame_time: float | None = None,
    shape: tuple[int, int] | None = None,
    gap: int | None = None,
) -> Job:
    """The work of `filter_frames`, not yet started."""

    def stages(workspace: Workspace) -> Stages:
        check_range("--max-loss", max_loss, 0, 0.5)
        check_range("--gain", gain, 1e-6)
        check_range("--frame-time", frame_time, 1e-9)
        check_range("--gap", gap, 0)
        thresholds_for = partial(Thresholds.checked, event_threshold, split_threshold, mip_threshold, band)
        chosen, thresholds = Method.checked(method, mode, network), thresholds_for()
        files, dark_files = _files(inputs), _files(dark or ())
        if not files:
            raise XsurveyError("no input was given; name at least one pixel list or file of frames")
        sources: list[Any] = open_inputs([file.path for file in files], workspace.scratch)
        layout, is_list = layout_of(sources, shape, gap), isinstance(sources[0], PixelList)
        if is_list:
            if dark_files:
                raise XsurveyError(f"{files[0].path}: is a pixel list, which has no pedestal; leave out --dark")
            lists = [replace(item, kev=kev_a_unit(item, gain)) for item in sources]
            steps = take_lists(lists, layout, thresholds, frame_time)
        else:
            darks: list[Any] = open_inputs([file.path for file in dark_files], workspace.scratch)
            check_darks(sources, darks)
            kev = kev_a_unit(sources[0], gain)
            steps = take_frames(sources, darks, layout, kev, thresholds_for, frame_time, workspace.scratch)
        cuts = {"event_threshold": event_threshold, "split_threshold": split_threshold, "mip_threshold": mip_threshold}
        detector = {
            "band": thresholds.band,
            "gain": gain,
            "frame_time": frame_time,
            "shape": layout.shape,
            "gap": layout.gap,
        }
        closed = None if background is None else InputFile.at(background)
        identity = {
            "settings": {"method": chosen.name, "mode": chosen.mode, "max_loss": max_loss, **cuts, **detector},
            "inputs": [file.record() for file in files],
            "darks": [file.record() for file in dark_files],
            "network": chosen.weights.record() if chosen.weights else None,
            **({"background": closed.record()} if closed else {}),
        }
        particle_yield = ParticleYield.measured(closed, identity)
        workspace.begin(identity)
        intake = yield from steps
        filtering = Filtering(
            workspace.store,
            workspace.scratch,
            chosen,
            max_loss,
            layout,
            intake.thresholds,
            intake.frame_time or FRAME_TIME,
            intake.own_times,
            not is_list,
            particle_yield,
        )
        summary = yield from _filter(filtering, intake)
        # The input's epoch holds only for the input's own times.
        kept = {
            key: value
            for key, value in sources[0].declared.observation
            if intake.own_times or key not in CLOCK_KEYWORDS
        }
        workspace.attributes.update(summary, observation=kept)
        return summary

    return Job(Path(output).expanduser(), KIND, stages)


def _files(paths: PathArgument | Sequence[PathArgument]) -> list[InputFile]:
    with ThreadPoolExecutor(READERS) as pool:
        files = list(pool.map(InputFile.at, listed(paths)))
    seen = set()
    for file in files:
        if file.path.resolve() in seen:
            raise XsurveyError(f"{file.path}: is named twice; name each input once")
        seen.add(file.path.resolve())
    return files


def _filter(filtering: Filtering, intake: Intake) -> Stages:
    found = yield Stage("events", _partition_tasks(filtering, intake))
    total = {name: sum(result[name] for result in found) for name in ("events", "valid", "tracks")}
    prior = filtering.particle_yield.share(total["tracks"], total["valid"])
    everything = [f"events/{number}" for number in range(len(found))]
    (calibration,) = yield Stage(
        "calibrate", [Task(f"{WORKER}:calibrate", (filtering, len(found), prior, intake.good_times), 0, everything)]
    )
    bands = Bands(*calibration["bands"])
    packed = yield Stage("pack", _pack_tasks(filtering, [result["events"] for result in found], prior, bands.cuts))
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
        "thresholds_kev": asdict(filtering.thresholds),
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
    fewest = min(FEWEST_CASCADE_PROBES if is_cascade else FEWEST_PROBES, 10_000 + 40 * intake.frames)
    probes, tasks = min(max(rows // 50, fewest), MOST_PROBES), []
    for number, share in enumerate(shares):
        part = Partition(filtering, number, share, -(-probes * share.rows // rows))
        needs = [f"{intake.made_by}/{source}" for source in share.sources] if intake.made_by else []
        frames = 0 if intake.made_by else share.last - share.first + 1
        tasks.append(Task(f"{WORKER}:find_events", part, frames, needs))
    return tasks


def _pack_tasks(filtering: Filtering, counts: list[int], prior: float, cuts: list[float]) -> list[Task]:
    """Partitions end anywhere, but each chunk of the store must have one writer."""
    starts = np.cumsum([0, *counts]).tolist()
    size = min(max(starts[-1] // CHUNKS, LEAST_CHUNK), MOST_CHUNK, max(starts[-1], 1))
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
