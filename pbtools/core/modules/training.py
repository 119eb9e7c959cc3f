"""Learning a module's prior on its share of the data, and then its posterior by the bound."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtools._rounding import from_unit
from pbtools.bounds import kl_inverse, seeger_budget
from pbtools.core.dense.sampling import Moments
from pbtools.core.descent import Trainer
from pbtools.core.devices import stream_seed
from pbtools.core.modules.copying import private_copy, scores_of, weights_of, with_dense_gradients
from pbtools.core.modules.layers import RandomModule
from pbtools.core.modules.options import PRIOR_BATCH, Options
from pbtools.core.modules.tasks import Task, as_classes
from pbtools.core.modules.whole import DrawnOnceAStep
from pbtools.core.objectives import relaxed_penalty, steady_objective
from pbtools.core.priors import Prior
from pbtools.errors import PBToolsError

_LEAST_PROBABILITY = 1e-4  # bounds the cross-entropy
_LOGISTIC = 0.5  # its first weight in the warm-up
_PRIOR_STREAM = 4

Augment = Callable[[Tensor], Tensor] | None


class PriorTrainer(Trainer):
    """Ordinary training of a copy. Only here is dropout on, and only here does batch norm learn."""

    description = "learning the prior"
    _remedy = "scale the inputs, or lower prior_learning_rate"

    def __init__(
        self,
        model: nn.Module,
        task: Task,
        x: Tensor,
        targets: Tensor,
        options: Options,
        augment: Augment,
    ) -> None:
        size = min(PRIOR_BATCH, len(x))
        super().__init__(x, targets, options.prior_epochs, size, options.seed, capture=False)
        self._task, self._class_weights = task, task.weights(targets)
        self._steps_per_epoch = len(x) // size  # a last batch of one would stop batch norm
        self.total_steps = options.prior_epochs * self._steps_per_epoch
        self._model, self._augment = with_dense_gradients(private_copy(model)).to(x.device), augment
        self._model.train()
        for part in self._model.modules():
            if (own := list(part.parameters())) and not any(p.requires_grad for p in own):
                for layer in part.modules():  # what does not learn keeps its statistics too
                    layer.training &= not list(layer.buffers(recurse=False))
        self._parameters = {k: p for k, p in self._model.named_parameters() if p.requires_grad}
        self._rate = options.prior_learning_rate
        self._optimizer = torch.optim.AdamW(self._parameters.values(), self._rate)

    def weights(self) -> dict[str, Tensor]:
        """As they are in evaluation mode, into which some LoRA layers merge their factors."""
        return weights_of(private_copy(self._model))

    def state(self) -> dict[str, Tensor]:
        return weights_of(self._model) | super().state()

    def load_state(self, state: dict[str, Tensor]) -> None:
        self._model.load_state_dict(state, strict=False)
        super().load_state(state)

    def _prepare(self) -> None:
        warm_up = (self.steps_done + 1) / 20
        self._optimizer.param_groups[0]["lr"] = self._rate * min(warm_up, self._left)

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        seed = stream_seed(self._seed, _PRIOR_STREAM, self.steps_done)
        with torch.random.fork_rng([x.device] if x.is_cuda else []):
            # For dropout and `augment`. `torch.manual_seed` would reach devices outside the fork.
            torch.default_generator.manual_seed(seed)
            if x.is_cuda:
                torch.cuda.manual_seed(seed)
            scores = scores_of(self._model, self._augment(x) if self._augment else x)
            return _backward(_average(self._task.prior_losses(scores, y), self._class_weights, y))


class BoundTrainer(Trainer):
    """Minimises a bound over the posterior, which starts at the prior.

    Means and variances are learnt in units of the prior's, so one learning rate suits any layer.
    If the prior has a grid, each layer's prior variance is learnt too, and rounded to it half way.
    If each class is certified, the classes count alike in the risk and in the budget.

    The error has no slope where a class is always missed, so that class may never be learnt. Over
    the first `warm_up` share of the steps, a logistic loss adds a slope that fades away.
    """

    def __init__(
        self,
        module: RandomModule | DrawnOnceAStep,
        task: Task,
        prior: Prior,
        x: Tensor,
        targets: Tensor,
        options: Options,
        capture: bool = False,
        warm_up: float = 0.0,
    ) -> None:
        super().__init__(x, targets, options.epochs, options.batch_size, options.seed, capture)
        self._module, self._task, self._prior, self._options = module, task, prior, options
        self._warm_up = warm_up
        self._centre = prior.centre.to(x.device)
        self._scale = None if prior.log_scale is None else prior.log_scale.exp().to(self._centre)
        self._class_weights, self._examples = task.weights(targets), len(x)
        if task.per_class:  # the harmonic mean of the classes' sizes
            counts = targets.unique(return_counts=True)[1].double()
            self._examples = max(round(1 / float(counts.reciprocal().mean())), 1)
        self._least_budget = seeger_budget(prior.fixed_price, self._examples, options.delta)
        # The risk, the KL and the price of the grid: of the last step, and of each epoch.
        self._latest = torch.zeros(3, dtype=torch.float32, device=x.device)
        self._epochs = torch.zeros(options.epochs, 3, dtype=torch.float32, device=x.device)
        self._parameters = {
            "shift": self._learnable(torch.zeros_like(prior.centre)),
            "log_ratio": self._learnable(torch.zeros_like(prior.centre)),
            "log_variance": self._learnable(2 * torch.tensor(prior.stds).float().log()),
            "lam": self._learnable(torch.zeros((), dtype=torch.float32)),
        }
        self._optimizer = self._adam()

    def step(self) -> Tensor:
        epoch, position = divmod(self.steps_done, self._steps_per_epoch)
        objective = super().step()
        if epoch < len(self._epochs):
            done, row = position * self._batch_size, self._epochs[epoch]
            size = min(self._batch_size, len(self._x) - done)
            row[0], row[1:] = row[0].lerp(self._latest[0], size / (done + size)), self._latest[1:]
        return objective

    def state(self) -> dict[str, Tensor]:
        return super().state() | {"history": self._epochs.to("cpu", copy=True)}

    def load_state(self, state: dict[str, Tensor]) -> None:
        super().load_state(state)
        self._epochs.copy_(state.get("history", self._epochs))

    def history(self) -> Tensor:
        """A row for each epoch begun: its average risk, its last KL, and the bound they suggest."""
        return torch.stack([self._row(epoch) for epoch in range(self._epochs_begun)])

    def status(self) -> str:
        if not self.steps_done or not self._epochs.isfinite().all():
            return self.description
        risk, kl, bound = self._row(self._epochs_begun - 1).tolist()
        return f"risk {risk:.4f}, KL {kl:,.1f}, bound about {bound:.4f}"

    @property
    def _epochs_begun(self) -> int:
        return math.ceil(self.steps_done / self._steps_per_epoch)

    def _row(self, epoch: int) -> Tensor:
        risk, kl, price = self._epochs[epoch].tolist()
        budget = (kl + price) / self._examples + self._least_budget
        bound = kl_inverse(min(max(risk, 0.0), 1.0), budget)
        risk, bound = (from_unit(value, self._task.limits) for value in (risk, bound))
        return torch.tensor([risk, kl, bound], dtype=torch.float64)

    def prior(self) -> Prior:
        """The prior at the points of its grid that are nearest to the learnt variances."""
        if not self._parameters["log_variance"].isfinite().all():
            raise self.diverged()
        return self._prior.nearest(self._parameters["log_variance"])

    def result(self) -> tuple[Prior, Tensor, Tensor]:
        """That prior, and the posterior's means and log standard deviations."""
        prior = self.prior()
        shift, log_ratio = (self._parameters[n].detach().cpu() for n in ("shift", "log_ratio"))
        mean = prior.centre + shift * prior.log_std.exp()
        return prior, mean.float(), (prior.log_std + log_ratio / 2).float()

    def _prepare(self) -> None:
        half, rate = self.total_steps // 2, self._options.learning_rate
        if self._prior.grid and self.steps_done == half:
            self._parameters["log_variance"].detach().copy_(2 * self.prior().layer_log_stds)
        tuning = self._prior.grid and self.steps_done < half
        scale_rate = min(max(20 / self.total_steps, 0.02), 0.2)  # a short run must get as far
        self._set_rates([rate, rate, scale_rate if tuning else 0.0, 0.05])

    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        shift, log_ratio, log_variance, lam = self._parameters.values()
        prior_std, ratio = self._prior.by_weight(torch.exp(log_variance / 2)), log_ratio.exp()
        prior_std = prior_std if self._scale is None else prior_std * self._scale
        mean, std = torch.addcmul(self._centre, prior_std, shift), prior_std * ratio.sqrt()
        scores = self._module.sample(x, mean, std, self._generator)
        if self._task.loss:
            losses = self._task.smooth_losses(scores, y)
        else:
            law = self._module.head_moments
            losses, logistic = _surrogate(self._options.loss, scores, law, y, self._generator)
            if (fading := self._warm_up - (1 - self._left)) > 0:
                losses = losses + _LOGISTIC * fading / self._warm_up * (
                    logistic - logistic.detach()
                )
        risk, grid = _average(losses, self._class_weights, y), self._prior.grid
        kl = (shift.square() + ratio - 1 - log_ratio).sum().clamp(min=0) / 2
        price = relaxed_penalty(log_variance, grid).sum() if grid else torch.zeros_like(kl)
        self._latest.copy_(torch.stack([risk, kl, price]).detach())
        budget = (kl + price) / self._examples + self._least_budget
        objective = self._options.objective
        return _backward(steady_objective(objective, risk, budget, 2 * lam.sigmoid()))

    def _update(self) -> None:
        self._optimizer.step()
        if grid := self._prior.grid:  # below exp(-80), a variance would underflow in float32
            self._parameters["log_variance"].detach().clamp_(-80, math.log(grid.variance(1)))


def _average(losses: Tensor, class_weights: Tensor | None, classes: Tensor) -> Tensor:
    return (losses if class_weights is None else losses.flatten() * class_weights[classes]).mean()


def _backward(objective: Tensor) -> Tensor:
    try:
        objective.backward()
    except RuntimeError as error:
        raise PBToolsError(f"torch cannot differentiate the model: {error}") from error
    return objective.detach()


def _surrogate(
    loss: str, scores: Tensor, law: Moments | None, classes: Tensor, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    """A smooth loss in [0, 1] for each example, and a logistic one. Certificates use neither."""
    true = classes.unsqueeze(1)
    if loss == "error" and law is not None:
        # The chance of an error, given everything but the noise in the true class's score.
        if scores.shape[1] == 1:
            margin = (2 * true - 1) * law.mean / law.std
        else:
            rival = law.sample(generator).scatter(1, true, -math.inf).amax(1, keepdim=True)
            margin = (law.mean.gather(1, true) - rival) / law.std.gather(1, true)
        return torch.erfc(margin / math.sqrt(2)) / 2, functional.softplus(-margin)
    log_probability = as_classes(scores).log_softmax(1).gather(1, true)
    if loss == "error":
        return 1 - log_probability.exp(), -log_probability
    floor = math.log(_LEAST_PROBABILITY)
    return log_probability.clamp(min=floor) / floor, -log_probability
