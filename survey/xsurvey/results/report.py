"""One self-contained page for a store."""

import itertools
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from matplotlib import style
from matplotlib.figure import Figure

from xsurvey.arguments import with_checked_arguments
from xsurvey.options import PathArgument
from xsurvey.results.event_plots import PANELS
from xsurvey.results.events import Events
from xsurvey.results.maps import Maps
from xsurvey.results.packing import figure_uri
from xsurvey.results.stores import Result, StoreArgument, open_result
from xsurvey.results.tally import Tally
from xsurvey.store.output import made_by, staged, suffix_of
from xsurvey.store.provenance import software_versions

CREATOR = "xsurvey report"
PAGE_BYTES = 19_500_000  # the rest of 20 MB is for saying which spectra the page holds
MAX_ROWS, LONGEST_TEXT = 200, 2000  # of each section of the provenance


@with_checked_arguments
def write_report(
    store: StoreArgument,
    output: PathArgument,
    *,
    bins: Sequence[int] = (),
    max_loss: float | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write an HTML page of under 20 MB that opens offline, and return notes on whatever it leaves out.

    A map's page holds as many spectra as fit, `bins` first. An event store's shows its own threshold, or that
    for another `max_loss`.
    """
    suffix_of(output, (".html", ".htm"))
    result = open_result(store).check_options(len(bins) > 0, max_loss)
    # The page places its pictures by their sizes, which a user's own style would change.
    with staged(output, overwrite, made_by(CREATOR)) as path, style.context("default"):
        page, notes = _map_page(result, bins) if result.kind == "maps" else _event_page(result, max_loss)
        path.write_bytes(page)
    return notes


def _map_page(result: Result, wanted: Sequence[int]) -> tuple[bytes, list[str]]:
    from xsurvey.results.map_panels import Panels
    from xsurvey.results.map_report import page_of, priority, spectra_of

    panels = Panels(Maps(result))
    order = priority(maps := panels.maps, wanted)
    content = page_of(panels, order)
    room = PAGE_BYTES - len(_rendered(result, **content, spectra=[], notes=[], chosen=[]))
    spectra, fault = spectra_of(maps, order[: (listed := content["data"]["listed"])], room)
    notes, held, chosen = [], sum(len(batch["bins"]) for batch in spectra), []
    if fault:
        notes.append(f"There are no spectra. {fault}")
    elif held < maps.count:
        chosen = np.sort(maps.numbers[order[:held]]).tolist()
        content["chosen_veil"] = maps.is_image and panels.highlight(np.isin(maps.bin_image, chosen))
        notes.append(
            f"To stay under 20 MB, the page holds the spectra of {held:,} of the {maps.count:,} bins: the brightest, "
            "any named with --bin, and others spread evenly."
        )
    if listed < maps.count:
        notes.append(f"It lists the values of {listed:,} bins; xsurvey export gives them all.")
    if (step := content["layout"]["step"]) > 1:
        notes.append(f"The maps show one row and column in {step}; xsurvey export gives them all.")
    return _rendered(result, **content, spectra=spectra, notes=notes, chosen=chosen), notes


def _event_page(result: Result, max_loss: float | None) -> tuple[bytes, list[str]]:
    tally, pictures = Tally(events := Events(result, max_loss)), {}
    for name, draw in PANELS.items():
        is_image = name.startswith("image") or name == "efficiency"
        figure = Figure((4.6, 3.6) if is_image else (6.8, 3.9))
        draw(figure.add_axes((0.13, 0.13, 0.62, 0.79) if is_image else (0.12, 0.13, 0.85, 0.79)), tally)
        pictures[name] = figure_uri(figure)
    losses = (events.data[name].values for name in ("loss", "loss_threshold", "loss_efficiency"))
    choices = list(zip(*losses, tally.rejected_by_threshold, strict=True))
    notes = events.notes()
    return _rendered(result, events=events, tally=tally, pictures=pictures, choices=choices, notes=notes), notes


def _rendered(result: Result, **content: Any) -> bytes:
    loader = jinja2.FileSystemLoader(Path(__file__).with_name("page"))
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    pages.filters["commas"] = "{:,.0f}".format
    rows = [row for row in result.provenance() if row[:2] != ("run", "warnings")]  # they stand at the top
    rows.sort(key=lambda row: (row[0] != "model", row[0] != "files", row[0] != "settings", row[0]))
    provenance = {
        section: [(name, text[:LONGEST_TEXT]) for _, name, text in group]
        for section, group in itertools.groupby(rows, lambda row: row[0])
    }
    return (
        pages.get_template(f"{result.kind}.html")
        .render(
            creator=f"{CREATOR} {software_versions()['xsurvey']}",
            path=result.path.resolve(),
            store=shlex.quote(str(result.path)),
            attrs=result.data.attrs,
            provenance=provenance,
            warnings=[str(text)[:LONGEST_TEXT] for text in result.data.attrs.get("warnings", ())],
            most_rows=MAX_ROWS,
            **content,
        )
        .encode(errors="replace")
    )  # a file's name need not be valid text
