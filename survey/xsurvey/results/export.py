"""Stores as files for DS9, HEASoft and XSPEC."""

from pathlib import Path

from xsurvey.arguments import with_checked_arguments
from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument
from xsurvey.results.stores import Result, StoreArgument, open_result
from xsurvey.store.output import suffix_of

FITS = (".fits", ".fit", ".fits.gz")
SPECTRA = (".pha", ".pi")


@with_checked_arguments
def export_store(
    store: StoreArgument,
    output: PathArgument,
    *,
    bin: int | None = None,
    max_loss: float | None = None,
    rmf: PathArgument | None = None,
    arf: PathArgument | None = None,
    background: PathArgument | None = None,
    overwrite: bool = False,
) -> dict[Path, str]:
    """Write a store as FITS, and return each file written with a note on what it holds.

    A map store becomes images and a table of its bins, or just the table if `output` ends in .ecsv. With `bin`,
    that bin becomes an OGIP spectrum, beside an XSPEC script that loads the best fit. An event store becomes its
    kept events, or those that another `max_loss` keeps, with good times and the X-ray efficiency; or their spectrum,
    if `output` ends in .pha. Both are in the channels of `rmf`, or of 10 eV. The spectrum also names `arf`, and gets
    a background from the event store of closed frames `background`.
    """
    result, path = open_result(store).check_options(bin is not None, max_loss), Path(output).expanduser()
    given = {"rmf": rmf, "arf": arf, "background": background}
    files = {name: None if file is None else Path(file).expanduser() for name, file in given.items()}
    for name in filter(files.get, files):
        result.require("events", f"--{name}")
    if result.kind == "events":
        return _export_events(result, path, max_loss=max_loss, files=files, overwrite=overwrite)

    from xsurvey.results import map_export
    from xsurvey.results.maps import Maps

    maps = Maps(result)
    if bin is None and maps.count == 1 and path.suffix.lower() in SPECTRA:
        bin = int(maps.numbers[0])
    if bin is not None:
        from xsurvey.results.bin_export import write_bin

        suffix_of(path, (*SPECTRA, ".fits"))
        return write_bin(maps, bin, path, overwrite)
    if path.suffix.lower() in SPECTRA:
        raise XsurveyError(f"{path}: is a spectrum's name; say which with --bin, as in --bin {maps.numbers[0]}")
    table = f"a table of {maps.count:,} fit{'s' * (maps.count > 1)}"
    if suffix_of(path, (*FITS, ".ecsv")) == ".ecsv":
        map_export.write_ecsv(maps, path, overwrite)
        return {path: table}
    map_export.write_fits(maps, path, overwrite)
    return {path: f"{len(maps.names)} images, and " * maps.is_image + table}


def _export_events(
    result: Result, path: Path, *, max_loss: float | None, files: dict[str, Path | None], overwrite: bool
) -> dict[Path, str]:
    from xsurvey.results.event_export import write_events
    from xsurvey.results.event_spectrum import write_spectrum
    from xsurvey.results.events import Events

    suffix, events = suffix_of(path, (*FITS, ".evt", ".evt.gz", *SPECTRA)), Events(result, max_loss)
    if suffix in SPECTRA:
        return write_spectrum(events, path, **files, overwrite=overwrite)
    if files["arf"] or files["background"]:
        raise XsurveyError(f"{path}: is an event file, and --arf and --background are for a spectrum; end it in .pha")
    count = write_events(events, path, rmf=files["rmf"], overwrite=overwrite)
    kept = f"{count:,} events; p_cosmic <= {events.threshold:.4g} costs {events.xray_loss:.2%} of true X-rays"
    return {path: ". ".join([kept, *events.notes()])}
