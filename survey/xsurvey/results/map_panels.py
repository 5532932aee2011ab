"""The pictures of a map report.

Sky axes are slow to draw and the same for every variable, so the page lays one frame under them all. A panel
adds only its colour bar and its pixels.
"""

import math
from typing import Any

import numpy as np
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from PIL import Image

from xsurvey.results.map_plots import aspect_of, draw_variable, label_sky, positive_if_log, scale_for, shown_values
from xsurvey.results.maps import Maps
from xsurvey.results.marks import overlay
from xsurvey.results.packing import figure_uri, picture_uri
from xsurvey.results.scales import NO_DATA, draw_colour_bar, title_of, units_of

LONGEST_SIDE, ALL_PIXELS = 1024, 4_500_000  # a pixel takes at most a byte
LEVELS, LIMIT = 254, "#f2a7c3"
LEFT, RIGHT, BOTTOM, TOP, SIDE = 0.95, 1.05, 0.55, 0.1, 3.1  # inches


class Panels:
    def __init__(self, maps: Maps) -> None:
        self.names = [
            name + end for name in maps.free_in_source for end in ("", "_err")[: 1 + maps.is_image]
        ] + maps.others
        crowding = math.sqrt((len(self.names) + 4) * math.prod(maps.shape) / ALL_PIXELS)
        self.maps = maps.thinned(math.ceil(max(max(maps.shape) / LONGEST_SIDE, crowding))) if maps.is_image else maps
        self.step = self.maps.step if maps.is_image else 1
        aspect, right, top = (aspect_of(maps), RIGHT, TOP) if maps.is_image else (0.62, 0.15, 0.3)
        width, height = SIDE * min(1 / aspect, 1), SIDE * min(aspect, 1)
        self.size = (LEFT + SIDE + right, BOTTOM + height + top)
        left = LEFT + (SIDE - width) / 2
        self.box = (left / self.size[0], BOTTOM / self.size[1], width / self.size[0], height / self.size[1])

    def shared(self) -> dict[str, Any]:
        """What lies under and over every panel."""
        layout = {"box": [round(100 * part, 3) for part in self.box], "size": self.size, "step": self.step}
        if not self.maps.is_image:
            return layout
        figure = Figure(self.size)
        label_sky(figure.add_axes(self.box, projection=self.maps.wcs), self.maps)
        # The last of the pixels shown may reach past the edge.
        reach = [100 * -(-side // self.step) * self.step / side for side in self.maps.shape[::-1]]
        marks = picture_uri(Image.fromarray(overlay(self.maps)))
        return {**layout, "frame": figure_uri(figure), "marks": marks, "reach": reach}

    def panel(self, name: str) -> dict[str, Any]:
        maps, figure, parameter = self.maps, Figure(self.size), name.removesuffix("_err")
        variable = maps.data[name]
        text = {"name": name, "title": title_of(name), "units": units_of(maps.data[parameter])}
        text["meaning"] = variable.attrs.get("long_name", "")
        if not maps.is_image:
            draw_variable(figure.add_axes(self.box), maps, name)
            return {**text, "drawing": figure_uri(figure, "png"), "has_limits": False}
        scale, (left, bottom, width, height) = scale_for(maps, name), self.box
        slot = figure.add_axes((left + width + 0.02, bottom, 0.03, height))
        draw_colour_bar(slot, scale.mappable, "", scale.extend, scale.is_whole)
        slot.tick_params(labelsize="small")
        values = shown_values(maps, name)
        level = np.ma.filled(scale.norm(positive_if_log(values, scale)), 0)
        index = np.where(np.isnan(values), LEVELS, np.clip(np.nan_to_num(level) * LEVELS, 0, LEVELS - 1))
        limits = maps.limits(parameter) if name != parameter else np.zeros(values.shape, bool)
        image = Image.fromarray(np.where(limits, LEVELS + 1, index).astype(np.uint8))
        colours = np.vstack([scale.colours(np.linspace(0, 1, LEVELS))[:, :3], to_rgb(NO_DATA), to_rgb(LIMIT)])
        image.putpalette(np.rint(255 * colours).astype(np.uint8).tobytes())
        return {**text, "drawing": figure_uri(figure), "pixels": picture_uri(image), "has_limits": limits.any()}

    def highlight(self, chosen: np.ndarray) -> str:
        """Veils all but the chosen pixels."""
        image = Image.fromarray(chosen.astype(np.uint8))
        image.putpalette(bytes([255, 255, 255, 215, 0, 0, 0, 0]), "RGBA")
        return picture_uri(image)
