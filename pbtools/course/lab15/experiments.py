"""The small worlds of lab 15, in which the true risk is known, and its trials."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import special, stats

from pbtools import _arguments as arg
from pbtools import bounds, datasets
from pbtools._arguments import Array
from pbtools.bounds import bits_per_token_bound, compression_bound, margin_bound
from pbtools.course.lab15 import coding, reference
from pbtools.course.sampling import draw_binomial, draw_multinomial

MUS = np.geomspace(1, 300, 60)
VOCABULARY, DOCUMENT_LENGTH = 50, 10_000


class Trial(NamedTuple):
    """The true risk on each sample, and what each named rule claimed about it."""

    true: Array
    claims: dict[str, Array]

    def failures(self) -> dict[str, float]:
        return {name: float(np.mean(claim < self.true)) for name, claim in self.claims.items()}


def two_hypotheses(
    risks: Sequence[float], masses: Sequence[float], n: int, delta: float, delta_draw: float
) -> Trial:
    """On each of 2,000 samples, Seeger's bound for Q = P = `masses`, and one draw from Q."""
    true, q = arg.probability("risks", risks), arg.distribution("masses", masses)
    n, share = int(arg.count("n", n)), arg.confidence("delta_draw", delta_draw)
    rng = np.random.default_rng(0)
    empirical = draw_binomial(rng, n, true, (2000, len(true))) @ q / n
    gibbs = bounds.seeger_bound(np.minimum(empirical, 1), 0, n, delta)
    claims = {"Gibbs certificate": gibbs, "Markov's certificate": np.minimum(gibbs / share, 1)}
    return Trial(rng.choice(true, len(gibbs), p=q), claims)


def two_digits(first: int, second: int, split: str = "train") -> tuple[Array, Array]:
    """The pictures of two digits, as pixels in [0, 1], with the labels +1 and -1."""
    if arg.whole("first", first, 0, 9) == arg.whole("second", second, 0, 9):
        raise ValueError("choose two different digits")
    images, labels = datasets.load("mnist", split)
    kept = np.isin(labels, (first, second))
    return images[kept].reshape(-1, 784) / 255, np.where(labels[kept] == first, 1.0, -1.0)


def ridge(x: Array, y: Array, penalty: float) -> Array:
    """The weights that minimise |x w - y|^2 + penalty |w|^2."""
    gram = x.T @ x + arg.positive("penalty", penalty) * np.eye(x.shape[1])
    return np.asarray(np.linalg.solve(gram, x.T @ y), dtype=np.float64)


def margins_on_trial(
    n: int,
    d: int,
    delta: float,
    certify: Callable[..., float] = reference.margin_certificate,
    samples: int = 100,
) -> Trial:
    """Standard Gaussian inputs, moved by 2 y along the first axis. The learner's w is sum of y x.

    The faulty rule forgets to divide by |w|, and takes mu = 1.
    """
    n, d = int(arg.count("n", n)), int(arg.count("d", d))
    rng, rows = np.random.default_rng(0), []
    for _ in range(samples):
        x, y = rng.standard_normal((n, d)), rng.choice([-1.0, 1.0], n)
        x[:, 0] += 2 * y
        w = y @ x
        margins, length = reference.normalised_margins(w, x, y), np.linalg.norm(w)
        mu = MUS[np.argmin(margin_bound(margins, MUS, delta))]
        faulty = 2 * bounds.seeger_bound(special.ndtr(-length * margins).mean(), 0.5, n, delta)
        rows.append((special.ndtr(-2 * w[0] / length), certify(w, x, y, mu, delta), min(faulty, 1)))
    true, sound, unsound = np.array(rows, dtype=np.float64).T
    return Trial(true, {"margin bound": sound, "w not normalised": unsound})


def noisy_memoriser(n: int, flip: float) -> tuple[Array, Array, Array]:
    """For k = 0 to n: the chance that a draw makes k errors, its risk k / n, and its ln(Q/P).

    The prior labels every input by a fair coin. The posterior differs only on the n inputs of the
    sample, where it copies each label and then flips it with the probability `flip`.
    """
    if not 0 < flip < 1:
        raise ValueError(f"flip must be in (0, 1), got {flip}")
    errors = np.arange(arg.whole("n", n, 1, 1000) + 1)
    ratios = errors * math.log(2 * flip) + (n - errors) * math.log(2 - 2 * flip)
    return stats.binom.pmf(errors, n, flip), errors / n, ratios


def redraws_on_trial(
    n: int,
    flip: float,
    delta: float,
    draws: Sequence[int],
    keep: Callable[..., Any] = reference.kept_distribution,
) -> dict[str, Array]:
    """For each K in `draws`, the exact chance that the best of K certificates is below one half."""
    masses, risks, ratios = noisy_memoriser(n, flip)

    def failure(count: int, nats: float) -> float:
        certificates = bounds.single_draw_bound(risks, ratios + nats, n, delta)
        ranks = stats.rankdata(certificates, method="ordinal").astype(np.float64)  # no ties
        return float(np.asarray(keep(masses.copy(), ranks, count)) @ (certificates < 0.5))

    counts = [int(count) for count in arg.count("draws", draws)]
    return {
        "without ln K": np.array([failure(count, 0) for count in counts]),
        "with ln K": np.array([failure(count, math.log(count)) for count in counts]),
    }


def pruning_on_trial(
    n: int,
    inputs: int,
    delta: float,
    encode: Callable[..., str] = reference.encode,
    samples: int = 200,
) -> Trial:
    """A table with the weight 1 for each input whose labels were mostly +1, and 0 for the rest.

    The inputs are equally likely. The label is +1 with probability 0.8 on half of them, and 0.2 on
    the others. The faulty message lists the non-zero weights, but not where they are.
    """
    n, inputs = int(arg.count("n", n)), int(arg.count("inputs", inputs))
    chance, rng, rows = np.resize([0.8, 0.2], inputs), np.random.default_rng(0), []
    for _ in range(samples):
        x = rng.integers(inputs, size=n)
        y = np.where(rng.random(n) < chance[x], 1, -1)
        table = np.bincount(x, y, inputs) > 0
        whole = encode(table.astype(int).tolist(), 2)
        pruned = coding.gamma_code(int(table.sum()) + 1) + encode([1] * int(table.sum()), 2)
        true = np.where(table, 1 - chance, chance).mean()
        rows.append((true, np.mean(table[x] != (y > 0)), len(whole), len(pruned)))
    true, risks, *lengths = np.array(rows).T
    sound, unsound = compression_bound(risks, lengths, n, delta)
    return Trial(true, {"whole message": sound, "positions left out": unsound})


def language_on_trial(
    n: int,
    alpha: float,
    delta: float,
    encode: Callable[..., str] = reference.encode,
    samples: int = 50,
) -> Trial:
    """A model of token frequencies, learnt from n documents, quantised, encoded and decoded.

    Each document has its own token frequencies, from a Dirichlet distribution whose mean follows a
    power law. The loss is linear in them, so that mean gives the true risk.
    """
    n, levels = int(arg.count("n", n)), 32
    alpha = float(arg.confidence("alpha", alpha))
    language = np.arange(1, VOCABULARY + 1) ** -1.5
    language /= language.sum()
    rng, rows = np.random.default_rng(0), []
    for _ in range(samples):
        counts = draw_multinomial(rng, DOCUMENT_LENGTH, rng.dirichlet(2 * language, n)).sum(axis=0)
        seen = counts / counts.sum()
        symbols = np.round(-2 * np.log2(np.maximum(seen, 2.0 ** (-(levels - 1) / 2))))
        message = encode(symbols.astype(int).tolist(), levels)
        model = 2 ** (-np.array(coding.decode(message, VOCABULARY, levels)) / 2)
        losses = -np.log2((1 - alpha) * model / model.sum() + alpha / VOCABULARY)
        rows.append((language @ losses, seen @ losses, len(message)))
    true, empirical, bits = np.array(rows).T
    sound, unsound = bits_per_token_bound(
        empirical, bits, [[n], [n * DOCUMENT_LENGTH]], delta, vocabulary=VOCABULARY, alpha=alpha
    )
    return Trial(true, {"n counts documents": sound, "n counts tokens": unsound})
