"""The two stages of Dziugaite and Roy's method."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from pbtools import _arguments as arg
from pbtools.bounds import PriorGrid, seeger_budget
from pbtools.core.dense import mlp
from pbtools.core.dense.gradients import DenseGradient
from pbtools.core.dense.network import Posterior
from pbtools.core.dense.sampling import Moments
from pbtools.core.descent import Trainer
from pbtools.core.noise import TrainingNoise
from pbtools.core.objectives import logistic_surrogate, relaxed_penalty, steady_objective
from pbtools.core.precision import training_dtype
from pbtools.core.priors import Prior

_SLOW_LAMBDA = 0.01  # Adam's rate for ln(lambda), once it is no longer fixed


class SGDTrainer(Trainer):
    """Stage one: SGD with momentum on the logistic surrogate. The defaults are the paper's.

    Args:
        layers, init: The network's widths, and its flat starting weights.
        x, y: Rows of float32 and labels +1 or -1, on the device to train on.
        epochs, batch_size, learning_rate, momentum: The settings of SGD.
        seed: Fixes the order of the batches.
        capture: Whether steps on CUDA may be replayed as a graph.
        precision: Of the matrix products: "float32", "bfloat16", or "auto" for the faster of the
            two on this CPU. The weights and the optimiser stay in float32.

    >>> x, y = torch.tensor([[1.0], [-1.0]]), torch.tensor([1.0, -1.0])
    >>> weights = SGDTrainer((1, 1), torch.zeros(2), x, y).run().weights()
    >>> mlp.error_rate((1, 1), weights, x, y)
    0.0
    """

    description = "fitting by SGD"

    def __init__(
        self,
        layers: Sequence[int],
        init: Tensor,
        x: Tensor,
        y: Tensor,
        *,
        epochs: int = 20,
        batch_size: int = 100,
        learning_rate: float = 0.01,
        momentum: float = 0.9,
        seed: int = 0,
        capture: bool = True,
        precision: str = "float32",
    ) -> None:
        mlp.check_examples(layers, x, y)
        super().__init__(x, y, epochs, batch_size, seed, capture)
        self._layers = tuple(layers)
        arg.positive("learning_rate", learning_rate)
        self._parameters = {"weights": self._learnable(init)}
        self._narrow = self._learnable(init.to(training_dtype(precision, x.device)))
        self._slope = torch.empty_like(self._parameters["weights"], requires_grad=False)
        self._optimizer = torch.optim.SGD(
            self._parameters.values(), lr=learning_rate, momentum=momentum, fused=self._fused
        )

    def weights(self) -> Tensor:
        """Return a copy of the current flat weights."""
        return self._parameters["weights"].detach().clone()

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        weights, narrow = self._parameters["weights"], self._narrow
        narrow.detach().copy_(weights.detach())
        loss = logistic_surrogate(mlp.forward(self._layers, narrow, x.to(narrow.dtype)).float(), y)
        weights.grad = self._slope.copy_(torch.autograd.grad(loss, narrow)[0])
        return loss.detach()


class PacBayesTrainer(Trainer):
    """Stage two: minimise a bound over the posterior and the prior variance lambda.

    The posterior's variances are learnt as ratios to lambda: most weights want exactly the prior's
    variance, and this way they follow it for free.

    Args:
        layers: The network's widths.
        start: The posterior starts at N(start, lambda I), with lambda = exp(-6).
        prior_mean: The prior is N(prior_mean, lambda I). It must not depend on x or y.
        x, y: Rows of float32 and labels +1 or -1, on the device to train on.
        epochs, batch_size: The length of training.
        learning_rate, variance_learning_rate: Adam's rates for the means and the log-variances.
            Both fall to zero.
        delta, grid: The certificate's delta, and the values of lambda (the paper's by default).
        early_prior_index: For three quarters of the steps, lambda is held at or below this point
            of the grid. Adam's jitter would push it up, into a poorer optimum of a deep network.
        fixed_prior_index: If given, lambda starts at this point of the grid instead, stays there
            for half of the steps, and is then learnt slowly.
        objective: "paper" for the logistic loss plus sqrt(B/2), or "direct" for the kl inverse of
            the exact chance of an error.
        kl_weight: The KL's gradient counts this many times at first, and falls linearly to once.
            A weight above 1 soon returns the weights that are not needed to the prior.
        annealing: The share of the steps over which it falls.
        betas: The decays of Adam's two moments.
        seed: Fixes the order of the batches and the noise.
        capture: Whether steps on CUDA may be replayed as a graph.
        precision: Of the matrix products: "float32", "bfloat16", or "auto" for the faster of the
            two on this CPU. The weights and the optimiser stay in float32.

    >>> x, y = torch.tensor([[1.0], [-1.0]] * 50), torch.tensor([1.0, -1.0] * 50)
    >>> trainer = PacBayesTrainer((1, 1), torch.zeros(2), torch.zeros(2), x, y, epochs=20).run()
    >>> trainer.posterior().kl() > 0, trainer.union_penalty() > 0
    (True, True)
    """

    def __init__(
        self,
        layers: Sequence[int],
        start: Tensor,
        prior_mean: Tensor,
        x: Tensor,
        y: Tensor,
        *,
        epochs: int,
        batch_size: int = 250,
        learning_rate: float = 0.005,
        variance_learning_rate: float = 0.005,
        delta: float = 0.025,
        grid: PriorGrid | None = None,
        early_prior_index: int = 1,
        fixed_prior_index: int | None = None,
        objective: str = "paper",
        kl_weight: float = 1.0,
        annealing: float = 0.5,
        betas: tuple[float, float] = (0.9, 0.999),
        seed: int = 0,
        capture: bool = True,
        precision: str = "float32",
    ) -> None:
        mlp.check_examples(layers, x, y)
        super().__init__(x, y, epochs, batch_size, seed, capture)
        self._layers = tuple(layers)
        arg.positive("learning_rate", learning_rate)
        arg.positive("variance_learning_rate", variance_learning_rate)
        self._grid = grid or PriorGrid()
        arg.count("early_prior_index", early_prior_index)
        self._early_ceiling = math.log(self._grid.variance(early_prior_index))
        self._ceiling = math.log(self._grid.variance(1))
        self._prior_mean = prior_mean.detach().to(x.device, copy=True)
        arg.one_of("objective", objective, ("paper", "direct"))
        self._direct, self._first_kl_weight = (
            objective == "direct",
            float(arg.positive("kl_weight", kl_weight)),
        )
        self._annealing = float(arg.confidence("annealing", annealing))
        self._fixed, log_lambda = fixed_prior_index is not None, min(-6.0, self._early_ceiling)
        if fixed_prior_index is not None:
            log_lambda = math.log(
                self._grid.variance(arg.count("fixed_prior_index", fixed_prior_index))
            )
        self._parameters = {
            "mean": self._learnable(start),
            "log_ratio": self._learnable(torch.zeros_like(start)),
            "log_lambda": self._learnable(torch.tensor(log_lambda)),
        }
        self._rates = (learning_rate, variance_learning_rate)
        self._least_budget = seeger_budget(0.0, len(x), delta)
        dtype, most = training_dtype(precision, x.device), min(batch_size, len(x)) * max(layers[1:])
        self._slopes = DenseGradient(layers, [*self._parameters.values()], self._objective, dtype)
        self._noise = TrainingNoise(self._generator, x.device, most, dtype)
        self._optimizer = self._adam(betas)
        self._limit, self._kl_weight = (torch.ones((), device=x.device) for _ in range(2))

    def prior_index(self) -> int:
        """Return the grid point nearest to the current lambda."""
        return self._result()[0].indices[0]

    def union_penalty(self) -> float:
        """Return the nats that `certify` must be given for choosing that grid point."""
        return self._result()[0].price

    def posterior(self) -> Posterior:
        """Return a copy of the current posterior, with lambda rounded to the grid."""
        prior, mean, log_std = self._result()
        parts = prior.with_posterior(mean, log_std).parts()
        return Posterior(self._layers, **parts).to(mean.device)

    def _result(self) -> tuple[Prior, Tensor, Tensor]:
        mean, log_ratio, log_lambda = (p.detach() for p in self._parameters.values())
        prior = Prior(self._prior_mean.to("cpu", copy=True), grid=self._grid).nearest(log_lambda)
        return prior, mean.clone(), log_ratio / 2 + float(prior.log_std)

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        return self._slopes(x, y, self._prior_mean, self._noise)

    def _objective(
        self, score: Moments, noise: Tensor, y: Tensor, kl: Tensor, log_lambda: Tensor
    ) -> Tensor:
        kl = kl.detach() + self._kl_weight * (kl - kl.detach())  # the value stays, the slope grows
        nats = kl + relaxed_penalty(log_lambda, self._grid)
        budget = nats / len(self._x) + self._least_budget
        if self._direct:
            chance = torch.erfc(y * (score.mean / score.std).squeeze(1) / math.sqrt(2)) / 2
            return steady_objective("direct", chance.mean(), budget)
        scores = torch.addcmul(*score, noise).squeeze(1)
        return steady_objective("classic", logistic_surrogate(scores, y), budget)

    def _prepare(self) -> None:
        lambda_rate = (0.0 if self._left > 0.5 else _SLOW_LAMBDA) if self._fixed else self._rates[1]
        self._set_rates([*self._rates, lambda_rate])
        ahead = max(1 - (1 - self._left) / self._annealing, 0.0)
        self._kl_weight.fill_(1 + (self._first_kl_weight - 1) * ahead)
        self._limit.fill_(self._early_ceiling if self._left > 0.25 else self._ceiling)

    def _update(self) -> None:
        self._optimizer.step()
        self._parameters["log_lambda"].detach().clamp_(max=self._limit)
