"""Model expressions as XSPEC writes them, such as TBabs*(bapec + powerlaw)."""

import ast
import itertools
from collections.abc import Callable

from xsurvey.errors import XsurveyError
from xsurvey.spectra.models.component import COMPONENTS
from xsurvey.spectra.models.component import Additive as Additive
from xsurvey.spectra.models.component import Multiplicative as Multiplicative
from xsurvey.spectra.models.components import absorption, apec, continuum, lines  # noqa: F401  (which registers them)
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, Term, is_additive

MAX_LENGTH = 300


def parse(text: str) -> Node:
    """The text is read with Python's grammar, and never run."""
    numbers, text = itertools.count(), " ".join(str(text).split())

    def fault(cause: str) -> XsurveyError:
        return XsurveyError(f"the model {text[:MAX_LENGTH]!r}: {cause}")

    def node(syntax: ast.expr) -> Node:
        match syntax:
            case ast.Name(name) if name.lower() in COMPONENTS:
                return Term(COMPONENTS[name.lower()](), next(numbers))
            case ast.Name(name):
                known = ", ".join(sorted(each.xspec for each in COMPONENTS.values()))
                raise fault(f"{name} is not a component; use {known}, or first define it in Python")
            case ast.BinOp(left, ast.Add(), right):
                return group(True, node(left), node(right))
            case ast.BinOp(left, ast.Mult(), right) | ast.Call(left, [right], []):
                return group(False, node(left), node(right))
        raise SyntaxError

    def group(is_sum: bool, *sides: Node) -> Node:
        additive = sum(map(is_additive, sides))
        if (additive == 2) != is_sum:
            raise fault("add only sources of photons, and multiply them only by factors such as TBabs")
        nested = (side.parts if isinstance(side, Group) and side.is_sum == is_sum else [side] for side in sides)
        return Group(is_sum, tuple(itertools.chain(*nested)))

    if len(text) > MAX_LENGTH:
        raise fault(f"is over the limit of {MAX_LENGTH} characters; use fewer components")
    try:
        whole = node(ast.parse(text, mode="eval").body)
    except (SyntaxError, ValueError):
        raise fault("is not an expression; write as in TBabs*(bapec + powerlaw)") from None
    if not is_additive(whole):
        raise fault("emits nothing; add a source such as bapec")
    return whole


def written(node: Node, name_of: Callable[[Term], str] = lambda term: term.component.xspec) -> str:
    if isinstance(node, Term):
        return name_of(node)
    parts = [written(part, name_of) for part in node.parts]
    return " + ".join(parts) if node.is_sum else "*".join(f"({part})" if "+" in part else part for part in parts)


def mapped(node: Node, change: Callable[[Term], Term | None]) -> Node | None:
    """With each term changed, or left out for None. A product goes with any of its parts."""
    if isinstance(node, Term):
        return change(node)
    parts = tuple(filter(None, (mapped(part, change) for part in node.parts)))
    return Group(node.is_sum, parts) if len(parts) == len(node.parts) or (node.is_sum and parts) else None
