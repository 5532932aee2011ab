"""The first stages of `frames filter`, which leave either kind of input as checked pixel lists."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.detector.amplifiers import Amplifier, assembled_shape
from xsurvey.frames.detector.pixels import Layout, Pixels
from xsurvey.frames.detector.settings import FRAME_TIME, Thresholds
from xsurvey.frames.inputs.arrays import FrameStack, PixelList, ScratchColumn
from xsurvey.frames.inputs.bias import Exposures
from xsurvey.frames.inputs.dense import LISTED, group_frames
from xsurvey.frames.inputs.good_times import Spell, joined, measured_period, union, without_frames
from xsurvey.frames.inputs.inputs import agreed
from xsurvey.frames.inputs.readout import FLOODED_SHARE, Readout
from xsurvey.frames.inputs.scan import SCAN_ROWS, Block, block_size, check_distinct_frames
from xsurvey.runtime.job import Stage, Task

THRESHOLD = "xsurvey.frames.filtering.worker:threshold_frames"
MIN_READ_NOISE = 1e-4  # keV, or 0.03 electrons


class Mask(NamedTuple):
    file: Path  # an image that is true at the pixels left out; or, with `amplifiers`, a pedestal that is NaN there
    amplifiers: Sequence[Amplifier] = ()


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
    mask: Mask | None = None


Steps = Generator[Stage, list[Any], Intake]


def take_lists(
    lists: Sequence[PixelList],
    layout: Layout,
    *,
    thresholds_for: Callable[[float], Thresholds],
    frame_time: float | None,
) -> Steps:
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
    exposure *= agreed(lists, "live_share") or 1
    first = spells[0].first if spells else 0
    mask = Mask(lists[0].mask) if lists[0].mask else None
    return Intake(lists, blocks, thresholds_for(0), first, frames, frame_time, times, exposure, own_times, mask=mask)


def take_frames(
    exposures: Exposures,
    *,
    thresholds_for: Callable[[float], Thresholds],
    frame_time: float | None,
    pulse_heights: bool,
    scratch: Path,
) -> Steps:
    stacks, name, pedestal = exposures.stacks, exposures.stacks[0].name, scratch / "pedestal.npy"
    frame_time, seconds = _frame_times(stacks, frame_time)
    (bias,) = yield Stage("pedestal", [Task("xsurvey.frames.inputs.bias:measure_bias", (exposures, pedestal))])
    camera = exposures.camera.measured(bias)
    noise = max(amplifier.noise * amplifier.gain / 1000 for amplifier in camera.amplifiers)
    if noise < MIN_READ_NOISE and min(amplifier.noise for amplifier in camera.amplifiers) > 0.5:  # ADU
        raise XsurveyError(f"{name}: no sensor has a read noise of {1000 * noise:.2g} eV; give --gain in eV per ADU")
    thresholds = thresholds_for(noise)
    if not 3 * noise <= thresholds.event < thresholds.band[1]:
        raise XsurveyError(
            f"{name}: with read noise of {noise:.3g} keV, an event threshold of {thresholds.event:.3g} keV "
            "cannot tell X-rays from noise; check --gain, --dark and --event-threshold"
        )
    reach = thresholds.island // 2 if pulse_heights else 0
    readout, groups = Readout(camera, thresholds, (reach, reach)), group_frames(stacks)
    parts = [scratch / f"pixels-{number}" for number in range(len(groups))]
    results = yield Stage("threshold", [
        Task(THRESHOLD, (runs, readout, pedestal, part), sum(run.stop - run.start for run in runs), ["pedestal/0"])
        for runs, part in zip(groups, parts, strict=True)
    ])  # fmt: skip
    frames, dropped = sum(map(len, stacks)), [frame for result in results for frame in result["dropped"]]
    if len(dropped) == frames:
        raise XsurveyError(f"{name}: every frame is blank, saturated or mostly lit; check --dark and --gain")
    if 0 < (flooded := sum(result["n_flooded"] for result in results)) < 0.9 * frames:
        first = next(frame for result in results for frame in result["flooded"])
        warn(
            f"{name}: {flooded:,} frames, from frame {first}, have over {FLOODED_SHARE:.0%} of their pixels lit; "
            "unless that is a flare, the bias of a part has stepped, so list the amplifiers in a camera file"
        )
    blank = PixelList(name, 0, {})
    sources = [
        replace(blank, rows=result["rows"], columns={field: ScratchColumn(part, field) for field in Pixels._fields})
        for part, result in zip(parts, results, strict=True)
    ]
    blocks = [Block(position, *block) for position, result in enumerate(results) for block in result["blocks"]]
    notes = {
        "read_noise_kev": noise,
        "amplifiers": [
            {
                "detsec": str(item.detector),
                "gain": item.gain,
                "noise_kev": item.noise * item.gain / 1000,
                "cti": item.cti,
            }
            for item in camera.amplifiers
        ],
        "common_mode": camera.common_mode,
        "n_masked_pixels": bias["masked"],
        "n_dropped_frames": len(dropped),
        "dropped_frames": dropped[:LISTED],
        "n_nan_pixels": sum(result["unknown"] for result in results),
    }
    times = without_frames(0, frames, dropped) * (frame_time or FRAME_TIME)
    lengths = [len(stack) for stack in stacks]
    lost = np.bincount(np.searchsorted(np.cumsum(lengths), dropped, "right"), minlength=len(stacks))
    exposure = float(np.dot(seconds, lengths - lost))
    has_gaps = sum(np.prod(item.data.shape) for item in camera.amplifiers) < np.prod(assembled_shape(camera.amplifiers))
    mask = Mask(pedestal, camera.amplifiers) if bias["masked"] or has_gaps else None
    return Intake(
        sources, blocks, thresholds, 0, frames, frame_time, times, exposure, made_by="threshold", notes=notes, mask=mask
    )


def _frame_times(stacks: Sequence[FrameStack], given: float | None) -> tuple[float | None, list[float]]:
    """The seconds from one frame to the next, if anything says; and those for which each stack's are exposed."""
    if given:
        return given, [given] * len(stacks)
    period, stated = agreed(stacks, "frame_time"), [stack.declared.exposure for stack in stacks]
    if period:
        return period, [min(seconds or period, period) for seconds in stated]
    if not any(stated):
        return None, [FRAME_TIME] * len(stacks)
    if not all(stated):
        raise XsurveyError(f"{stacks[stated.index(None)].name}: has no EXPTIME, as other frames do; give --frame-time")
    exposed = [seconds or 0 for seconds in stated]
    period = (
        float(np.average(exposed, weights=[len(stack) for stack in stacks])) if len(set(exposed)) > 1 else exposed[0]
    )
    if max(exposed) > 1.01 * min(exposed):
        warn(
            f"{stacks[0].name}: the frames' EXPTIMEs run from {min(exposed):g} to {max(exposed):g} s; the exposure is "
            "their sum, but times and light curves take their mean, so filter them apart if those matter"
        )
    if doubtful := [stack for stack in stacks if stack.declared.may_be_total]:
        warn(
            f"{doubtful[0].name}: its EXPTIME of {doubtful[0].declared.exposure:g} s is taken for each frame's; "
            "if it is the whole file's, give --frame-time"
        )
    return period, exposed
