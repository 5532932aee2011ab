"""Shapes combined with the operators of DS9, Funtools, CIAO and SAS.

From the tightest binding: not (!), and (& && * and a - between shapes), exclusive or (^), or (| || +).
"""

import math
import re
from collections.abc import Iterator
from itertools import product

from xsurvey.spectra.sky.regions.areas import Area, Complement, Intersection, Undisputed, Union
from xsurvey.spectra.sky.regions.arguments import NUMBER, Arguments
from xsurvey.spectra.sky.regions.coordinates import DETECTOR, SKY_PIXELS
from xsurvey.spectra.sky.regions.shapes import cells_of, check_cells, shape_named

Cells = list[Area]

TOKEN = re.compile(rf"n\s*=\s*\d+|\.(?:and|or|not)\.|{NUMBER}|[a-z_]\w*|&&|\|\||\S")
OPERATORS = {
    **dict.fromkeys(("&&", "*", "and", ".and."), "&"),
    **dict.fromkeys(("||", "or", ".or."), "|"),
    **dict.fromkeys(("not", ".not."), "!"),
}
COLUMNS = {("x", "y"): SKY_PIXELS, ("detx", "dety"): DETECTOR}  # which SAS names with each shape
MARKS = ("point", "line", "text", "vector", "ruler", "compass", "projection", "segment", "composite")  # no inside
LATE_MINUS = "subtracts a shape that also covers an earlier one; bracket what is meant, as (a+b)-c or a+(b-c)"


def parse(statement: str, frame: str) -> Iterator[Cells]:
    """The cells of each expression in lower-case `statement`. A mistake raises `ValueError`."""
    parser = _Parser(statement, frame)
    while parser.peek():
        try:
            yield parser.union()
        except RecursionError:
            raise ValueError("has brackets nested too deeply; simplify it") from None
        parser.takes(",")


def whole(cells: Cells) -> Area:
    return cells[0] if len(cells) == 1 else Union(cells)


class _Parser:
    def __init__(self, statement: str, frame: str) -> None:
        self._tokens = [OPERATORS.get(match[0], match[0]) for match in TOKEN.finditer(statement)][::-1]
        self._frame = frame

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[-1 - ahead] if ahead < len(self._tokens) else ""

    def takes(self, *tokens: str) -> str:
        """Consumes and returns the next token if it is one of these."""
        return self._tokens.pop() if self.peek() in tokens else ""

    def union(self) -> Cells:
        terms: list[Cells] = []
        running: list[Area] = []  # as the terms would be if each subtraction were from all before it
        is_disputed = False
        while not terms or self.takes("|", "+"):
            cells, subtracted = self._exclusive()
            if terms and subtracted:
                running, is_disputed = [Intersection([Union(running), *subtracted])], True
            terms.append(cells)
            running.append(whole(cells))
        if len(terms) == 1:
            return terms[0]
        union = Union(list(map(whole, terms)))
        return [Undisputed(union, Union(running), LATE_MINUS) if is_disputed else union]

    def _exclusive(self) -> tuple[Cells, list[Area]]:
        cells, subtracted = self._intersection()
        while self.takes("^"):
            pair = [whole(cells), whole(self._intersection()[0])]
            cells = [Intersection([Union(pair), Complement(Intersection(pair))])]
        return cells, subtracted

    def _intersection(self) -> tuple[Cells, list[Area]]:
        """Rings and sectors stay apart. Also returns the complements of what followed a minus sign."""
        factors, subtracted = [self._factor()], []
        while operator := self.takes("&", "-"):
            factors.append(self._factor())
            if operator == "-":
                factors[-1] = [Complement(whole(factors[-1]))]
                subtracted += factors[-1]
        if len(factors) == 1:
            return factors[0], []
        check_cells(math.prod(map(len, factors)))
        return [Intersection(areas) for areas in product(*factors)], subtracted

    def _factor(self) -> Cells:
        if self.takes("!", "-"):
            return [Complement(whole(self._factor()))]
        self.takes("+")
        if (self.peek(), self.peek(2), self.peek(4), self.peek(5)) == ("(", ",", ")", "in"):
            _, first, _, second, _, _ = (self._tokens.pop() for _ in range(6))
            return self._shape([first, second])
        if self.takes("("):
            cells = self.union()
            self._close()
            return cells
        return self._shape([])

    def _shape(self, columns: list[str]) -> Cells:
        if not (name := self.peek())[:1].isalpha():
            raise ValueError(f"has {repr(name) if name else 'nothing'} where a shape belongs; correct it")
        if name in MARKS:
            raise ValueError(f"combines a {name}, which has no inside, with other shapes; remove it")
        shape_named(self._tokens.pop())
        is_bracketed, words, divisions = self.takes("("), [], None
        while token := self.peek():
            if re.fullmatch(NUMBER, token):
                words.append(token)
            elif "=" in token[1:]:
                divisions = int(token.partition("=")[2])
            elif is_bracketed and token.isalpha() and words and self.peek(1) in ",)" and len(columns) < 2:
                columns = [*columns, token]
            elif token != ",":
                break
            elif self.peek(1) == ",":
                raise ValueError("has two commas with no number between them; correct it")
            self._tokens.pop()
        if is_bracketed:
            self._close()
        if columns and tuple(columns) not in COLUMNS:
            raise ValueError(f"has {','.join(columns)!r} where numbers or the columns X,Y belong; correct it")
        frame = COLUMNS[columns[0], columns[1]] if columns else self._frame
        return cells_of(name, Arguments(words, frame, divisions), is_sas=bool(columns))

    def _close(self) -> None:
        if not self.takes(")"):
            found = repr(self.peek()[:40]) if self.peek() else "nothing"
            raise ValueError(f"has {found} where a number or a closing bracket belongs; correct it")
