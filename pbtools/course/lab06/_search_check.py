"""The check of `search_and_certify`.

The answer gets a `scores` that recognises each candidate posterior and replays prepared margins.
So the right result is known exactly, in whatever order and batches the answer measures.
"""

import copy
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, close, to_array
from pbtools.course.lab06 import reference
from pbtools.course.lab06.ingredients import Task
from pbtools.course.lab06.reference import GRID

_nearly = partial(close, rtol=1e-5, atol=1e-7)  # an answer may compute in float32


class _Replay:
    """`margins[a, b, k, i]` is example i's margin under candidate (a, b) after k earlier uses."""

    def __init__(
        self, task: Task, indices: Sequence[int], fractions: Sequence[float], margins: np.ndarray
    ) -> None:
        self._task, self._margins = task, margins
        self._means = [task.w0 + t * (task.w_sgd - task.w0) for t in fractions]
        self._log_stds = [math.log(GRID.variance(j)) / 2 for j in indices]
        self.uses = np.zeros_like(margins[:, :, 0], dtype=int)

    def __call__(self, layers: Sequence[int], mean: Tensor, log_std: Tensor, x: Tensor) -> Tensor:
        a, b = self._candidate(mean, log_std)
        rows = x[:, 0].long().numpy()
        margins = self._margins[a, b, self.uses[a, b, rows].clip(max=1), rows]
        np.add.at(self.uses[a, b], rows, 1)
        return self._task.y[rows] * torch.from_numpy(margins).float()

    def _candidate(self, mean: Any, log_std: Any) -> tuple[int, int]:
        for name, given in {"mean": mean, "log_std": log_std}.items():
            form = getattr(given, "dtype", type(given).__name__), tuple(getattr(given, "shape", ()))
            if form != (torch.float32, self._task.w0.shape):
                raise CheckFailed(
                    "Give `scores` its mean and log_std as float32 tensors of the shape of w0.",
                    f"{name} was {form[0]} with shape {form[1]}",
                )
        rows = [a for a, value in enumerate(self._log_stds) if _nearly(log_std, 0 * mean + value)]
        columns = [b for b, value in enumerate(self._means) if close(mean, value, 0, 1e-5)]
        if not columns:
            raise CheckFailed(
                "That mean is no candidate's. It starts at w0, and goes a fraction t of the way "
                "to w_sgd.",
                f"w0={_show(self._task.w0)} and w_sgd={_show(self._task.w_sgd)}; you gave "
                f"`scores` mean={_show(mean)}",
            )
        if not rows:
            raise CheckFailed(
                "That log_std is no candidate's. The grid's formula gives a variance, and log_std "
                "is the logarithm of a standard deviation.",
                f"you gave `scores` log_std={_show(log_std)}",
            )
        return rows[0], columns[0]


def _show(values: Any) -> str:
    return str(to_array(values).round(4).tolist())


def run(answer: Answer, rng: Generator, rows: int, columns: int) -> None:
    n, probe = int(rng.integers(500, 700)), int(rng.integers(80, 120))
    delta, delta_mc = round(rng.uniform(0.03, 0.08), 3), round(rng.uniform(0.002, 0.01), 3)
    indices = [int(rng.integers(20, 60)), int(rng.integers(90, 150)), 480][-rows:]
    fractions = [0.2, 0.5, 0.7, 1.0][-columns:]
    w0 = torch.from_numpy(rng.uniform(0.5, 1, 3).round(2)).float()
    x = torch.arange(float(n))[:, None].repeat(1, 2)
    y = torch.from_numpy(rng.choice([-1.0, 1.0], n)).float()
    task = Task((2, 1), x, y, w0, w0 + torch.tensor([0.6, -0.5, 0.4]))

    # The last candidate has the least error but a very large KL, and the first has the least KL.
    best = (int(rng.integers(rows - 1)), int(rng.integers(1, columns - 1)))
    errors = rng.uniform(0.4, 0.5, (rows, columns))
    errors[best], errors[-1, -1] = 0.1, 0
    margins = np.ones((rows, columns, 2, n))
    for index, error_rate in np.ndenumerate(errors):
        margins[index][0, : round(error_rate * probe)] = -1
    margins[:, :, 1] = margins[:, :, 0, :] * rng.choice([-1, 1], n, p=[0.2, 0.8])
    margins[..., probe:] = rng.choice([-1, 1], n - probe, p=[0.2, 0.8])
    margins[..., probe - 3 : probe + 3] = 0

    def call(function: Answer) -> tuple[Any, np.ndarray]:
        scores = _Replay(task, indices, fractions, margins)
        own = copy.deepcopy(task)
        result = function(own, indices[:], fractions[:], probe, scores, delta, delta_mc)
        if not (own.w0.equal(task.w0) and own.w_sgd.equal(task.w_sgd)):
            raise CheckFailed("You changed the tensors of the task; make new ones.")
        return result, scores.uses

    (got, uses), (wanted, wanted_uses) = call(answer), call(reference.search_and_certify)
    evidence = f"n={n}, {indices=}, {fractions=}, {probe=}, {delta=}, {delta_mc=}"
    if not close(got, wanted, 0, math.inf):
        raise CheckFailed(
            "Return the table, with a row for each index and a column for each fraction, and then "
            "the certificate, as one number.",
            evidence,
        )
    variances = np.asarray(GRID.variance(indices))[:, None]
    kl = float((task.w_sgd - w0).square().sum()) * np.square(fractions) / (2 * variances)
    penalty = np.asarray(GRID.penalty(indices))[:, None]
    unusual = (uses != (np.arange(n) < probe)).any(axis=2)
    if not uses[..., :probe].all() or unusual.sum() > 1:
        raise CheckFailed(
            "Score each candidate once on the first `probe` examples. Only the best one is "
            "scored again.",
            evidence,
        )

    if not _nearly(got[0], wanted[0]):
        error = (margins[:, :, 0, :probe] <= 0).mean(axis=2)
        seeger = partial(bounds.seeger_bound, delta=delta)
        tables = {
            "Unsound: a score of exactly 0 must count as an error.": (
                seeger(error - 3 / probe, kl + penalty, n)
            ),
            "Unsound: the union-bound term of j is missing.": seeger(error, kl, n),
            "The rough bound uses n, the size of the whole sample, and not `probe`.": (
                seeger(error, kl + penalty, probe)
            ),
            "The factor ½ is missing from the KL.": seeger(error, 2 * kl + penalty, n),
            "The KL grows with the square of the fraction t.": (
                seeger(error, kl / fractions + penalty, n)
            ),
            "The KL must use the candidate's own mean, and not w_sgd.": (
                seeger(error, kl[:, -1:] + penalty, n)
            ),
        }
        known = (diagnosis for diagnosis, table in tables.items() if _nearly(got[0], table))
        unknown = "The table is wrong. Check the error and the nats of one candidate by hand."
        raise CheckFailed(next(known, unknown), f"{evidence} gave the table {_show(got[0])}")

    evidence += f" gave the certificate {float(got[1]):.6g}"
    if not unusual.any():
        raise CheckFailed(
            "Unsound: the smallest of several estimates is biased downwards. Measure the best "
            "candidate again, with new noise.",
            evidence,
        )
    if not unusual[best]:
        raise CheckFailed("Certify the candidate with the smallest entry in the table.", evidence)
    if (uses != wanted_uses).any():
        raise CheckFailed("For the certificate, make one new pass over all n examples.", evidence)
    if _nearly(got[1], wanted[1]):
        return
    final = np.r_[margins[best][1, :probe], margins[best][0, probe:]]
    error, nats = np.mean(final <= 0), (kl + penalty)[best]
    bound = partial(bounds.certificate_bound, n=n, delta=delta, mc_terms=n, delta_mc=delta_mc)
    certificates = {
        "Unsound: you treat the measured error as the exact empirical risk.": (
            bounds.seeger_bound(error, nats, n, delta)
        ),
        "Unsound: a score of exactly 0 must count as an error.": bound(np.mean(final < 0), nats),
        "Unsound: the certificate needs the union-bound term too.": bound(error, kl[best]),
        "The certificate has the KL and the union-bound term of the last candidate.": (
            bound(error, (kl + penalty)[-1, -1])
        ),
        "Valid, but loose: the new pass has n terms.": bound(error, nats, mc_terms=probe),
        "δ and δ′ are swapped.": bound(error, nats, delta=delta_mc, delta_mc=delta),
    }
    known = (diagnosis for diagnosis, value in certificates.items() if _nearly(got[1], value))
    unknown = "The table is right, but the certificate is not. Use the new error, and do not round."
    raise CheckFailed(next(known, unknown), evidence)
