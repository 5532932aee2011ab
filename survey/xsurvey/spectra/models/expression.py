"""Model expressions as XSPEC writes them, such as TBabs*(bapec + powerlaw). Importing a component registers it."""

import ast
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from xsurvey.errors import XsurveyError
from xsurvey.spectra.atomic.transitions import Transition
from xsurvey.spectra.models.component import COMPONENTS
from xsurvey.spectra.models.component import Additive as Additive
from xsurvey.spectra.models.component import Multiplicative as Multiplicative
from xsurvey.spectra.models.components import absorption, apec, continuum, convolution, lines, tables  # noqa: F401
from xsurvey.store.provenance import InputFile
from xsurvey_kernels.spectra.models.parameter_map import Group, Node, Term, is_additive

NodeT = TypeVar("NodeT", bound=Node)

MAX_LENGTH, MAX_COMPONENTS = 4000, 100
SHORT_NAMES = {
    "po": "powerlaw",
    "pow": "powerlaw",
    "zpow": "zpowerlw",
    "ga": "gaussian",
    "gauss": "gaussian",
    "const": "constant",
}
WITH_FILE = re.compile(r"(\w+)\s*\{([^{}]*)\}")


def parse(text: str, folders: Sequence[Path] = (Path(),), first_number: int = 0) -> Node:
    """The text is read with Python's grammar, and never run. A table is in the first of `folders` that has it."""
    numbers, files = itertools.count(first_number), WITH_FILE.findall(text := str(text).strip())

    def fault(cause: str) -> XsurveyError:
        return XsurveyError(f"the model {text[:200]!r}: {cause}")

    def term(name: str, *arguments: InputFile) -> Term:
        kind = COMPONENTS.get(SHORT_NAMES.get(name.lower(), name.lower()))
        if kind is None:
            known = ", ".join(sorted(each.xspec for each in COMPONENTS.values()))
            raise fault(f"{name} is not a component; use {known}, or first define it in Python")
        if kind.xspec.endswith("table") != bool(arguments):
            raise fault(f"{name} {'takes no file' if arguments else 'needs a file'}; a table is as in atable{{FILE}}")
        if (number := next(numbers)) - first_number >= MAX_COMPONENTS:
            raise fault(f"is over the limit of {MAX_COMPONENTS} components; use fewer")
        return Term(kind(*arguments), number)

    def node(syntax: ast.expr) -> Node:
        match syntax:
            case ast.Subscript(ast.Name(name), ast.Constant(0)):
                paths = [folder / Path(files[0][1].strip()).expanduser() for folder in folders]
                files.pop(0)
                return term(name, InputFile.at(next(filter(Path.exists, paths), paths[0])))
            case ast.Name(name):
                return term(name)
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
        plain = re.sub(r"\)\s*(?=\w)", ")*", " ".join(WITH_FILE.sub(r"\1[0]", text).split()))
        whole = node(ast.parse(plain, mode="eval").body)
    except (SyntaxError, ValueError, IndexError, RecursionError, MemoryError):
        raise fault("is not an expression; write as in TBabs*(bapec + powerlaw)") from None
    if not is_additive(whole):
        raise fault("emits nothing; add a source such as bapec")
    if _has_misplaced_convolution(whole):
        raise fault("a convolution acts on what follows it; end its product with the source, as in gsmooth*gabs*apec")
    return whole


def _has_misplaced_convolution(node: Node) -> bool:
    """Of a factor behind the source it would be unclear whether the convolution covers it."""
    if isinstance(node, Term):
        return False
    has_one = any(isinstance(part, Term) and part.component.is_convolution for part in numbered(node.parts))
    return (has_one and not is_additive(node.parts[-1])) or any(map(_has_misplaced_convolution, node.parts))


def numbered(nodes: Sequence[NodeT]) -> list[NodeT]:
    """Those whose parameters XSPEC numbers: a gain is the response's."""
    return [node for node in nodes if not (isinstance(node, Term) and node.component.xspec == "gain")]


def written(node: Node, name_of: Callable[[Term], str] = lambda term: term.component.xspec) -> str:
    if isinstance(node, Term):
        return name_of(node) + "".join(f"{{{file.path}}}" for file in files_of(node))
    parts = [written(part, name_of) for part in node.parts]
    if node.is_sum:
        return " + ".join(parts)
    return "*".join(f"({text})" if _is_sum(part) else text for part, text in zip(node.parts, parts, strict=True))


def _is_sum(node: Node) -> bool:
    return isinstance(node, Group) and node.is_sum and (len(node.parts) > 1 or _is_sum(node.parts[0]))


def files_of(node: Node) -> list[InputFile]:
    return [each for term in node.terms for each in term.component.arguments if isinstance(each, InputFile)]


def mapped(node: Node, change: Callable[[Term], Node | None]) -> Node | None:
    """With each term changed, or left out for None. A product goes with any of its parts."""
    if isinstance(node, Term):
        return change(node)
    parts = tuple(filter(None, (mapped(part, change) for part in node.parts)))
    return Group(node.is_sum, parts) if len(parts) == len(node.parts) or (node.is_sum and parts) else None


def with_lines(node: Node, transitions: tuple[Transition, ...], is_thermal: bool) -> Node:
    """With these arguments for each plasma."""

    def changed(term: Term) -> Term:
        return (
            replace(term, component=type(term.component)(transitions, is_thermal)) if term.component.is_plasma else term
        )

    return mapped(node, changed) or node


def names_a_file(text: str, folder: Path = Path()) -> bool:
    """Whether what was given as a model is a path rather than an expression."""
    is_word = re.fullmatch(r"[\w-]{1,200}", text) and text.lower() not in COMPONENTS
    return bool(re.search(r"[./~]", WITH_FILE.sub("", text)) or (is_word and (folder / text).is_file()))


def anchored(text: str, folder: Path) -> str | Path:
    """A model's file, or an expression with its tables, as seen from this folder."""
    if names_a_file(text, folder):
        return folder / Path(text).expanduser()
    return WITH_FILE.sub(lambda table: f"{table[1]}{{{folder / Path(table[2].strip()).expanduser()}}}", text)
