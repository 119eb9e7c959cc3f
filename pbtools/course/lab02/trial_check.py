"""The parts of the check of `selection_trial`: its inputs, and the usual mistakes."""

from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools.course.checking import CheckFailed, close, to_array
from pbtools.course.lab02 import reference
from pbtools.course.sampling import draw_binomial

_COLUMNS = (
    "the mean gap",
    "the bound with the fixed prior",
    "the bound with the prior that depends on the sample",
    "the failure rate on single samples",
)

# The names are those that `_mistaken_trial` knows.
_MISTAKES = {
    "tilt sign": "Your Q prefers large empirical risks. Check the sign of f.",
    "tilt by gap": "A learner cannot see the true risks. Tilt by the empirical risks alone.",
    "uniform": "The prior is not always uniform. Use the argument `prior`.",
    "gap sign": "The generalisation gap is the true risk minus the empirical risk.",
    "reverse": "The KL takes the posterior first, and the prior second.",
    "root first": "Average the KL over the samples first, and then take the square root.",
    "brackets": "Check your brackets: `/ 2 * n` multiplies by n, unlike `/ (2 * n)`.",
    "same q": "In column 2 only the prior changes. Q is still the tilt with the full β.",
    "tilt of q": "The prior of column 2 is a tilt of P. You tilted Q instead.",
    "holds": "Column 3 is the fraction of samples on which the inequality fails, not holds.",
    "count": "Column 3 is a fraction of the samples, not their number.",
    "mean kl": "In column 3, compare each sample's gap with the KL of that same sample.",
    "two sides": "A negative gap does not break an upper bound. Take no absolute value.",
}


def small_case(rng: Generator, hypotheses: int, n: int) -> dict[str, Any]:
    """Sixty samples, with unequal true risks and a prior that is not uniform."""
    true_risks = rng.uniform(0.4, 0.5, hypotheses)
    return {
        "empirical": draw_binomial(rng, n, true_risks, (60, hypotheses)) / n,
        "true_risks": true_risks,
        "prior": rng.dirichlet(np.full(hypotheses, 3)),
        "n": n,
        "betas": np.array([3.0, 10.0, 25.0]),
        "maximise": _maximise,
        "kl": _kl,
    }


def require_right(got: Any, case: dict[str, Any]) -> None:
    """Find the first wrong column, and name the mistake that explains it."""
    evidence = (
        f"with empirical of shape {case['empirical'].shape}, n={case['n']} "
        f"and betas={case['betas']}"
    )
    wanted = reference.selection_trial(**case)
    try:
        found = to_array(got)
    except (TypeError, ValueError):
        found = np.empty(0)
    if found.shape != wanted.shape:
        raise CheckFailed(
            "Return an array with one row for each β, and four columns.",
            f"{evidence}, you returned {got!s:.80}",
        )
    for column, name in enumerate(_COLUMNS):
        values = found[:, column]
        if close(values, wanted[:, column]):
            continue
        evidence += f", your column {column} is {values.round(4)}"
        for mistake, diagnosis in _MISTAKES.items():
            if close(values, _mistaken_trial(case, mistake)[:, column]):
                raise CheckFailed(diagnosis, evidence)
        raise CheckFailed(f"Column {column}, {name}, is wrong.", evidence)


def _vectors(name: str, first: Any, second: Any) -> tuple[np.ndarray, np.ndarray]:
    try:
        first, second = to_array(first), to_array(second)
    except (TypeError, ValueError):
        raise CheckFailed(
            f"`{name}` takes two vectors. Note that `maximise` returns Q together with a number."
        ) from None
    if first.ndim != 1 or first.shape != second.shape:
        raise CheckFailed(
            f"`{name}` takes two vectors of the same length. Call it for one sample at a time.",
            f"it got shapes {first.shape} and {second.shape}",
        )
    return first, second


def _maximise(p: Any, f: Any) -> tuple[np.ndarray, float]:
    return reference.best_move(*_vectors("maximise", p, f))


def _kl(q: Any, p: Any) -> float:
    return reference.divergence(*_vectors("kl", q, p))


def _mistaken_trial(case: dict[str, Any], mistake: str) -> np.ndarray:
    """The trial with one mistake. Arrays have the axes β, sample and hypothesis."""
    empirical, prior = case["empirical"], case["prior"]
    each_gap = case["true_risks"] - empirical
    if mistake == "uniform":
        prior = np.full_like(prior, 1 / len(prior))
    f = {"tilt sign": empirical, "tilt by gap": each_gap}.get(mistake, -empirical)
    second_share = 1.5 if mistake == "tilt of q" else 0.5  # the exponents of two tilts add up
    q, halfway = (
        special.softmax(np.log(prior) + share * case["betas"][:, None, None] * f, axis=2)
        for share in (1, second_share)
    )
    gaps = (q * each_gap).sum(axis=2) * (-1 if mistake == "gap sign" else 1)
    pairs = [(q, prior), (halfway, prior) if mistake == "same q" else (q, halfway)]
    order = -1 if mistake == "reverse" else 1
    kls = np.array([special.rel_entr(*pair[::order]).sum(axis=2) for pair in pairs])
    squares = kls / 2 * case["n"] ** (1 if mistake == "brackets" else -1.0)
    means = np.sqrt(squares).mean(2) if mistake == "root first" else np.sqrt(squares.mean(2))
    limits = means[0][:, None] if mistake == "mean kl" else np.sqrt(squares[0])
    rates = ((np.abs(gaps) if mistake == "two sides" else gaps) > limits).mean(axis=1)
    rates = {"holds": 1 - rates, "count": rates * len(empirical)}.get(mistake, rates)
    return np.column_stack([gaps.mean(axis=1), *means, rates])
