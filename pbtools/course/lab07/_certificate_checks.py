"""The checks of the last two stages of lab 07: rounding the prior, and certifying."""

import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab07 import reference
from pbtools.course.lab07.reference import CHUNK, GRID, grid_log_std, grid_position, kl_on_grid

_MARGINS = np.array([1.5, 1e-4, -0.5, 0, np.nan])


@exercise
def round_prior(answer: Answer, rng: Generator) -> None:
    def case(position: float, size: int, log_ratio: float) -> dict[str, Any]:
        log_std, init = grid_log_std(position), rng.normal(size=size)
        vectors = {
            "mean": init + rng.normal(size=size) * math.exp(log_std) / 10,
            "log_std": log_std + log_ratio + rng.normal(size=size) / 20,
            "init": init,
        }
        tensors = {name: torch.from_numpy(vector).float() for name, vector in vectors.items()}
        return tensors | {"prior_log_std": log_std}

    def rounded(*args: Any, pick: Answer) -> tuple[int, float]:
        j = max(pick(grid_position(args[3])), 1)
        return j, kl_on_grid(args[0], args[1], args[2], j)

    def by_kl_alone(*args: Any) -> tuple[int, float]:
        both = (rounded(*args, pick=pick) for pick in (math.floor, math.ceil))
        return min(both, key=lambda pair: pair[1])

    def unrounded(*args: Any) -> tuple[int, float]:
        kl = kl_on_grid(args[0], args[1], args[2], grid_position(args[3]))
        return reference.round_prior(*args)[0], kl

    def with_penalty(*args: Any) -> tuple[int, float]:
        j, kl = reference.round_prior(*args)
        return j, kl + float(GRID.penalty(j))

    def accept(got: Any, wanted: Any) -> bool:
        if (to_array(got[0]) < 1).any():
            raise CheckFailed("Unsound: the grid starts at j = 1, and your j is below it.")
        if close(got, wanted, 2e-5) and not close(got, wanted, 1e-10):
            raise CheckFailed("Your KL has rounding errors. Compute all of it in float64.")
        return close(got, wanted)

    cases = [
        case(int(rng.integers(100, 600)) + 0.2, 2000, -0.2),
        case(int(rng.integers(100, 600)) + 0.8, 2000, 0.2),
        case(rng.uniform(1.6, 1.9), 20, -0.3),
        case(-rng.uniform(20, 50), 2000, 0),
    ]
    mistakes: dict[str, Answer] = {
        "Unsound: your KL is to the prior before rounding, which is not on the grid.": unrounded,
        "Return the KL alone, without the union-bound term.": with_penalty,
        "You take the nearer neighbour. The other can be better.": partial(rounded, pick=round),
        "You always round down. Compare both neighbours.": partial(rounded, pick=math.floor),
        "You always round up. Compare both neighbours.": partial(rounded, pick=math.ceil),
        "Include the union-bound term when you compare the neighbours.": by_kl_alone,
    }
    compare(answer, cases, reference.round_prior, mistakes, accept)


class _Predictor:
    """Random scores, some of them 0 or NaN. Each row of x holds its own number."""

    def __init__(self, rng: Generator, n: int) -> None:
        self._rng, self.x = rng, torch.arange(n, dtype=torch.float32)[:, None]
        self.y = torch.from_numpy(rng.choice([-1.0, 1.0], n)).float()
        self.rows: list[np.ndarray] = []
        self.margins: list[np.ndarray] = []

    def predict(self, x: Tensor) -> Tensor:
        rows = x[:, 0].long()
        margins = self._rng.choice(_MARGINS, len(x), p=[0.8, 0.1, 0.06, 0.02, 0.02])
        self.rows.append(rows.numpy())
        self.margins.append(margins)
        return self.y[rows] * torch.from_numpy(margins).float()


@exercise
def certify(answer: Answer, rng: Generator) -> None:
    for passes, delta, delta_mc in [(3, 0.025, 0.005), (2, 0.05, 0.001)]:
        n, j = int(rng.integers(2100, 2900)), int(rng.integers(50, 500))
        model, kl = _Predictor(rng, n), round(rng.uniform(50, 300), 1)
        got = answer(model.predict, model.x, model.y, kl, j, passes, delta, delta_mc)
        if not close(got, (0.0, 0.0), atol=math.inf) or not model.rows:
            raise CheckFailed("Call `predict`, and return two numbers: the error and the bound.")
        evidence = f"With n = {n} and passes = {passes}, you gave {got!r:.80}"
        if (np.bincount(np.concatenate(model.rows), minlength=n) != passes).any():
            raise CheckFailed("Unsound: each example must be scored `passes` times.", evidence)
        if max(map(len, model.rows)) > CHUNK:
            raise CheckFailed(f"Give `predict` at most {CHUNK} rows at a time.", evidence)
        error = _require_error(got[0], np.concatenate(model.margins), evidence)
        wanted, mistakes = _bounds(error, n, kl, j, passes, delta, delta_mc)
        if not close(got[1], wanted):
            named = (diagnosis for diagnosis, bound in mistakes.items() if close(got[1], bound))
            other = "Your bound is too large." if got[1] > wanted else "Your bound is too small."
            raise CheckFailed(next(named, other), evidence)


def _require_error(got: Any, margins: np.ndarray, evidence: str) -> float:
    error = float(np.mean(~(margins > 0)))
    if close(got, error):
        return error
    for diagnosis, wrong in {
        "Unsound: a score of 0 counts as an error.": margins < 0,
        "Unsound: a score of 0 counts as an error, as one of NaN does.": ~(margins >= 0),
        "Unsound: a score of NaN counts as an error. Any comparison with it is False.": margins
        <= 0,
        "That is the share of correct predictions, not of errors.": margins > 0,
    }.items():
        if close(got, wrong.mean()):
            raise CheckFailed(diagnosis, evidence)
    raise CheckFailed("The error should be the share of mistakes among all predictions.", evidence)


def _bounds(
    error: float, n: int, kl: float, j: int, passes: int, delta: float, delta_mc: float
) -> tuple[Any, dict[str, Any]]:
    """The right bound, and the bound that each usual mistake gives."""
    terms, nats = n * passes, kl + GRID.penalty(j)
    risk = bounds.monte_carlo_bound(error, terms, delta_mc)
    seeger = partial(bounds.seeger_bound, empirical_risk=risk, kl=nats, n=n, delta=delta)
    return seeger(), {
        "Unsound: you treat the measured error as the exact empirical risk.": seeger(
            empirical_risk=error
        ),
        "Unsound: the union-bound term for choosing j is missing.": seeger(kl=kl),
        "Unsound: more passes give more terms, but not more examples.": seeger(n=terms),
        "Valid, but loose: every prediction is a term of the Monte Carlo estimate.": seeger(
            empirical_risk=bounds.monte_carlo_bound(error, n, delta_mc)
        ),
        "δ and δ′ are swapped.": seeger(
            empirical_risk=bounds.monte_carlo_bound(error, terms, delta), delta=delta_mc
        ),
    }
