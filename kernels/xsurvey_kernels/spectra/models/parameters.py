"""All that is known of one parameter of a component."""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, auto

LIGHT_KM_S = 299792.458
# A plasma's main parameters, which networks estimate and the redshift scan takes.
NAMES = ("kT", "abundance", "redshift", "velocity", "norm")
KT, ABUNDANCE, REDSHIFT, VELOCITY, NORM = range(len(NAMES))


class Role(Enum):
    """What a parameter does to a spectrum, which decides the coordinate in which a fit moves it."""

    SHAPE = auto()
    TEMPERATURE = auto()  # fitted as its logarithm
    ABUNDANCE = auto()
    SHIFT = auto()  # a redshift, fitted as ln(1 + z)
    WIDTH = auto()  # a velocity dispersion, fitted as ln(v^2 + v0^2)
    NORM = auto()  # of a component that is always there, fitted as its logarithm
    AMPLITUDE = auto()  # of one that may be absent
    COLUMN = auto()
    SCALE = auto()  # any other positive quantity that is fitted as its logarithm
    CENTRE = auto()  # a line's energy in keV, which a scan of the residuals finds
    SIGMA = auto()  # a line's Gaussian width in keV, fitted as ln(sigma^2 + sigma0^2)
    DEPTH = auto()  # of an absorption line, which is absent at 0


PLASMA_ROLES = (Role.TEMPERATURE, Role.ABUNDANCE, Role.SHIFT, Role.WIDTH, Role.NORM)


@dataclass(frozen=True)
class Parameter:
    """A class attribute of a component. The attribute's name is that of its variable in a store."""

    xspec: str
    _: KW_ONLY
    start: float
    range: tuple[float, float]  # of a fit, unless the user gives another
    limits: tuple[float, float] | None = None  # on what the user may give; by default, the range
    unit: str | None = "1"
    meaning: str = ""
    title: str = ""  # in figures
    role: Role = Role.SHAPE
    trust: float | None = None  # the longest step in its coordinate; by default, one that changes the counts by half
    other_starts: tuple[float, ...] | None = None  # by default, spread over the range
    prior: tuple[float, float] | None = None  # of simulations; without one the user must give it
    max_error: float = float("inf")  # from which a fit is flagged as unconstrained
    is_held: bool = False  # at `start`, unless the user frees it
    is_fittable: bool = True  # False if the component's tables depend on it
    follows: str | None = None  # the parameter of the same component that it is tied to, unless the user names it
    name: str = ""
