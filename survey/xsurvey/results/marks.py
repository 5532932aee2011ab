"""What is drawn over every map: hatching and dots on flagged bins, and the outlines of bins."""

import numpy as np

from xsurvey.results.maps import Maps

SIDE, PITCH = 900, 30  # of the overlay, and of its patterns where pixels are large
LEAST_OUTLINED = 24  # overlay pixels across a typical bin
LIGHT, DARK, OUTLINE = (255, 255, 255, 210), (0, 0, 0, 150), (255, 255, 255, 170)


def overlay(maps: Maps) -> np.ndarray:
    """RGBA over the pixels shown. Each mark is both light and dark, so that it shows on any colour."""
    serious, mild, numbers = maps.flagged(False), maps.flagged(True), maps.bin_image
    zoom = max(SIDE // max(numbers.shape), 1)
    # A whole number of repeats to a pixel, so that even a lone flagged pixel is marked.
    pitch = max(min(zoom, PITCH), 1)
    zoom -= zoom % pitch

    def enlarged(image: np.ndarray) -> np.ndarray:
        return image.repeat(zoom, axis=0).repeat(zoom, axis=1)

    serious, mild, numbers = map(enlarged, (serious, mild, numbers))
    y, x = (place % pitch for place in np.ogrid[: numbers.shape[0], : numbers.shape[1]])
    stroke, diagonal = max(pitch // 10, 1), (x - y) % pitch
    radius = np.hypot(x - (pitch - 1) // 2, y - (pitch - 1) // 2)
    marks = np.zeros((*numbers.shape, 4), np.uint8)
    area = np.count_nonzero(numbers >= 0) / max(maps.count, 1)
    if maps.is_binned and area >= max(LEAST_OUTLINED**2, 1.5 * (zoom / maps.step) ** 2):
        padded = np.pad(numbers, 1, mode="edge")
        marks[(padded[2:, 1:-1] != padded[:-2, 1:-1]) | (padded[1:-1, 2:] != padded[1:-1, :-2])] = OUTLINE
    marks[mild & (radius <= min(pitch / 5, 4.5))] = DARK
    marks[mild & (radius <= min(pitch / 8, 3))] = LIGHT
    marks[serious & (diagonal < 2 * stroke)] = DARK
    marks[serious & (diagonal < stroke)] = LIGHT
    return marks
