"""Testing `trained_on` against the weights and the examples, before any training.

A refusal can only remove a claim, so these tests may read the certified examples. They find the
usual mistakes, and cannot prove a declaration true.
"""

import math

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from pbtools.bounds import kl_bernoulli
from pbtools.core.modules.copying import compute_batched_scores, private_copy
from pbtools.core.modules.tasks import Task, as_classes, is_wrong
from pbtools.errors import PBToolsError

_SAMPLE_SIZE, _COLUMN_COUNT = 20_000, 256
_NULL_MODEL_COUNT = 32
_NULL_RATIO = 6.0  # Student's t with 32 degrees of freedom exceeds this with probability 1e-6
_FALSE_ALARM_RATE = 1e-6
_MINIMUM_SHIFT = 0.1  # in the frequency of a class, of a large value in a column, or of an error
_REMEDY = (
    "Build the model afresh, and use prior_fraction=0.5 to train it; or declare what its weights "
    'have seen, as "other data" or as a mask of these examples'
)


def require_no_gradients(model: nn.Module) -> None:
    """Refuse a model that is declared untrained, but on which `backward` has run."""
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            raise PBToolsError(
                f'trained_on is "nothing", but parameter {name!r} has a gradient, as it does '
                f"after training. {_REMEDY}"
            )


@torch.no_grad()
def require_chance_fit(model: nn.Module, task: Task, x: Tensor, targets: Tensor) -> None:
    """Refuse untrained weights whose scores follow the `targets` far better than chance allows.

    A random network can correlate strongly with the labels of a simple task. So the baseline is
    the correlation of copies whose weights are shuffled and have random signs.
    """
    rows = _select_rows(torch.arange(len(x)), _SAMPLE_SIZE)
    model, x, targets = private_copy(model), x[rows], targets[rows]
    correlation = _correlate(compute_batched_scores(model, x), targets, task)
    if correlation * math.sqrt(len(rows)) < 5:
        return
    generator, sum_of_squares = torch.Generator().manual_seed(0), 0.0
    for _ in range(_NULL_MODEL_COUNT):
        for parameter in model.parameters():
            if parameter.is_floating_point():
                order = torch.randperm(parameter.numel(), generator=generator)
                signs = 2 * torch.randint(2, parameter.shape, generator=generator) - 1
                parameter.copy_(parameter.flatten()[order].view(parameter.shape) * signs)
        try:
            sum_of_squares += _correlate(compute_batched_scores(model, x), targets, task) ** 2
        except PBToolsError:
            return  # the model needs its weights' signs or order, so there is no baseline
        if sum_of_squares >= _NULL_MODEL_COUNT * (correlation / _NULL_RATIO) ** 2:
            return
    raise PBToolsError(
        f'trained_on is "nothing", but the model already fits the labels: its scores have a rank '
        f"correlation of {correlation:.2f} with them, against "
        f"{math.sqrt(sum_of_squares / _NULL_MODEL_COUNT):.2f} for shuffled weights. {_REMEDY}"
    )


@torch.no_grad()
def require_random_subset(
    model: nn.Module, task: Task, x: Tensor, targets: Tensor, seen: Tensor
) -> None:
    """Refuse positions `seen` that were chosen by content, or that the weights fit the worse."""
    is_seen = torch.zeros(len(x), dtype=torch.bool).index_fill_(0, seen, True)
    if is_seen.all() or not is_seen.any():
        return
    columns = x.flatten(1)[:, :: x[0].numel() // _COLUMN_COUNT + 1]
    events = {"inputs": _compare_with_median(columns)}
    if task.labels:
        events["labels"] = targets[:, None] == targets.unique()
    else:
        events["targets"] = _compare_with_median(targets.reshape(len(x), -1))
    for name, occurs in events.items():
        if _is_shifted(occurs[~is_seen], occurs).any():
            raise PBToolsError(
                f"the examples outside trained_on have other {name} than the sample as a whole, "
                f"as when sorted data is split by position, so a bound on them would not hold for "
                f"its distribution. Train on a random subset; or, to certify the distribution of "
                f'the remaining examples, pass only those, with trained_on="other data"'
            )
    if task.labels:
        parts = [_select_rows(mask.nonzero()[:, 0], 500) for mask in (~is_seen, is_seen)]
        rows = torch.cat(parts)
        errors = is_wrong(compute_batched_scores(private_copy(model), x[rows]), targets[rows])[
            :, None
        ]
        unseen_rate, seen_rate = (e.float().mean() for e in errors.split([*map(len, parts)]))
        if unseen_rate < seen_rate and _is_shifted(errors[: len(parts[0])], errors).any():
            raise PBToolsError(
                f"the model errs on {seen_rate:.3f} of the examples in trained_on, but only on "
                f"{unseen_rate:.3f} of the others; trained_on must select the examples that the "
                f"weights have seen, and not those to certify"
            )


def _select_rows(indices: Tensor, count: int) -> Tensor:
    order = np.random.RandomState(0).permutation(len(indices))[:count]
    return indices[torch.from_numpy(order)]


def _correlate(scores: Tensor, targets: Tensor, task: Task) -> float:
    """Return the absolute mean rank correlation of each score with its own target."""
    scores = scores.double().nan_to_num(0, 0, 0)
    if task.labels:
        scores = as_classes(scores)
        scores = scores - scores.mean(1, keepdim=True)
        targets = targets[:, None] == torch.arange(scores.shape[1])
    targets = targets.reshape(len(scores), -1)
    if targets.shape[1] != scores.shape[1]:  # such as a mean and a variance for one target
        scores, targets = scores[:, :1], targets[:, :1]
    first, second = (
        stats.rankdata(part, axis=0) - (len(part) + 1) / 2 for part in (scores, targets)
    )
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return abs(float(((first * second).sum(0) / np.maximum(norms, 1e-30)).mean()))


def _compare_with_median(columns: Tensor) -> Tensor:
    columns = columns.float()
    median = columns.median(0).values
    return torch.cat([columns > median, columns < median], 1)


def _is_shifted(subset: Tensor, population: Tensor) -> np.ndarray:
    """Test each column's frequency by Chernoff's bound, which holds without replacement too."""
    actual, expected = ((part.sum(0).double() / len(part)).numpy() for part in (subset, population))
    divergence = kl_bernoulli(actual, expected)
    is_significant = len(subset) * divergence > math.log(2 * len(actual) / _FALSE_ALARM_RATE)
    return is_significant & (abs(actual - expected) > _MINIMUM_SHIFT)
