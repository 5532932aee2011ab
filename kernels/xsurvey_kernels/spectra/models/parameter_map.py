"""The structure of a model: all that a kernel is compiled for. It holds no value, range or table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from xsurvey_kernels.spectra.models.parameters import NAMES, Parameter, Role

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

    def with_role(self, *roles: Role) -> np.ndarray:
        return np.flatnonzero([parameter.role in roles for parameter in self.parameters])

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

        def slots(node: Node) -> set[int]:
            if is_additive(node) and not any(term.component.is_plasma for term in node.terms):
                return {slot for term in node.terms for slot in term.slots}
            return set() if isinstance(node, Term) else set().union(*map(slots, node.parts))

        return np.array(sorted(slots(self.expression) & {*range(len(self.parameters))}), int)

    @property
    def extra_amplitudes(self) -> np.ndarray:
        return np.intersect1d(self.extras, self.with_role(Role.AMPLITUDE))

    def own_coordinates(self, plasma: int) -> np.ndarray:
        """Those of a further plasma that it does not share with the first."""
        return np.setdiff1d(self.plasma_terms[plasma].slots, self.plasma_terms[0].slots)

    @property
    def absent(self) -> np.ndarray:
        """The coordinates at which a norm leaves its component out; NaN for the other parameters."""
        marks = np.full(len(self.parameters), np.nan, np.float32)
        marks[self.with_role(Role.NORM)], marks[self.extra_amplitudes] = ABSENT, 0
        return marks

    @property
    def norm(self) -> int:
        """The coordinate of the first component that is always there."""
        return int(self.with_role(Role.NORM)[0])

    @property
    def has_one_norm(self) -> bool:
        return len(self.with_role(Role.NORM, Role.AMPLITUDE)) == 1

    @property
    def is_one_plasma(self) -> bool:
        return self.plasmas.size == len(self.parameters) == len(NAMES)
