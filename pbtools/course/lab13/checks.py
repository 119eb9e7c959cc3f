"""The checks of lab 13."""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import stats

from pbtools import bounds
from pbtools.course import noise_checks
from pbtools.course.checking import Answer, CheckFailed, close, compare, exercise, to_array
from pbtools.course.lab13 import reference
from pbtools.learners import fourier


def _waves(rng: Generator, n: int, d: int, count: int) -> dict[str, Any]:
    return {
        "x": rng.normal(size=(n, d)).round(2),
        "y": rng.permutation(np.resize([1.0, -1.0, 1.0], n)),
        "frequencies": rng.normal(size=(count, d)).round(2),
    }


@exercise
def fourier_features(answer: Answer, rng: Generator) -> None:
    def kernel(rows: Any) -> Any:
        return rows @ rows.T

    for n, d, count in [(3, 2, 4), (7, 5, 3)]:
        x, _, frequencies = _waves(rng, n, d, count).values()
        evidence = f"x of shape {x.shape}, frequencies of shape {frequencies.shape}"
        try:
            got = to_array(answer(x.copy(), frequencies.copy()))
        except (TypeError, ValueError):
            raise CheckFailed("Return one array of real numbers.", evidence) from None
        if got.shape == (n, count):
            raise CheckFailed("Each frequency needs two columns: a cosine and a sine.", evidence)
        if got.shape != (n, 2 * count):
            raise CheckFailed("Return a row for each example, with 2M columns.", evidence)
        wanted = kernel(fourier.features(x, frequencies))
        for factor, diagnosis in [
            (count, "Your inner products are sums over the frequencies, not averages."),
            (1 / count, "The scale appears twice in an inner product: take its square root."),
            (1 / 2, "Average over the M frequencies, not over the 2M columns."),
        ]:
            if close(kernel(got), factor * wanted):
                raise CheckFailed(diagnosis, evidence)
        if not close(kernel(got), wanted):
            raise CheckFailed("The rows' inner products are not the average cosine.", evidence)


@exercise
def pair_losses(answer: Answer, rng: Generator) -> None:
    def losses(x: Any, y: Any, w: Any, own: int = 1, less: int = 1, sines: int = 1) -> Any:
        n, wave = len(y), y @ np.exp(1j * x @ w.T)
        return (1 - (wave.real**2 + sines * wave.imag**2 - own * n) / (n * (n - less))) / 2

    cases = [_waves(rng, *shape) for shape in [(3, 1, 2), (8, 2, 5), (40, 3, 4)]]
    mistakes: dict[str, Answer] = {
        "Leave out the pairs i = j: an example always agrees with itself.": partial(
            losses, own=0, less=0
        ),
        "The n terms with i = j are still in your sum.": partial(losses, own=0),
        "There are n(n - 1) ordered pairs, not n².": partial(losses, less=0),
        "The sines are missing.": partial(losses, sines=0),
        "That is the alignment. The loss is (1 - alignment) / 2.": lambda *a: 1 - 2 * losses(*a),
        "Halve it, so that the loss lies in [0, 1].": lambda *a: 2 * losses(*a),
    }
    compare(answer, cases, fourier.alignment_losses, mistakes)


@exercise
def best_alignment_bound(answer: Answer, rng: Generator) -> None:
    def best(
        losses: Any, lams: Any, n: int, delta: float, count: Any = None, term: Any = np.positive
    ) -> float:
        prior = np.full(len(losses), 1 / len(losses))
        posteriors = bounds.gibbs_posterior(losses, prior, lams)
        kl = term(bounds.kl_discrete(posteriors, prior))
        pairs = count(n) if count else n // 2
        return bounds.seeger_bound(posteriors @ losses, kl, pairs, delta).min()

    cases = [
        {
            "losses": rng.uniform(0.15, 0.5, size).round(3),
            "lams": np.array([1.0, 10, 30, 100, 1000]),
            "n": n,
            "delta": delta,
        }
        for size, n, delta in [(5, 40, 0.05), (60, 300, 0.1), (12, 101, 0.01)]
    ]
    for lams in ([1.0, 2.0, 4.0], [150.0, 1000.0, 5000.0]):  # the best λ is last, then first
        cases.append(cases[1] | {"lams": np.array(lams), "n": 100})
    mistakes: dict[str, Answer] = {
        "Unsound: pairs that share an example are not independent.": partial(
            best, count=lambda n: n * (n - 1) // 2
        ),
        "Unsound: the n(n - 1) terms are not independent.": partial(
            best, count=lambda n: n * (n - 1)
        ),
        "Unsound: each independent pair uses up two examples.": partial(best, count=int),
        "Unsound: when n is odd, the last example has no partner.": partial(
            best, count=lambda n: (n + 1) // 2
        ),
        "Too large: the bound holds for all posteriors at once: λ needs no union bound.": partial(
            best, term=lambda kl: kl + np.log(len(kl))
        ),
        "Unsound: the KL is missing.": partial(best, term=np.zeros_like),
    }
    compare(answer, cases, best, mistakes)


def _margins(
    triplets: Any, mean: Any, std: Any, rng: Generator, encoders: int = 1, power: int = 2
) -> Any:
    """By explicit weights: `encoders` is 1 for each triplet, or wrongly 3."""
    weights = rng.normal(mean, std, (len(triplets), encoders, *mean.shape))
    codes = (weights @ triplets[..., None])[..., 0]
    lengths = np.linalg.norm(codes[:, :1] - codes[:, 1:], axis=2) ** power
    return lengths[:, 1] - lengths[:, 0]


@exercise
def fresh_margins(answer: Answer, rng: Generator) -> None:
    mean = rng.normal(size=(2, 4)).round(1)
    still = {"triplets": rng.normal(size=(5, 3, 4)), "mean": mean, "std": np.full((2, 4), 1e-11)}
    slips: dict[str, Answer] = {
        "The sign is wrong: the margin is positive when the positive is nearer.": (
            lambda *a: -_margins(*a)
        ),
        "Use the squared distances.": partial(_margins, power=1),
    }
    compare(answer, [still | {"rng": rng}], _margins, slips)

    def alike(a: Any, b: Any) -> bool:
        return bool(stats.ks_2samp(a, b, method="asymp").pvalue > 1e-8)

    # The inputs lie far from 0, where separate noise is much larger than their differences.
    for offsets in ([[0], [0.2], [1.5]], [[0], [1.5], [-0.5]]):
        triplet = (3 + np.array(offsets) + rng.uniform(-0.2, 0.2, (3, 4))).round(1)
        copies, std = np.tile(triplet, (4000, 1, 1)), rng.uniform(2, 4, mean.shape).round(1)
        got = to_array(answer(copies.copy(), mean.copy(), std.copy(), rng))
        evidence = f"4000 copies of the triplet {triplet.tolist()}"
        if got.shape != (4000,):
            raise CheckFailed("Return one margin for each triplet.", evidence)
        if close(got, np.full(4000, got[0])):
            raise CheckFailed("Equal triplets get equal margins: draw a new W for each.", evidence)
        if close(answer(copies.copy(), mean.copy(), std.copy(), rng), got):
            raise CheckFailed(
                "Unsound: two calls gave the same margins, so the passes would not be "
                "independent. Use `rng`, and set no seed.",
                evidence,
            )
        if alike(got, _margins(copies, mean, std, rng)):
            continue
        for diagnosis, spread, encoders in [
            ("Each input has its own noise. One W must encode all three.", std, 3),
            ("Multiply the noise by the standard deviation, not by the variance.", std**2, 1),
            ("`std` is a standard deviation already: take no square root.", std**0.5, 1),
        ]:
            if alike(got, _margins(copies, mean, spread, rng, encoders)):
                raise CheckFailed(diagnosis, evidence)
        raise CheckFailed(
            "The margins have the wrong distribution. Does every weight get its own Gaussian "
            "noise, shared by the three inputs?",
            evidence,
        )
    _check_weight_noise(answer, rng)


def _check_weight_noise(answer: Answer, rng: Generator) -> None:
    """With one weight w ~ N(10, 1) and the triplet (0, 0, 1), the margin is w²."""

    def draw_margins(count: int, given: Generator) -> Any:
        triplets = np.tile([[0.0], [0.0], [1.0]], (count, 1, 1))
        return to_array(answer(triplets, np.full((1, 1), 10.0), np.ones((1, 1)), given))

    noise = np.sqrt(draw_margins(10_000, rng)) - 10
    evidence = "with one weight and 10,000 copies of one triplet"
    noise_checks.require_distinct(noise, evidence)
    noise_checks.require_uncorrelated(noise, evidence)
    noise_checks.require_standard_normal(noise, evidence)
    noise_checks.require_given_generator(partial(draw_margins, 5), rng)


@exercise
def encoder_gradients(answer: Answer, rng: Generator) -> None:
    right: Answer = reference.encoder_gradients

    def altered(loss: Any = 1, kl: Any = 1, chain: Any = 1) -> Answer:
        """Multiplies the loss's part, the KL's part, and the loss's part for `log_std` alone."""

        def gradients(*case: Any) -> Any:
            by_loss = np.array(right(*case[:-1], 0))
            by_kl = np.array(right(*case)) - by_loss
            factor, link = (f(*case) if callable(f) else f for f in (loss, chain))
            by_loss[1] *= link
            return tuple(factor * by_loss + kl * by_kl)

        return gradients

    def kl_by_std(*case: Any) -> Any:
        (by_mean, by_log_std), std = right(*case), np.exp(case[2])
        return by_mean, by_log_std + case[-1] * (std - 1 / std - (std**2 - 1))

    cases = [
        {
            "triplets": rng.normal(0, 0.5, (n, 3, d)),
            "mean": rng.normal(size=(outputs, d)),
            "log_std": rng.uniform(-1, 0.3, (outputs, d)),
            "noise": rng.normal(size=(n, outputs, d)),
            "tau": tau,
            "kl_weight": round(rng.uniform(0.01, 0.05), 3),
        }
        for n, outputs, d, tau in [(4, 2, 3, 2.0), (7, 3, 5, 5.0)]
    ]
    mistakes: dict[str, Answer] = {
        "The sign of the loss's part is wrong: the loss falls as the margin grows.": altered(-1),
        "The factor 1/τ from the chain rule is missing.": altered(lambda *case: case[4]),
        "Average over the triplets; do not sum.": altered(lambda *case: len(case[0])),
        "The gradient of the KL term is missing.": altered(kl=0),
        "The loss's part is differentiated with respect to σ, and not ln σ.": altered(
            chain=lambda *case: np.exp(-case[2])
        ),
        "The KL's part is differentiated with respect to σ, and not ln σ.": kl_by_std,
        "Return the gradients themselves. The optimiser changes their sign.": altered(-1, -1),
        "Return the gradient for `mean` first, and that for `log_std` second.": (
            lambda *case: right(*case)[::-1]
        ),
        "Each triplet has its own noise. You use the first triplet's for all.": (
            lambda t, mean, log_std, noise, *rest: right(t, mean, log_std, noise[:1], *rest)
        ),
    }
    compare(answer, cases, right, mistakes, partial(close, rtol=1e-4, atol=1e-6))


@exercise
def triplet_certificate(answer: Answer, rng: Generator) -> None:
    def certify(margins: Any, kl: float, delta: float, delta_mc: float, **slips: Any) -> float:
        passes, n = margins.shape
        error = np.mean(slips.get("errs", np.less_equal)(margins, 0))
        terms = slips.get("terms", np.multiply)(passes, n)
        risk = slips.get("inner", bounds.monte_carlo_bound)(error, terms, delta_mc)
        return bounds.seeger_bound(risk, kl, slips.get("n", lambda _, n: n)(passes, n), delta)

    cases = [
        {
            "margins": rng.normal(2, 2, shape).round(),
            "kl": round(rng.uniform(2, 20), 1),
            "delta": delta,
            "delta_mc": delta_mc,
        }
        for shape, delta, delta_mc in [((2, 300), 0.04, 0.01), ((5, 800), 0.1, 0.02)]
    ]
    mistakes: dict[str, Answer] = {
        "Unsound: a tie is an error.": partial(certify, errs=np.less),
        "A positive margin is a success, not an error.": partial(certify, errs=np.greater),
        "Unsound: the empirical risk was only estimated. Bound it first, using δ′.": partial(
            certify, inner=lambda error, *_: error
        ),
        "Unsound: a triplet is one example, not three.": partial(certify, n=lambda _, n: 3 * n),
        "Unsound: more passes give more Monte Carlo terms, but no more data.": partial(
            certify, n=np.multiply
        ),
        "Too large: every margin is a Monte Carlo term of its own.": partial(
            certify, terms=lambda _, n: n
        ),
        "Too large: a pass draws an encoder for each triplet, not one in all.": partial(
            certify, terms=lambda passes, _: passes
        ),
        "δ and δ′ have changed places.": lambda m, kl, a, b: certify(m, kl, b, a),
    }
    compare(answer, cases, certify, mistakes)
