"""Aggregates of networks of sign neurons with Gaussian weights (Letarte et al. 2019).

A network is a list of mean weight matrices of shape (outputs, inputs), the last with one row. Every
weight has variance 1. There are no biases: give the inputs a constant column. With two or more
hidden layers the random network is the unrolled tree, in which each neuron has its own independent
copy of everything below it.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import special
from torch import Tensor

from pbtools import _arguments as arg
from pbtools import bounds
from pbtools._arguments import Array
from pbtools.certificate import Guarantee
from pbtools.core.inversion import kl_inverse
from pbtools.learners import _arguments as given

__all__ = ["AggregatedNetwork", "Certificate", "aggregate", "sampled_aggregate", "tree_kl"]

_WIDEST_EXACT = 12
_ENTRIES_AT_ONCE = 2**19
_TRAINING_DRAWS = 4


class _CertificateFields(NamedTuple):
    linear_loss_bound: float
    error_bound: float
    empirical_loss: float
    kl: float
    union_penalty: float
    n: int
    delta: float
    delta_mc: float
    mc_terms: int


class Certificate(_CertificateFields, Guarantee):
    """Two bounds that hold together with probability at least 1 - delta - total_delta_mc.

    Attributes:
        linear_loss_bound: A bound on E (1 - y F(x)) / 2 for the aggregate F, which is also the
            error rate of a random sign network.
        error_bound: Twice that and at most 1, for the error rate of sign F. It is also `bound`.
        empirical_loss, n: The linear loss on the sample, and the number of examples.
        kl, union_penalty: The KL of the unrolled tree, and ln(choices), in nats.
        delta, delta_mc: The probabilities that the sample, and the estimate of `empirical_loss`,
            are misleading. `total_delta_mc` covers the estimates of all the choices.
        mc_terms: The number of terms in that estimate. If it is exact, this and `delta_mc` are 0.
    """

    __slots__ = ()
    certifies = "the true error rate of the sign of the aggregated network's score"

    @property
    def total_delta_mc(self) -> float:
        """The probability that the estimate of any of the choices is misleading."""
        return float(f"{self.delta_mc * round(math.exp(self.union_penalty)):.15g}")

    @property
    def bound(self) -> float:
        """`error_bound`, the bound for `predict`."""
        return self.error_bound


class AggregatedNetwork:
    """An aggregate that is trained by minimising Seeger's bound on its linear loss, with Adam.

    The aggregate F is the mean output of a network of sign neurons, with no biases, whose weights
    are Gaussian with variance 1.

    Args:
        hidden: The hidden widths, which may be empty. Up to width 12 everything is summed exactly.
            A single hidden layer may be wider, and is then sampled.
        prior_scale, seed: The prior's means, where training starts, are drawn from
            N(0, prior_scale²) using only `seed`.
        epochs, batch_size, learning_rate: The settings of the training.

    >>> x = np.random.default_rng(0).standard_normal((2000, 2))
    >>> model = AggregatedNetwork(hidden=(3,)).fit(x, np.sign(x[:, 0]))
    >>> model.predict([[2, 0], [-2, 0]]).tolist(), model.certificate().bound < 0.5
    ([1.0, -1.0], True)
    """

    def __init__(
        self,
        hidden: Sequence[int] = (8,),
        prior_scale: float = 1.0,
        epochs: int = 5,
        batch_size: int = 500,
        learning_rate: float = 0.2,
        seed: int = 0,
    ) -> None:
        widths = arg.count("hidden", hidden)
        if widths.ndim != 1:
            raise ValueError(f"hidden must be a sequence of widths, such as (8,), got {hidden!r}")
        self.hidden = tuple(int(width) for width in widths)
        if len(self.hidden) > 1 and not self.exact:
            raise ValueError(f"hidden must be one layer, or none over {_WIDEST_EXACT} wide")
        self.prior_scale = float(arg.positive("prior_scale", prior_scale))
        self.epochs = int(arg.count("epochs", epochs))
        self.batch_size = int(arg.count("batch_size", batch_size))
        self.learning_rate = float(arg.positive("learning_rate", learning_rate))
        self.seed = int(arg.count("seed", seed, least=0))
        self._fit: _Fit | None = None

    @property
    def exact(self) -> bool:
        """Whether the aggregate is summed over every pattern of signs, and not sampled."""
        return all(width <= _WIDEST_EXACT for width in self.hidden)

    @property
    def weights(self) -> list[Array]:
        """The posterior's means: one matrix (outputs, inputs) for each layer."""
        return given.fitted(self._fit).weights

    @property
    def prior(self) -> list[Array]:
        """The prior's means, with the shapes of `weights`."""
        return given.fitted(self._fit).prior

    def fit(self, x: ArrayLike, y: ArrayLike) -> Self:
        """Train, keep a copy of the examples for `certificate`, and return this learner.

        Args:
            x, y: Inputs (n, d) with no zero row, and labels (n,) of +1 or -1.
        """
        x = _directions(x)
        y = given.signs(y, len(x))
        # A child stream, so that data made with the same seed is independent of the prior.
        (rng,) = np.random.default_rng(self.seed).spawn(1)
        shapes = zip((*self.hidden, 1), (x.shape[1], *self.hidden), strict=True)
        prior = [self.prior_scale * rng.standard_normal(shape) for shape in shapes]
        self._fit = _Fit(self._train(x, y, prior, rng), prior, x, y)
        return self

    def scores(self, x: ArrayLike, draws: int = 100, seed: int | None = None) -> Array:
        """F(x) in [-1, 1], of shape (n,); for a wide layer, `sampled_aggregate`'s estimate of it.

        Args:
            x: Inputs (n, d) with no zero row.
            draws, seed: For a wide layer, the draws for each example and their seed (None: fresh).
        """
        if self.exact:
            return aggregate(self.weights, x)
        return sampled_aggregate(self.weights, x, draws, seed)

    def predict(self, x: ArrayLike, draws: int = 100, seed: int | None = None) -> Array:
        """The sign of `scores`. If they are sampled, `error_bound` covers the mean over draws.

        Args:
            x: Inputs (n, d) with no zero row.
            draws, seed: For a wide layer, the draws for each example and their seed (None: fresh).

        Returns:
            Labels (n,) of +1 or -1.
        """
        return np.where(self.scores(x, draws, seed) > 0, 1.0, -1.0)

    def certificate(
        self,
        delta: float = 0.05,
        *,
        choices: int = 1,
        delta_mc: float = 0.01,
        draws: int = 10,
        seed: int | None = None,
    ) -> Certificate:
        """Seeger's bound on the training examples, which must be i.i.d. and unseen by the features.

        Args:
            delta: The probability that the sample is misleading.
            choices: The number of choices of features, `hidden`, `prior_scale` and the learner's
                seed, listed before the data, among which this one was picked. Both failure
                probabilities are divided by it. Picking the best of several sampled estimates
                counts too, whether they differ in `seed` or in the settings of the training. If
                each run was chosen after seeing the last, count every run that the search might
                have reached, not only those that were run.
            delta_mc: The probability that the estimate for a wide layer is misleading.
            draws, seed: For a wide layer, the draws for each example and their seed (None: fresh).

        Returns:
            The `Certificate`, whose `total_delta_mc` is the `delta_mc` given here.
        """
        weights, prior, x, y = given.fitted(self._fit)
        delta = float(arg.confidence("delta", delta))
        delta_mc = float(arg.confidence("delta_mc", delta_mc))
        choices, draws = int(arg.count("choices", choices)), int(arg.count("draws", draws))
        loss = upper = float(np.mean(1 - y * self.scores(x, draws, seed)) / 2)
        if self.exact:
            delta_mc, terms = 0.0, 0
        else:
            terms = len(y) * draws
            delta_mc /= choices
            upper = bounds.monte_carlo_bound(loss, terms, delta_mc)
        kl, penalty = tree_kl(weights, prior), math.log(choices)
        bound = bounds.seeger_bound(upper, kl + penalty, len(y), delta)
        error = min(2 * bound, 1.0)
        return Certificate(bound, error, loss, kl, penalty, len(y), delta, delta_mc, terms)

    @torch.enable_grad()
    def _train(
        self, x: Array, y: Array, prior: list[Array], rng: np.random.Generator
    ) -> list[Array]:
        n, inputs, labels = len(y), torch.from_numpy(x), torch.from_numpy(y)
        centre = [torch.from_numpy(layer) for layer in prior]
        weights = [layer.clone().requires_grad_() for layer in centre]
        optimiser = torch.optim.Adam(weights, self.learning_rate)
        steps = self.epochs * math.ceil(n / self.batch_size)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda t: min(1, 2 - 2 * t / steps))
        least_budget = bounds.seeger_budget(0, n, 0.05)
        for _ in range(self.epochs):
            for batch in torch.from_numpy(rng.permutation(n)).split(self.batch_size):
                rows = inputs[batch]
                scores = _exact(weights, rows) if self.exact else _sampled(weights, rows, rng)
                loss = ((1 - labels[batch] * scores).mean() / 2).clamp(0, 1)
                budget = least_budget + _tree_kl(weights, centre) / n
                optimiser.zero_grad()
                kl_inverse(loss, budget, validate=False).backward()
                optimiser.step()
                schedule.step()
        return [layer.detach().numpy() for layer in weights]


class _Fit(NamedTuple):
    weights: list[Array]
    prior: list[Array]
    x: Array
    y: Array


def aggregate(weights: Sequence[ArrayLike], x: ArrayLike) -> Array:
    """F(x), the exact mean output of the random network, of shape (n,) for inputs (n, d).

    A first-layer neuron has mean erf(w . x / (sqrt(2) |x|)). A later one averages that formula over
    all patterns of its independent inputs' signs, so no hidden layer may be over 12 wide.

    Args:
        weights: Means of unit-variance weights: matrices (outputs, inputs), the last with one row.
        x: Inputs with no zero row. There are no biases.

    Returns:
        Scores in [-1, 1].

    >>> aggregate([[[1, 0], [0, 1]], [[1, 1]]], [[1, 1], [-1, 0]]).round(3)
    array([ 0.439, -0.288])
    """
    layers = _layers("weights", weights)
    widest = max(len(layer) for layer in layers)
    if widest > _WIDEST_EXACT:
        raise ValueError(f"weights must have no layer over {_WIDEST_EXACT} wide, got {widest}")
    tensors = [torch.from_numpy(layer) for layer in layers]
    parts = _parts(_directions(x, layers[0].shape[1]), 2**widest)
    return np.concatenate([_exact(tensors, torch.from_numpy(p)).numpy() for p in parts]).clip(-1, 1)


def sampled_aggregate(
    weights: Sequence[ArrayLike], x: ArrayLike, draws: int, seed: int | None = None
) -> Array:
    """An unbiased estimate of F(x), of shape (n,), for one hidden layer of any width.

    The hidden signs are drawn `draws` times for each example, all independently, and the output
    neuron is integrated exactly.

    Args:
        weights: The means of weights of variance 1, as matrices (width, d) and (1, width).
        x: Inputs (n, d) with no zero row.
        draws, seed: The draws for each example, and their seed; None gives fresh noise.

    Returns:
        Estimated scores in [-1, 1].

    >>> sampled_aggregate([[[1, 0], [0, 1]], [[1, 1]]], [[1, 1]], draws=100_000, seed=0).round(1)
    array([0.4])
    """
    layers, draws = _layers("weights", weights), int(arg.count("draws", draws))
    if len(layers) != 2:
        raise ValueError(f"weights must hold exactly 2 matrices, got {len(layers)}")
    first, (last,) = layers
    # The second child stream: data made with the same seed has the parent, and training the first.
    rng, found = np.random.default_rng(seed).spawn(2)[1], []
    for part in _parts(_directions(x, first.shape[1]), draws * len(last)):
        plus = rng.random((draws, len(part), len(last))) < special.ndtr(part @ first.T)
        sums = 2 * (plus @ last) - last.sum()
        found.append(special.erf(sums / math.sqrt(2 * len(last))).mean(axis=0))
    return np.concatenate(found)


def tree_kl(weights: Sequence[ArrayLike], prior: Sequence[ArrayLike]) -> float:
    """KL(Q || P) of the unrolled tree: the sum over layers of copies * |weights - prior|² / 2.

    A layer's number of copies is the product of the numbers of neurons in all later layers.

    Args:
        weights, prior: The means of Q and of P, as lists of matrices (outputs, inputs).

    Returns:
        The divergence in nats.

    >>> tree_kl([np.ones((2, 3)), np.ones((1, 2))], [np.zeros((2, 3)), np.zeros((1, 2))])
    4.0
    """
    layers, centre = _layers("weights", weights), _layers("prior", prior)
    if [layer.shape for layer in layers] != [layer.shape for layer in centre]:
        raise ValueError("prior must have the same shapes as weights")
    return float(_tree_kl(layers, centre))


def _tree_kl(weights: Sequence[Any], prior: Sequence[Any]) -> Any:
    total = 0.0
    for layer, centre in zip(weights, prior, strict=True):
        total = len(layer) * total + ((layer - centre) ** 2).sum() / 2
    return total


def _exact(weights: Sequence[Tensor], directions: Tensor) -> Tensor:
    means = torch.erf(directions @ weights[0].T / math.sqrt(2))
    for layer in weights[1:]:
        # Each input doubles the list of patterns: their probabilities, and their weighted sums.
        chances, sums = means.new_ones(len(means), 1), layer.new_zeros(1, len(layer))
        for mean, column in zip(means.split(1, dim=1), layer.T, strict=True):
            plus = chances * ((1 + mean) / 2)
            chances = torch.cat([plus, chances - plus], dim=1)
            sums = torch.cat([sums + column, sums - column])
        means = chances @ torch.erf(sums / math.sqrt(2 * layer.shape[1]))
    return means[:, 0]


def _sampled(weights: Sequence[Tensor], directions: Tensor, rng: np.random.Generator) -> Tensor:
    """An estimate of F whose gradient is unbiased too.

    F is linear in each hidden mean, with half the expected effect of flipping that sign as slope.
    """
    first, last = weights[0], weights[1][0] / math.sqrt(2 * len(weights[0]))
    means = torch.erf(directions @ first.T / math.sqrt(2))
    noise = torch.from_numpy(rng.uniform(-1, 1, (_TRAINING_DRAWS, *means.shape)))
    signs = (noise < means).double() * 2 - 1
    sums = signs @ last
    outputs = torch.erf(sums)
    with torch.no_grad():
        flipped = torch.erf(sums[..., None] - 2 * signs * last)
        slopes = (signs * (outputs[..., None] - flipped)).mean(dim=0) / 2
    return outputs.mean(dim=0) + (slopes * (means - means.detach())).sum(dim=1)


def _directions(x: ArrayLike, columns: int | None = None) -> Array:
    rows = given.inputs(x, columns)
    largest = np.maximum(rows.max(axis=1), -rows.min(axis=1))
    if not largest.all():
        raise ValueError("x must have no row of zeros; append a constant column")
    rows /= largest[:, None]  # so that the squares neither overflow nor vanish
    rows /= np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return rows


def _layers(name: str, value: Sequence[ArrayLike]) -> list[Array]:
    layers = [np.array(arg.finite(name, layer)) for layer in value] if np.iterable(value) else []
    shapes = [layer.shape for layer in layers]
    if not (
        layers
        and all(len(shape) == 2 and 0 not in shape for shape in shapes)
        and [shape[0] for shape in shapes] == [*(shape[1] for shape in shapes[1:]), 1]
    ):
        raise ValueError(
            f"{name} must be a list of matrices (outputs, inputs), each feeding the next and the "
            f"last with one row, got shapes {shapes}"
        )
    return layers


def _parts(rows: Array, entries_per_row: int) -> Iterator[Array]:
    size = max(1, _ENTRIES_AT_ONCE // entries_per_row)
    return (rows[start : start + size] for start in range(0, len(rows), size))
