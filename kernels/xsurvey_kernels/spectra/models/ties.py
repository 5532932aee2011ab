"""Parameters that are a formula of others. Each keeps a coordinate, which the fit holds and the model overwrites."""

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

Formula = float | str | tuple  # a number, a parameter's name, or an operation and its operands

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "**": operator.pow}
# By XSPEC's names.
FUNCTIONS = {"ln": "log", "log": "log10", "min": "minimum", "max": "maximum"} | {
    name: name for name in ("exp", "sqrt", "abs", "sin", "cos", "tan")
}


class Tie(NamedTuple):
    coordinate: int
    formula: Formula
    sources: tuple[tuple[str, int], ...]  # the coordinate of each name in it; none of these is tied
    limits: tuple[float, float]


def evaluated(formula: Formula, values: Mapping[str, Any], xp: Any) -> Any:
    """`xp` is NumPy or its JAX twin."""
    if not isinstance(formula, tuple):
        return values[formula] if isinstance(formula, str) else xp.asarray(formula)
    name, *operands = formula
    function = OPERATORS.get(name) or getattr(xp, FUNCTIONS[name])
    return function(*(evaluated(operand, values, xp) for operand in operands))
