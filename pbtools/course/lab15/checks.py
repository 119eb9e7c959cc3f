"""The checks of lab 15."""

import math
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools import bounds
from pbtools.course.checking import Answer, CheckFailed, compare, exercise, with_slips
from pbtools.course.lab15 import coding, reference
from pbtools.course.lab15._random_checks import round_randomly as round_randomly
from pbtools.course.lab15._random_checks import train_in_subspace as train_in_subspace

_VACUOUS = (  # clipping at 1 makes these mistakes look the same
    "The certificate is 1, although w is a good classifier. Check that each margin includes its "
    "label, that each input has its own length (give the norm an axis), and the sign inside Φ."
)


@exercise
def margin_certificate(answer: Answer, rng: Generator) -> None:
    def faulty(w: Any, x: Any, y: Any, mu: float, delta: float, slip: str) -> float:
        margins = reference.normalised_margins(w, x, y)
        margins = {
            "w": margins * np.linalg.norm(w),
            "x": margins * np.linalg.norm(x, axis=1),
            "neither": y * (x @ w),
            "absolute": np.abs(margins),
        }.get(slip, margins)
        risk = np.mean(margins <= 0) if slip == "errors" else special.ndtr(-mu * margins).mean()
        kl = {"half": mu**2, "square": mu / 2}.get(slip, mu**2 / 2)
        gibbs = bounds.seeger_bound(risk * (2 if slip == "inside" else 1), kl, len(y), delta)
        return min(gibbs * (1 if slip in ("factor", "inside") else 2), 1)

    def case(n: int, d: int) -> dict[str, Any]:
        w, y = rng.uniform(1.5, 3, d).round(1), rng.choice([-1.0, 1.0], n)
        x = rng.normal(size=(n, d)) + y[:, None]
        return {"w": w, "x": x, "y": y, "mu": round(rng.uniform(3, 5), 1), "delta": 0.05}

    slips = {
        "The margins are not divided by the length of w.": "w",
        "The margins are not divided by the length of each input.": "x",
        "Normalise the margins: divide by the lengths of w and of each input.": "neither",
        "A margin must be negative where w errs. Use the label, and no absolute value.": "absolute",
        "Seeger's bound needs the empirical Gibbs risk, not the error rate of w.": "errors",
        "The KL has a factor ½.": "half",
        "In the KL, μ is squared.": "square",
        "That bounds the Gibbs classifier. The bound for w has a factor 2.": "factor",
        "The factor 2 multiplies Seeger's bound, and not the empirical risk inside it.": "inside",
    }
    mistakes = with_slips(faulty, slips)
    mistakes[_VACUOUS] = lambda *_: 1
    cases = [case(400, 3), case(900, 5) | {"delta": 0.01}]
    cases[1]["x"] /= 100  # a short input is normalised too
    compare(answer, cases, reference.margin_certificate, mistakes)

    blank = case(500, 4)
    blank["x"][:20] = 0
    sparse = case(500, 4)
    sparse["x"][:, 0] = np.maximum(sparse["x"][:, 0], 0)
    few = case(4, 2)
    for edge, diagnosis in (
        (blank, "An input of zeros has the margin 0, and still counts as an example."),
        (sparse, "The margin is 0 if all of an input is zero, and not if only some entries are."),
        (few, "Clip the certificate at 1, after doubling it."),
    ):
        try:
            compare(answer, [edge], reference.margin_certificate, {})
        except CheckFailed as failure:
            raise CheckFailed(diagnosis, failure.evidence) from None


@exercise
def kept_distribution(answer: Answer, rng: Generator) -> None:
    kept = reference.kept_distribution

    def case(size: int, draws: int) -> dict[str, Any]:
        certificates = np.roll(np.sort(rng.choice(90, size, replace=False) + 5) / 100, 1)
        masses = rng.permutation(size) + 1.0
        return {"posterior": masses / masses.sum(), "certificates": certificates, "draws": draws}

    def no_better(q: Any, c: Any, draws: int) -> Any:
        return ((c >= c[:, None]) @ q) ** draws

    mistakes: dict[str, Answer] = {
        "We keep the smallest certificate, not the largest.": lambda q, c, k: kept(q, -c, k),
        "Return the probabilities in the order of the hypotheses, not in sorted order.": (
            lambda q, c, k: kept(q, c, k)[np.argsort(c)]
        ),
        "Indexing by the order a second time does not undo the sorting. Assign to `out[order]`.": (
            lambda q, c, k: kept(q, c, k)[np.argsort(c)][np.argsort(c)]
        ),
        "The certificates are not sorted: use their values.": (
            lambda q, c, k: kept(q, np.linspace(0, 1, len(c)), k)
        ),
        "That is the chance that no draw beats h. It includes the case that h is never drawn.": (
            no_better
        ),
        "That is the chance that h is drawn at all. Another draw may be better.": (
            lambda q, _, k: 1 - (1 - q) ** k
        ),
        "The number of draws is not used.": lambda q, c, k: q,
    }
    compare(answer, [case(3, 2), case(5, 3), case(8, 20), case(4, 1)], kept, mistakes)
    rare = case(3, 10**6)
    rare["posterior"] = np.array([0.5, 1e-6, 0.5 - 1e-6])
    compare(answer, [rare], kept, {})


@exercise
def encode(answer: Answer, rng: Generator) -> None:
    sizes = [(3, 2), (5, 3), (8, 4), *((12, 3),) * 20]
    cases = [([1, 1, 2, 1], 3)]  # the lab's worked example
    cases += [(rng.integers(levels, size=size).tolist(), levels) for size, levels in sizes]
    cases += [([0] * 9, 2), ([2] * 9, 3), ([0] * 3, 1), ([1, 0, 1], 5)]
    cases += [(rng.integers(9, size=500).tolist(), 9)]
    words = []
    for symbols, levels in cases:
        try:
            words.append(answer(list(symbols), levels))
        except CheckFailed as failure:
            if len(symbols) < 100:
                raise
            raise CheckFailed(_NOT_EXACT, failure.evidence) from None
        if not isinstance(words[-1], str) or set(words[-1]) - {"0", "1"}:
            raise CheckFailed(
                "Return a string that holds only the characters 0 and 1.",
                _encoded(symbols, levels, words[-1]),
            )
    for (symbols, levels), word in zip(cases, words, strict=True):
        if not _inside(word, *coding.interval(symbols, levels)):
            diagnosis = _NOT_EXACT if len(symbols) > 100 else _coder_slip(cases[:-1], words[:-1])
            raise CheckFailed(diagnosis, _encoded(symbols, levels, word))
    for (symbols, levels), word in zip(cases, words, strict=True):
        if len(word) > coding.word_length(coding.interval(symbols, levels)[1]) + 1:
            raise CheckFailed(
                "The word is inside the interval, but longer than it needs to be.",
                _encoded(symbols, levels, word),
            )


_NOT_EXACT = (
    "Short messages work, but a long one does not. "
    "Use only Fractions and Python integers: floats and NumPy integers have too few digits. "
    "Both `math.log2` and `a / b` on two integers give a float."
)


def _encoded(symbols: list[int], levels: int, word: Any) -> str:
    shown = symbols if len(symbols) < 100 else f"<{len(symbols)} symbols>"
    return f"encode({shown}, {levels}) gave {word!r:.60}"


def _inside(word: str, low: Fraction, width: Fraction) -> bool:
    left, size = coding.word_interval(word)
    return low <= left and left + size <= low + width


def _coder_slip(cases: list[tuple[list[int], int]], words: list[str]) -> str:
    def interval(symbols: list[int], levels: int, slip: str) -> tuple[Fraction, Fraction]:
        counts = [1] * (max(symbols) + 1 if slip == "levels" else levels)
        low, width = Fraction(0), Fraction(1)
        for symbol in symbols:
            counts[symbol] += slip == "early"
            part = Fraction(counts[symbol], sum(counts))
            below = Fraction(sum(counts[:symbol]), sum(counts))
            low, width = low + width * below * (part if slip == "order" else 1), width * part
            counts[symbol] += slip not in ("early", "fixed")
        return low, width

    def fits(slip: str, mend: Any = lambda word, width: word) -> bool:
        found = (interval(*case, slip) for case in cases)
        return all(
            _inside(mend(word, width), low, width)
            for word, (low, width) in zip(words, found, strict=True)
        )

    slips = {
        "The counts never change. Add 1 to a symbol's count after you encode it.": "fixed",
        "A count is raised before its symbol is encoded, which the decoder cannot do.": "early",
        "Move `low` with the old width, and only then shrink the width.": "order",
        "Keep a count for each of the `levels` symbols, even if it never occurs.": "levels",
    }
    for diagnosis, slip in slips.items():
        if fits(slip):
            return diagnosis
    if fits("", lambda word, width: word.zfill(coding.word_length(width))):
        return "The word has lost its leading zeros."
    for word, case in zip(words, cases, strict=True):
        (left, size), (low, width) = coding.word_interval(word), coding.interval(*case)
        if left + size <= low or left >= low + width:
            return "The word lies outside the symbols' interval. Compare with the worked example."
    return "The word's interval is only partly inside. Use the whole length ℓ, and round k up."


@exercise
def two_certificates(answer: Answer, rng: Generator) -> None:
    def faulty(
        risk: float, bits: int, log_q: float, n: int, delta: float, draws: int, slip: str
    ) -> tuple[float, float]:
        nats, union = bits * (1 if slip == "bits" else math.log(2)), math.log(draws)
        first, second = (delta if slip in ("delta", which) else delta / 2 for which in ("δ1", "δ2"))
        extra = {"root": math.log(2 * math.sqrt(n)), "both": union, "q twice": log_q}.get(slip, 0)
        budget = (nats + extra - math.log(first)) / (1 if slip == "no n" else n)
        ratio = nats + {"sign": -log_q, "no q": 0}.get(slip, log_q) + union * (slip != "union")
        return bounds.kl_inverse(risk, budget), bounds.single_draw_bound(risk, ratio, n, second)

    cases = [
        {
            "risk": round(rng.uniform(0.02, 0.2), 3),
            "bits": int(rng.integers(100, 300)),
            "log_q": -round(rng.uniform(10, 40), 1),
            "n": n,
            "delta": delta,
            "draws": draws,
        }
        for n, delta, draws in [(2000, 0.05, 10), (5000, 0.01, 1000), (900, 0.1, 1)]
    ]
    slips = {
        "The length is in bits, and the budget is in nats.": "bits",
        "The two claims must hold together, so each may use only half of δ.": "delta",
        "The compression bound uses all of δ, but it may use only half.": "δ1",
        "The single-draw bound uses all of δ, but it may use only half.": "δ2",
        "Divide the budget of `kl_inverse` by n.": "no n",
        "The compression bound counts the whole message, so it has no term ln Q(z).": "q twice",
        "The compression bound has no term ln(2√n).": "root",
        "The compression bound holds for all networks at once, so it needs no ln K.": "both",
        "The sign of ln Q(z) is wrong: it should lower the log ratio.": "sign",
        "The log ratio lacks ln Q(z).": "no q",
        "The single-draw bound needs ln K for the draws.": "union",
    }
    mistakes = with_slips(faulty, slips)
    right = reference.two_certificates
    mistakes["Return the compression bound first."] = lambda *case: right(*case)[::-1]
    compare(answer, cases, right, mistakes)
