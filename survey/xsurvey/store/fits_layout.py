"""Walks the HDUs of a FITS stream by their mandatory keywords, before astropy or a disk has to trust them."""

import math
import re
from collections.abc import Iterator
from typing import BinaryIO

BLOCK, CARD = 2880, 80
MAX_HEADER_BLOCKS = 10_000  # 360,000 cards
MAX_HDUS = 1_000_000
MAX_AXES = MAX_COLUMNS = 999  # the standard's own limits
MAX_PADDING = 1024**2
FIELD_BITS = dict(zip("LXBIJKAEDCMPQ", (8, 1, 8, 16, 32, 64, 8, 32, 64, 64, 128, 64, 128), strict=True))
_MANDATORY = (
    b"BITPIX  =",
    b"NAXIS",
    b"PCOUNT  =",
    b"GCOUNT  =",
    b"TFIELDS =",
    b"TFORM",
    b"XTENSION=",
    b"ZNAXIS  =",
    b"TTYPE",
)
EXTENSIONS = ("IMAGE", "BINTABLE", "TABLE", "A3DTABLE")


def walk_hdus(stream: BinaryIO) -> Iterator[tuple[bytes, int]]:
    """Yield each HDU's header and the bytes of its data, less padding; the caller then passes over the padded data.

    Raises `ValueError` where the stream is not FITS, or a header cannot be true.
    """
    for position in range(MAX_HDUS):
        block = stream.read(BLOCK)
        if not block.startswith(b"XTENSION" if position else b"SIMPLE"):
            if not position:
                raise ValueError("it has no FITS header")
            _check_tail(block + stream.read(MAX_PADDING), position)
            return
        header, values = _read_header(block, stream)
        try:
            size = _data_bytes(values)
        except ValueError as error:
            raise ValueError(f"in HDU {position}, {error}") from None
        yield header, size
    raise ValueError(f"it has over {MAX_HDUS:,} extensions")


def padded(size: int) -> int:
    return size + -size % BLOCK


def _check_tail(tail: bytes, position: int) -> None:
    """Stray bytes are harmless unless they could be an extension whose header is damaged."""
    if len(tail) > MAX_PADDING or (len(tail) >= BLOCK and tail.strip(b"\0 \r\n")):
        raise ValueError(f"HDU {position} does not start with XTENSION")
    if tail and b"XTENSION".startswith(tail):
        raise ValueError("truncated inside a header")


def _read_header(block: bytes, stream: BinaryIO) -> tuple[bytes, dict[str, str]]:
    blocks, values = [], {}  # type: ignore[var-annotated]
    for _ in range(MAX_HEADER_BLOCKS):
        blocks.append(block)
        for start in range(0, len(block), CARD):
            if block.startswith(b"END     ", start):
                return b"".join(blocks), values
            if block.startswith(_MANDATORY, start):
                card = block[start : start + CARD].decode("latin-1")
                key, value = card[:8].strip(), card[9:].partition("/")[0].strip()
                if values.setdefault(key, value) != value and not key.startswith("TTYPE"):
                    raise ValueError(f"{key} is given twice, with different values")
        if not (block := stream.read(BLOCK)):
            raise ValueError("truncated inside a header")
    raise ValueError(f"a header has no END within {MAX_HEADER_BLOCKS * BLOCK // CARD:,} cards")


def _count(values: dict[str, str], key: str, most: float = math.inf, default: int | None = None) -> int:
    if key not in values:
        if default is None:
            raise ValueError(f"{key} is missing")
        return default
    if not re.fullmatch(r"\+?[0-9]+", values[key]) or int(values[key]) > most:
        raise ValueError(f"{key} = {values[key]} is not possible")
    return int(values[key])


def _data_bytes(values: dict[str, str]) -> int:
    if (bits := values.get("BITPIX", "").lstrip("+")) not in ("8", "16", "32", "64", "-32", "-64"):
        raise ValueError(f"BITPIX = {bits} is not possible")
    lengths = [_count(values, f"NAXIS{axis + 1}") for axis in range(_count(values, "NAXIS", MAX_AXES))]
    columns = _count(values, "TFIELDS", MAX_COLUMNS, 0)
    _count(values, "ZNAXIS", MAX_AXES, 0)
    if (kind := values.get("XTENSION", "IMAGE").strip("' ")) not in EXTENSIONS:
        raise ValueError(f"XTENSION = {kind} is neither an image nor a table")
    for column in range(1, columns + 1):  # astropy cannot read a table with a nameless column
        if not re.match("' *[^' ]", values.get(f"TTYPE{column}", "")):
            raise ValueError(f"TTYPE{column} does not name its column")
    if kind == "BINTABLE":
        width = sum(_field_bytes(values, f"TFORM{column + 1}") for column in range(columns))
        if len(lengths) != 2 or width != lengths[0]:
            raise ValueError(f"the columns' TFORMs take {width:,} bytes a row, which NAXIS1 does not say")
    elements = _count(values, "PCOUNT", default=0) + math.prod(lengths) if lengths else 0
    return abs(int(bits)) // 8 * _count(values, "GCOUNT", default=1) * elements


def _field_bytes(values: dict[str, str], key: str) -> int:
    if not (
        form := re.match(f"' *([0-9]*)([{''.join(FIELD_BITS)}])(?:(?<=[PQ])|(?![A-Z]))", values.get(key, "").upper())
    ):
        raise ValueError(f"{key} = {values.get(key, 'nothing')} is not a column format")
    return -(-int(form[1] or 1) * FIELD_BITS[form[2]] // 8)
