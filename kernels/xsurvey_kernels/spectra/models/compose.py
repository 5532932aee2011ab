"""The photons from the sky and their derivatives: components joined by the sum and product rules."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PyTree

from xsurvey_kernels.spectra.models.coordinates import coordinate_of, value_of
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, ParameterMap, Term, is_additive
from xsurvey_kernels.spectra.models.parameters import NORM
from xsurvey_kernels.spectra.models.ties import evaluated

MIN_EXPECTED_TRANSMISSION = 1e-4  # of an absorber that is fitted, and so may prove far thinner than at its start


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class SourceModel:
    """A model on one grid of cells."""

    parameter_map: ParameterMap = field(metadata={"static": True})
    cells: int = field(metadata={"static": True})
    tables: dict[int, PyTree]  # by term: those of the expression, or of the background's
    constants: Float[Array, " constant"]
    velocity_floor: Float[Array, ""]
    shown: Float[Array, " term"] | None = None  # a factor on each term's value, to draw components apart

    @property
    def total_row(self) -> int:
        """The row of `Emission.slopes` that is the spectrum itself."""
        return self.parameter_map.norm if self.parameter_map.has_one_norm else len(self.parameter_map.parameters)


class Emission(NamedTuple):
    """Of one spectrum, in units of `unit`, which keeps float32 in range."""

    unit: Float[Array, ""]
    slopes: Float[Array, "row cell"]  # along each coordinate; with several norms, then the spectrum itself
    curved: dict[int, tuple[PyTree, Array]]  # by term with derivatives of its own: its state, and the factor on it
    jacobian: Float[Array, "n n"] | None = None  # of the coordinates with their ties applied


class _Part(NamedTuple):
    value: Array
    slopes: list[tuple[tuple[int, ...], Array]]  # coordinates, and a row along each
    curved: dict[int, tuple[PyTree, Array]]

    def times(self, factor: Array) -> "_Part":
        slopes = [(slots, rows * jnp.atleast_2d(factor)) for slots, rows in self.slopes]
        return _Part(self.value * factor, slopes, {n: (state, by * factor) for n, (state, by) in self.curved.items()})


@dataclass(frozen=True)
class _Point:
    source: SourceModel
    coords: Float[Array, " n"]
    has_slopes: bool
    is_background: bool = False

    @cached_property
    def unit(self) -> Array:
        norms = () if self.is_background else self.source.parameter_map.norms
        return sum(jnp.abs(self.value(slot)) for slot in norms) if len(norms) else jnp.ones(())  # type: ignore[return-value]

    def value(self, slot: int, coordinate: Array | None = None) -> Array:
        parameters = self.source.parameter_map.parameters
        if slot >= len(parameters):
            return self.source.constants[slot - len(parameters)]
        coordinate = self.coords[slot] if coordinate is None else coordinate
        return value_of(parameters[slot].role, coordinate, self.source.velocity_floor)

    def part(self, node: Node) -> _Part:
        if isinstance(node, Term):
            part = self._by_hand(node) if node.component.derivatives else self._by_autodiff(node)
            return part if self.source.shown is None else part.times(self.source.shown[node.number])
        for place, first in enumerate(node.parts):
            if isinstance(first, Term) and first.component.is_convolution:
                convolved = self._convolved(first, self.part(Group(False, node.parts[place + 1 :])))
                return self._joined(node, [*map(self.part, node.parts[:place]), convolved])
        return self._joined(node, [self.part(part) for part in node.parts])

    def _joined(self, node: Group, parts: list[_Part]) -> _Part:
        values = [part.value for part in parts]
        if not node.is_sum and len(parts) > 1:
            parts = [part.times(math.prod(values[:n] + values[n + 1 :])) for n, part in enumerate(parts)]  # type: ignore[arg-type]
        return _Part(
            sum(values) if node.is_sum else parts[0].value,  # type: ignore[arg-type]
            [block for part in parts for block in part.slopes],
            {number: curved for part in parts for number, curved in part.curved.items()},
        )

    def _by_hand(self, term: Term) -> _Part:
        own = term.component.derivatives
        state = own.mixture(self.source.tables[term.number], self.source.cells, self.coords[np.array(term.slots)])
        if self.has_slopes:
            rows = own.spectra(state)
            part = _Part(rows[NORM], [(term.slots, rows)], {term.number: (state, jnp.ones(()))})
        else:
            part = _Part(own.spectra(state, slice(NORM, NORM + 1))[0], [], {})
        return part if self.source.parameter_map.has_one_norm else part.times(self.value(term.slots[NORM]) / self.unit)

    def _by_autodiff(self, term: Term) -> _Part:
        def flux(*values: Array) -> Array:
            shape, norm = (values[:-1], values[-1] / self.unit) if term.component.is_additive else (values, 1)
            return norm * jnp.broadcast_to(term.component.flux(tables, *shape), self.source.cells)

        tables = self.source.tables[term.number]
        return self._differentiated(term, flux)

    def _convolved(self, term: Term, inner: _Part) -> _Part:
        """The operator's adjoint is unknown, so what lies inside it keeps only its slopes."""
        applied = partial(term.component.applied, self.source.tables[term.number])
        own, values = self._differentiated(term, partial(applied, inner.value)), [*map(self.value, term.slots)]
        slopes = [(slots, jax.vmap(lambda row: applied(row, *values))(rows)) for slots, rows in inner.slopes]
        return own._replace(slopes=own.slopes + slopes)

    def _differentiated(self, term: Term, function: Callable[..., Array]) -> _Part:
        """`function` takes the values of the term's parameters."""

        def at(moved: int | None = None, coordinate: Array | None = None) -> Array:
            return function(*(self.value(slot, coordinate if slot == moved else None) for slot in term.slots))

        def slope(slot: int) -> Any:
            return jax.jvp(partial(at, slot), (self.coords[slot],), (jnp.ones(()),))[1][None]

        free = sorted(slot for slot in set(term.slots) if slot < len(self.coords) and self.has_slopes)
        # Without the barrier, XLA repeats what is constant for every row of every fit.
        value = at() if free or not self.has_slopes else lax.optimization_barrier(at())
        return _Part(value, [((slot,), slope(slot)) for slot in free], {})


def tied(source: SourceModel, coords: Float[Array, " n"]) -> Float[Array, " n"]:
    """With each tied coordinate at its formula's value."""
    point = _Point(source, coords, has_slopes=False)
    for index, formula, sources, limits in source.parameter_map.ties:
        value = jnp.clip(evaluated(formula, {name: point.value(slot) for name, slot in sources}, jnp), *limits)
        role = source.parameter_map.parameters[index].role
        coords = coords.at[index].set(coordinate_of(role, value, source.velocity_floor))
    return coords


def photons(source: SourceModel, coords: Float[Array, " n"]) -> tuple[Float[Array, ""], Float[Array, " cell"]]:
    """A unit, and the spectrum in that unit."""
    point = _Point(source, tied(source, coords), has_slopes=False)
    return point.unit, point.part(source.parameter_map.expression).value


def background_rows(source: SourceModel, coords: Float[Array, " n"], has_slopes: bool) -> Float[Array, "row cell"]:
    """The background's model and then, if wanted, its slopes along each of its coordinates."""
    structure = source.parameter_map
    assert structure.background
    whole = _Point(source, tied(source, coords), has_slopes, is_background=True).part(structure.background)
    rows = _by_coordinate(source, whole, _jacobian(source, coords)) if has_slopes else []
    return jnp.stack([whole.value, *(rows[slot] for slot in structure.background_coordinates if has_slopes)])


def _jacobian(source: SourceModel, coords: Float[Array, " n"]) -> Float[Array, "n n"] | None:
    return jax.jacfwd(partial(tied, source))(coords) if source.parameter_map.ties else None


def _by_coordinate(source: SourceModel, whole: _Part, jacobian: Any) -> list[Array]:
    """Each coordinate's slope, which takes in those of the coordinates that are tied to it."""
    zeros = jnp.zeros(source.cells)
    rows = [zeros] * len(source.parameter_map.parameters)
    for slots, block in whole.slopes:
        for slot, row in zip(slots, block, strict=True):
            rows[slot] += row
    for tie in source.parameter_map.ties:
        for _, slot in tie.sources:
            rows[slot] += jacobian[tie.coordinate, slot] * rows[tie.coordinate]
        rows[tie.coordinate] = zeros
    return rows


def transmission(source: SourceModel, coords: Float[Array, " n"]) -> Float[Array, " cell"]:
    """The product of the factors that cover the whole model."""
    point, through, whole = (
        _Point(source, tied(source, coords), False),
        jnp.ones(source.cells),
        source.parameter_map.expression,
    )
    for factor in whole.parts if isinstance(whole, Group) else ():
        if not is_additive(factor) and not factor.terms[0].component.is_convolution:
            is_fitted = any(slot < len(coords) for term in factor.terms for slot in term.slots)
            through *= jnp.maximum(point.part(factor).value, MIN_EXPECTED_TRANSMISSION if is_fitted else 0)
    return through


def emit(source: SourceModel, coords: Float[Array, " n"], area: Float[Array, " cell"] | None) -> Emission:
    """`area` is the spectrum's effective area over the folding's."""
    point, jacobian = _Point(source, tied(source, coords), has_slopes=True), _jacobian(source, coords)
    whole = point.part(source.parameter_map.expression)
    whole = whole if area is None else whole.times(area)
    is_in_order = [slots for slots, _ in whole.slopes] == [tuple(range(len(coords)))]
    if is_in_order and jacobian is None and source.parameter_map.has_one_norm:  # so the rows are not copied
        return Emission(point.unit, whole.slopes[0][1], whole.curved)
    rows = [*_by_coordinate(source, whole, jacobian), whole.value][: max(source.total_row + 1, len(coords))]
    return Emission(point.unit, jnp.stack(rows), whole.curved, jacobian)


def weighted_derivatives(
    source: SourceModel, emission: Emission, weights: Float[Array, " cell"]
) -> tuple[Array, Array]:
    """Gradient and Hessian of the spectrum's weighted sum.

    Only components with derivatives of their own enter the Hessian: residuals all but cancel in smooth ones.
    """
    structure = source.parameter_map
    size, terms = len(structure.parameters), structure.expression.terms
    gradient, hessian = jnp.zeros(size), jnp.zeros((size, size))
    for number, (state, factor) in emission.curved.items():
        own = np.array(terms[number].slots)
        slope, bend = terms[number].component.derivatives.weighted_derivatives(state, weights * factor)
        gradient, hessian = gradient.at[own].add(slope), hessian.at[np.ix_(own, own)].add(bend)
    if emission.jacobian is not None:
        gradient, hessian = (jnp.matmul(each, emission.jacobian, precision="highest") for each in (gradient, hessian))
        hessian = jnp.matmul(emission.jacobian.T, hessian, precision="highest")
    others = structure.coordinates_in(term for term in terms if term.number not in emission.curved)
    rows = np.union1d(others, [slot for tie in structure.ties for _, slot in tie.sources]).astype(int)
    return gradient.at[rows].set(jnp.sum(emission.slopes[rows] * weights[None], axis=1)), hessian
