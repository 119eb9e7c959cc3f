"""The checks of lab 12."""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy.special import erf

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab12 import reference
from pbtools.course.noise_checks import require_given_generator, require_uncorrelated

_ROWS = 3000


def _output(sums: Any, width: int) -> Any:
    return erf(sums / math.sqrt(2 * width))


def _expected(means: Any, weights: Any, output: Any = _output, low: int = -1) -> Any:
    """The mean of `output` over hidden signs with these means; `low` stands in for -1."""
    signs = np.array(list(itertools.product((-1, 1), repeat=len(weights))))
    chances = ((1 + means[:, None] * signs) / 2).prod(axis=2)
    return chances @ output(np.maximum(signs, low) @ weights, len(weights))


_WRONG_MEANS: dict[str, Answer] = {
    "The mean of erf is not erf of the mean: the output neuron gets signs, not their means.": (
        lambda a, w: _output(a @ w, len(w))
    ),
    "Divide by the length of the pattern, which is the root of the width.": partial(
        _expected, output=lambda z, _: _output(z, 1)
    ),
    "The √2 inside erf is missing.": partial(_expected, output=lambda z, k: _output(z, k / 2)),
    "The output neuron's weights are random too: use its erf, not its sign.": partial(
        _expected, output=lambda z, _: np.sign(z)
    ),
    "The hidden outputs are −1 and +1, not 0 and 1.": partial(_expected, low=0),
    "A mean is not a probability: +1 has probability (1 + mean)/2.": (
        lambda a, w: _expected(2 * a.clip(0) - 1, w)
    ),
    "The probabilities of +1 and −1 are swapped.": lambda a, w: _expected(-a, w),
}


@exercise
def erf_neurons(answer: Answer, rng: Generator) -> None:
    def means(weights: Any, x: Any, power: int = 1, axis: Any = 1) -> Any:
        return _output(x @ weights.T / np.linalg.norm(x, axis=axis, keepdims=True) ** power, 1)

    cases = [
        {"weights": rng.normal(size=(k, d)).round(2), "x": rng.normal(0, 2, (n, d)).round(2)}
        for k, d, n in [(1, 2, 3), (3, 3, 3), (4, 7, 20)]
    ]
    mistakes: dict[str, Answer] = {
        "The √2 inside erf is missing.": lambda w, x: means(w * 2**0.5, x),
        "The noise in w·x grows with the length of x. Divide by it.": partial(means, power=0),
        "Divide by the standard deviation of w·x, not by its variance.": partial(means, power=2),
        "Each row of x has its own length.": partial(means, axis=None),
        "That is the probability of +1. Return the mean of the sign.": (
            lambda w, x: (1 + means(w, x)) / 2
        ),
        "Do not normalise the weights: a longer mean makes the sign less random.": (
            lambda w, x: means(w / np.linalg.norm(w, axis=1, keepdims=True), x)
        ),
        "Return one row for each example.": lambda w, x: means(w, x).T,
    }
    compare(answer, cases, means, mistakes)


@exercise
def exact_output(answer: Answer, rng: Generator) -> None:
    cases = [
        {"means": rng.uniform(-1, 1, (n, k)).round(2), "weights": rng.normal(0, 2, k).round(3)}
        for n, k in [(2, 2), (3, 3), (5, 1), (4, 7)]
    ]
    cases[-1]["means"][0, :2] = 1, -1
    compare(answer, cases, _expected, _WRONG_MEANS)


@exercise
def sampled_output(answer: Answer, rng: Generator) -> None:
    # Unequal weights and means of both signs, so that each mistake has a mean of its own.
    weights = (np.array([2.3, -1.2, 0.7, 1.6, -0.4]) * rng.uniform(0.95, 1.05, 5)).round(2)
    rows = np.array([[0.7, -0.5, 0.2, 0.4, 0.1], [-0.3, 0.6, 0.5, 0.8, -0.7], [-0.8, 0, 0, 0, 0.5]])
    evidence = f"weights={weights}, and each of these rows of means {_ROWS} times:\n{rows}"

    def run(draws: int) -> Any:
        got = answer(np.tile(rows, (_ROWS, 1)), weights.copy(), draws, rng)
        try:
            values = to_array(got)
        except (TypeError, ValueError):
            raise CheckFailed("Return an array of real numbers.", evidence) from None
        if values.shape != (len(rows) * _ROWS,) or not np.isfinite(values).all():
            raise CheckFailed("Return one finite number for each row of means.", evidence)
        return values.reshape(_ROWS, len(rows))

    once, again, many = run(1), run(1), run(8)
    repeats, flat = np.array_equal(once, again), np.ptp(once, axis=0).max() < 1e-9
    if flat and repeats and np.array_equal(once, many):
        raise CheckFailed("Nothing is random here. Draw the hidden signs with `rng`.", evidence)
    if flat:
        raise CheckFailed("The examples share their noise. Each needs its own draws.", evidence)
    if repeats:
        raise CheckFailed("Two calls gave the same draws. Use `rng`, and set no seed.", evidence)

    def centred_on(target: Any) -> bool:
        return bool((abs(many.mean(axis=0) - target) <= 6 * many.std(axis=0) / _ROWS**0.5).all())

    wanted = _expected(rows, weights)
    if not centred_on(wanted):
        mistakes = _WRONG_MEANS | {
            "Average over the draws; do not add them.": lambda a, w: 8 * _expected(a, w)
        }
        known = (name for name, mean in mistakes.items() if centred_on(mean(rows, weights)))
        biased = "The estimate is biased. Is every sign drawn on its own, with the right mean?"
        raise CheckFailed(next(known, biased), evidence)
    variance = _expected(rows, weights, lambda z, k: _output(z, k) ** 2) - wanted**2
    if (once.var(axis=0) > 1.3 * variance).any():
        raise CheckFailed("Too noisy: do not draw the output neuron, but use its erf.", evidence)
    if (many.var(axis=0) > 1.3 * variance / 8).any():
        raise CheckFailed("More draws should mean less noise. Average independent ones.", evidence)
    require_uncorrelated((once - wanted).ravel(), evidence)
    require_given_generator(
        lambda given: answer(np.tile(rows, (20, 1)), weights.copy(), 2, given), rng
    )


@exercise
def unrolled_kl(answer: Answer, rng: Generator) -> None:
    def kl(copies: Callable[[list[int], int], int], weights: Any, prior: Any) -> float:
        widths = [len(layer) for layer in weights]
        squares = [np.sum((w - p) ** 2) for w, p in zip(weights, prior, strict=True)]
        return sum(copies(widths, i) * square for i, square in enumerate(squares)) / 2

    def draw(widths: tuple[int, ...]) -> list[Any]:
        return [rng.normal(size=(b, a)).round(1) for a, b in itertools.pairwise(widths)]

    right = partial(kl, lambda widths, i: math.prod(widths[i + 1 :]))
    cases = [
        {"weights": draw(widths), "prior": draw(widths)}
        for widths in [(2, 2, 3, 1), (3, 4, 1), (3, 1), (4, 2, 5, 3, 1)]
    ]
    mistakes: dict[str, Answer] = {
        "Unsound: each layer is counted once, and the tree holds many copies.": partial(
            kl, lambda *_: 1
        ),
        "Unsound: every later layer multiplies the copies, not only the next one.": partial(
            kl, lambda widths, i: math.prod(widths[i + 1 : i + 2])
        ),
        "A layer's own width does not count: its matrix already holds all its neurons.": partial(
            kl, lambda widths, i: math.prod(widths[i:])
        ),
        "The layers nearest the input have the most copies.": partial(
            kl, lambda widths, i: math.prod(widths[:i])
        ),
        "The factor ½ is missing.": lambda w, p: 2 * right(w, p),
        "The prior is not centred on zero.": lambda w, p: right(w, [0 * layer for layer in p]),
    }
    compare(answer, cases, right, mistakes)


@exercise
def loss_gradient(answer: Answer, rng: Generator) -> None:
    right, erf_factor = reference.loss_gradient, math.sqrt(math.pi) / 2
    cases: list[dict[str, Any]] = [
        {
            "first": rng.normal(size=(k, d)).round(2),
            "last": rng.normal(0, 1.5, k).round(3),
            "x": rng.normal(0, 2, (n, d)).round(3),
            "y": np.resize([1.0, -1.0], n),
        }
        for n, k, d in [(3, 2, 4), (7, 1, 3), (12, 5, 6)]
    ]
    cases[-1]["first"][0] = 50 * cases[-1]["x"][0]  # a hidden mean of exactly 1

    def scaled(*case: Any, first: float, last: float = 1) -> tuple[Any, ...]:
        loss, by_first, by_last = right(*case)
        return loss, first * by_first, last * by_last

    def summed(*case: Any) -> tuple[Any, ...]:
        return scaled(*case, first=len(case[-1]), last=len(case[-1]))

    def erf_slope(u: Any) -> Any:
        return np.exp(-(u**2)) / erf_factor

    def scaled_length(length: Any) -> Any:
        return math.sqrt(2) * length

    def chained(
        first: Any, last: Any, x: Any, y: Any, slope: Answer, divisor: Answer = scaled_length
    ) -> tuple[Any, ...]:
        """With `slope` for the hidden erf', and `divisor(‖x‖)` for √2‖x‖, in the chain rule."""
        lengths = np.linalg.norm(x, axis=1, keepdims=True)
        sums, neurons = x @ first.T / scaled_length(lengths), np.eye(len(last), dtype=bool)
        plus, minus = (
            np.array([reference.exact_output(np.where(i, sign, erf(sums)), last) for i in neurons])
            for sign in (1, -1)
        )
        by_sums = -y / (2 * len(y)) * (plus - minus) / 2 * slope(sums.T)
        loss, _, by_last = right(first, last, x, y)
        return loss, by_sums @ (x / divisor(lengths)), by_last

    def without_width(first: Any, last: Any, x: Any, y: Any) -> tuple[Any, ...]:
        return scaled(first, last, x, y, first=1, last=math.sqrt(2 * len(last)))

    mistakes: dict[str, Answer] = {
        "Both gradients have the wrong sign: the loss falls when y F(x) rises.": partial(
            scaled, first=-1, last=-1
        ),
        "Both gradients are twice too large: the linear loss has a factor ½.": partial(
            scaled, first=2, last=2
        ),
        "Average the gradients over the batch; do not add them.": summed,
        "The factor ½ is missing from the derivative by a hidden mean.": partial(scaled, first=2),
        "The derivative of erf has the factor 2/√π.": partial(
            scaled, first=erf_factor, last=erf_factor
        ),
        "The gradient by `first` needs the √2 from inside the hidden neuron's erf.": partial(
            scaled, first=math.sqrt(2)
        ),
        "The gradient by `first` needs each input divided by its length.": partial(
            chained, slope=erf_slope, divisor=lambda _: math.sqrt(2)
        ),
        "The gradient by `first` needs each input divided by √2 times its length.": partial(
            chained, slope=erf_slope, divisor=np.ones_like
        ),
        "The gradient by `first` is missing the derivative of the hidden neuron's erf.": partial(
            chained, slope=np.ones_like
        ),
        "Take the derivative of a hidden neuron's erf at u, and not at its mean a.": partial(
            chained, slope=lambda u: erf_slope(erf(u))
        ),
        "The gradient by `last` needs the √(2k) from inside the output's erf.": without_width,
    }
    compare(answer, cases, right, mistakes, partial(close, rtol=1e-5, atol=1e-7))


@exercise
def certify_sampled(answer: Answer, rng: Generator) -> None:
    def certify(
        losses: Any, kl: float, delta: float, delta_mc: float, choices: int, **slip: Any
    ) -> tuple[float, float]:
        terms, n = slip.get("terms", np.size)(losses), slip.get("n", len)(losses)
        level = delta_mc / choices ** slip.get("inner", 1) * slip.get("sides", 1)
        upper = bounds.kl_inverse(losses.mean(), math.log(2 / level) / terms)
        bound = bounds.seeger_bound(upper, kl, n, delta / choices ** slip.get("outer", 1))
        return bound, min(slip.get("factor", 2) * bound, slip.get("cap", 1))

    cases = [
        {
            "losses": rng.uniform(0, top, (n, draws)).round(2),
            "kl": round(rng.uniform(3, 12), 1),
            "delta": 0.04,
            "delta_mc": 0.01,
            "choices": choices,
        }
        for n, draws, top, choices in [(900, 3, 0.2, 6), (400, 10, 0.3, 50), (60, 2, 1, 1)]
    ]
    slips: dict[str, dict[str, Any]] = {
        "Unsound: the estimate is used as if it were exact.": {"terms": lambda _: math.inf},
        "Too cautious: every entry of the table is an independent term.": {"terms": len},
        "Unsound: more draws are not more examples. Seeger's bound counts rows.": {"n": np.size},
        "Unsound: the union bound over the candidates is missing.": {"inner": 0, "outer": 0},
        "Unsound: each candidate has its own estimate, so δ′ is divided by K too.": {"inner": 0},
        "Unsound: each candidate has its own prior, so δ is divided by K too.": {"outer": 0},
        "The theorem's Monte Carlo budget has a 2 inside the logarithm.": {"sides": 2},
        "Unsound: the sign's error rate can be twice the linear loss.": {"factor": 1},
        "Cap the bound on the error rate at 1.": {"cap": 2},
    }
    compare(answer, cases, certify, {k: partial(certify, **slip) for k, slip in slips.items()})
