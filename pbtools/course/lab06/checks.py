"""The checks of lab 06."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pbtools import bounds, networks
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise
from pbtools.course.lab06 import _random_checks, _search_check, reference
from pbtools.course.lab06.ingredients import Learner, Parts, seeded
from pbtools.course.lab06.reference import GRID, INDICES

_nearly = partial(close, rtol=1e-5, atol=1e-7)  # an answer may compute in float32


def _draw(rng: Generator, low: float, high: float, *shape: int) -> Tensor:
    return torch.tensor(rng.uniform(low, high, shape).round(2))


def _labels(rng: Generator, n: int) -> Tensor:
    return torch.from_numpy(rng.permutation(np.resize([1.0, -1.0], n)))


def _same_gradients(answer: Answer, right: Answer, case: dict[str, Any], *names: str) -> None:
    for name in names:
        leaf = case[name].clone().requires_grad_()
        got, wanted = (
            _random_checks.gradients(function(*{**case, name: leaf * 1}.values()), leaf)
            for function in (answer, right)
        )
        if not close(got, wanted, 1e-4, 1e-6):
            raise CheckFailed(
                "The value is right, but its gradient is not. Use torch operations throughout, "
                "with no item(), float(), detach() or math function of a tensor.",
                f"the gradient by {name}, at {name}={case[name].tolist()}",
            )


@exercise
def surrogate(answer: Answer, rng: Generator) -> None:
    right = reference.surrogate
    # No score is exactly 0, where a correct formula built on abs has a kink of its own.
    cases = [{"scores": _draw(rng, -3, 3, n) + 0.005, "y": _labels(rng, n)} for n in (3, 50)]
    mistakes = {
        "Divide by ln 2: at a margin of 0 the surrogate must reach 1.": (
            lambda s, y: right(s, y) * math.log(2)
        ),
        "The sign is wrong: a large positive margin should have a small loss.": (
            lambda s, y: right(s, -y)
        ),
        "Average over the batch; do not sum.": lambda s, y: right(s, y) * len(y),
        "The labels are not used: the margin is y times the score.": (
            lambda s, y: right(s, y.abs())
        ),
    }
    compare(answer, cases, right, mistakes, _nearly)
    _same_gradients(answer, right, cases[0], "scores")
    scores, y = torch.tensor([-1000.0, 1000.0]).requires_grad_(), torch.ones(2)
    got = answer(scores * 1, y)
    slope = _random_checks.gradients(got, scores)[0]
    if not _nearly(got, right(scores, y)) or not bool(slope.isfinite().all()):
        raise CheckFailed(
            "The loss or its gradient breaks at large margins, where exp overflows.",
            f"scores=[-1000, 1000], y=[1, 1] gave {got!r:.60}",
        )


def _random_forward(answer: Answer, rng: Generator, *, shared: bool) -> None:
    with seeded(int(rng.integers(2**31))):
        _random_checks.without_noise(answer, rng)
        _random_checks.sharing(answer, rng, shared=shared)
        _random_checks.law(answer, rng, shared=shared)
        _random_checks.check_noise_distribution(answer, shared=shared)
        if shared:
            _random_checks.pathwise_gradients(answer, rng)


@exercise
def noisy_scores(answer: Answer, rng: Generator) -> None:
    _random_forward(answer, rng, shared=True)


@exercise
def gaussian_kl(answer: Answer, rng: Generator) -> None:
    kl = reference.gaussian_kl
    cases = [
        {
            "mean": _draw(rng, -1, 1, d),
            "log_std": _draw(rng, -3, -1.5, d),
            "prior_mean": _draw(rng, -1, 1, d),
            "prior_log_std": _draw(rng, -1.2, -0.5),
        }
        for d in (3, 200)
    ]
    mistakes = {
        "The factor ½ is missing.": lambda *case: 2 * kl(*case),
        "That is KL(P‖Q); the bound needs KL(Q‖P).": lambda m, s, c, p: sum(
            kl(c[i], p, m[i], s[i]) for i in range(len(m))
        ),
        "You read the logarithms as log-variances; they are log standard deviations.": (
            lambda m, s, c, p: kl(m, s / 2, c, p / 2)
        ),
        "The distance is measured from zero, not from the prior's centre.": (
            lambda m, s, c, p: kl(m, s, 0 * c, p)
        ),
        "Unsound: your KL depends on the means alone, but the variances add to it too.": (
            lambda m, s, c, p: kl(m, p.expand_as(s), c, p)
        ),
        "The term −1 is missing: the KL must be zero when Q is P.": (
            lambda *case: kl(*case) + len(case[0]) / 2
        ),
        "Unsound: you average over the weights; the KL of independent weights is a sum.": (
            lambda *case: kl(*case) / len(case[0])
        ),
    }
    compare(answer, cases, kl, mistakes, _nearly)
    _same_gradients(answer, kl, cases[0], "mean", "log_std", "prior_log_std")


@exercise
def choose_prior(answer: Answer, rng: Generator) -> None:
    penalties = np.asarray(GRID.penalty(INDICES))
    # Few weights, so that the penalty matters; many; and a posterior wider than every prior.
    for d, log_scale in [(4, -2.5), (300, -3.5), (50, 0.0)]:
        centre, log_std = _draw(rng, -1, 1, d), log_scale + _draw(rng, -0.5, 0, d)
        mean = centre + math.exp(log_scale) * _draw(rng, 0.5, 1.5, d)
        if d == 300:  # so that skipping the first or the last weight changes j
            mean[[0, -1]] += 10 * math.exp(log_scale)
        got = answer(mean.clone(), log_std.clone(), centre.clone())
        evidence = f"{d} weights with log_std near {log_scale} gave {got!r:.80}"
        if not close(got, (0, 0), 0, math.inf):
            raise CheckFailed("Return two numbers: j and its union-bound term.", evidence)
        j, penalty = map(float, got)
        if j not in INDICES:
            raise CheckFailed("Unsound: j must be a whole number from 1 to 1000.", evidence)
        kl, place = reference.kl_on_grid(mean, log_std, centre), int(j) - 1
        if (kl + penalties)[place] > (kl + penalties).min() + 1e-3:
            if abs(place - kl.argmin()) <= 1 < abs(place - (kl + penalties).argmin()):
                diagnosis = "That j minimises the KL alone. The union-bound term depends on j too."
            else:
                diagnosis = (
                    "Another j gives a smaller bound. The grid holds variances, starts at j = 1, "
                    "and is centred on prior_mean."
                )
            raise CheckFailed(diagnosis, evidence)
        for value, diagnosis in [
            (-penalties[place], "Unsound: the union-bound term is positive."),
            ((kl + penalties)[place], "Return the union-bound term alone, without the KL."),
            (2 * math.log(j), "Unsound: weights 1/j² sum to more than 1; normalise them."),
        ]:
            if _nearly(penalty, value):
                raise CheckFailed(diagnosis, evidence)
        if not _nearly(penalty, penalties[place]):
            raise CheckFailed("The index is right, but its union-bound term is not.", evidence)


def _step(
    *case: Any, clear: bool = True, term: Answer = lambda b: (b / 2).sqrt(), log_term: bool = True
) -> float:
    """The PAC-Bayes step, with room for the usual mistakes."""
    q, optimizer, x, y, n, delta, parts = case
    log_std = q.prior_log_std + q.log_ratio
    kl = parts.gaussian_kl(q.mean, log_std, q.prior_mean, q.prior_log_std)
    objective = parts.surrogate(parts.noisy_scores(q.layers, q.mean, log_std, x), y)
    objective = objective + term(kl / n + log_term * bounds.seeger_budget(0, n, delta))
    if clear:
        optimizer.zero_grad()
    objective.backward()
    optimizer.step()
    return objective.item()


class _Descent:
    """Plain gradient descent. The first use of torch.optim would cost marking a slow import."""

    def __init__(self, parameters: list[Tensor]) -> None:
        self._parameters = parameters

    def zero_grad(self, set_to_none: bool = True) -> None:
        for parameter in self._parameters:
            parameter.grad = None

    def step(self) -> None:
        for parameter in self._parameters:
            if parameter.grad is not None:
                parameter.detach().sub_(0.05 * parameter.grad)


@exercise
def pac_bayes_step(answer: Answer, rng: Generator) -> None:
    learnt = (_draw(rng, -1, 1, 13), _draw(rng, -0.8, -0.2, 13), _draw(rng, -1, -0.5))
    start = Learner((2, 3, 1), _draw(rng, -1, 1, 13), *(t.requires_grad_() for t in learnt))
    x, y, noise = _draw(rng, -2, 2, 8, 2), _labels(rng, 8), _draw(rng, -1, 1, 13)
    n, delta, draws = int(rng.integers(100, 300)), round(rng.uniform(0.05, 0.2), 2), []

    def scores(layers: Any, mean: Tensor, log_std: Tensor, x: Tensor) -> Tensor:
        draws.append(len(x))
        return networks.forward(layers, mean + log_std.exp() * noise, x)

    def two_steps(step: Answer) -> tuple[Any, Tensor]:
        learner = copy.deepcopy(start)
        optimizer, parts = _Descent(learner.parameters()), Parts(noisy_scores=scores)
        values = tuple(step(learner, optimizer, x, y, n, delta, parts) for _ in range(2))
        return values, torch.cat([t.detach().flatten() for t in learner.parameters()])

    values, end = two_steps(answer)
    evidence = f"two steps on a batch of 8, with n={n} and delta={delta}, gave {values!r:.90}"
    if not draws:
        raise CheckFailed("Get the scores from parts.noisy_scores.", evidence)
    if _nearly(end, torch.cat([t.flatten() for t in learnt])):
        raise CheckFailed("Nothing moved. Call backward, and then the optimizer's step.", evidence)
    wanted = two_steps(reference.pac_bayes_step)
    if _nearly((values, end), wanted):
        return
    mistakes: dict[str, Answer] = {
        "The budget uses the size of the batch; it should use n.": (
            lambda *case: _step(*case[:4], len(y), *case[5:])
        ),
        "The old gradients are never cleared, so they are added to the new ones.": partial(
            _step, clear=False
        ),
        "The square root is missing.": partial(_step, term=lambda b: b / 2),
        "The 2 under the square root is missing.": partial(_step, term=torch.sqrt),
        "The term ln(2√n/δ) is missing from the budget.": partial(_step, log_term=False),
        "No gradient flows through the KL. Take the square root with torch, not math.": partial(
            _step, term=lambda b: (b.detach() / 2).sqrt()
        ),
    }
    for diagnosis, mistake in mistakes.items():
        if _nearly(end, two_steps(mistake)[1]):
            raise CheckFailed(diagnosis, evidence)
    if _nearly(end, wanted[1]):
        raise CheckFailed("The step is right. Return the objective from before it.", evidence)
    if _nearly(values[0], wanted[0][0]):
        raise CheckFailed("The objective is right, but part of its gradient is lost.", evidence)
    raise CheckFailed("That is not the objective. Is ln σ a sum of two tensors?", evidence)


@exercise
def fresh_scores(answer: Answer, rng: Generator) -> None:
    _random_forward(answer, rng, shared=False)


def _replay(table: Tensor, uses: np.ndarray) -> Answer:
    """A `predict` that gives example i the score table[k, i] when it is scored for the kth time."""

    def predict(x: Tensor) -> Tensor:
        scores = []
        for i in x[:, 0].long().tolist():
            scores.append(values[uses[i] % len(values)][i])
            uses[i] += 1
        return torch.tensor(scores)

    values = table.tolist()
    return predict


@exercise
def certificate(answer: Answer, rng: Generator) -> None:
    for n, passes in [(200, 3), (500, 2)]:
        x, y = torch.arange(float(n))[:, None], _labels(rng, n).float()
        margins, uses = _draw(rng, -0.2, 1, passes, n), np.zeros(n, dtype=int)
        margins[:, :3] = 0
        nats, delta, delta_mc = round(rng.uniform(5, 30), 1), 0.05, float(rng.choice([1e-2, 1e-3]))
        got = answer(_replay(y * margins, uses), x, y.clone(), passes, nats, delta, delta_mc)
        evidence = (
            f"{n} examples, passes={passes}, nats={nats}, delta={delta}, delta_mc={delta_mc} "
            f"gave {got!r:.80}"
        )
        if not close(got, (0, 0), 0, math.inf):
            raise CheckFailed("Return two numbers: the measured error and the bound.", evidence)
        if (uses != passes).any():
            raise CheckFailed("Score every example exactly `passes` times, each anew.", evidence)
        error, terms = float((margins <= 0).double().mean()), n * passes
        if _nearly(got[0], (margins < 0).double().mean()):
            raise CheckFailed("Unsound: a score of exactly 0 must count as an error.", evidence)
        if not _nearly(got[0], error):
            raise CheckFailed("The first value is not the share of errors in all passes.", evidence)
        risk = partial(bounds.monte_carlo_bound, error)
        empirical = risk(terms, delta_mc)
        wanted = bounds.seeger_bound(empirical, nats, n, delta)
        if _nearly(got[1], wanted):
            continue
        mistakes = {
            "Unsound: you treat the measured error as the exact empirical risk.": (error, n, delta),
            "Unsound: more passes do not give more data. Seeger's bound takes n.": (
                (empirical, terms, delta)
            ),
            "Valid, but loose: every pass adds n new terms.": (risk(n, delta_mc), n, delta),
            "Valid, but loose: each example of a pass is a term of its own.": (
                (risk(passes, delta_mc), n, delta)
            ),
            "Valid, but loose: `delta` is δ itself, not the total. Do not subtract delta_mc.": (
                (empirical, n, delta - delta_mc)
            ),
            "δ and δ′ are swapped.": (risk(terms, delta), n, delta_mc),
        }
        for diagnosis, (q, size, failure) in mistakes.items():
            if _nearly(got[1], bounds.seeger_bound(q, nats, size, failure)):
                raise CheckFailed(diagnosis, evidence)
        if close(got[1], wanted, 0, 0.01) and close(got[1], round(float(got[1]), 4), 0, 1e-7):
            raise CheckFailed("Return the bound unrounded; round it up only to print it.", evidence)
        raise CheckFailed("The measured error is right, but the bound is not.", evidence)


@exercise
def search_and_certify(answer: Answer, rng: Generator) -> None:
    for shape in [(3, 4), (2, 3)]:
        _search_check.run(answer, rng, *shape)


@exercise
def exact_risk(answer: Answer, rng: Generator) -> None:
    def risk(*case: Tensor, power: float = 0.5, bias_noise: float = 1) -> Tensor:
        mean, log_std, x, y = case
        variance = x**2 @ (2 * log_std[:-1]).exp() + bias_noise * (2 * log_std[-1]).exp()
        return torch.special.ndtr(-y * (x @ mean[:-1] + mean[-1]) / variance**power).mean()

    cases = [
        {
            "mean": _draw(rng, -1, 1, k + 1),
            "log_std": _draw(rng, -1, 0, k + 1),
            "x": _draw(rng, -2, 2, n, k),
            "y": _labels(rng, n),
        }
        for n, k in [(3, 2), (40, 5)]
    ]
    mistakes: dict[str, Answer] = {
        "That is the chance of being right.": lambda *case: 1 - risk(*case),
        "Divide by the score's standard deviation, not its variance.": partial(risk, power=1),
        "The bias is noisy too.": partial(risk, bias_noise=0),
        "That is the risk of the network with the mean weights, not the risk of Q.": (
            lambda m, s, x, y: risk(m, s - 50, x, y)
        ),
        "You read the logarithms as log-variances; they are log standard deviations.": (
            lambda m, s, x, y: risk(m, s / 2, x, y)
        ),
    }
    with seeded(0):  # an answer that samples is wrong, but should leave the generator alone
        compare(answer, cases, reference.exact_risk, mistakes, _nearly)
