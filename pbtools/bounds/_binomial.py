"""Inverting the binomial tail, so that every result is proved by the forward tail.

SciPy's inverse of the beta function is wrong at isolated arguments, such as 999 errors in 10⁹, so
it only proposes where to look. Its forward tail is within a relative 2e-10 of mpmath's.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from pbtools import _arguments as arg
from pbtools._arguments import Array
from pbtools.bounds.inversion import kl_inverse

_TAIL_MARGIN = 1e-8  # relative, for the error of the forward tail
_RATE_MARGIN = 1e-15  # absolute, for the rounding of 1 - p, here and inside SciPy
_WIDTH = 1e-12  # relative, of the final bracket
# Beyond these the tail nears underflow, or the counts are not exact in float64.
_LEAST_DELTA, _MOST_EXAMPLES = 1e-290, 2.0**53 - 1


def upper_limit(errors: Array, n: Array, delta: Array) -> Array:
    """A p with Pr[Binomial(n, p) <= errors] <= delta, or 1, for arrays of one shape."""
    rate = np.minimum(arg.rounded_up(errors / n), 1)
    p = np.array(kl_inverse(rate, arg.rounded_up(-np.log(delta) / n)))  # Chernoff's bound
    exact = (errors < n) & (n <= _MOST_EXAMPLES) & (delta >= _LEAST_DELTA)
    a, b = errors[exact] + 1, n[exact] - errors[exact]
    p[exact] = _search(a, b, delta[exact], p[exact])
    return np.minimum(p + _RATE_MARGIN, 1.0)


def _search(a: Array, b: Array, delta: Array, high: Array) -> Array:
    """Lower the valid limits `high` by bisection. One moves only to a point that is proved."""
    low = np.zeros_like(high)
    guess = special.betainccinv(a, b, delta - _TAIL_MARGIN * np.minimum(delta, 1 - delta))
    proposals = [guess * (1 - _WIDTH / 3), guess * (1 + _WIDTH / 3)]
    while (i := np.flatnonzero(high - low > _WIDTH * high + _RATE_MARGIN / 10)).size:
        p = (low[i] + high[i]) / 2
        if proposals:
            proposed = proposals.pop()[i]
            p = np.where((low[i] < proposed) & (proposed < high[i]), proposed, p)
        proved = _proved(a[i], b[i], delta[i], p)
        low[i], high[i] = np.where(proved, low[i], p), np.where(proved, p, high[i])
    return high


def _proved(a: Array, b: Array, delta: Array, p: Array) -> NDArray[np.bool_]:
    """Whether the tail at p is at most delta, judged on its smaller side. NaN proves nothing."""
    small = delta <= 0.5
    tail = special.betaincc(np.where(small, a, b), np.where(small, b, a), np.where(small, p, 1 - p))
    return np.where(
        small, tail <= delta * (1 - _TAIL_MARGIN), tail >= (1 - delta) * (1 + _TAIL_MARGIN)
    )
