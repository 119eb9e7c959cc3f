"""Seeded binomial and multinomial draws that are equal in every NumPy version.

NumPy 2.5 changed the streams of `Generator.binomial` and `Generator.multinomial`. The algorithms of
`RandomState` are frozen, so these functions run them on the bit generator of `rng`.
"""

from typing import Any

import numpy as np
from numpy.random import Generator, RandomState
from numpy.typing import NDArray


def draw_binomial(
    rng: Generator, n: Any, p: Any, size: tuple[int, ...] | None = None
) -> NDArray[np.int64]:
    """Draw the number of successes in `n` trials of probability `p`. The arguments broadcast."""
    return np.asarray(RandomState(rng.bit_generator).binomial(n, p, size), dtype=np.int64)


def draw_multinomial(rng: Generator, n: int, probabilities: NDArray[Any]) -> NDArray[np.int64]:
    """Draw the outcome counts of `n` trials, for each distribution along the last axis."""
    state = RandomState(rng.bit_generator)
    counts = np.apply_along_axis(lambda row: state.multinomial(n, row), -1, probabilities)
    return counts.astype(np.int64)
