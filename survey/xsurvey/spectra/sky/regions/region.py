"""One bin, or one exclusion, as a file or an option gives it."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.regions.areas import Area, Complement, Intersection


@dataclass(frozen=True)
class Region:
    origin: str  # for messages
    pixels: tuple[int, ...] = ()  # detector pixels, if it has no area
    area: Area | None = None
    name: Hashable = None  # regions of one name make one bin
    is_excluded: bool = False
    union: Hashable = None  # regions of one union make one bin if they overlap


def only_excluded(areas: Sequence[Area]) -> list[Area]:
    """What the intersection of `areas` leaves out, if it does nothing else."""
    excluded = []
    for area in areas:
        if isinstance(area, Complement):
            excluded.append(area.area)
        elif isinstance(area, Intersection) and (inner := only_excluded(area.areas)):
            excluded += inner
        else:
            return []
    return excluded


@contextmanager
def blamed_on(origin: str) -> Iterator[None]:
    """Turns the `ValueError` of a bad shape, which gives cause and remedy, into one that also says where it is."""
    try:
        yield
    except ValueError as error:
        raise XsurveyError(f"{origin}: {error}") from error
