"""What the user chooses about pixels and bins, checked."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from xsurvey.errors import XsurveyError
from xsurvey.options import PathArgument
from xsurvey.spectra.options import MapOptions, Numbers, RegionsArgument
from xsurvey.store.provenance import InputFile

DEFAULT_MIN_COUNTS = 2000
MAX_PIXEL_NUMBER = 1_000_000
NUMBER_LIST = re.compile(r"[\d\s,;:-]+")


@dataclass(frozen=True)
class SkyOptions:
    """None stands for what suits the input."""

    pixel_size: float | None
    min_counts: int | None
    regions: tuple[InputFile | tuple[int, ...], ...] | None
    bin_map: InputFile | None
    vignetting: InputFile | None
    responses: InputFile | None
    grades: tuple[int, ...] | None
    drop_pixels: tuple[int, ...] | None
    screen: bool
    max_loss: float | None = None

    @classmethod
    def checked(cls, options: MapOptions) -> "SkyOptions":
        pixel_size, min_counts, regions = options["pixel_size"], options["min_counts"], options["regions"]
        if sum(choice is not None for choice in (min_counts, regions, options["bin_map"])) > 1:
            raise XsurveyError("--min-counts, --regions and --bin-map each choose the bins; give one")
        if pixel_size is not None and not 0 < pixel_size < math.inf:
            raise XsurveyError(f"--pixel-size {pixel_size:g}: give a positive size, in units of the X column")
        if min_counts is not None and min_counts < 0:
            raise XsurveyError(f"--min-counts {min_counts}: give a number of counts, or 0 to fit each pixel alone")
        return cls(
            pixel_size=pixel_size,
            min_counts=min_counts,
            regions=None if regions is None else _regions(regions),
            bin_map=_file(options["bin_map"]),
            vignetting=_file(options["vignetting"]),
            responses=_file(options["responses"]),
            grades=None if options["grades"] is None else numbers(options["grades"], "--grades"),
            drop_pixels=None if options["drop_pixels"] is None else numbers(options["drop_pixels"], "--drop-pixels"),
            screen=options["screen"],
            max_loss=options["max_loss"],
        )

    def record(self) -> dict[str, Any]:
        """Only what was given."""
        given = {name: _recorded(value) for name, value in vars(self).items()}
        return {name: value for name, value in given.items() if value is not None and value is not True}

    def refuse(self, names: Sequence[str], path: Path, reason: str) -> None:
        for name in filter(self.record().__contains__, names):
            option = "--no-screen" if name == "screen" else "--" + name.replace("_", "-")
            raise XsurveyError(f"{path}: {reason}; leave out {option}")


def numbers(given: Numbers, source: object) -> tuple[int, ...]:
    """From text such as "0,17 30-35", or "none"."""
    text = str(given) if isinstance(given, str | int) else " ".join(map(str, given))
    if text.strip().lower() in ("", "none"):
        return ()
    found: set[int] = set()
    for word in re.sub(r"\s*[:-]\s*", "-", text).replace(",", " ").split():
        match = re.fullmatch(r"(\d{1,7})(?:-(\d{1,7}))?", word)
        if not match or not int(match[1]) <= int(match[2] or match[1]) < MAX_PIXEL_NUMBER:
            raise XsurveyError(f"{source}: {word[:40]!r} is not a number or a rising range; write as in 0,17,30-35")
        found.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return tuple(sorted(found))


def _file(path: PathArgument | None) -> InputFile | None:
    return None if path is None else InputFile.at(path)


def _regions(given: RegionsArgument) -> tuple[InputFile | tuple[int, ...], ...]:
    regions: list[InputFile | tuple[int, ...]] = []
    for item in [given] if isinstance(given, str | PathLike) else given:
        if isinstance(item, str) and NUMBER_LIST.fullmatch(item) and not Path(item[:200]).exists():
            regions += [numbers(part, "--regions") for part in item.split(";") if part.strip()]
        elif isinstance(item, str | PathLike):
            regions.append(InputFile.at(item))
        elif hasattr(item, "__iter__"):
            regions.append(numbers(item, "--regions"))
        else:
            raise XsurveyError(f"--regions: {item!r} is not a region; give a list of pixels for each, as in [[0, 17]]")
    return tuple(regions)


def _recorded(value: Any) -> Any:
    if isinstance(value, InputFile):
        return value.record()
    return [_recorded(item) for item in value] if isinstance(value, tuple) else value
