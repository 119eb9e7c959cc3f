"""The checks of lab 14."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from scipy import stats
from torch.distributions import Normal, kl_divergence

from pbtools.course import noise_checks
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab14 import experiments, reference
from pbtools.learners.generative import wasserstein


@exercise
def line_distance(answer: Answer, rng: Generator) -> None:
    cases = [{"a": np.array([0.9, 0.1, 0.2]), "b": np.array([0.3, 0.6, 0.25])}]
    cases += [{"a": rng.random(n).round(2), "b": rng.beta(5, 5, n).round(2)} for n in (6, 50)]
    mistakes: dict[str, Answer] = {
        "You match the points in the order given, which need not be the best matching.": (
            lambda a, b: np.abs(a - b).mean()
        ),
        "Moves to the left and to the right must not cancel.": lambda a, b: abs(np.mean(a - b)),
        "Each point has mass 1/n: average the moves.": lambda a, b: len(a) * wasserstein(a, b),
        "Average the lengths of the moves, not their squares.": (
            lambda a, b: np.mean((np.sort(a) - np.sort(b)) ** 2)
        ),
        "Each point is used once; it cannot just take its nearest neighbour.": (
            lambda a, b: np.abs(a[:, None] - b).min(axis=1).mean()
        ),
    }
    compare(answer, cases, wasserstein, mistakes)


@exercise
def paid_gap(answer: Answer, rng: Generator) -> None:
    def gap(
        kl: float,
        n: int,
        delta: float,
        diameter: float,
        lams: Any,
        union_term: Any = math.log,
        power: int = 2,
    ) -> float:
        nats = kl + union_term(len(lams)) - math.log(delta)
        return np.min(nats / lams + lams * diameter**power / (8 * n))

    cases = [
        {
            "kl": round(rng.uniform(5, 40), 1),
            "n": n,
            "delta": delta,
            "diameter": diameter,
            "lams": 10.0 * 3 ** np.arange(size),
        }
        for n, delta, diameter, size in [(100, 0.05, 1, 4), (900, 0.1, 3, 6), (5000, 0.01, 0.5, 8)]
    ]
    mistakes: dict[str, Answer] = {
        "Unsound: choosing λ from the grid needs a union bound.": partial(
            gap, union_term=lambda _: 0
        ),
        "Unsound: each λ should get a smaller δ, not a larger one.": partial(
            gap, union_term=lambda size: -math.log(size)
        ),
        "The diameter is missing: it need not be 1.": partial(gap, power=0),
        "The diameter is squared.": partial(gap, power=1),
        "Unsound: λ must come from the grid. The best real λ depends on the data.": (
            lambda kl, n, delta, size, lams: (
                size * ((kl + np.log(len(lams) / delta)) / 2 / n) ** 0.5
            )
        ),
    }
    compare(answer, cases, reference.paid_gap, mistakes)


@exercise
def generator_objective(answer: Answer, rng: Generator) -> None:
    def case(draws: int, d: int, n: int, delta: float) -> dict[str, Any]:
        mean = np.linspace(1.3, -0.3, d) + rng.normal(0, 0.05, d)  # unsorted, and beyond both ends
        return {
            "posterior": Normal(torch.tensor(mean), torch.tensor(rng.uniform(0.05, 0.2, d))),
            "prior": Normal(torch.linspace(0, 1, d, dtype=torch.float64), 0.3),
            "real": torch.tensor(rng.beta(2, 3, n)),
            "noise": torch.tensor(rng.standard_normal((draws, d))),
            "z": torch.tensor(rng.random((draws, n))),
            "delta": delta,
        }

    def gradient(function: Answer, posterior: Normal, *rest: Any) -> Any:
        leaves = [part.clone().requires_grad_() for part in (posterior.loc, posterior.scale)]
        value = function(Normal(leaves[0], leaves[1]), *copy.deepcopy(rest))
        if not getattr(value, "requires_grad", False):
            raise CheckFailed("The result has no gradient. Stay in torch: no `float`, no NumPy.")
        return torch.autograd.grad(value, leaves, materialize_grads=True)

    slips: dict[str, dict[str, Any]] = {
        "Scale the noise by the standard deviation, not the variance.": {"power": 2},
        "The weights do not use `noise`.": {"power": math.inf},
        "Clip the weights to [0, 1].": {"clip": np.positive},
        "Sort the weights of each generator.": {"sort_weights": np.positive},
        "Each generator has its own row of `z`.": {"inputs": lambda z: z[[0] * len(z)]},
        "Sort each row of generated points before you match them.": {"sort_fakes": np.positive},
        "The real points arrive unsorted. Sort them too.": {"sort_real": np.positive},
        "Add the KL of the weights; do not average it.": {"total": torch.mean},
        "The KL is from the posterior to the prior, in that order.": {"order": reversed},
        "The gap is missing.": {"gap": 0},
    }
    mistakes = {diagnosis: partial(_objective, **slip) for diagnosis, slip in slips.items()}
    cases = [case(2, 5, 10, 0.05), case(3, 8, 40, 0.01), case(6, 6, 6, 0.1)]
    compare(answer, cases, reference.generator_objective, mistakes)
    got, wanted = (gradient(f, *cases[1].values()) for f in (answer, reference.generator_objective))
    if not close(got, wanted):
        raise CheckFailed("The value is right, but not its gradient. Is a part of it detached?")


def _objective(
    posterior: Normal, prior: Normal, real: Any, noise: Any, z: Any, delta: float, **slips: Any
) -> float:
    """The objective in NumPy, with the mistakes that `slips` names."""
    weights = (posterior.loc + posterior.scale ** slips.get("power", 1) * noise).numpy()
    heights = slips.get("sort_weights", np.sort)(slips.get("clip", lambda w: w.clip(0, 1))(weights))
    knots = np.linspace(0, 1, heights.shape[1])
    inputs = slips.get("inputs", np.positive)(z.numpy())
    fakes = [np.interp(row, knots, line) for row, line in zip(inputs, heights, strict=True)]
    moves = slips.get("sort_fakes", np.sort)(fakes) - slips.get("sort_real", np.sort)(real.numpy())
    kl = slips.get("total", torch.sum)(kl_divergence(*slips.get("order", list)((posterior, prior))))
    gap = math.sqrt((kl - math.log(delta)) / (2 * len(real)))
    return np.abs(moves).mean() + slips.get("gap", gap)


def _check_weight_noise(answer: Answer, rng: Generator) -> None:
    """With real points at 0 and weights (0, w), a distance is w/2, up to 1.3% of noise from z."""
    mean, std = np.array([0.0, 0.5]), np.array([1e-12, 0.1])
    distances = to_array(answer(np.zeros(2000), mean.copy(), std.copy(), 700, rng))
    evidence = f"with 2000 real points at 0, mean={mean}, std={std} and m=700"
    noise_checks.require_uncorrelated(distances, evidence)
    noise_checks.require_standard_normal((2 * distances - mean[1]) / std[1], evidence)


def _check_constant_generator(answer: Answer, rng: Generator) -> None:
    """If every generated point is 0.5, each distance is known exactly."""
    real = np.array([0.0, 0.5, 0.4, 0.5, 0.9])
    distances = answer(real.copy(), np.full(3, 0.5), np.full(3, 1e-12), 2, rng)
    if not close(distances, np.full(2, np.abs(real - 0.5).mean())):
        raise CheckFailed(
            "A term is the exact distance between all the real points and the generated ones.",
            f"real={real}, with every weight at 0.5, gave {distances}",
        )


@exercise
def sampled_distances(answer: Answer, rng: Generator) -> None:
    m, real = 250, rng.beta(2, 4, 300)
    mean = np.quantile(real, [0.02, 0.5, 0.98]).round(2)

    def correct(std: Any, mean: Any = mean) -> Any:
        return reference.sampled_distances(real, mean, std, m, rng)

    def alike(a: Any, b: Any) -> bool:
        return bool(stats.ks_2samp(a, b, method="asymp").pvalue > 1e-8)

    def run(std: Any, mean: Any = mean) -> tuple[Any, str]:
        got = answer(real.copy(), mean.copy(), std.copy(), m, rng)
        evidence = f"{len(real)} real points, mean={mean}, std={std}, m={m}"
        if not close(got, np.zeros(m), atol=math.inf):
            raise CheckFailed("Return all m distances, and not their average.", evidence)
        return to_array(got), evidence

    still, wide = np.full(3, 1e-12), np.array([0.1, 0.25, 0.2])
    got, evidence = run(still)
    if close(got, np.full(m, got[0])):
        raise CheckFailed("Every term uses the same noise z. Draw new noise for each.", evidence)
    if not alike(got, correct(still)):
        raise CheckFailed(
            "Each fake sample needs n independent values of z, uniform on [0, 1].", evidence
        )
    own_noise = "Each weight needs its own independent draw from N(mean, std²)."
    got, evidence = run(wide)
    if alike(got, wanted := correct(wide)):
        # Equal weights spread out under their own noise, and stay together under a shared one.
        equal = np.full(12, 0.15), np.full(12, mean[1])
        got, evidence = run(*equal)
        if not alike(got, correct(*equal)):
            raise CheckFailed(own_noise, evidence)
        _check_weight_noise(answer, rng)
        _check_constant_generator(answer, rng)
        for std in (still, wide):  # z alone is random in the first
            run_answer = partial(answer, real.copy(), mean.copy(), std.copy(), 5)
            noise_checks.require_given_generator(run_answer, rng)
        return
    if alike(got, correct(wide**2)):
        raise CheckFailed("Scale the noise by the standard deviation, not the variance.", evidence)
    if np.std(got) < 0.4 * np.std(wanted):
        raise CheckFailed(
            "The terms vary too little. Draw new weights for each term, and only once for it.",
            evidence,
        )
    raise CheckFailed(own_noise, evidence)


@exercise
def certify(answer: Answer, rng: Generator) -> None:
    bound = reference.certify
    cases = [
        {
            "distances": (diameter * rng.uniform(0.01, 0.2, m)).round(3),
            "gap": round(rng.uniform(0.03, 0.1), 3),
            "diameter": diameter,
            "delta_mc": delta_mc,
        }
        for m, diameter, delta_mc in [(10, 1, 0.01), (200, 4, 0.02), (1000, 0.5, 0.05)]
    ]
    mistakes: dict[str, Any] = {
        "Unsound: the average is only an estimate. Bound its expectation, using δ′.": (
            lambda distances, gap, *_: distances.mean() + gap
        ),
        "The Monte Carlo bound is for terms in [0, 1]: divide by the diameter first.": (
            lambda distances, gap, _, delta_mc: bound(distances, gap, 1, delta_mc)
        ),
        "Multiply back by the diameter.": (
            lambda distances, gap, size, delta_mc: bound(distances / size, gap, 1, delta_mc)
        ),
        "The gap is a distance already: do not scale it.": (
            lambda distances, gap, size, delta_mc: bound(distances, size * gap, size, delta_mc)
        ),
        "Unsound: that bounds the empirical risk. Add the gap.": (
            lambda distances, _, *rest: bound(distances, 0, *rest)
        ),
    }
    compare(answer, cases, bound, mistakes)


@exercise
def best_critic_score(answer: Answer, rng: Generator) -> None:
    cases = [
        {"real": rng.beta(0.4, 0.4, n).round(2), "fake": rng.beta(6, 6, n).round(2), "pieces": k}
        for n, k in [(6, 2), (40, 3), (200, 5)]
    ]
    mistakes: dict[str, Any] = {
        "That is the distance itself, which few pieces cannot reach.": (
            lambda real, fake, _: wasserstein(real, fake)
        ),
        "Each piece chooses its own slope: take absolute values before you add.": (
            lambda *a: abs(experiments.ramp_gaps(*a).sum())
        ),
        "A slope may be -1 as well as +1.": lambda *a: experiments.ramp_gaps(*a).sum(),
        "A slope may be negative.": lambda *a: experiments.ramp_gaps(*a).clip(0).sum(),
        "A ramp rises to 1/J, not to 1: yours is not 1-Lipschitz.": (
            lambda *a: a[2] * experiments.best_score(*a)
        ),
        "Add the pieces' contributions; do not average them.": (
            lambda *a: experiments.best_score(*a) / a[2]
        ),
    }
    compare(answer, cases, experiments.best_score, mistakes)
