"""What a component of a model is. Defining a subclass is all it takes to use it by name in an expression."""

import pickle
import sys
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic.atomdb import AtomdbFiles
from xsurvey.spectra.instrument.sampling import ModelGrid
from xsurvey_kernels.spectra.models.parameters import Parameter, Role

if TYPE_CHECKING:
    import jax.numpy as jnp
else:

    class _LazyJax:
        """A driver reads components' parameters, and would start half a second later if that imported JAX."""

        def __getattr__(self, name: str) -> Any:
            return getattr(import_module("jax.numpy"), name)

    jnp = _LazyJax()

PACKAGE = "xsurvey."
COMPONENTS: dict[str, type["Component"]] = {}  # by name, in lower case
NORMS = (Role.NORM, Role.AMPLITUDE)
AMPLITUDE = Parameter("norm", start=0, range=(0, 1e10), role=Role.AMPLITUDE)


class Binding(NamedTuple):
    """What a model does with one parameter: it is fitted in a range, or frozen if the two ends are equal."""

    name: str
    low: float
    high: float
    start: float
    is_constant: bool = False  # frozen, and neither a coordinate of the fit nor a variable of its store
    owner: tuple[int, str] | None = None  # the term's number and its own name for the parameter; others are tied to it
    formula: str | None = None  # of other bindings' names, if the value follows from theirs


class TableRequest(NamedTuple):
    grid: ModelGrid
    bindings: Mapping[str, Binding]  # by the component's own names; one that is tied has another's binding
    abund: str
    atomdb: AtomdbFiles | None
    is_for_fits: bool  # which should share their tables' shapes, and so their compiled kernels
    has_fixed_bins: bool = True  # or else a fitted gain moves the response's


class Energies(NamedTuple):
    energy: np.ndarray  # keV, in each cell
    log_energy: np.ndarray
    step: np.float32  # between cells, in ln E


class Component:
    """Class attributes give its `xspec` name and each `Parameter`, in XSPEC's order."""

    xspec: ClassVar[str]
    parameters: tuple[Parameter, ...] = ()
    arguments: tuple = ()  # that made this instance, such as a table's file; its `parameters` may then be its own
    is_additive: ClassVar[bool]
    is_convolution: ClassVar[bool] = False
    is_plasma: ClassVar[bool] = False
    is_line: ClassVar[bool] = False  # of emission, which a search may take for a plasma's

    def __init_subclass__(cls) -> None:
        own = {name: each for name, each in vars(cls).items() if isinstance(each, Parameter)}
        known = {each.name: each for each in cls.parameters}
        for name, parameter in own.items():
            if not parameter.range[0] <= parameter.start <= parameter.range[1]:
                raise XsurveyError(f"{cls.__name__}.{name}: starts at {parameter.start:g}; keep that inside its range")
            known[name] = replace(parameter, name=name, meaning=parameter.meaning or name.replace("_", " "))
            setattr(cls, name, known[name])
        if vars(cls).get("xspec"):
            if (earlier := COMPONENTS.get(cls.xspec.lower())) and earlier.__module__.startswith(PACKAGE):
                raise XsurveyError(f"{cls.xspec}: is a component already; give {cls.__name__} another `xspec` name")
            if cls.is_additive and not any(each.role in NORMS for each in known.values()):
                name = f"{cls.xspec.lower()}_norm"
                known[name] = replace(AMPLITUDE, name=name, meaning=f"norm of {cls.xspec}")
            if sum(each.role in NORMS for each in known.values()) != cls.is_additive:
                raise XsurveyError(f"{cls.xspec}: an additive component has one norm, and a multiplicative one none")
            COMPONENTS[cls.xspec.lower()] = cls
        cls.parameters = tuple(sorted(known.values(), key=lambda each: each.role in NORMS and not cls.is_plasma))

    def tables(self, request: TableRequest) -> Any:
        """Arrays that `flux` needs, in any tree of tuples. They are made once, on the host."""
        energy = request.grid.cells.centres
        return Energies(energy.astype("f4"), np.log(energy).astype("f4"), np.float32(request.grid.cells.step))

    def flux(self, tables: Any, *values: Any) -> Any:
        """In each cell: photons/cm^2/s per unit ln E at a norm of 1, or a factor. JAX traces and differentiates it.

        It takes the parameters' values in their order, without the norm.
        """
        raise NotImplementedError

    @property
    def derivatives(self) -> Any:
        """A module that stands in for `flux` and automatic differentiation, as the kernels' `plasma` does."""
        return None

    def kinks(self, tables: Any) -> dict[int, Any]:
        """By the place of a parameter in `on_device`, the coordinates at which its slope jumps, with both ends."""
        return {}

    def on_device(self, bindings: Mapping[str, Binding]) -> list[str]:
        """The parameters whose values the kernels pass it; the others are in its tables."""
        return [parameter.name for parameter in self.parameters]

    def in_xspec(self, bindings: Mapping[str, Binding] | None) -> tuple[str, list[Parameter]]:
        """The XSPEC component that does the same, with these bindings if any, and its parameters in XSPEC's order."""
        return self.xspec, list(self.parameters)

    @property
    def is_built_in(self) -> bool:
        return type(self).__module__.startswith(PACKAGE)

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self.arguments == other.arguments

    def __hash__(self) -> int:
        return hash((type(self), self.arguments))

    def __repr__(self) -> str:
        return f"{self.xspec}{self.arguments or ''}"

    def __reduce__(self) -> tuple:
        """A user's class travels with its code, since workers may be unable to import it."""
        if self.is_built_in:
            return type(self), self.arguments
        import cloudpickle

        # A class defined by `exec` says that it is of the builtins, which cannot travel so.
        if (module := sys.modules.get(type(self).__module__)) and module.__name__ != "builtins":
            cloudpickle.register_pickle_by_value(module)
        return _instance, (cloudpickle.dumps(type(self)),)


def _instance(pickled_class: bytes) -> Component:
    return pickle.loads(pickled_class)()


class Additive(Component):
    """A source of photons. Unless it declares a norm, it gets one called NAME_norm."""

    is_additive = True


class Multiplicative(Component):
    """A factor on a spectrum."""

    is_additive = False


class Convolution(Multiplicative):
    """A linear operator on all that stands to its right in a product."""

    is_convolution = True

    def applied(self, tables: Any, spectrum: Any, *values: Any) -> Any:
        """Stands in for `flux`. The spectrum has a value in each cell."""
        raise NotImplementedError
