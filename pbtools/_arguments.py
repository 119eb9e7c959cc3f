"""Argument checks and result conversion, shared by the whole library."""

from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pbtools.errors import PBToolsError

type Array = NDArray[np.float64]
# A float for scalar arguments, else an array. Typed loosely so that callers need no casts.
type Result = Any


def _checked(name: str, value: ArrayLike, wanted: str, holds: Callable[[Array], Any]) -> Array:
    try:
        raw = np.asarray(value)
        if raw.dtype.kind not in "biufO":
            raise TypeError
        array = raw.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise ValueError(f"{name} must be {wanted}, got {value!r:.60}") from None
    good = holds(array)  # every comparison with NaN is false
    if not np.all(good):
        raise ValueError(f"{name} must be {wanted}, got {array[~good].flat[0]}")
    return array


def probability(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, "in [0, 1]", lambda a: (a >= 0) & (a <= 1))


def confidence(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, "in (0, 1]", lambda a: (a > 0) & (a <= 1))


def non_negative(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, "a number >= 0", lambda a: a >= 0)


def positive(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, "finite and > 0", lambda a: (a > 0) & (a < np.inf))


def finite(name: str, value: ArrayLike) -> Array:
    return _checked(name, value, "finite", np.isfinite)


def count(name: str, value: ArrayLike, least: int = 1) -> Array:
    return _checked(
        name,
        value,
        f"a whole number >= {least}",
        lambda a: (a >= least) & (a < np.inf) & (a == np.floor(a)),
    )


def distribution(name: str, value: ArrayLike) -> Array:
    """Probabilities that sum to 1 along the last axis, up to float32 rounding, which is removed."""
    array = probability(name, value)
    if array.ndim == 0:
        raise ValueError(f"{name} must be a vector of probabilities, got the scalar {array}")
    total = array.sum(axis=-1, keepdims=True)
    off = np.abs(total - 1) > 1e-6
    if off.any():
        raise ValueError(f"{name} must sum to 1, but sums to {total[off].flat[0]}")
    return array / total


def broadcast(**arrays: Array) -> tuple[Array, ...]:
    try:
        return tuple(np.broadcast_arrays(*arrays.values()))
    except ValueError:
        shapes = ", ".join(f"{name} {a.shape}" for name, a in arrays.items() if a.ndim)
        raise ValueError(f"shapes do not broadcast: {shapes}") from None


def result(value: ArrayLike) -> Result:
    array = np.asarray(value, dtype=np.float64)
    return float(array) if array.ndim == 0 else array


def rounded_up(value: ArrayLike) -> Result:
    """Cover the rounding error of a short formula whose terms are all non-negative."""
    return result(np.asarray(value) * (1 + 2.0**-48))


def one_of(name: str, value: object, allowed: tuple[object, ...]) -> None:
    if value not in allowed:
        raise PBToolsError(f"{name} must be one of {', '.join(map(repr, allowed))}; got {value!r}")


def whole(name: str, value: Any, least: int, most: int) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        raise PBToolsError(f"{name} must be a whole number from {least} to {most}, got {value!r}")
    return int(value)
