"""Stochastic gradient Langevin dynamics (SGLD), with the information spent along its path.

The theorems bound the expected gap by the expected cost of a path. The costs of the paths that were
run only estimate that expectation, so this module offers no certificate.
"""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from pbtools import _arguments as arg
from pbtools._arguments import Array, Result
from pbtools.learners import _arguments as given
from pbtools.learners.information import expected_gap_bound

__all__ = ["LangevinClassifier", "Path", "estimate_gap_bound", "incoherence"]


class Path(NamedTuple):
    """One run: after each step, the weights (steps, d) and two running costs in nats (steps,).

    With step size eta, noise sigma and batch size b, a step adds eta² / (2 sigma²) times
    |batch gradient|² to `gradient_nats` (after Pensia, Jog and Loh 2018), and that factor times
    `incoherence` / b to `incoherence_nats` (after Negrea et al. 2019). For either cost, and a loss
    in [0, 1], abs(E gap) <= sqrt(E nats / 2n). Only the first bounds I(S; weights) on average.

    Attributes:
        weights, gradient_nats, incoherence_nats: The weights and the two costs, after each step.
    """

    weights: Array
    gradient_nats: Array
    incoherence_nats: Array


class LangevinClassifier:
    """The classifier sign(w . x), trained by w <- w - step_size * gradient + noise * N(0, I).

    The gradient is that of the logistic loss, averaged over `batch_size` distinct examples drawn
    afresh at each step (all of them, if it is None). The statement in `Path` needs i.i.d. examples,
    and settings and a start that were chosen without them. It averages over the noise too, so give
    each run its own seed: with one fixed seed the algorithm is deterministic, and not covered.

    Args:
        steps, batch_size: The number of updates, and of examples in each.
        step_size, noise, seed: The gradient's factor, the noise's standard deviation, and its seed.

    >>> model = LangevinClassifier(steps=50).fit([[1, 0], [-1, 0]] * 10, [1, -1] * 10)
    >>> model.predict([[2, 0]]).tolist(), model.path.weights.shape
    ([1.0], (50, 2))
    """

    def __init__(
        self,
        steps: int = 100,
        step_size: float = 0.05,
        noise: float = 0.02,
        batch_size: int | None = None,
        seed: int = 0,
    ) -> None:
        self.steps = int(arg.count("steps", steps))
        self.step_size = float(arg.positive("step_size", step_size))
        self.noise = float(arg.positive("noise", noise))
        self.batch_size = None if batch_size is None else int(arg.count("batch_size", batch_size))
        self.seed = int(arg.count("seed", seed, least=0))
        self._path: Path | None = None

    def fit(self, x: ArrayLike, y: ArrayLike, start: ArrayLike | None = None) -> Self:
        """Train, record the `path`, and return this learner.

        Args:
            x, y: Inputs (n, d) with n >= 2, and labels (n,) of +1 or -1.
            start: The first weights (d,). By default they are 0.
        """
        x = _two_or_more("x", x)
        n, d = x.shape
        signed = x * given.signs(y, n)[:, None]
        size = self.batch_size or n
        if size > n:
            raise ValueError(f"batch_size must be at most n = {n}, got {size}")
        w = np.zeros(d) if start is None else arg.finite("start", start)
        if w.shape != (d,):
            raise ValueError(f"start must have shape ({d},), got {w.shape}")

        # A child stream, so that data made with the same seed does not share the noise.
        (rng,) = np.random.default_rng(self.seed).spawn(1)
        weights, squares = np.empty((self.steps, d)), np.empty((self.steps, 2))
        for step in range(self.steps):
            each = -special.expit(-signed @ w)[:, None] * signed
            gradient = each[rng.permutation(n)[:size]].mean(axis=0)
            squares[step] = gradient @ gradient, _incoherence(each) / size
            w = weights[step] = w - self.step_size * gradient + self.noise * rng.standard_normal(d)
        nats = squares.cumsum(axis=0) * (self.step_size / self.noise) ** 2 / 2
        self._path = Path(weights, nats[:, 0], nats[:, 1])
        return self

    @property
    def path(self) -> Path:
        """The weights and the running costs after each step of `fit`."""
        return given.fitted(self._path)

    def predict(self, x: ArrayLike) -> Array:
        """The labels, +1 or -1, that the last weights give to the rows of x."""
        w = self.path.weights[-1]
        return np.where(given.inputs(x, len(w)) @ w > 0, 1.0, -1.0)


def incoherence(gradients: ArrayLike) -> float:
    """The mean over j of |g_j - the mean of the other rows|².

    Args:
        gradients: One gradient g_j for each example, of shape (n, d) with n >= 2.

    Returns:
        The incoherence, which is 0 if all the gradients agree.

    >>> incoherence([[1, 0], [-1, 0]])
    4.0
    """
    return _incoherence(_two_or_more("gradients", gradients))


def estimate_gap_bound(nats: ArrayLike, n: int, scale: float = 0.5) -> Result:
    """sqrt(2 scale² mean(nats) / n): an estimate of the bound on abs(E gap), with no guarantee.

    Args:
        nats: Costs (runs,) or (runs, steps) of independent runs, each with its own seed and sample.
        n, scale: The size of a sample, and the loss's sub-Gaussian scale: 1/2 for a loss in [0, 1].

    Returns:
        The estimate, or one for each step. The mean is taken under the root, as in the theorem.

    >>> round(estimate_gap_bound([1, 3], n=100), 3)
    0.1
    """
    costs = arg.non_negative("nats", nats)
    if costs.ndim == 0 or not len(costs):
        raise ValueError(f"nats must have one row for each run, got shape {costs.shape}")
    return expected_gap_bound(costs.mean(axis=0), n, scale)


def _incoherence(gradients: Array) -> float:
    n, centred = len(gradients), gradients - gradients.mean(axis=0)
    return float(np.vdot(centred, centred)) * n / (n - 1) ** 2


def _two_or_more(name: str, value: ArrayLike) -> Array:
    matrix = given.inputs(value, name=name)
    if len(matrix) < 2:
        raise ValueError(f"{name} must have at least 2 rows, got {len(matrix)}")
    return matrix
