"""`xsurvey frames`."""

from pathlib import Path
from typing import Annotated, Any, Unpack

from typer import Argument, Option, Typer

from xsurvey.cli import options as shared
from xsurvey.cli.calibrate import calibrate
from xsurvey.cli.display import progress_bar
from xsurvey.cli.offload import run_in_tasks, run_whole
from xsurvey.errors import XsurveyError
from xsurvey.frames.detector.settings import FRAME_TIME, METHODS
from xsurvey.frames.options import FilterKeywords, FilterOptions, TrainingKeywords
from xsurvey.options import Where, with_defaults

app = Typer(no_args_is_help=True, help="Find events in detector frames, and filter out cosmic rays.")

Plane = Annotated[bool, Option("--plane", help="Frames of all four quadrants, not of one.")]
ParticleRate = Annotated[float, Option(help="Particles a frame in each quadrant.")]
XrayRate = Annotated[float, Option(help="Diffuse X-rays a frame in each quadrant.")]
Diffusion = Annotated[
    float, Option(metavar="PIXELS", help="Gaussian sigma of every charge cloud; about 0.1 for the WFI.")
]
Noise = Annotated[float, Option(metavar="ELECTRONS", help="Read noise; about 3 for the WFI.")]


@shared.command(app, "filter")
def filter_command(
    inputs: Annotated[list[Path], Argument(help="Pixel lists or dense frames (FITS, Zarr), or level-1 events.")],
    output: shared.Output,
    overwrite: shared.Overwrite = False,
    **options: Unpack[FilterKeywords],
) -> None:
    """Grade every event, give it the probability that a cosmic ray caused it, and write a Zarr store."""
    from xsurvey.frames.pipeline import events_job

    job = events_job(inputs, output, **with_defaults(FilterOptions, options))
    summary = run_in_tasks("Filtering", job, options, overwrite)
    show_events_summary(output, summary)


shared.command(app)(calibrate)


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


@shared.command(app)
def particles(
    model: Annotated[str, Argument(help="A mass model in TOML, or a built-in one: open, heavy, compact or plate.")],
    output: shared.Output,
    protons: Annotated[
        int, Option("--protons", "-n", help="To throw. About one in ten reaches the sensor.")
    ] = 1_000_000,
    data: Annotated[Path | None, Option(metavar="DIR", help="Geant4's data sets. Default: $GEANT4_DATA_DIR.")] = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **where: Unpack[Where],
) -> None:
    """Send cosmic-ray protons through a mass model with Geant4, and write a particle library (.npz)."""
    from xsurvey.frames.simulation.geant4.particles import simulate_particles

    with progress_bar("Protons") as progress:
        made = simulate_particles(
            model, output, protons=protons, seed=seed, data=data, overwrite=overwrite, progress=progress, **where
        )
    print(f"{output}: {made['entries']:,} entries, or {made['entries_a_second']:.0f} a second in each quadrant")


@shared.command(app)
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
    overwrite: shared.Overwrite = False,
    **where: Unpack[Where],
) -> None:
    """Make frames of X-rays and particles with their truth: Zarr for a .zarr output, else FITS."""
    from xsurvey.frames.simulation.simulate import simulate_frames

    run_whole(
        "Simulating", simulate_frames, output=output, frames=frames,
        library=library, plane=plane, particle_rate=particle_rate, xray_rate=xray_rate, energies=energies,
        sources=[_triple("--source", text, "X,Y,RATE, as in 256,256,1") for text in source or ()],
        flares=[_triple("--flare", text, "FIRST,END,FACTOR, as in 2000,3000,20") for text in flare or ()],
        psf=psf, diffusion=diffusion, noise=noise, cti=cti, gain=gain,
        hot_pixels=hot_pixels, frame_time=frame_time, seed=seed, overwrite=overwrite, **where,
    )  # fmt: skip
    print(f"Wrote {output}")


def _triple(option: str, text: str, form: str) -> tuple[float, float, float]:
    try:
        first, second, third = map(float, text.split(","))
    except ValueError:
        raise XsurveyError(f"{option} {text}: write {form}") from None
    return first, second, third


@shared.command(app)
def train(
    libraries: Annotated[list[Path], Argument(help="Closed frames, with no X-rays; or particle libraries.")],
    output: shared.Output,
    method: Annotated[str, Option(metavar="context|cascade", help="Whose networks to train.")] = "context",
    steps: Annotated[int | None, Option(help="For each network. Default: 6000 for context, 4000 for cascade.")] = None,
    seed: shared.Seed = 0,
    overwrite: shared.Overwrite = False,
    **options: Unpack[TrainingKeywords],
) -> None:
    """Train a method's networks for your own instrument; `filter --network` uses them."""
    from xsurvey.frames.training.train import train_filter

    trained = run_whole(
        "Training", train_filter, libraries=libraries, output=output, method=method, steps=steps, seed=seed,
        overwrite=overwrite, **options,
    )  # fmt: skip
    print(f"Wrote {output}")
    if test := trained.get("held_out"):
        print(
            f"  on {test['events']:,} held-out events, at {test['loss']:.0%} X-ray loss, it removes "
            "{removed[0]:.1%} and the built-in weights {removed_by_built_in[0]:.1%}: "
            "a gain of {gain[0]:.1%} +- {gain[1]:.1%}".format(**test)
        )


@shared.command(app)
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
    overwrite: shared.Overwrite = False,
    **where: Unpack[Where],
) -> None:
    """Plot background removed against X-rays lost, for all methods on the same frames."""
    from xsurvey.frames.training.evaluate import evaluate_filters

    with progress_bar("Evaluating") as progress:
        report = evaluate_filters(
            library, output, methods=method or METHODS, networks=network or (), frames=frames, loss=loss,
            singles=singles, plane=plane, particle_rate=particle_rate, xray_rate=xray_rate, diffusion=diffusion,
            noise=noise, seed=seed, overwrite=overwrite, progress=progress, **where,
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
