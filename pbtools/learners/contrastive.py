"""A stochastic linear encoder, certified on triplets (after Nozawa, Germain and Guedj 2020).

A triplet is an anchor x, a positive x⁺ and a negative x⁻. The encoder W errs on it unless
|Wx - Wx⁺| < |Wx - Wx⁻|. What is certified is the probability of that error on a new triplet, with
one W drawn from the posterior for all three inputs.
"""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from pbtools import _arguments as arg
from pbtools import bounds
from pbtools._arguments import Array
from pbtools.certificate import Guarantee
from pbtools.core.inversion import kl_inverse
from pbtools.learners import _arguments as given

__all__ = ["ContrastiveEncoder", "TripletCertificate", "draw_triplets", "sample_margins"]

_BATCH, _RATE, _TRAINING_DELTA = 500, 0.1, 0.05


class _TripletCertificateFields(NamedTuple):
    bound: float
    mc_error: float
    mc_terms: int
    kl: float
    n: int
    delta: float
    delta_mc: float


class TripletCertificate(_TripletCertificateFields, Guarantee):
    """With probability 1 - delta - delta_mc, the triplet risk is at most `bound`.

    Attributes:
        bound: A bound on the probability that an encoder from the posterior errs on a new triplet.
        mc_error, mc_terms: The estimated error rate on the sample, and its number of terms.
        kl, n: KL(Q || P) in nats, and the number of triplets.
        delta, delta_mc: The probabilities that the sample, and the estimate, are misleading.
    """

    __slots__ = ()
    certifies = "the true error rate on triplets of an encoder drawn anew for every triplet"


def draw_triplets(labels: ArrayLike, n: int, rng: np.random.Generator) -> NDArray[np.int64]:
    """Indices (n, 3) of i.i.d. triplets from the population whose classes are `labels` (N,).

    The anchor and the negative are uniform on the population, and the positive on the anchor's
    class, all with replacement. A certificate from them is about that population alone.

    Args:
        labels: The class of each member of the population.
        n, rng: The number of triplets, and the source of randomness.

    Returns:
        Rows of indices into `labels`: anchor, positive, negative.

    >>> draw_triplets([0, 0, 1, 1], 5, np.random.default_rng(0)).shape
    (5, 3)
    """
    labels, n = np.asarray(labels), int(arg.count("n", n))
    if labels.ndim != 1 or not labels.size:
        raise ValueError(f"labels must have shape (N,), got {labels.shape}")
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    by_class, starts = np.argsort(classes, kind="stable"), np.cumsum(sizes) - sizes
    anchor, negative = rng.integers(len(labels), size=(2, n))
    positive = by_class[starts[classes[anchor]] + rng.integers(sizes[classes[anchor]])]
    return np.column_stack([anchor, positive, negative])


def sample_margins(
    triplets: ArrayLike, mean: ArrayLike, std: ArrayLike, rng: np.random.Generator
) -> Array:
    """|Wx - Wx⁻|² - |Wx - Wx⁺|², with a fresh W ~ N(mean, std²) for each triplet.

    The margin is Wu·Wv, for u = x⁺ - x⁻ and v = 2x - x⁺ - x⁻. Each output's pair (Wu, Wv) is drawn
    from its joint Gaussian law, which is exact; drawing each input's output separately is not.

    Args:
        triplets: Anchors x, positives x⁺ and negatives x⁻, of shape (n, 3, d).
        mean, std: The posterior over W, of shape (k, d). `std` may be one number.
        rng: The source of randomness.

    Returns:
        The margins (n,). The encoder errs unless the margin is positive.

    >>> sample_margins([[[0], [1], [3]]], [[1]], 0, np.random.default_rng(0))
    array([8.])
    """
    u, v = _differences(triplets)
    mean = given.inputs(mean, u.shape[1], "mean")
    std = arg.non_negative("std", arg.finite("std", std))
    if std.shape not in ((), mean.shape):
        raise ValueError(f"std must be a number or have shape {mean.shape}, got {std.shape}")
    variance = np.broadcast_to(std**2, mean.shape).T
    std_u, covariance = np.sqrt(u**2 @ variance), (u * v) @ variance
    shared = np.divide(covariance, std_u, out=np.zeros_like(std_u), where=std_u > 0)
    own = np.sqrt(np.maximum(v**2 @ variance - shared**2, 0))
    first, second = rng.standard_normal((2, *std_u.shape))
    return np.sum((u @ mean.T + std_u * first) * (v @ mean.T + shared * first + own * second), 1)


class _Fit(NamedTuple):
    mean: Array
    std: Array
    triplets: Array


class ContrastiveEncoder:
    """A Gaussian posterior over (outputs, d) matrices, trained by minimising Seeger's bound.

    The prior is N(0, 1) on each weight. Scaling W changes no error, so its width needs no tuning.

    Args:
        outputs: The size of the encoding. It is part of the prior: choose it without the triplets.
        steps, seed: The number of Adam steps, and the seed of the training and of the certificate.

    >>> rng, labels = np.random.default_rng(0), np.arange(100) % 5
    >>> triplets = labels[draw_triplets(labels, 1000, rng), None]
    >>> encoder = ContrastiveEncoder(outputs=1, steps=20).fit(triplets)
    >>> encoder.certificate().bound < 0.35, encoder.predict([[[1], [1], [4]]], rng).tolist()
    (True, [True])
    """

    def __init__(self, outputs: int = 8, *, steps: int = 500, seed: int = 0) -> None:
        self.outputs = int(arg.count("outputs", outputs))
        self.steps = int(arg.count("steps", steps, least=0))
        self.seed = int(arg.count("seed", seed, least=0))
        self._fit: _Fit | None = None

    def fit(self, triplets: ArrayLike) -> Self:
        """Learn from i.i.d. triplets (n, 3, d): anchor, positive, negative. Returns self."""
        triplets = np.array(arg.finite("triplets", triplets))
        u, v = _differences(triplets)
        # A common scale changes no error, and keeps the fourth powers within float32.
        scale = max(np.abs(u).max(), np.abs(v).max()) or 1.0
        pairs = torch.from_numpy(np.stack([u, v]) / scale).float()
        n, rng = len(u), np.random.default_rng([self.seed, 1])
        start = rng.standard_normal((self.outputs, u.shape[1]))
        mean = torch.tensor(0.3 * start, dtype=torch.float32, requires_grad=True)
        log_std = torch.zeros_like(mean, requires_grad=True)
        optimiser = torch.optim.Adam([mean, log_std])
        confidence = math.log(2 * math.sqrt(n) / _TRAINING_DELTA)
        for step in range(self.steps):
            batch = pairs
            if n > _BATCH:
                batch = pairs[:, torch.from_numpy(rng.integers(n, size=_BATCH))]
            variance = torch.exp(2 * log_std)
            kl = torch.sum(mean**2 + variance - 1 - 2 * log_std) / 2
            risk = _smooth_risk(batch[0], batch[1], mean, variance)
            optimiser.param_groups[0]["lr"] = _RATE * (1 - step / self.steps)
            optimiser.zero_grad()
            kl_inverse(risk, (kl + confidence) / n, validate=False).backward()
            optimiser.step()
        means, stds = torch.stack([mean, log_std.exp()]).detach().double().numpy()
        self._fit = _Fit(means, stds, triplets)
        return self

    @property
    def mean(self) -> Array:
        """The posterior's means, of shape (outputs, d)."""
        return given.fitted(self._fit).mean

    @property
    def std(self) -> Array:
        """The posterior's standard deviations, of shape (outputs, d)."""
        return given.fitted(self._fit).std

    def transform(self, x: ArrayLike) -> Array:
        """Encode x (n, d) as (n, outputs) with the mean weights. This encoder is not certified."""
        return given.inputs(x, self.mean.shape[1]) @ self.mean.T

    def predict(self, triplets: ArrayLike, rng: np.random.Generator) -> NDArray[np.bool_]:
        """Whether a fresh encoder puts each positive strictly nearer: the certified predictor.

        Args:
            triplets, rng: Anchors, positives and negatives (n, 3, d), and the source of randomness.

        Returns:
            One boolean for each triplet.
        """
        triplets = arg.finite("triplets", triplets)
        if triplets.shape[1:] != (3, d := self.mean.shape[1]):
            raise ValueError(f"triplets must have shape (n, 3, {d}), got {triplets.shape}")
        return sample_margins(triplets, self.mean, self.std, rng) > 0

    def certificate(
        self, delta: float = 0.04, delta_mc: float = 0.01, passes: int = 5
    ) -> TripletCertificate:
        """Seeger's bound for n triplets, around a Monte Carlo bound with n × passes terms.

        The noise is fixed by `seed`, and independent of the training's.

        Args:
            delta, delta_mc: The probabilities that the sample, and the estimate, are misleading.
            passes: The number of encoders drawn for each triplet. Choose it in advance.

        Returns:
            The `TripletCertificate`.
        """
        fit, passes = given.fitted(self._fit), int(arg.count("passes", passes))
        n, rng = len(fit.triplets), np.random.default_rng([self.seed, 2])
        error = float(np.mean([~self.predict(fit.triplets, rng) for _ in range(passes)]))
        kl = bounds.kl_diagonal_gaussian(fit.mean.ravel(), fit.std.ravel(), 0.0, 1.0)
        terms = n * passes
        bound = bounds.certificate_bound(error, kl, n, delta, mc_terms=terms, delta_mc=delta_mc)
        return TripletCertificate(bound, error, terms, kl, n, delta, delta_mc)


def _differences(triplets: ArrayLike) -> tuple[Array, Array]:
    triplets = arg.finite("triplets", triplets)
    if triplets.ndim != 3 or triplets.shape[1] != 3 or 0 in triplets.shape:
        raise ValueError(f"triplets must have shape (n, 3, d), got {triplets.shape}")
    anchor, positive, negative = triplets.swapaxes(0, 1)
    return positive - negative, 2 * anchor - positive - negative


def _smooth_risk(
    u: torch.Tensor, v: torch.Tensor, mean: torch.Tensor, variance: torch.Tensor
) -> torch.Tensor:
    """The error rate if each margin were Gaussian, with its exact mean and variance."""
    a, b = u @ mean.T, v @ mean.T
    aa, bb, ab = u**2 @ variance.T, v**2 @ variance.T, (u * v) @ variance.T
    centre = torch.sum(a * b + ab, dim=1)
    spread = torch.sum(a**2 * bb + b**2 * aa + 2 * a * b * ab + aa * bb + ab**2, dim=1)
    return torch.special.ndtr(-centre / torch.sqrt(spread.clamp(min=1e-20))).mean()
