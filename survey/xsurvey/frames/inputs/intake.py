"""The first stages of `frames filter`, which leave either kind of input as checked pixel lists."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.pixels import Layout, Pixels
from xsurvey.frames.detector.settings import FRAME_TIME, Thresholds
from xsurvey.frames.inputs.arrays import FrameStack, PixelList, ScratchColumn
from xsurvey.frames.inputs.dense import LISTED, Readout, group_frames
from xsurvey.frames.inputs.good_times import Spell, joined, measured_period, union, without_frames
from xsurvey.frames.inputs.inputs import KEV_IN, agreed
from xsurvey.frames.inputs.scan import SCAN_ROWS, Block, block_size, check_distinct_frames
from xsurvey.runtime.job import Stage, Task

THRESHOLD = "xsurvey.frames.filtering.worker:threshold_frames"


@dataclass(frozen=True)
class Intake:
    sources: Sequence[PixelList]
    blocks: list[Block]
    thresholds: Thresholds
    first_frame: int
    frames: int
    frame_time: float | None  # if anything says what it is
    good_times: np.ndarray  # (interval, 2), in seconds
    exposure: float
    own_times: bool = False  # the events take their times from the input
    made_by: str | None = None  # the stage whose scratch files the sources are
    notes: dict[str, Any] = field(default_factory=dict)


Steps = Generator[Stage, list[Any], Intake]


def take_lists(lists: Sequence[PixelList], layout: Layout, thresholds: Thresholds, frame_time: float | None) -> Steps:
    own_times = frame_time is None and all("time" in source.columns for source in lists)
    frame_time = frame_time or agreed(lists, "frame_time")
    size = block_size(sum(source.rows for source in lists))
    scans = [
        (
            position,
            Task(
                "xsurvey.frames.inputs.scan:scan_rows",
                (source, slice(row, min(row + SCAN_ROWS, source.rows)), layout, size),
            ),
        )
        for position, source in enumerate(lists)
        for row in range(0, source.rows, SCAN_ROWS)
    ]
    results = yield Stage("scan", [task for _, task in scans])
    blocks = [
        Block(position, *block)
        for (position, _), result in zip(scans, results, strict=True)
        for block in result["blocks"]
    ]
    check_distinct_frames(lists, blocks)
    by_file: list[list[Spell]] = [[] for _ in lists]
    for (position, _), result in zip(scans, results, strict=True):
        by_file[position] += [Spell(*spell) for spell in result["spells"]]
    if own_times:
        frame_time = frame_time or measured_period([spell for spells in by_file for spell in spells])
    period = frame_time or FRAME_TIME
    if not own_times:
        by_file = [[Spell(first, first * period, last, last * period) for first, _, last, _ in of] for of in by_file]
    spells = joined(by_file, period, sum(source.declared.frames or 0 for source in lists))
    frames = sum(spell.last - spell.first + 1 for spell in spells)
    times, exposure = union([(spell.start, spell.end + period) for spell in spells]), frames * period
    if own_times and all(source.declared.good_times for source in lists):
        times = union([interval for source in lists for interval in source.declared.good_times])
        exposure = float(np.diff(times).sum())
        frames = round(exposure / period)
    first = spells[0].first if spells else 0
    return Intake(lists, blocks, thresholds, first, frames, frame_time, times, exposure, own_times)


def check_darks(stacks: Sequence[FrameStack], darks: Sequence[FrameStack | PixelList]) -> None:
    if not sum(map(len, stacks)):
        raise XsurveyError(f"{stacks[0].name}: has no frames; check the file")
    for dark in darks:
        if not isinstance(dark, FrameStack) or not len(dark):
            raise XsurveyError(f"{dark.name}: has no dense frames; give --dark an image or a cube")
    agreed([*stacks, *darks], "shape")
    for item in (*stacks, *darks):
        if KEV_IN.get(item.declared.units) != KEV_IN.get(stacks[0].declared.units):
            raise XsurveyError(f"{item.name}: is not in the units of {stacks[0].name}; convert it")
        if isinstance(item, FrameStack) and item.scale <= 0:
            raise XsurveyError(f"{item.name}: its BSCALE is not positive; write it again unscaled")


def take_frames(
    stacks: Sequence[FrameStack],
    darks: Sequence[FrameStack],
    layout: Layout,
    kev: float,
    thresholds_for: Callable[[float], Thresholds],
    frame_time: float | None,
    scratch: Path,
) -> Steps:
    exposures = {stack.declared.exposure for stack in stacks}
    frame_time = frame_time or agreed(stacks, "frame_time") or (exposures.pop() if len(exposures) == 1 else None)
    name, pedestal, calibrated = stacks[0].name, scratch / "pedestal.npy", stacks[0].declared.units in KEV_IN
    (noise,) = yield Stage(
        "pedestal", [Task("xsurvey.frames.inputs.pedestal:measure_pedestal", (stacks, darks, calibrated, pedestal))]
    )
    thresholds = thresholds_for(noise := noise * kev)
    if not 3 * noise <= thresholds.event < thresholds.band[1]:
        raise XsurveyError(
            f"{name}: with read noise of {noise:.3g} keV, an event threshold of {thresholds.event:.3g} keV "
            "cannot tell X-rays from noise; check --gain, --dark and --event-threshold"
        )
    readout, groups = Readout(pedestal, kev, noise, thresholds), group_frames(stacks, layout)
    parts = [scratch / f"pixels-{number}" for number in range(len(groups))]
    results = yield Stage("threshold", [
        Task(THRESHOLD, (runs, readout, part), sum(run.stop - run.start for run in runs), ["pedestal/0"])
        for runs, part in zip(groups, parts, strict=True)
    ])  # fmt: skip
    frames, dropped = sum(map(len, stacks)), [frame for result in results for frame in result["dropped"]]
    if len(dropped) == frames:
        raise XsurveyError(f"{name}: every frame is blank, saturated or mostly lit; check --dark and --gain")
    blank = PixelList(name, 0, {})
    sources = [
        replace(blank, rows=result["rows"], columns={field: ScratchColumn(part, field) for field in Pixels._fields})
        for part, result in zip(parts, results, strict=True)
    ]
    blocks = [Block(position, *block) for position, result in enumerate(results) for block in result["blocks"]]
    notes = {
        "read_noise_kev": noise,
        "n_dropped_frames": len(dropped),
        "dropped_frames": dropped[:LISTED],
        "n_nan_pixels": sum(result["unknown"] for result in results),
    }
    period = frame_time or FRAME_TIME
    times, exposure = without_frames(0, frames, dropped) * period, (frames - len(dropped)) * period
    return Intake(sources, blocks, thresholds, 0, frames, frame_time, times, exposure, made_by="threshold", notes=notes)
