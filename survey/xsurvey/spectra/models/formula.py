"""The right-hand sides of ties, such as p5/5.898*5.8876. They are read with Python's grammar, and never run."""

import ast
import re
from collections.abc import Callable

from xsurvey.errors import XsurveyError
from xsurvey_kernels.spectra.models.ties import FUNCTIONS, Formula

MAX_LENGTH = 1000
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.Pow: "**"}


def parse_formula(text: str) -> Formula:
    def node(syntax: ast.expr) -> Formula:
        match syntax:
            case ast.Constant(int() | float() as number):
                return float(number)
            case ast.Name() | ast.Attribute(ast.Name()):
                return ast.unparse(syntax)
            case ast.UnaryOp(ast.USub() | ast.UAdd() as sign, operand):
                return "*", -1.0 if isinstance(sign, ast.USub) else 1.0, node(operand)
            case ast.BinOp(left, sign, right) if type(sign) in _SIGNS:
                return _SIGNS[type(sign)], node(left), node(right)
            case ast.Call(ast.Name(name), operands, []) if name.lower() in FUNCTIONS:
                if len(operands) == (2 if name.lower() in ("min", "max") else 1):
                    return name.lower(), *map(node, operands)
        raise SyntaxError

    try:
        if len(text) > MAX_LENGTH:
            raise SyntaxError
        return node(ast.parse(re.sub(r"\^", "**", text.strip()), mode="eval").body)
    except (SyntaxError, ValueError, OverflowError, RecursionError, MemoryError):
        raise XsurveyError(
            f"the tie {text[:80]!r}: write it with parameters, numbers, + - * / ^ and {', '.join(FUNCTIONS)}"
        ) from None


def substituted(formula: Formula, meaning_of: Callable[[str], Formula]) -> Formula:
    if isinstance(formula, tuple):
        return formula[0], *(substituted(operand, meaning_of) for operand in formula[1:])
    return meaning_of(formula) if isinstance(formula, str) else formula


def names_in(formula: Formula) -> list[str]:
    if isinstance(formula, tuple):
        return list(dict.fromkeys(name for operand in formula[1:] for name in names_in(operand)))
    return [formula] if isinstance(formula, str) else []


def written_formula(formula: Formula, is_operand: bool = False) -> str:
    """As XSPEC takes it, too."""
    if not isinstance(formula, tuple):
        return f"({formula})" if is_operand and str(formula).startswith("-") else str(formula)
    name, *operands = formula
    if name in FUNCTIONS:
        return f"{name}({','.join(map(written_formula, operands))})"
    text = name.replace("**", "^").join(written_formula(operand, True) for operand in operands)
    return f"({text})" if is_operand else text
