"""Refusing a user's loss that would be certified as another function than its author means."""

from typing import Any

import torch
from torch import Tensor

from pbtools.core.modules.tasks import Task
from pbtools.errors import PBToolsError


class _ClassIndices(Tensor):
    """Raises if it is compared with text. A plain tensor would answer False without an error."""

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(_require_no_text(other))

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(_require_no_text(other))

    __hash__ = Tensor.__hash__


def _require_no_text(value: Any) -> Any:
    if isinstance(value, str):
        raise PBToolsError(
            f"the loss compares its targets with {value!r}, but it receives class indices from 0; "
            f"pass classes=[...], and compare with the label's index in that list"
        )
    return value


@torch.no_grad()
def require_no_text_comparison(task: Task, scores: Tensor) -> None:
    """Refuse a loss that compares class indices with text labels, given one row of `scores`."""
    assert task.loss
    for index in range(len(task.labels)):
        task.loss.function(scores[None].clone(), torch.tensor([index]).as_subclass(_ClassIndices))


@torch.no_grad()
def require_loss_per_example(task: Task, targets: Tensor) -> None:
    """Refuse a loss whose value on a batch is not made of its values on single examples.

    The certificate is on the mean of the latter, so for a root mean square it would bound the mean
    absolute error. A function that fails on a batch, or reads only its first row, has one meaning.
    """
    assert task.loss
    generator = torch.Generator().manual_seed(0)
    by_value = targets.reshape(len(targets), -1)[:, 0].argsort()
    targets = targets[by_value[torch.linspace(0, len(targets) - 1, 13).long()]]
    scale = 1.0 if task.labels else float(targets.std().nan_to_num()) / 2 + 1e-3
    outputs = scale * torch.randn(len(targets), task.outputs, generator=generator)
    if not task.labels and targets[0].numel() == task.outputs:
        outputs += targets.view_as(outputs)

    def evaluate(outputs: Tensor, targets: Tensor) -> Tensor | None:
        assert task.loss
        try:
            return torch.as_tensor(task.loss.function(outputs.clone(), targets.clone())).double()
        except Exception:  # the function may be written for one example, or for a smaller domain
            return None

    singles = [
        evaluate(row[None], target[None]) for row, target in zip(outputs, targets, strict=True)
    ]
    values = [single.reshape(()) for single in singles if single is not None]
    batch_value = evaluate(outputs, targets)
    if len(values) < len(singles) or batch_value is None:
        return
    each = torch.stack(values)
    # Targets of shape (examples,) broadcast against outputs of shape (examples, 1) by accident.
    for actual in (batch_value, evaluate(outputs, targets[:, None])):
        for expected in (each, each.mean(), each.sum(), each[0]):
            if actual is None or actual.numel() != expected.numel():
                continue
            if actual.flatten().allclose(expected.flatten(), 1e-4, 1e-6, equal_nan=True):
                return
    raise PBToolsError(
        "the loss of a batch is not the mean of the losses of its examples alone, as with a root "
        "mean square, an F1 score, a weighted mean or a random loss, so the certificate would be "
        'for another quantity; return one loss for each example, as reduction="none" does'
    )
