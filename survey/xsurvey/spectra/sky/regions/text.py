"""Region files in text: their lines, coordinate systems and DS9's properties."""

import re
from collections.abc import Hashable, Iterator
from pathlib import Path

from xsurvey.errors import XsurveyError
from xsurvey.spectra.sky.options import numbers
from xsurvey.spectra.sky.regions.coordinates import DETECTOR, IMAGE, PHYSICAL, SKY_FRAMES
from xsurvey.spectra.sky.regions.expressions import MARKS, parse, whole
from xsurvey.spectra.sky.regions.region import Region, blamed_on, only_excluded
from xsurvey.spectra.sky.regions.shapes import SHAPES, SYNONYMS
from xsurvey.store.text_file import read_text

FRAMES = (IMAGE, PHYSICAL, DETECTOR, *SKY_FRAMES)
OTHER_FRAMES = re.compile(r"linear|amplifier|wcs[a-z0]|tile\s*\d+")
MARK = rf"[-+]?\s*(?:[a-z]+\s+point|{'|'.join(MARKS)})\b\s*(?:\([^()]*\)|[^()a-z]*)"
SPREADSHEET_ROW = re.compile(r'[\d":-]+( ?, ?[\d":-]*)*|[\d":-]+( ?; ?[\d":-]*)*')  # of detector pixels
QUOTED = r"""\{[^}]*\}|"[^"]*"|'[^']*'"""
NEXT_STATEMENT = rf"[-+!(\s]*(?:{'|'.join([*SHAPES, *SYNONYMS])})\s*(?:\(|[-+.\d])|\s*(?:{'|'.join(FRAMES)})\s*(?:;|$)"
REMARK_END = re.compile(rf"=\s*(?:{QUOTED})|(?P<semicolon>;)(?={NEXT_STATEMENT})", re.IGNORECASE)
TYPESET = str.maketrans("\u2018\u2019\u2032\u201c\u201d\u2033\u2212\u2013", "'''\"\"\"--")


def read_region_text(path: Path) -> Iterator[Region]:
    frame = PHYSICAL
    defaults: dict[str, str] = {}
    composite: Hashable = None  # the name of shapes that DS9 chains with || at the ends of their lines
    for number, code, remark in _lines(read_text(path)):
        origin = f"{path}, line {number}"
        if SPREADSHEET_ROW.fullmatch(code):
            code = code.replace('"', "").replace(";", ",")
        statements = list(filter(None, (part.strip(" \t,") for part in code.split(";"))))
        for place, statement in enumerate(statements, start=1):
            statement, is_chained = statement.removesuffix("||").strip(), statement.endswith("||")
            properties = defaults | _properties(remark if place == len(statements) else "")
            # DS9 also chains the cells of a panda whose steps are uneven.
            if is_chained and not properties.keys() & {"panda", "epanda", "bpanda"}:
                composite = composite or properties.get("text") or origin
            if statement in FRAMES:
                frame = statement
            elif OTHER_FRAMES.fullmatch(statement):
                raise XsurveyError(f"{origin}: {statement} coordinates are not known; save it in sky or image ones")
            elif re.match(r"global\b", statement):
                defaults |= {key: value for key, value in _properties(statement).items() if key != "text"}
            elif statement[:1].isdigit():
                yield Region(origin, numbers(statement, origin))
            elif not re.fullmatch(MARK, statement) and properties.get("source") != "0":
                with blamed_on(origin):
                    yield from _regions(statement, frame, origin, properties=properties, composite=composite)
            if not is_chained:
                composite = None


def _regions(
    statement: str, frame: str, origin: str, *, properties: dict[str, str], composite: Hashable
) -> Iterator[Region]:
    statement = re.sub(r"^(&&|(sky|pos)\s*=)", "", statement)  # as written to follow a filter in SAS or CIAO
    for cells in parse(statement, frame):
        if excluded := only_excluded(cells) or (cells if properties.get("include") == "0" else []):
            yield Region(origin, area=whole(excluded), is_excluded=True)
            continue
        label = properties.get("text")
        for place, cell in enumerate(cells):
            yield Region(origin, area=cell, name=(composite, 0) if composite else (label, place) if label else None)


def _lines(text: str) -> Iterator[tuple[int, str, str]]:
    """The number, lower-case code and remark of each line, joined with any that its expression runs on into."""
    start, codes, remarks, depth = 0, [""], [""], 0
    for number, code, remark in _code_and_remarks(text):
        if not (code := " ".join(re.sub(r"\{[^}]*\}", "", code).lower().split())):
            continue
        if not (depth > 0 or codes[-1].endswith(("&", "*", "+", "^", "-", "\\")) or code.startswith(tuple("&|*^"))):
            yield start, " ".join(codes).replace("\\", ""), " ".join(remarks)
            codes, remarks, depth = [], [], 0
            start = number
        start = start or number
        codes.append(code)
        remarks.append(remark)
        depth += code.count("(") - code.count(")")
    yield start, " ".join(codes).replace("\\", ""), " ".join(remarks)


def _code_and_remarks(text: str) -> Iterator[tuple[int, str, str]]:
    """With their line's number. As in DS9, a semicolon after a shape's properties may start the next shape."""
    for number, line in enumerate(text.translate(TYPESET).splitlines(), start=1):
        # DS9 hides from other programs, behind a #, the marks that only it knows.
        if hidden := re.match(rf"#\s*({'|'.join(MARKS)})\([^()]*\)(\s*\|\|)?(?=\s*($|\w+=))", line):
            line = f"{hidden[0][1:]} #{line[hidden.end() :]}"
        code, _, rest = line.partition("#")
        while code.strip():
            end = next((match.start() for match in REMARK_END.finditer(rest) if match["semicolon"]), len(rest))
            yield number, code, rest[:end]
            code, _, rest = rest[end + 1 :].partition("#")


def _properties(remark: str) -> dict[str, str]:
    properties = {}
    for key, value in re.findall(rf"(\w+)(?:\s*=\s*({QUOTED}|\S+))?", remark):
        if value:
            properties[key.lower()] = value[1:-1] if value[0] in "{\"'" else value
        elif key.lower() in ("source", "background"):
            properties["source"] = "1" if key.lower() == "source" else "0"
    return properties
