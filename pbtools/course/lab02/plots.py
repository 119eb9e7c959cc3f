"""The figures and widgets of lab 02."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import stats

from pbtools import bounds
from pbtools.bounds import kl_bernoulli, kl_discrete
from pbtools.course import style
from pbtools.course.checking import Answer, to_array
from pbtools.course.lab02 import experiments, reference
from pbtools.course.lab02.experiments import FAIR, LOADED, PAIRS, SCORES, Array, on_copies
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider

_FACES = np.arange(1, 7)


def luck(gaps: Array, with_bound: bool = False) -> Figure:
    """The mean generalisation gap of the k best guessers, against k or against the KL."""
    mean_gaps = experiments.gap_of_the_best(gaps)
    k = np.arange(1, len(mean_gaps) + 1)
    alt = (
        "The mean generalisation gap of the k best guessers against the KL. It rises like a square "
        "root, and stays just below the dashed bound."
        if with_bound
        else "The mean generalisation gap of the k best guessers against k, on a logarithmic "
        "scale. It is largest for the single best guesser, and falls to 0 when all are kept."
    )
    figure, axes = style.subplots(size=(7, 2.8), alt=alt)
    if with_bound:
        kl = np.log(len(k) / k)
        axes.plot(kl, mean_gaps, color=style.EMPIRICAL, label="measured: the k best of 1000")
        bound = np.sqrt(kl / (2 * experiments.EXAMPLES))
        axes.plot(kl, bound, "--", color=style.BOUND, label="bound")
        axes.set(xlabel="KL(Q‖P) = ln(1000 / k), nats")
        axes.legend()
    else:
        axes.plot(k, mean_gaps, color=style.EMPIRICAL)
        axes.set(xscale="log", xlabel="guessers kept, k")
    axes.set(ylabel="mean generalisation gap")
    return figure


def evidence() -> Figure:
    """Two dice, and the average log-likelihood ratio over rolls of the loaded one."""
    alt = (
        "Left: the probabilities of the faces of a fair die P, and of a loaded die Q that favours "
        "six. Right: in three runs, the average of ln(Q/P) over rolls of Q approaches the KL."
    )
    figure, (left, right) = style.subplots(2, size=(9, 2.8), alt=alt)
    _dice(left, LOADED, "Q, loaded")
    rolls = np.arange(1, 5001)
    for faces in np.random.default_rng(2).choice(6, (3, len(rolls)), p=LOADED):
        average = np.cumsum(np.log(LOADED / FAIR)[faces]) / rolls
        right.plot(rolls, average, color=style.EMPIRICAL, lw=1, alpha=0.7)
    kl = kl_discrete(LOADED, FAIR)
    right.axhline(kl, color=style.TRUE, ls="--", lw=1.5, label=f"KL(Q‖P) = {kl:.3f}")
    right.set(xscale="log", xlabel="rolls of Q", ylabel="average of ln(Q/P), nats")
    right.legend(loc="lower right")
    return figure


def not_a_distance() -> Figure:
    """kl in its two directions, and a failure of the triangle inequality."""
    r = np.linspace(0.0005, 0.9995, 1000)
    alt = (
        "Left: kl(0.1, r) and kl(r, 0.1) against r. Both are 0 at r = 0.1, and differ elsewhere. "
        "Right: kl(0.5, r) + kl(r, 0.05) is below kl(0.5, 0.05) for every r between 0.05 and 0.5."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3), alt=alt)
    left.plot(r, kl_bernoulli(0.1, r), color=style.BLUE, label="kl(0.1, r)")
    left.plot(r, kl_bernoulli(r, 0.1), "--", color=style.PURPLE, label="kl(r, 0.1)")
    left.set(title="No symmetry", xlabel="r", ylabel="nats", ylim=(0, 3.5))
    left.legend(loc="upper left")
    total = kl_bernoulli(0.5, r) + kl_bernoulli(r, 0.05)
    right.plot(r, total, color=style.BLUE, label="kl(0.5, r) + kl(r, 0.05)")
    right.axhline(kl_bernoulli(0.5, 0.05), color=style.TRUE, ls="--", label="kl(0.5, 0.05)")
    right.set(title="No triangle inequality", xlabel="r", ylabel="nats", ylim=(0, 2))
    right.set_xlim(0, 0.7)
    right.legend(loc="upper center")
    return figure


def gaussians(log_ratios: Answer | None = None) -> Figure:
    """Three posteriors against one prior, and Monte Carlo estimates of their KLs."""
    alt = (
        "Left: a circle for the prior, and ellipses for a full, a diagonal and an isotropic "
        "posterior with the same mean. Right: each estimate of the KL approaches its exact value "
        "as the number of draws grows. The full posterior has the largest KL."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3), alt=alt)
    angles = np.linspace(0, 2 * np.pi, 100)
    circle = 2 * np.column_stack([np.cos(angles), np.sin(angles)])
    left.plot(*circle.T, color=style.PRIOR, lw=1, label="P")
    draws = np.unique(np.geomspace(10, 10_000, 100).astype(int))
    looks = {"full": (style.GREEN, "-"), "diagonal": (style.PURPLE, "--")}
    for seed, (name, pair) in enumerate(PAIRS.items()):
        colour, dashes = looks.get(name, (style.BLUE, ":"))
        ellipse = pair.mean + circle @ np.linalg.cholesky(pair.cov).T
        left.plot(*ellipse.T, dashes, color=colour, label=f"Q, {name}")
        values = experiments.log_ratios(pair, draws[-1], seed, log_ratios)
        right.plot(draws, np.cumsum(values)[draws - 1] / draws, dashes, color=colour, lw=1.5)
        right.axhline(bounds.kl_gaussian(*pair), color=style.TRUE, lw=0.7)
    left.set(xlabel="$w_1$", ylabel="$w_2$", aspect="equal", xlim=(-5.6, 3))
    left.legend(loc="upper left", handlelength=1.5)
    right.set(xscale="log", xlabel="draws from Q", ylabel="estimate of the KL, nats")
    return figure


def moving_and_narrowing(
    mean: float = 1.0, std: float = 0.3, kl: Answer = reference.diagonal_kl
) -> Figure:
    """N(mean, std²) against the prior N(0, 1), and the KL in both directions as std varies."""

    def both_directions(sigma: float) -> tuple[float, float]:
        q, p = ([mean], [sigma]), ([0], [1])
        return float(on_copies(kl)(*q, *p)), float(on_copies(kl)(*p, *q))

    forward, reverse = both_directions(std)
    alt = (
        f"Left: the densities of the standard normal prior, and of Q with mean {mean:g} and "
        f"standard deviation {std:g}. Right: the KL in both directions against Q's standard "
        f"deviation. At the marked value, KL(Q‖P) is {forward:.2f} and KL(P‖Q) is {reverse:.2f}."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3), alt=alt)
    w, stds = np.linspace(-4, 5, 900), np.geomspace(0.01, 10, 80)
    left.plot(w, stats.norm.pdf(w), "--", color=style.PRIOR, label="P")
    left.plot(w, stats.norm.pdf(w, mean, std), color=style.POSTERIOR, label="Q")
    left.set(xlabel="w", ylabel="density", ylim=(0, 1.5), title=f"μ = {mean:g}, σ = {std:g}")
    left.legend(loc="upper left")
    forwards, reverses = np.transpose([both_directions(sigma) for sigma in stds])
    right.plot(stds, forwards, color=style.BLUE, label=f"KL(Q‖P) = {forward:.2f}")
    right.plot(stds, reverses, "--", color=style.PURPLE, label=f"KL(P‖Q) = {reverse:.2f}")
    right.axvline(std, color=style.POSTERIOR, lw=1)
    right.set(xscale="log", xlabel="σ", ylabel="nats", ylim=(0, 12))
    right.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def move_the_gaussian(kl: Answer = reference.diagonal_kl) -> Explorer:
    return Explorer(
        partial(moving_and_narrowing, kl=kl),
        mean=slider("mean μ", [0, 0.5, 1, 1.5, 2, 3], 1),
        std=slider("standard deviation σ", [0.01, 0.03, 0.1, 0.3, 0.5, 1, 2, 3], 0.3),
    )


def convexity() -> Figure:
    """kl along a segment on which both arguments change, against its chord."""
    alt = (
        "The value of kl along the segment from the pair (0.05, 0.6) to the pair (0.85, 0.4). "
        "The curve stays below the dashed straight line that joins its two ends."
    )
    figure, axes = style.subplots(size=(7, 2.8), alt=alt)
    t = np.linspace(0, 1, 101)
    along = kl_bernoulli(0.05 + 0.8 * t, 0.6 - 0.2 * t)
    axes.plot(t, along, "o-", color=style.BLUE, markevery=100, label="kl of the averages")
    axes.plot([0, 1], along[[0, -1]], "--", color=style.BOUND, label="average of the two kl values")
    axes.set_xticks([0, 0.5, 1], ["(0.05, 0.6)", "(0.45, 0.5)", "(0.85, 0.4)"])
    axes.set(xlabel="the pair (q, p)", ylabel="nats")
    axes.legend(loc="upper right")
    return figure


def pinsker(distance: Answer = reference.largest_disagreement) -> Figure:
    """Pinsker's inequality for Bernoulli distributions, and for random dice."""
    alt = (
        "Left: kl(q, p) lies above the parabola 2(p − q)². The two are close for q = 0.5, and far "
        "apart for q = 0.02. Right: total variation distance against KL for 300 pairs of dice. "
        "All the dots lie below Pinsker's bound."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3), alt=alt)
    p = np.linspace(0.001, 0.999, 500)
    for q, colour, marker in [(0.5, style.BLUE, ""), (0.02, style.PURPLE, "o")]:
        look = {"color": colour, "marker": marker, "ms": 4, "markevery": 25}
        left.plot(p, kl_bernoulli(q, p), label=f"kl({q}, p)", **look)
        left.plot(p, 2 * (p - q) ** 2, "--", lw=1.2, label=f"2(p − {q})²", **look)
    left.set(xlabel="p", ylabel="nats", ylim=(0, 0.5), yticks=np.arange(5) / 10)
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    qs, ps = np.random.default_rng(0).dirichlet(np.ones(4), (2, 300))
    disagreement = [float(on_copies(distance)(*pair)) for pair in zip(qs, ps, strict=True)]
    right.plot(
        kl_discrete(qs, ps), disagreement, ".", ms=3, c=style.BLUE, label="300 pairs of dice"
    )
    kl = np.linspace(0, 1.75, 100) ** 2
    right.plot(kl, np.sqrt(kl / 2), color=style.BOUND, label="Pinsker's bound")
    right.axhline(1, color=style.GREY, lw=1)
    right.set(xlabel="KL(Q‖P), nats", ylabel="total variation distance", xlim=(0, 3))
    right.legend(loc="lower right")
    return figure


def market(lam: float | None = None, maximise: Answer = reference.best_move) -> Figure:
    """E_Q f against the KL for random dice; with `lam`, the tilt by lam × f and its bound."""
    alt = (
        "Left: the value of f on each face of a die; face 5 has the largest. Right: the mean of f "
        "against the KL for 400 random dice. Only dice with a large KL have a large mean."
        if lam is None
        else f"Left: the fair die, and its tilt for λ = {lam:g}. Right: the mean of f against the "
        "KL for 400 random dice. All lie below the line of the bound, and the tilt is on it."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3), alt=alt)
    dice = np.random.default_rng(0).dirichlet(np.full(6, 0.7), 400)
    right.plot(kl_discrete(dice, FAIR), dice @ SCORES, ".", ms=2, color=style.SKY, label="dice Q")
    right.plot(0, FAIR @ SCORES, "o", color=style.PRIOR, clip_on=False, label="P")
    right.set(xlabel="KL(Q‖P), nats", ylabel="mean of f under Q", xlim=(0, 1.9))
    right.set_ylim(-0.5, 3.6)
    if lam is None:
        left.bar(_FACES, SCORES, color=style.SKY)
        left.set(xlabel="face", ylabel="f")
    else:
        q, maximum = map(to_array, on_copies(maximise)(FAIR, lam * SCORES))
        _dice(left, q, f"P tilted by λf, λ = {lam:g}")
        kl = np.array([0, 1.9])
        line = (kl + maximum) / lam
        right.plot(kl, line, color=style.BOUND, label="bound")
        right.plot(
            reference.divergence(q, FAIR), q @ SCORES, "D", color=style.POSTERIOR, label="tilt"
        )
    right.legend(loc="lower center", ncols=4, columnspacing=1, handletextpad=0.3, borderpad=0)
    return figure


def tilt_the_die(maximise: Answer = reference.best_move) -> Explorer:
    draw = partial(market, maximise=maximise)
    return Explorer(draw, lam=slider("λ", [0.1, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5], 1))


def selection_trial(betas: Sequence[float], results: Array) -> Figure:
    """The four columns of the exercise `selection_trial`, against beta."""
    gaps, fixed, dependent, rates = results.T
    alt = (
        "Left: the mean generalisation gap against β. The bound with the fixed prior equals it "
        "closely for small β, and is above it for large β. The formula with a prior that depends "
        "on the sample is far below it. Right: the fraction of single samples on which the formula "
        f"fails, which reaches {rates.max():.0%}."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3.4), sharex=True, alt=alt)
    left.plot(betas, gaps, "o", color=style.EMPIRICAL, zorder=3, label="mean gap")
    left.plot(betas, fixed, color=style.BOUND, label="bound, fixed prior")
    left.plot(betas, dependent, "x--", color=style.FAILURE, label="same formula, prior from S")
    left.set(xscale="log", xlabel="β", ylabel="generalisation gap", ylim=(0, None))
    left.set_title("On average over samples")
    right.plot(betas, rates, "s-", color=style.FAILURE, clip_on=False)
    right.set(xlabel="β", ylabel="fraction of samples that fail", ylim=(0, 1))
    right.set_title("On single samples, with the fixed prior")
    figure.legend(loc="outside lower left", ncols=3)
    return figure


def trial(slacks: Mapping[str, Array]) -> Figure:
    """For each proposed divergence, right side minus left side of the change of measure."""
    counts = [f"{name}: {np.sum(s < -1e-9)} failures in {len(s)}" for name, s in slacks.items()]
    alt = (
        "Histograms of the right side minus the left side of the change of measure. Hatched bars "
        f"to the left of 0 are failures. {'; '.join(counts)}."
    )
    figure, row = style.subplots(len(slacks), size=(9, 3), sharex=True, sharey=True, alt=alt)
    edges = np.arange(-15, 31) / 100
    hatched = {"facecolor": style.FAILURE, "edgecolor": "white", "hatch": "////", "lw": 0}
    for axes, title, slack in zip(row, counts, slacks.values(), strict=True):
        failed = slack < -1e-9
        axes.hist(slack[~failed].clip(0, 0.3), edges, color=style.BOUND, label="holds")
        axes.hist(slack[failed].clip(-0.15), edges, label="fails", **hatched)
        axes.axvline(0, color=style.TRUE, lw=1)
        axes.set_title(title)
        axes.set_xlabel("right side − left side, nats (clipped)")
    row[0].set_ylabel("trials")
    row[-1].legend(loc="upper right")
    return figure


def _dice(axes: Any, q: Array, label: str) -> None:
    axes.bar(_FACES - 0.2, FAIR, 0.4, facecolor="white", edgecolor=style.PRIOR, label="P, fair")
    axes.bar(_FACES + 0.2, q, 0.4, color=style.POSTERIOR, label=label)
    axes.set(xlabel="face", ylabel="probability")
    axes.legend(loc="upper left")
