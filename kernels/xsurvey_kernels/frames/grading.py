"""ASCA grades and SIXTE pattern types of 3x3 islands.

An island is nine energies, row by row from -y to +y and from -x to +x within a row.
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

CENTRE = 4
BITS = np.array([1, 2, 4, 8, 0, 16, 32, 64, 128], np.int32)

_CODES_OF_GRADE = {
    0: "0",
    1: "1 4 5 32 33 36 37 128 129 132 133 160 161 164 165",
    2: "2 34 64 65 68 69 130 162",
    3: "8 12 136 140",
    4: "16 17 48 49",
    5: "3 6 9 13 20 21 35 38 40 44 52 53 96 97 100 101 131 134 137 141 144 145 163 166 168 172 176 177 192 193 196 197",
    6: "10 11 18 22 50 54 72 76 80 81 104 108 138 139 208 209",
}
_GRADE_OF_CODE = {int(code): grade for grade, codes in _CODES_OF_GRADE.items() for code in codes.split()}
_CODE_OF_PATTERN = [0, 64, 16, 2, 8, 80, 18, 10, 72, 208, 22, 11, 104]
GRADES = np.array([_GRADE_OF_CODE.get(code, 7) for code in range(256)], np.int8)
PATTERNS = np.array([_CODE_OF_PATTERN.index(code) if code in _CODE_OF_PATTERN else -1 for code in range(256)], np.int8)
_CORNERS, _ROW_SIDES, _COLUMN_SIDES = np.array([[0, 2, 6, 8], [1, 1, 7, 7], [3, 5, 3, 5]])


def classify(islands: Float[Array, "event 9"]) -> tuple[Int[Array, " event"], Int[Array, " event"]]:
    """Grades and pattern types. Pixels that do not exceed the split threshold must be zero."""
    code = jnp.sum(jnp.where(islands > 0, BITS[None], 0), axis=1)
    corners = islands[:, _CORNERS]
    # One charge cloud cannot leave more in a corner than in the pixels on either side of it.
    strong_corner = (corners > 0) & (corners >= jnp.minimum(islands[:, _ROW_SIDES], islands[:, _COLUMN_SIDES]))
    return jnp.asarray(GRADES)[code], jnp.where(strong_corner.any(axis=1), -1, jnp.asarray(PATTERNS)[code])
