"""Cuts a run into spells of steady efficiency, by binary segmentation of the probes' verdicts."""

import numpy as np

MIN_PROBES = 400  # measure a loss of 20% to 2 points
MAX_STEADY_PROBES, MAX_STEADY_BINS = 8000, 32  # a longer spell is halved, which also shows up brief flares
MAX_BINS = 1000
CHANGE_SIGMA = 4.5
MAX_CANDIDATES = 2000


def change_times(time: np.ndarray, lost: np.ndarray) -> np.ndarray:
    """When each bin but the first starts. `lost` is (probe, threshold)."""
    order = np.argsort(time, kind="stable")
    time = time[order]
    lost_before = np.zeros((len(time) + 1, lost.shape[1]), np.int32)
    np.cumsum(lost[order], axis=0, out=lost_before[1:])
    frame_starts = np.flatnonzero(np.diff(time)) + 1
    longest = max(MAX_STEADY_PROBES, len(time) // MAX_STEADY_BINS)
    cuts: list[int] = []
    spells = [(0, len(time))]
    while spells and len(cuts) + 1 < MAX_BINS:
        start, stop = spells.pop(0)
        allowed = frame_starts[slice(*np.searchsorted(frame_starts, [start + MIN_PROBES, stop - MIN_PROBES + 1]))]
        if not len(allowed):
            continue
        allowed = allowed[:: -(-len(allowed) // MAX_CANDIDATES)]
        sigma = _change_sigma(lost_before, start, allowed, stop)
        if sigma.max() > CHANGE_SIGMA:
            cuts.append(int(allowed[sigma.argmax()]))
        elif stop - start > longest:
            cuts.append(int(allowed[len(allowed) // 2]))
        else:
            continue
        spells += [(start, cuts[-1]), (cuts[-1], stop)]
    return time[np.sort(np.array(cuts, int))]


def _change_sigma(lost_before: np.ndarray, start: int, cuts: np.ndarray, stop: int) -> np.ndarray:
    """How significantly the loss differs across each cut, at the threshold where it differs most."""
    earlier, count = (cuts - start)[:, None], stop - start
    share = (lost_before[stop] - lost_before[start]) / count
    excess = lost_before[cuts] - lost_before[start] - share * earlier
    return np.max(np.abs(excess) / np.sqrt(share * (1 - share) * earlier * (1 - earlier / count) + 1), axis=1)
