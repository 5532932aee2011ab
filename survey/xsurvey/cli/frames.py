"""`xsurvey frames`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.calibrate import Amplifiers, BadPixels, CommonMode, Darks, calibrate
from xsurvey.cli.display import progress_bar
from xsurvey.cli.offload import run_in_tasks, run_whole
from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import FRAME_TIME, MAX_LOSS, METHODS, Thresholds
from xsurvey.runtime.execution import Execution

app = Typer(no_args_is_help=True, help="Find events in detector frames, and filter out cosmic rays.")

Plane = Annotated[bool, Option("--plane", help="Frames of all four quadrants, not of one.")]
ParticleRate = Annotated[float, Option(help="Particles a frame in each quadrant.")]
XrayRate = Annotated[float, Option(help="Diffuse X-rays a frame in each quadrant.")]
Diffusion = Annotated[
    float, Option(metavar="PIXELS", help="Gaussian sigma of every charge cloud; about 0.1 for the WFI.")
]
Noise = Annotated[float, Option(metavar="ELECTRONS", help="Read noise; about 3 for the WFI.")]


@app.command("filter")
def filter_command(
    inputs: Annotated[list[Path], Argument(help="Pixel lists or dense frames (FITS, Zarr), or level-1 events.")],
    output: shared.Output,
    method: Annotated[str, Option(metavar="|".join(METHODS), help="How to judge valid events.")] = METHODS[0],
    max_loss: Annotated[float, Option(metavar="F", help="Share of true X-rays that `keep` may cost.")] = MAX_LOSS,
    gain: Annotated[float | None, Option(metavar="EV_PER_ADU", help="For frames that are not in keV or eV.")] = None,
    dark: Darks = None,
    camera: Annotated[Path | None, Option(help="A camera file from `calibrate`, in place of --gain.")] = None,
    amplifiers: Amplifiers = None,
    common_mode: CommonMode = None,
    bad_pixels: BadPixels = None,
    chip: Annotated[int | None, Option(metavar="CCD_ID", help="The chip to take from level-1 event lists.")] = None,
    wcs: Annotated[Path | None, Option(help="A FITS image or header with the sky WCS. Default: the input's.")] = None,
    island: Annotated[int, Option(metavar="3|5", help="Pixels across an event; 5 for wide charge clouds.")] = 3,
    pulse_heights: Annotated[bool, Option("--pulse-heights", help="Keep each event's island, as `phas`.")] = False,
    background: Annotated[
        Path | None, Option(help="Event store of closed frames, to measure the background that a track stands for.")
    ] = None,
    mode: Annotated[str | None, Option(help="Of the cascade: conservative (the default) or aggressive.")] = None,
    network: Annotated[Path | None, Option(help="Weights from `train`. Default: those built in.")] = None,
    event_threshold: Annotated[float | None, Option(metavar="KEV", help="Default: 0.1, or 6 times the noise.")] = None,
    split_threshold: Annotated[float | None, Option(metavar="KEV", help="Default: 0.05, or 4 times the noise.")] = None,
    mip_threshold: Annotated[
        float, Option(metavar="KEV", help="The most an X-ray leaves in a pixel.")
    ] = Thresholds.mip,
    band: Annotated[tuple[float, float], Option(metavar="LO HI", help="Of valid events, in keV.")] = Thresholds.band,
    frame_time: Annotated[float | None, Option(metavar="S", help="Default: the input's, or 0.005.")] = None,
    shape: Annotated[
        tuple[int, int] | None, Option(metavar="Y X", help="Of a pixel list's frames. Default: its own, or 512 512.")
    ] = None,
    gap: Annotated[
        int | None, Option(metavar="PIXELS", help="The frames are four quadrants this far apart; 8 for the WFI.")
    ] = None,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Grade every event, give it the probability that a cosmic ray caused it, and write a Zarr store."""
    from xsurvey.frames.pipeline import events_job

    job = events_job(
        inputs, output, method=method, max_loss=max_loss, gain=gain, dark=dark, mode=mode, network=network,
        event_threshold=event_threshold, split_threshold=split_threshold, mip_threshold=mip_threshold, band=band,
        frame_time=frame_time, shape=shape, gap=gap, background=background, camera=camera, amplifiers=amplifiers,
        common_mode=common_mode, bad_pixels=bad_pixels, chip=chip, wcs=wcs, island=island, pulse_heights=pulse_heights,
    )  # fmt: skip
    summary = run_in_tasks("Filtering", job, workers, cluster, scheduler, scheduler_file, overwrite)
    show_events_summary(output, summary)


app.command()(calibrate)


def show_events_summary(store: Path, summary: dict[str, Any]) -> None:
    print(
        f"{store}: {summary['n_events']:,} events in {summary['frames']:,} frames; "
        f"{summary['n_valid']:,} are valid, and {summary['method']} keeps {summary['n_kept']:,}"
    )
    loss = f"{summary['xray_loss']:.2%} +- {summary['xray_loss_error']:.2%}"
    print(f"  p_cosmic <= {summary['threshold']:.4g} costs {loss} of true X-rays")
    if summary.get("background_removed"):
        removed = "{background_removed:.0%} +- {background_removed_error:.0%}".format(**summary)
        gain = "{exposure_gain:.2f} +- {exposure_gain_error:.2f}".format(**summary)
        print(f"  it removes {removed} of the particle background: {gain} times the exposure for a faint source")
    if summary.get("frame_time_assumed"):
        print(f"  the input gives no frame time, so {summary['frame_time']:g} s is assumed; see --frame-time")
    if "read_noise_kev" in summary:
        cuts = summary["thresholds_kev"]
        noise = summary["read_noise_kev"]
        print(f"  read noise {noise:.3g} keV; event threshold {cuts['event']:.3g}, split {cuts['split']:.3g} keV")
        if len(summary.get("amplifiers", ())) > 1 or summary.get("common_mode"):
            levelled = "each row" if summary["common_mode"] else "each frame"
            print(f"  amplifiers: {len(summary['amplifiers'])}, with a bias level for {levelled}")
    left_out = {
        "n_masked_pixels": "bad or noisy pixels",
        "n_hot_pixels": "hot pixels",
        "n_nan_pixels": "NaN pixels",
        "n_dropped_frames": "blank or saturated frames",
    }
    for name, label in left_out.items():
        if summary.get(name):
            print(f"  {label} left out: {summary[name]:,}")
    if "true_xray_loss" in summary:  # the demo knows the truth
        lost, removed = summary["true_xray_loss"], summary["true_background_removed"]
        print(f"  in truth it lost {lost:.1%} of X-rays and removed {removed:.0%} of the background")


@contextmanager
def _place(workers: int | None, cluster: str | None, scheduler: str | None, file: Path | None) -> Iterator[dict]:
    """Where to run, in the terms of the Python API."""
    execution = Execution(workers, None, cluster, scheduler, file)
    if scheduler or file:
        with execution.connect() as connection:
            yield {"client": connection.client}
    else:
        yield {"workers": workers, "cluster": cluster}


@app.command()
def particles(
    model: Annotated[str, Argument(help="A mass model in TOML, or a built-in one: open, heavy, compact or plate.")],
    output: shared.Output,
    protons: Annotated[
        int, Option("--protons", "-n", help="To throw. About one in ten reaches the sensor.")
    ] = 1_000_000,
    data: Annotated[Path | None, Option(metavar="DIR", help="Geant4's data sets. Default: $GEANT4_DATA_DIR.")] = None,
    seed: shared.Seed = 0,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Send cosmic-ray protons through a mass model with Geant4, and write a particle library (.npz)."""
    from xsurvey.frames.simulation.geant4.particles import simulate_particles

    with _place(workers, cluster, scheduler, scheduler_file) as place, progress_bar("Protons") as progress:
        made = simulate_particles(
            model, output, protons=protons, seed=seed, data=data, overwrite=overwrite, progress=progress, **place
        )
    print(f"{output}: {made['entries']:,} entries, or {made['entries_a_second']:.0f} a second in each quadrant")


@app.command()
def simulate(
    output: shared.Output,
    frames: Annotated[int, Option("--frames", "-n", help="How many.")] = 10_000,
    library: Annotated[Path | None, Option(help="Particle library. Default: the small one built in.")] = None,
    plane: Plane = False,
    particle_rate: ParticleRate = 1.0,
    xray_rate: XrayRate = 1.0,
    energies: Annotated[tuple[float, float], Option(metavar="LO HI", help="Of X-rays: log-uniform, in keV.")] = (
        0.3,
        10,
    ),
    source: Annotated[list[str] | None, Option(metavar="X,Y,RATE", help="A point source, in photons a frame.")] = None,
    psf: Annotated[float, Option(metavar="PIXELS", help="Gaussian sigma of point sources.")] = 1.5,
    diffusion: Diffusion = 0.0,
    noise: Noise = 0.0,
    cti: Annotated[float, Option(metavar="SHARE", help="Of a charge, left as a trail by each row's transfer.")] = 0.0,
    flare: Annotated[
        list[str] | None, Option(metavar="FIRST,END,FACTOR", help="Frames in which the particle rate is multiplied.")
    ] = None,
    gain: Annotated[float | None, Option(metavar="EV_PER_ADU", help="Write dense frames in ADU, not pixels.")] = None,
    hot_pixels: Annotated[int, Option(help="In dense frames.")] = 0,
    frame_time: Annotated[float, Option(metavar="S", help="Between frames.")] = FRAME_TIME,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Make frames of X-rays and particles with their truth: Zarr for a .zarr output, else FITS."""
    from xsurvey.frames.simulation.simulate import simulate_frames

    run_whole(
        "Simulating", simulate_frames, cluster, scheduler, scheduler_file, output=output, frames=frames,
        library=library, plane=plane, particle_rate=particle_rate, xray_rate=xray_rate, energies=energies,
        sources=[_triple("--source", text, "X,Y,RATE, as in 256,256,1") for text in source or ()],
        flares=[_triple("--flare", text, "FIRST,END,FACTOR, as in 2000,3000,20") for text in flare or ()],
        psf=psf, diffusion=diffusion, noise=noise, cti=cti, gain=gain,
        hot_pixels=hot_pixels, frame_time=frame_time, seed=seed, overwrite=overwrite,
    )  # fmt: skip
    print(f"Wrote {output}")


def _triple(option: str, text: str, form: str) -> tuple[float, float, float]:
    try:
        first, second, third = map(float, text.split(","))
    except ValueError:
        raise XsurveyError(f"{option} {text}: write {form}") from None
    return first, second, third


@app.command()
def train(
    libraries: Annotated[list[Path], Argument(help="Closed frames, with no X-rays; or particle libraries.")],
    output: shared.Output,
    method: Annotated[str, Option(metavar="context|cascade", help="Whose networks to train.")] = "context",
    steps: Annotated[int | None, Option(help="For each network. Default: 6000 for context, 4000 for cascade.")] = None,
    gain: Annotated[float | None, Option(metavar="EV_PER_ADU", help="For closed frames, as in `filter`.")] = None,
    dark: Annotated[list[Path] | None, Option(help="For closed frames, as in `filter`.")] = None,
    camera: Annotated[Path | None, Option(help="For closed frames, as in `filter`.")] = None,
    bad_pixels: Annotated[Path | None, Option(help="For closed frames, as in `filter`.")] = None,
    chip: Annotated[int | None, Option(help="For closed frames, as in `filter`.")] = None,
    island: Annotated[int | None, Option(metavar="3|5", help="For closed frames, as in `filter`.")] = None,
    shape: Annotated[tuple[int, int] | None, Option(metavar="Y X", help="For closed frames, as in `filter`.")] = None,
    gap: Annotated[int | None, Option(metavar="PIXELS", help="For closed frames, as in `filter`.")] = None,
    seed: shared.Seed = 0,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Train a method's networks for your own instrument; `filter --network` uses them."""
    from xsurvey.frames.training.train import train_filter

    trained = run_whole(
        "Training", train_filter, cluster, scheduler, scheduler_file, libraries=libraries, output=output,
        method=method, steps=steps, seed=seed, overwrite=overwrite, gain=gain, dark=dark or None, shape=shape, gap=gap,
        camera=camera, bad_pixels=bad_pixels, chip=chip, island=island,
    )  # fmt: skip
    print(f"Wrote {output}")
    if test := trained.get("held_out"):
        print(
            f"  on {test['events']:,} held-out events, at {test['loss']:.0%} X-ray loss, it removes "
            "{removed[0]:.1%} and the built-in weights {removed_by_built_in[0]:.1%}: "
            "a gain of {gain[0]:.1%} +- {gain[1]:.1%}".format(**test)
        )


@app.command()
def evaluate(
    library: Annotated[Path, Argument(help="A particle library that the networks were not trained on.")],
    output: Annotated[Path, Option("--output", "-o", help="The picture; the numbers go beside it as JSON.")],
    method: Annotated[list[str] | None, Option(help="Those to compare. Default: all.")] = None,
    network: Annotated[list[Path] | None, Option(help="Weights from `train`, in place of those built in.")] = None,
    frames: Annotated[int, Option("--frames", "-n", help="How many to simulate.")] = 200_000,
    loss: Annotated[float, Option(help="The X-ray loss at which methods are compared.")] = 0.05,
    singles: Annotated[bool, Option("--singles/--all-patterns", help="Count only single-pixel events.")] = True,
    plane: Plane = False,
    particle_rate: ParticleRate = 1.0,
    xray_rate: XrayRate = 1.0,
    diffusion: Diffusion = 0.0,
    noise: Noise = 0.0,
    seed: shared.Seed = 0,
    workers: shared.Workers = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Plot background removed against X-rays lost, for all methods on the same frames."""
    from xsurvey.frames.training.evaluate import evaluate_filters

    with _place(workers, cluster, scheduler, scheduler_file) as place, progress_bar("Evaluating") as progress:
        report = evaluate_filters(
            library, output, methods=method or METHODS, networks=network or (), frames=frames, loss=loss,
            singles=singles, plane=plane, particle_rate=particle_rate, xray_rate=xray_rate, diffusion=diffusion,
            noise=noise, seed=seed, overwrite=overwrite, progress=progress, **place,
        )  # fmt: skip
    print(f"{output}: {report['xrays']:,} X-rays, and the valid events of {report['protons']:,} protons")
    print(f"  {'method':24}{'X-rays lost':>12}{'range in energy':>18}{'background removed':>21}{'beyond sac':>17}")
    for label, result in report["methods"].items():
        lost = [share for share, _ in result["lost_by_energy"] if share is not None] or [0]
        removed, beyond = (
            "{:.1%} +- {:.1%}".format(*result[name]) if name in result else ""
            for name in ("removed", "removed_beyond_sac")
        )
        spread = f"{min(lost):.1%} to {max(lost):.1%}"
        print(f"  {label:24}{result['lost'][0]:>12.1%}{spread:>18}{removed:>21}{beyond:>17}")
