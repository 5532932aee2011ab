"""Frames of an X-ray line in, a camera file out."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from xsurvey.errors import XsurveyError, warn
from xsurvey.frames.calibration.picture import plot_spectra
from xsurvey.frames.calibration.response import Response, finer_amplifiers, first_line, measure_response
from xsurvey.frames.calibration.stamps import Stamps, cut_stamps
from xsurvey.frames.detector.settings import check_range
from xsurvey.frames.inputs.arrays import FrameStack
from xsurvey.frames.inputs.bias import Exposures, measure_bias
from xsurvey.frames.inputs.camera import Camera
from xsurvey.frames.inputs.exposures import CameraOptions, open_exposures
from xsurvey.frames.inputs.inputs import open_inputs
from xsurvey.frames.inputs.observation import input_files
from xsurvey.frames.options import CalibrationKeywords
from xsurvey.options import PathArgument
from xsurvey.runtime.offload import on_one_worker
from xsurvey.runtime.progress import Progress, silent
from xsurvey.store.output import check_replaceable, made_by, staged, suffix_of, write_picture

CREATOR = "xsurvey frames calibrate"
MAX_GAIN_RATIO = 1.5  # between amplifiers that have surely found the same line
MIN_CTI_COUNTS = 80
FWHM_SIGMAS = 2.355


@on_one_worker
def calibrate_camera(
    inputs: PathArgument | Sequence[PathArgument],
    output: PathArgument,
    *,
    line: float,
    overwrite: bool = False,
    progress: Progress = silent,
    **readout: Unpack[CalibrationKeywords],
) -> dict[str, Any]:
    """Measure each amplifier's gain, noise and parallel transfer inefficiency from dense frames.

    Writes the camera file `output` (.toml) for `filter_frames`, and the spectra beside it (.png). `line` is the
    energy in keV of the strongest line in the frames.
    Returns, under "amplifiers", each one's `peak` and `noise` in ADU, `gain` in eV/ADU, `fwhm` in eV and `cti`.
    """
    check_range("--line, in keV,", line, 0.05, 1000)
    suffix_of(output, [".toml"])
    picture = Path(output).expanduser().with_suffix(".png")
    for path in (picture, Path(output).expanduser()):
        check_replaceable(path, overwrite, made_by(CREATOR))
    files, darks = ([file.path for file in input_files(paths)] for paths in (inputs, readout.get("dark") or ()))
    if not files:
        raise XsurveyError("no input was given; name at least one file of frames")
    named = readout.get("camera"), readout.get("bad_pixels")
    camera_file, mask = (None if path is None else input_files(path)[0].path for path in named)
    options = CameraOptions(
        darks,
        camera_file,
        amplifiers=readout.get("amplifiers"),
        common_mode=readout.get("common_mode"),
        bad_pixels=mask,
    )
    with tempfile.TemporaryDirectory() as scratch:
        exposures, stamps = _read(files, options, Path(scratch), progress)
    responses, island = _responses(exposures.camera, stamps, line, files[0])
    with staged(output, overwrite, made_by(CREATOR)) as path:
        path.write_text(_camera_text(exposures, responses, line))
        write_picture(plot_spectra(responses, line, island), picture, CREATOR, overwrite, dpi=110)
    return {"amplifiers": [_described(item, line) for item in responses], "island": island, "picture": str(picture)}


def _read(files: list[Path], options: CameraOptions, scratch: Path, progress: Progress) -> tuple[Exposures, Stamps]:
    stacks: list[Any] = open_inputs(files, scratch)
    if not isinstance(stacks[0], FrameStack):
        raise XsurveyError(f"{files[0]}: is a list, without the unlit pixels that show the noise; give dense frames")
    exposures, _ = open_exposures(stacks, options, scratch)
    bias = measure_bias((exposures, scratch / "pedestal.npy")).result
    exposures = replace(exposures, camera=exposures.camera.measured(bias))
    return exposures, cut_stamps(exposures, np.load(scratch / "pedestal.npy"), progress)


def _responses(camera: Camera, stamps: Stamps, energy: float, name: Path) -> tuple[list[Response], int]:
    amplifiers = list(camera.amplifiers)
    island = 3 if all(first_line(amplifier, stamps, energy, 3) for amplifier in amplifiers) else 5
    if not camera.states_amplifiers:
        amplifiers = finer_amplifiers(amplifiers, stamps, energy, island)
    responses = []
    for amplifier in amplifiers:
        if (response := measure_response(amplifier, stamps, energy, island)) is None:
            events = int(amplifier.detector.holds(stamps.y, stamps.x).sum())
            raise XsurveyError(
                f"{name}: shows no line among the {events:,} events of amplifier {amplifier.detector}; "
                "give more frames, in which the source lights every amplifier"
            )
        responses.append(response)
    gains = [response.amplifier.gain for response in responses]
    if max(gains) > MAX_GAIN_RATIO * min(gains):
        warn(f"{name}: its gains run from {min(gains):.4g} to {max(gains):.4g}; check the lines in the picture")
    drifting = [response.line.counts for response in responses if response.amplifier.cti]
    if drifting and min(drifting) < MIN_CTI_COUNTS and not camera.states_amplifiers:
        warn(
            f"{name}: has too few events to tell transfer inefficiency from two amplifiers, one above the other; "
            "give more frames, or state --amplifiers"
        )
    return responses, island


def _described(response: Response, energy: float) -> dict[str, Any]:
    amplifier, line = response.amplifier, response.line
    return {
        "detsec": str(amplifier.detector),
        "peak": float(np.exp(line.centre)),
        "peak_error": float(np.exp(line.centre) * line.centre_error),
        "gain": float(amplifier.gain),
        "noise": amplifier.noise,
        "fwhm": 1000 * FWHM_SIGMAS * line.sigma * energy,
        "counts": line.counts,
        "cti": amplifier.cti,
        "cti_error": float(response.cti_error),
    }


def _camera_text(exposures: Exposures, responses: Sequence[Response], energy: float) -> str:
    stack, camera = exposures.stacks[0], exposures.camera
    lines = [f"# Made by {CREATOR}, from a line at {energy:g} keV.", f"shape = {list(stack.shape)}  # as stored"]
    if camera.states_common_mode:
        lines.append(f"common_mode = {str(camera.common_mode).lower()}")
    if camera.saturation:
        lines.append(f"saturation = {camera.saturation:.10g}")
    for response in responses:
        amplifier, measured = response.amplifier, _described(response, energy)
        lines += ["", "[[amplifier]]"]
        if stack.extensions == 1:
            lines.append(f'datasec = "{amplifier.data}"')
            if amplifier.overscan:
                lines.append(f'biassec = "{amplifier.overscan}"')
        lines += [
            f'detsec = "{amplifier.detector}"',
            "gain = {gain:.6g}  # eV/ADU; the line is at {peak:.1f} +- {peak_error:.1f} ADU".format(**measured),
            f"noise = {amplifier.noise:.4g}  # ADU",
            f"cti = {amplifier.cti:.4g}  # a row, +- {response.cti_error:.1g}",
        ]
        if amplifier.cti:
            lines += [
                f'readout = "{"top" if amplifier.reads_at_top else "bottom"}"',
                f"trail = {list(amplifier.trail)}",
            ]
    return "\n".join(lines) + "\n"
