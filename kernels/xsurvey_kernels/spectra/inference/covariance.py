"""The covariance of the coordinates, from the curvature at a minimum."""

import numpy as np


def coordinate_covariance(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    """Zero for a frozen coordinate, and huge for one that the data do not constrain."""
    both = free[..., None] & free[..., None, :]
    matrix = np.where(both, np.nan_to_num(curvature.astype(float), posinf=0, neginf=0), 0)
    scale = (np.abs(np.einsum("bii->bi", matrix)) + 1e-4) ** -0.5
    scales = scale[:, :, None] * scale[:, None]
    unit = np.where(np.eye(free.shape[-1], dtype=bool), 1 + 1e-9, matrix * scales)
    inverse = np.linalg.inv(unit)
    # Rounding leaves a flat direction with a curvature of either sign. Eigenvectors cope, but take five times as long.
    variances = np.einsum("bii->bi", inverse)
    flat = ~((variances > 0.99) & (variances < 1e5)).all(axis=1)
    strengths, directions = np.linalg.eigh(unit[flat])
    inverse[flat] = directions / np.maximum(strengths, 1e-9)[:, None] @ directions.swapaxes(1, 2)
    return inverse * scales * both


def coordinate_errors(curvature: np.ndarray, free: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("bii->bi", coordinate_covariance(curvature, free)))
