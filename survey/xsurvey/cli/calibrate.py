"""`xsurvey frames calibrate`."""

from pathlib import Path
from typing import Annotated, Unpack

from typer import Argument, Option

from xsurvey.cli import options as shared
from xsurvey.cli.offload import run_whole
from xsurvey.frames.options import CalibrationKeywords


def calibrate(
    inputs: Annotated[list[Path], Argument(help="Dense frames of an X-ray line, such as those of Fe-55.")],
    output: shared.Output,
    line: Annotated[float, Option(metavar="KEV", help="The strongest line; 5.895 for Fe-55.")],
    overwrite: shared.Overwrite = False,
    **options: Unpack[CalibrationKeywords],
) -> None:
    """Measure each amplifier's gain, noise and transfer inefficiency; write a camera file (.toml) and a picture."""
    from xsurvey.frames.calibration.calibrate import calibrate_camera

    report = run_whole(
        "Calibrating", calibrate_camera, inputs=inputs, output=output, line=line, overwrite=overwrite, **options
    )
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
