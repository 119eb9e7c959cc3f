"""Worst-case capacity: the VC bound, and the VC dimension of fully connected ReLU networks."""

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.typing import ArrayLike

from pbtools import _arguments as arg
from pbtools._arguments import Result


def vc_bound(
    empirical_risk: ArrayLike, vc_dimension: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> Result:
    """risk + sqrt(2 G / n) + sqrt(ln(1/delta) / 2n), for the 0-1 loss of every member of a class.

    G bounds the logarithm of the number of labellings of n points: d ln(en/d) by Sauer's lemma
    when n >= d, and n ln 2 always. The rest is Massart's lemma in the Rademacher bound.

    Args:
        empirical_risk: One member's error rate on the sample.
        vc_dimension: d, the VC dimension of a class fixed before the data, or an upper bound on it.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true risk, which holds with probability 1 - delta. It may exceed 1.

    >>> round(vc_bound(0.1, 10, 10_000, 0.05), 3)
    0.238
    """
    risk, d, n, delta = arg.broadcast(
        empirical_risk=arg.probability("empirical_risk", empirical_risk),
        vc_dimension=arg.count("vc_dimension", vc_dimension),
        n=arg.count("n", n),
        delta=arg.confidence("delta", delta),
    )
    d = np.minimum(d, n)
    growth = np.minimum(d * (1 + np.log(n / d)), n * np.log(2))
    return arg.rounded_up(risk + np.sqrt(2 * growth / n) + np.sqrt(-np.log(delta) / (2 * n)))


def parameter_count(layers: Sequence[int]) -> int:
    """Count the weights and biases of a dense network.

    Args:
        layers: The widths, input first.

    Returns:
        The number of parameters.

    >>> parameter_count((784, 600, 1))
    471601
    """
    return sum(_parameters_by_layer(layers))


def relu_vc_dimension_bound(layers: Sequence[int]) -> int:
    """An upper bound on the VC dimension of a dense ReLU network with one thresholded output.

    From Bartlett, Harvey, Liaw and Mehrabian (2019): L + (W_1 + ... + W_L) log2(4eR log2(2eR)),
    where W_i counts the parameters up to layer i, and R sums i times the width of layer i.

    Args:
        layers: The widths, input first. The last must be 1.

    Returns:
        The bound, rounded up to a whole number.

    >>> relu_vc_dimension_bound((784, 600, 1))
    15290714
    """
    sizes = _parameters_by_layer(layers)
    if layers[-1] != 1:
        raise ValueError(f"layers must end in one output, got {layers[-1]}")
    r = sum(depth * width for depth, width in enumerate(layers))
    bits = math.log2(4 * math.e * r * math.log2(2 * math.e * r))
    return math.ceil(len(sizes) + sum(accumulate(sizes)) * bits)


def _parameters_by_layer(layers: Sequence[int]) -> list[int]:
    widths = arg.count("layers", layers)
    if widths.ndim != 1 or len(widths) < 2:
        raise ValueError(f"layers must list at least an input and an output width, got {layers}")
    return [(int(inputs) + 1) * int(outputs) for inputs, outputs in pairwise(widths)]
