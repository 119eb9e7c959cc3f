"""What a module's outputs mean, and the loss that is certified."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn import functional

from pbtools.core.modules.labels import convert_predictions
from pbtools.errors import PBToolsError


@dataclass(frozen=True)
class Loss:
    """A loss of your own for `learn` to certify, in place of the error rate.

    Args:
        function: Maps the model's outputs, of shape (examples, outputs), and the targets to one
            loss for each example. It is given one example at a time. Targets of a floating type
            are for regression, and come as they are. Classes come as indices from 0, so
            integer labels other than those indices must be declared in `classes`.
        low, high: Limits that the loss never leaves, on any example that may occur. Fix them
            without looking at the examples, and clamp the loss to them.
        surrogate: A function like the first that training minimises in its place. A loss that
            depends only on the predicted class needs none.

    >>> Loss(lambda outputs, y: (outputs[:, 0] - y).square().clamp(max=4), 0, 4).high
    4.0
    """

    function: Callable[[Tensor, Tensor], Any]
    low: float
    high: float
    surrogate: Callable[[Tensor, Tensor], Any] | None = None

    def __post_init__(self) -> None:
        if not callable(self.function) or not callable(self.surrogate or self.function):
            raise PBToolsError("a Loss needs a function of the outputs and the targets")
        try:
            low, high = float(self.low), float(self.high)
        except (TypeError, ValueError):
            low = high = math.nan
        if not -1e15 <= low < high <= 1e15:
            raise PBToolsError(
                f"a Loss needs finite limits with low < high, got {self.low!r} and {self.high!r}"
            )
        object.__setattr__(self, "low", low)
        object.__setattr__(self, "high", high)


@dataclass(frozen=True)
class Task:
    """Classification by the error rate, or either kind of task by a `Loss`.

    Attributes:
        outputs: The number of scores that the model gives.
        labels: The value of y that each class stands for. It is empty for regression.
        names: The user's own labels, if y holds indices into them.
        limits: The range of a user's loss, which is scaled from there to [0, 1].
        loss: That loss. It is None in a run that was loaded without it.
        per_class: Whether each class has a certificate too.
        label_type: The type in which predictions are returned; see `labels.convert_predictions`.
    """

    outputs: int
    labels: Sequence[int]
    names: Sequence[Any] | None = None
    limits: Sequence[float] | None = None
    loss: Loss | None = None
    per_class: bool = False
    label_type: str | None = None

    @classmethod
    def of(
        cls,
        y: Tensor,
        names: Sequence[Any] | None,
        outputs: int,
        loss: Loss | None,
        per_class: bool,
        label_type: str | None = None,
    ) -> Self:
        """The task of a new run, whose model gives this number of outputs."""
        limits, count = [loss.low, loss.high] if loss else None, max(outputs, 2)
        if y.is_floating_point():
            if per_class:
                raise PBToolsError("per_class needs classes, but the targets are real numbers")
            return cls(outputs, [], None, limits, loss)
        present, labels = y.unique().tolist(), list(range(count))
        if names is None and not set(present) <= set(labels):
            labels = [-1, 1] if count == 2 and set(present) <= {-1, 1} else present
        if len(found := labels if names is None else names) != count:
            remedy = "pass classes=[...], with one label for each output"
            if len(found) > count:
                remedy = "give it one output for each; for regression, give float targets"
            raise PBToolsError(
                f"the model's outputs stand for {count} classes, but the data has the "
                f"{len(found)} labels {list(found)!r:.100}; {remedy}"
            )
        return cls(outputs, labels, names, limits, loss, per_class, label_type)

    @classmethod
    def from_record(cls, record: dict[str, Any], loss: Loss | None) -> Self:
        limits, per_class = record.get("loss_range"), record["settings"].get("per_class", False)
        if loss and [loss.low, loss.high] != limits:
            made = f"a loss with the range {limits}" if limits else "the error rate"
            raise PBToolsError(f"the run certifies {made}, and not this loss")
        names, label_type = record.get("label_names"), record.get("label_type")
        return cls(record["outputs"], record["labels"], names, limits, loss, per_class, label_type)

    def fields(self) -> dict[str, Any]:
        return {
            "classes": len(self.labels),
            "labels": self.labels,
            "label_names": self.names,
            "label_type": self.label_type,
            "outputs": self.outputs,
            "loss_range": self.limits,
        }

    @property
    def claims(self) -> int:
        return 1 + len(self.labels) * self.per_class

    def targets(self, y: Tensor) -> Tensor:
        """The index of each example's class; or, for regression, y itself."""
        if not self.labels:
            return y
        known = torch.tensor(self.labels, device=y.device)
        if (strange := y[~torch.isin(y, known)]).numel():
            raise PBToolsError(
                f"the model's outputs stand for the labels {list(self.labels)!r:.100}, "
                f"but the data has the label {int(strange[0])}"
            )
        return torch.searchsorted(known, y.contiguous())

    def answers(self, scores: Tensor) -> Any:
        """Predictions in the user's terms: outputs for regression, and otherwise labels."""
        if not self.labels:
            return scores.squeeze(1)
        indices = as_classes(scores).argmax(1)
        return convert_predictions(indices, self.names or self.labels, self.label_type)

    def losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """The certified loss in [0, 1], for scores of shape (..., examples, outputs).

        Outputs that are not finite get the largest loss.
        """
        if self.limits is None:
            return is_wrong(scores, targets).double()
        low, high = self.limits
        rows, finite = scores.flatten(0, -2), scores.isfinite().all(-1).flatten()
        repeated = torch.cat([targets] * (len(rows) // len(targets)))
        values = self._each(self._function, rows, repeated).double().where(finite, high)
        slack = 1e-6 * max(-low, high)  # a limit such as 0.1 is rounded in float32
        if (outside := values[~((values >= low - slack) & (values <= high + slack))]).numel():
            raise PBToolsError(
                f"the loss gave {float(outside[0]):.6g}, outside its declared range from {low:g} "
                f"to {high:g}; clamp it to that range"
            )
        return ((values - low) / (high - low)).clamp(0, 1).view(scores.shape[:-1])

    def smooth_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """What stands for a user's loss in training, on the same scale."""
        assert self.loss
        if self.loss.surrogate:
            values = self._each(self.loss.surrogate, scores, targets)
        else:
            self.losses(scores.detach(), targets)  # so that a wrong range is named early
            values = self._each(self._function, scores, targets)
        if values.requires_grad:
            return (values.float() - self.loss.low) / (self.loss.high - self.loss.low)
        if self.loss.surrogate or not self.labels:
            raise PBToolsError("the loss has no gradient to train by; give it a smooth surrogate")
        return (as_classes(scores).softmax(1) * self._costs(targets)).sum(1)

    def require_loss_to_see_the_answer(self) -> None:
        """With one output, `argmax` is always 0, and would certify a constant and not the model."""
        costs = self._costs(torch.arange(len(self.labels)))
        if self.outputs == 1 and bool((costs == costs[:, :1]).all()):
            raise PBToolsError(
                "the loss is the same whichever class the model answers; with one output, the "
                "class is (scores[:, 0] > 0).long(), and not scores.argmax(1)"
            )

    def prior_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """What ordinary training minimises, for each example."""
        if self.loss and self.loss.surrogate:
            return self.smooth_losses(scores, targets)
        if self.labels:
            return functional.cross_entropy(as_classes(scores), targets, reduction="none")
        if scores.numel() != targets.numel():
            return self.smooth_losses(scores, targets)
        return functional.huber_loss(scores, targets.view_as(scores), reduction="none").mean(1)

    def weights(self, targets: Tensor) -> Tensor | None:
        """With `per_class`, each class's weight in training, so that all count alike."""
        if not self.per_class:
            return None
        counts = targets.bincount(minlength=len(self.labels))
        return len(targets) / (counts.clamp(min=1) * counts.count_nonzero())

    def baseline(self, targets: Tensor) -> float | None:
        """The loss of the best constant class, or of the mean target, on the scale of `losses`."""
        if self.limits is None:
            return 1 - int(targets.bincount().max()) / len(targets)
        if self.labels:
            return float(self._costs(targets).mean(0).min())
        if targets[0].numel() != self.outputs:
            return None
        mean = targets.mean(0).expand(len(targets), self.outputs)
        return float(self.clipped_losses(mean, targets).mean())

    def _costs(self, targets: Tensor) -> Tensor:
        """The loss of answering each class with certainty, of shape (examples, classes)."""
        sure = torch.eye(len(self.labels), device=targets.device)[:, -self.outputs :]
        sure = 2 * sure - 1 if self.outputs == 1 else sure
        classes = torch.arange(len(sure), device=targets.device)
        table = self.clipped_losses(sure.repeat(len(sure), 1), classes.repeat_interleave(len(sure)))
        return table.view(len(sure), -1).float()[targets]

    def clipped_losses(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Return the user's loss on the scale of `losses`, clamped to its range."""
        assert self.limits
        values, (low, high) = self._each(self._function, scores, targets).double(), self.limits
        return ((values - low) / (high - low)).nan_to_num(1.0).clamp(0, 1)

    @property
    def _function(self) -> Callable:
        if self.loss is None:
            raise PBToolsError("the run certifies your own loss, which is not saved; pass loss=")
        return self.loss.function

    @staticmethod
    def _each(function: Callable, scores: Tensor, targets: Tensor) -> Tensor:
        """The function sees each example alone, and on the CPU, where its own tensors are."""
        device, scores, targets = scores.device, scores.cpu(), targets.cpu()

        def one(row: Tensor, target: Tensor) -> Tensor:
            return torch.as_tensor(function(row[None].clone(), target[None].clone()))

        try:
            try:
                values = torch.vmap(one)(scores, targets)
            except (RuntimeError, TypeError):  # it reads values in Python
                values = torch.stack([one(*pair) for pair in zip(scores, targets, strict=True)])
        except Exception as error:  # whatever the user's code raises
            raise PBToolsError(
                f"the loss fails on outputs of shape {(1, *scores.shape[1:])} and targets of shape "
                f"{(1, *targets.shape[1:])} and type {targets.dtype}: {error!r}"
            ) from error
        if values.numel() != len(scores):
            raise PBToolsError(
                f"the loss must give one number for each example, got shape "
                f"{tuple(values.shape[1:])} for one example; sum or average over the outputs"
            )
        return values.reshape(-1).to(device)


def as_classes(scores: Tensor) -> Tensor:
    """A score for each class. A single score s stands for the pair (0, s)."""
    return torch.cat([torch.zeros_like(scores), scores], -1) if scores.shape[-1] == 1 else scores


def is_wrong(scores: Tensor, classes: Tensor) -> Tensor:
    """Unless the true class alone has the top score, and all are finite, it is an error."""
    scores = as_classes(scores)
    true = scores.gather(-1, classes.expand(scores.shape[:-1]).unsqueeze(-1))
    return ((scores >= true).sum(-1) != 1) | ~scores.isfinite().all(-1)
