"""Models built from Python objects."""

from collections import Counter
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

from xsurvey.errors import XsurveyError
from xsurvey.spectra.models.definition import Definition, Setting
from xsurvey.spectra.models.expression import SHORT_NAMES


class Free(NamedTuple):
    """A parameter that is fitted, from this start and between these limits; by default, its usual ones."""

    start: float | None = None
    range: tuple[float, float] | None = None


@dataclass(frozen=True)
class Link:
    """A parameter of a `Model`, or arithmetic on such. Another parameter that is set to it is tied to it."""

    parts: tuple["str | tuple[Model, str]", ...]

    def _joined(self, left: Any, sign: str, right: Any) -> "Link":
        sides = [each.parts if isinstance(each, Link) else (f"({float(each)!r})",) for each in (left, right)]
        return Link(("(", *sides[0], sign, *sides[1], ")"))

    def __add__(self, other: "Link | float") -> "Link":
        return self._joined(self, "+", other)

    def __sub__(self, other: "Link | float") -> "Link":
        return self._joined(self, "-", other)

    def __mul__(self, other: "Link | float") -> "Link":
        return self._joined(self, "*", other)

    def __truediv__(self, other: "Link | float") -> "Link":
        return self._joined(self, "/", other)

    def __pow__(self, other: "Link | float") -> "Link":
        return self._joined(self, "^", other)

    def __rsub__(self, other: float) -> "Link":
        return self._joined(other, "-", self)

    def __rtruediv__(self, other: float) -> "Link":
        return self._joined(other, "/", self)

    __radd__, __rmul__ = __add__, __mul__


class Model:
    """One component, as in `Model("bapec", kT=Free(4, (1, 10)), redshift=0.0173)`; `+` and `*` join models.

    A keyword is a parameter, by our name or XSPEC's. A number freezes it, a `Free` frees it, and a parameter of
    another component, as in `plasma["redshift"]` or `0.5 * plasma["kT"]`, ties it.
    """

    def __init__(self, component: str, /, **parameters: "float | Free | Link") -> None:
        self._text, self._parameters, self._leaves = str(component), parameters, [self]

    def __getitem__(self, name: str) -> Link:
        if self._leaves != [self]:
            raise XsurveyError(f"{self}: has several components; take {name} from one of them")
        return Link(((self, name),))

    def __add__(self, other: "Model") -> "Model":
        return self._joined(other, "({} + {})")

    def __mul__(self, other: "Model") -> "Model":
        return self._joined(other, "{}*{}")

    def __repr__(self) -> str:
        return self._text

    def _joined(self, other: "Model", form: str) -> "Model":
        if not isinstance(other, Model):
            return NotImplemented
        whole = Model(form.format(self, other))
        whole._leaves = self._leaves + other._leaves
        return whole

    def definition(self) -> Definition:
        """A component that stands twice has the same settings in both places, but is not tied to itself."""
        seen, labels = Counter[str](), []
        for leaf in self._leaves:
            name = leaf._text.partition("{")[0].strip().lower()
            seen[name := SHORT_NAMES.get(name, name)] += 1
            labels.append(f"{name}_{seen[name]}")

        def text_of(part: str | tuple[Model, str]) -> str:
            if isinstance(part, str):
                return part
            if part[0] not in self._leaves:
                raise XsurveyError(f"{part[0]}: a parameter is tied to its {part[1]}; add it to the model")
            return f"{labels[self._leaves.index(part[0])]}.{part[1]}"

        def setting(name: str, given: Any) -> Setting:
            if isinstance(given, Link):
                return Setting(tie="".join(map(text_of, given.parts)))
            if isinstance(given, Free):
                return Setting(given.start, False, given.range)
            if not isinstance(given, Real):
                raise XsurveyError(f"{name}={given!r}: give a number, a Free, or another component's parameter")
            return Setting(float(given), True)

        return Definition(self._text, {
            f"{label}.{name}": setting(name, given)
            for label, leaf in zip(labels, self._leaves, strict=True)
            for name, given in leaf._parameters.items()
        })  # fmt: skip
