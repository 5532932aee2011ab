"""`xsurvey frames calibrate`, and the options that it shares with `frames filter`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_whole

Darks = Annotated[list[Path] | None, Option(help="Dark frames. Default: take the pedestal from the data.")]
Amplifiers = Annotated[
    str | None, Option(metavar="ROWSxCOLUMNS", help="Equal amplifiers, such as 2x2. Default: from headers or data.")
]
CommonMode = Annotated[
    bool | None, Option("--common-mode/--no-common-mode", help="Level each row. Default: if that lowers the noise.")
]
BadPixels = Annotated[Path | None, Option(help="An image that is not 0 at the pixels to leave out.")]


def calibrate(
    inputs: Annotated[list[Path], Argument(help="Dense frames of an X-ray line, such as those of Fe-55.")],
    output: shared.Output,
    line: Annotated[float, Option(metavar="KEV", help="The strongest line; 5.895 for Fe-55.")],
    dark: Darks = None,
    camera: Annotated[Path | None, Option(help="A camera file that lists the amplifiers' sections.")] = None,
    amplifiers: Amplifiers = None,
    common_mode: CommonMode = None,
    bad_pixels: BadPixels = None,
    cluster: shared.Cluster = None,
    scheduler: shared.Scheduler = None,
    scheduler_file: shared.SchedulerFile = None,
    overwrite: shared.Overwrite = False,
) -> None:
    """Measure each amplifier's gain, noise and transfer inefficiency; write a camera file (.toml) and a picture."""
    from xsurvey.frames.calibration.calibrate import calibrate_camera

    report = run_whole(
        "Calibrating", calibrate_camera, cluster, scheduler, scheduler_file, inputs=inputs, output=output, line=line,
        dark=dark, camera=camera, amplifiers=amplifiers, common_mode=common_mode, bad_pixels=bad_pixels,
        overwrite=overwrite,
    )  # fmt: skip
    print(f"{'amplifier':26}{'line, ADU':>16}{'eV/ADU':>9}{'noise, ADU':>12}{'FWHM, eV':>10}{'counts':>9}  CTI a row")
    for item in report["amplifiers"]:
        peak = f"{item['peak']:.1f} +- {item['peak_error']:.1f}"
        cti = f"{item['cti']:.2e} +- {item['cti_error']:.0e}" if item["cti"] else f"< {3 * item['cti_error']:.0e}"
        print(
            f"{item['detsec']:26}{peak:>16}{item['gain']:>9.4g}{item['noise']:>12.3g}{item['fwhm']:>10.0f}"
            f"{item['counts']:>9,.0f}  {cti}"
        )
    if report["island"] == 5:
        print("Few events are single pixels, so these are sums of 5x5 islands; filter with --island 5")
    print(f"Wrote {output} and {report['picture']}")
