"""Pictures and arrays as text, for a page that must hold everything itself."""

import base64
import io
import zlib

import numpy as np
from matplotlib.figure import Figure
from PIL import Image


def picture_uri(image: Image.Image) -> str:
    """Row 0 goes at the bottom."""
    file = io.BytesIO()
    image.transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(file, "png")
    return f"data:image/png;base64,{_text(file.getvalue())}"


def figure_uri(figure: Figure, kind: str = "svg") -> str:
    file = io.BytesIO()
    figure.savefig(file, format=kind, dpi=180, transparent=True)
    return f"data:image/{'svg+xml' if kind == 'svg' else kind};base64,{_text(file.getvalue())}"


def rounded(values: np.ndarray, bits: int) -> np.ndarray:
    """32-bit floats that keep only `bits` of their 23, and so compress well."""
    with np.errstate(over="ignore"):
        single = np.array(values, "<f4")
    dropped = 23 - bits
    nearest = (single.view("<u4") + np.uint32(1 << dropped >> 1)) >> dropped << dropped
    return np.where(np.isfinite(single), nearest.view("<f4"), single)


def packed(values: np.ndarray) -> str:
    """Four-byte numbers, deflated with all their first bytes together, then their second, as `unpack` expects."""
    planes = np.ascontiguousarray(values, values.dtype.newbyteorder("<")).view(np.uint8).reshape(-1, 4).T
    return _text(zlib.compress(planes.tobytes(), 4))


def _text(content: bytes) -> str:
    return base64.b64encode(content).decode()
