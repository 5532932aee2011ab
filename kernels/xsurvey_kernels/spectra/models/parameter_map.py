"""The structure of a model: all that a kernel is compiled for. It holds no value, range or table."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xsurvey_kernels.spectra.models.parameters import NAMES, NORM, Parameter, Role
from xsurvey_kernels.spectra.models.ties import Tie

ABSENT = -80.0  # ln norm of a plasma that is left out


@dataclass(frozen=True)
class Term:
    """One component in an expression."""

    component: Any  # an `xsurvey.Component`
    number: int  # from 0, in the order of the expression
    slots: tuple[int, ...] = ()  # in a `ParameterMap`: its parameters' places among coordinates and then constants

    @property
    def terms(self) -> tuple["Term", ...]:
        return (self,)

    @property
    def norm(self) -> int:
        """The slot of an additive term's."""
        return self.slots[NORM if self.component.is_plasma else -1]


@dataclass(frozen=True)
class Group:
    """A sum of additive parts, or a product of at most one such part with multiplicative ones."""

    is_sum: bool
    parts: tuple["Term | Group", ...]

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(term for part in self.parts for term in part.terms)


Node = Term | Group


def is_additive(node: Node) -> bool:
    return any(term.component.is_additive for term in node.terms)


@dataclass(frozen=True)
class ParameterMap:
    expression: Node
    parameters: tuple[Parameter, ...]  # one for each coordinate
    background_scale: int | None  # the coordinate that multiplies a background template
    has_like_plasmas: bool  # so that any two may swap their main parameters
    samples: tuple  # of users' components, whose kernels must be traced again when those change
    code: str | None  # a digest of the components' code, as `Program` takes it
    ties: tuple[Tie, ...] = ()
    background: Node | None = None  # a model that is folded without the ARF; its terms are numbered on

    def with_role(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero([parameter.role in roles for parameter in self.parameters])

    def coordinates_in(self, terms: Iterable[Term]) -> np.ndarray:
        return np.array(sorted({slot for term in terms for slot in term.slots if slot < len(self.parameters)}), int)

    @cached_property
    def sources(self) -> list[Term]:
        """The additive terms of the expression."""
        return [term for term in self.expression.terms if term.component.is_additive]

    @cached_property
    def norms(self) -> np.ndarray:
        """The coordinates among the norms of the `sources`."""
        return np.intersect1d(self.coordinates_in(self.sources), [term.norm for term in self.sources])

    @cached_property
    def background_coordinates(self) -> np.ndarray:
        """Those of the background's model."""
        return self.coordinates_in(self.background.terms if self.background else ())

    @cached_property
    def plasma_terms(self) -> list[Term]:
        return [term for term in self.expression.terms if term.component.is_plasma]

    @cached_property
    def plasmas(self) -> np.ndarray:
        """(plasma, 5): the coordinates of each one's `NAMES`. Its free elements fill its term's further slots."""
        return np.array([term.slots[: len(NAMES)] for term in self.plasma_terms], int).reshape(-1, len(NAMES))

    @cached_property
    def extras(self) -> np.ndarray:
        """The coordinates of what is added to the plasmas, such as a nucleus with its own absorption."""

        def added(node: Node) -> Iterable[Term]:
            if is_additive(node) and not any(term.component.is_plasma for term in node.terms):
                return node.terms
            return () if isinstance(node, Term) else [term for part in node.parts for term in added(part)]

        return np.setdiff1d(self.coordinates_in(added(self.expression)), self.coordinates_in(self.plasma_terms))

    @property
    def extra_amplitudes(self) -> np.ndarray:
        return np.intersect1d(self.extras, self.with_role(Role.AMPLITUDE))

    def own_coordinates(self, plasma: int) -> np.ndarray:
        """Those of a further plasma that it does not share with an earlier one."""
        return np.setdiff1d(self.plasma_terms[plasma].slots, self.coordinates_in(self.plasma_terms[:plasma]))

    @property
    def absent(self) -> np.ndarray:
        """The coordinates at which a norm leaves its component out; NaN for the other parameters."""
        marks = np.full(len(self.parameters), np.nan, np.float32)
        marks[self.with_role(Role.NORM)], marks[self.extra_amplitudes] = ABSENT, 0
        return marks

    @property
    def norm(self) -> int:
        """The coordinate of the first component that is always there."""
        return int(np.intersect1d(self.norms, self.with_role(Role.NORM))[0])

    @property
    def has_one_norm(self) -> bool:
        return {term.norm for term in self.sources} == {self.norm} and self.background_scale is None

    @property
    def is_one_plasma(self) -> bool:
        return self.plasmas.size == len(self.parameters) == len(NAMES)
