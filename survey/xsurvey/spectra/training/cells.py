"""Chooses the cells that a network reads, and simulates spectra on them."""

import math
from typing import TYPE_CHECKING

import jax
import numpy as np

from xsurvey.errors import XsurveyError
from xsurvey.spectra.instrument.grid import LogGrid
from xsurvey.spectra.instrument.sampling import Sampling
from xsurvey.spectra.models.objective import folded_through
from xsurvey.spectra.models.spec import ModelSpec
from xsurvey.spectra.networks.network import Design
from xsurvey.spectra.ogip.response import read_response
from xsurvey.spectra.training.target import Target
from xsurvey_kernels.spectra.baseline import BLOCKS
from xsurvey_kernels.spectra.likelihood.objective import Objective
from xsurvey_kernels.spectra.models.coordinates import to_coordinates
from xsurvey_kernels.spectra.networks.simulation import Simulator

if TYPE_CHECKING:
    from scipy.sparse import sparray

MAX_CELLS = {"cnn": 2560, "mlp": 1280, "paper": 20_000}
PAPER_BIN = 1e-3  # keV


def design_for(target: Target, architecture: str, width: int, depth: int) -> Design:
    shape, most = {"width": width, "depth": depth}, MAX_CELLS[architecture]
    if architecture == "paper":
        first, last = (round(energy / PAPER_BIN) for energy in target.band.span)
        if not 0 < last - first <= most:
            raise XsurveyError(f"the paper's network takes 1 to {most:,} bins of 1 eV; change --band")
        return Design(architecture, LogGrid(PAPER_BIN, first, last - first), shape)
    low, high = target.bins.min(), target.bins.max()
    step = Sampling.exact(target.channels, target.chosen).coarse().step
    # An odd number of the fitter's cells, so that each of those falls whole in one of the network's.
    joined = max(math.ceil(math.log(high / low) / step / most) | 1, 3)
    grid = LogGrid.covering(low, high, joined * step, BLOCKS)
    if architecture == "cnn":
        return Design.cnn(grid, target.model["redshift"][1:3], **shape)
    return Design(architecture, grid, shape)


def simulator(matrix: "sparray", energy_bins: np.ndarray, model: ModelSpec, sampling: Sampling) -> Simulator:
    """For a (cell, energy bin) matrix."""
    folded = folded_through(matrix, energy_bins, model, sampling)
    area = jax.jit(Objective.flat_rates)(folded, to_coordinates(model.start, sampling.velocity_floor))
    return Simulator(folded, area, sampling.velocity_floor)


def simulator_for(target: Target, design: Design | None) -> Simulator:
    """Onto the design's cells, or without one onto the channels of the band."""
    response, sampling = read_response(target.files), Sampling.exact(target.channels, target.chosen)
    matrix = response.matrix[target.chosen].tocsr()
    if design is not None:
        matrix = design.overlaps(target.bins) @ matrix
        sampling = sampling if design.architecture == "paper" else sampling.coarse()
    return simulator(matrix, response.energy_bins, target.model, sampling)
