"""Establishing that a reopened or resumed run is given the module and the loss that made it.

The evidence is used in this order:

1. The fingerprint of the traced graph, which covers every input.
2. The scores and losses on all the examples, if there is no graph or the libraries have changed.
3. The scores on probe inputs, if there is neither a graph nor any example. The certificate of
   the reopened run then says so.
"""

from pathlib import Path
from typing import NoReturn

import numpy as np
import torch
from torch import Tensor

from pbtools.core.modules.copying import differing_rows
from pbtools.core.modules.fingerprint import Match, Tensors, compare_fingerprints
from pbtools.core.modules.tasks import Task
from pbtools.errors import PBToolsError

EXAMPLE_SUMMARY = "fingerprint.examples"
LOSS_PROBES = "probe.losses"

_ROUNDING_TOLERANCE = 1e-4
_LOSS_PROBE_COUNT = 512
_PROJECTION_STREAM, _LOSS_STREAM = 9, 10
_CHANGES = {
    "model": "a changed forward method or attribute, or a tensor outside register_buffer",
    "loss": "a changed function or constant, such as a cost",
    "model or loss": "a changed forward method, attribute, function or constant",
    "surrogate": "a changed function or constant",
}


class IdentityError(PBToolsError):
    """The module or the loss is not the one that made the run."""


def raise_mismatch(part: str, run_directory: Path, evidence: str) -> NoReturn:
    raise IdentityError(
        f"this {part} computes something else than the one that made the run in {run_directory}: "
        f"{evidence}. Look for {_CHANGES[part]}; or train again in another folder"
    )


def require_same_graph(stored: Tensors, current: Tensors, part: str, run_directory: Path) -> Match:
    """Raise an `IdentityError` if the graph of `part` has changed. Otherwise return the match."""
    match = compare_fingerprints(stored, current, part)
    if match is Match.DIFFERENT:
        raise_mismatch(part, run_directory, "its traced graph differs")
    return match


def require_similar_probes(stored: Tensors, current: Tensors, run_directory: Path) -> None:
    """Compare `probe.output` and `probe.constants`, with a tolerance that suits any precision."""
    if count := differing_rows(stored["probe.output"], current["probe.output"], 1e-2):
        raise_mismatch("model", run_directory, f"its scores differ on {count} of 8 probe inputs")
    empty = torch.zeros(0, 2)
    totals = current.get("probe.constants", empty)[:, 0]
    for total, norm in stored.get("probe.constants", empty):
        if not ((totals - total).abs() <= _ROUNDING_TOLERANCE * norm).any():
            raise_mismatch("model", run_directory, "it reads a tensor with other values")


def require_same_rows(
    part: str, expected: Tensor, actual: Tensor, description: str, run_directory: Path
) -> None:
    """Compare matrices row by row, so that a row with large values hides no change in another."""
    magnitudes = expected.where(expected > -1e4, 0).nan_to_num(0, 0, 0).abs().amax(1, keepdim=True)
    tolerance = _ROUNDING_TOLERANCE * (magnitudes + magnitudes.median() / 10)
    equal = ((actual - expected).abs() <= tolerance) | actual.isclose(expected, equal_nan=True)
    # On another processor, a near tie in a discontinuous function may fall the other way.
    if (count := int((~equal.all(1)).sum())) > len(expected) // 5000:
        evidence = f"its values differ on {count:,} of {len(expected):,} {description}"
        raise_mismatch(part, run_directory, evidence)


def summarize_examples(scores: Tensor, targets: Tensor, task: Task) -> Tensor:
    """Return a row for each example: two positive combinations of its scores, and its loss."""
    rng = np.random.RandomState([0, _PROJECTION_STREAM])
    weights = torch.from_numpy(rng.uniform(0.5, 1.5, scores.shape[1]))
    values = scores.double().where(scores > -1e4, 0)  # a large negative score masks a class
    columns = [values @ weights, values.abs() @ weights]
    return torch.stack([*columns, task.losses(scores, targets)], 1).float()


def require_same_examples(expected: Tensor, actual: Tensor, run_directory: Path) -> None:
    """Compare two results of `summarize_examples`."""
    require_same_rows("model", expected[:, :2], actual[:, :2], "examples", run_directory)
    require_same_rows("model or loss", expected[:, 2:], actual[:, 2:], "examples", run_directory)


def compute_loss_probes(task: Task, target_shape: torch.Size) -> Tensor:
    """Return the user's loss on fixed random outputs and targets of several magnitudes."""
    rng, count = np.random.RandomState([0, _LOSS_STREAM]), _LOSS_PROBE_COUNT
    scales = 10 ** rng.uniform(-1.5, 1.5, (count, 1))
    outputs = torch.from_numpy(scales * rng.standard_normal((count, task.outputs))).float()
    if task.labels:
        targets = torch.from_numpy(rng.randint(len(task.labels), size=count)).long()
    else:
        values = scales * rng.standard_normal((count, target_shape.numel()))
        targets = torch.from_numpy(values).float().view(count, *target_shape)
    losses = torch.full((count, 1), torch.nan, dtype=torch.float32)
    for index in range(count):
        try:
            losses[index] = task.clipped_losses(outputs[index, None], targets[index, None])
        except PBToolsError:
            continue  # a random target need not be in the domain of the loss
    return losses
