"""Checks of what a learner is given. Arrays come back as float64 copies."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pbtools import _arguments as arg


def inputs(x: ArrayLike, columns: int | None = None, name: str = "x") -> NDArray[np.float64]:
    """A finite matrix with one row an example, and `columns` columns if that is given."""
    matrix = np.array(arg.finite(name, x), dtype=np.float64)
    if matrix.ndim != 2 or 0 in matrix.shape or columns not in (None, matrix.shape[1]):
        raise ValueError(f"{name} must have shape (n, {columns or 'd'}), got {matrix.shape}")
    return matrix


def targets(y: ArrayLike, n: int) -> NDArray[np.float64]:
    """One finite number for each of n examples."""
    vector = np.array(arg.finite("y", y), dtype=np.float64)
    if vector.shape != (n,):
        raise ValueError(f"y must have shape ({n},), got {vector.shape}")
    return vector


def signs(y: ArrayLike, n: int) -> NDArray[np.float64]:
    """One label, +1 or -1, for each of n examples."""
    vector = targets(y, n)
    if not (np.abs(vector) == 1).all():
        raise ValueError("y must hold only the labels +1 and -1")
    return vector


def fitted[T](state: T | None) -> T:
    """What `fit` stored, which is None until then."""
    if state is None:
        raise ValueError("this learner has not been fitted; call fit first")
    return state
