"""The figures and widgets of lab 03."""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from pbtools import bounds
from pbtools._rounding import up
from pbtools.bounds import kl_bernoulli
from pbtools.course import style
from pbtools.course.lab03 import experiments, reference
from pbtools.course.lab03.experiments import DELTA, Array, Sample, Trials
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider
from pbtools.errors import PBToolsError

_LINES = ("start", "after Jensen", "after the change of measure", "after Markov and the swap")


def world(sample: Sample, delta: float = DELTA) -> Figure:
    """The risks of all thresholds, and Occam's bound as their grid is refined."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.4),
        alt="Left: the V-shaped true risk of each threshold, and the empirical risk close to it. "
        "Right: as the grid of thresholds becomes finer, the true risk of the best threshold "
        "levels off, while its Occam bound keeps rising.",
    )
    _risks(left, sample)
    left.legend(loc="upper center")
    _refinement(right, sample, delta, with_seeger=False)
    return figure


def chain(lines: Mapping[str, Array]) -> Figure:
    """The value of each line of the proof, for several posteriors."""
    figure, row = style.subplots(
        len(lines),
        size=(9, 2.6),
        sharex=True,
        sharey=True,
        squeeze=False,
        alt="For each posterior, four bars give the value of each line of the proof, in nats. "
        "Jensen's inequality and the change of measure never shorten the bar.",
    )
    row = row[0]
    for axes, (name, values) in zip(row, lines.items(), strict=True):
        bars = axes.barh(_LINES, values, color=[style.TRUE, style.SKY, style.SKY, style.BOUND])
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.set(title=name, xlabel="nats")
        axes.grid(axis="y", visible=False)
    row[0].set(ylabel="line of the proof", xlim=(0, 1.25 * np.max(list(lines.values()))))
    row[0].invert_yaxis()
    return figure


def markov(moments: Array, n: int, delta: float = DELTA) -> Figure:
    """The share of samples on which X exceeds a level, against Markov's inequality."""
    figure, axes = style.subplots(
        size=(7, 3.3),
        alt="The share of samples on which X reaches a level, against that level, on logarithmic "
        "axes. The measured curve lies below the bound from Markov's inequality.",
    )
    share = np.arange(len(moments), 0, -1) / len(moments)
    axes.step(np.sort(moments), share, color=style.EMPIRICAL, label=f"{len(moments)} samples")
    mean = bounds.seeger_constant(n)
    levels = np.array([1, mean, max(2000, 2 * mean / delta)])
    axes.plot(
        levels, np.minimum(mean / levels, 1), "--", color=style.BOUND, label="Markov: E X / level"
    )
    axes.plot(mean / delta, delta, "o", color=style.BOUND, label=f"the level for δ = {delta}")
    axes.set(xscale="log", yscale="log", xlabel="level", ylabel="share with X ≥ level")
    axes.legend(loc="lower left")
    return figure


def moments(n: int, coin_moment: Callable[..., Any] = reference.coin_moment) -> Figure:
    """E exp(n Delta) for one hypothesis, as its true risk varies."""
    p = (1 - np.cos(np.linspace(0.1, np.pi - 0.1, 51))) / 2  # closer together near 0 and 1

    def moment(distance: Any) -> list[float]:
        return [coin_moment(distance, n, risk) for risk in p.tolist()]

    figure, axes = style.subplots(
        size=(8, 3.2),
        alt="The exponential moment of one hypothesis against its true risk. For kl and the 0-1 "
        "loss it is a horizontal line. The curves for the squared difference, and for kl with a "
        "softer loss, lie below that line.",
    )
    axes.plot(p, moment(kl_bernoulli), color=style.BLUE, label="Δ = kl, 0-1 loss")
    squared = moment(lambda q, p: 2 * (q - p) ** 2)
    axes.plot(p, squared, ":", color=style.PURPLE, label="Δ = 2(q − p)², 0-1 loss")
    softer = moment(lambda q, p: kl_bernoulli(0.9 * q + 0.1 * p, p))
    axes.plot(p, softer, "--", color=style.BLUE, label="Δ = kl, a softer loss")
    axes.set(xlabel="true risk p", ylabel=f"E exp(nΔ), n = {n}", ylim=(0, None))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def constant(xi: Callable[..., Any] = reference.exact_constant, largest: int = 100_000) -> Figure:
    """The exact constant, in units of the square root of n."""
    n = np.unique(np.geomspace(1, largest, 40).round()).astype(int)
    multiple = [xi(size) / size**0.5 for size in n.tolist()]
    figure, axes = style.subplots(
        size=(7, 3),
        alt="The exact constant divided by the square root of n, against n. It starts at 2 and "
        "falls towards the square root of π/2.",
    )
    axes.axhline(2, color=style.BOUND, label="2")
    axes.plot(n, multiple, ".-", color=style.TRUE, label="ξ(n) / √n")
    axes.axhline(np.sqrt(np.pi / 2), color=style.GREY, ls=":", label="√(π/2)")
    axes.set(xscale="log", xlabel="examples n", ylabel="multiple of √n", ylim=(1, 2.1))
    axes.legend(loc="center right")
    return figure


def inversion(q: float, budget: float) -> Figure:
    """Where kl and Pinsker's parabola reach the budget."""
    seeger, mcallester = bounds.kl_inverse(q, budget), q + np.sqrt(budget / 2)
    p = np.linspace(0.001, min(1.2 * mcallester, 0.999), 400)
    figure, axes = style.subplots(
        size=(8, 3.2),
        alt="The kl divergence from the empirical risk to each possible true risk, a parabola "
        "below it, and the budget as a horizontal line. On the right, kl reaches the budget at "
        "Seeger's certificate, and the parabola reaches it later, at McAllester's.",
    )
    axes.plot(p, kl_bernoulli(q, p), color=style.BOUND, label="kl(q, p)")
    axes.plot(p, 2 * (p - q) ** 2, "--", color=style.PURPLE, label="2(p − q)²")
    axes.axhline(budget, color=style.GREY, lw=1, label="budget B")
    axes.axvspan(bounds.kl_inverse_lower(q, budget), seeger, color=style.BOUND, alpha=0.12, lw=0)
    axes.plot(q, 0, "o", color=style.EMPIRICAL, clip_on=False, label=f"empirical risk q = {q:.3f}")
    axes.plot(seeger, budget, "o", color=style.BOUND, label=f"Seeger: {up(seeger)}")
    axes.plot(mcallester, budget, "s", color=style.PURPLE, label=f"McAllester: {up(mcallester)}")
    axes.set(xlabel="possible true risk p", ylabel="nats", ylim=(0, 1.8 * budget))
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
    return figure


def spreading(
    sample: Sample,
    size: int,
    delta: float = DELTA,
    certificates: Callable[..., Any] = reference.two_certificates,
) -> Figure:
    """The certificate of the k best thresholds, and the best one as the grid is refined."""
    n, t = len(sample.x), experiments.thresholds(size)
    risks, prior = experiments.empirical_risks(t, sample), np.full(size, 1 / size)
    k, risk, _ = experiments.spread(risks, n)
    posteriors = (experiments.without_zeros(experiments.best_k(risks, kept)) for kept in k)
    seeger, looser = np.transpose([certificates(q, prior, risks, n, delta) for q in posteriors])
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.6),
        alt="Left: the empirical risk and two certificates against the number of thresholds "
        "kept; Seeger's is below McAllester's. Right: as the grid becomes finer, three bounds for "
        "a single threshold rise, while Seeger's bound for the best number kept levels off.",
    )
    left.plot(k, looser, "--", color=style.PURPLE, label="McAllester")
    left.plot(k, seeger, color=style.BOUND, label="Seeger")
    left.plot(k, risk, "-.", color=style.EMPIRICAL, label="empirical risk of Q")
    left.set(xscale="log", xlabel=f"thresholds kept, k, out of {size}", ylabel="risk")
    left.legend(loc="upper left")
    _refinement(right, sample, delta, with_seeger=True)
    drawn = np.array([line.get_ydata() for line in right.lines])
    limits = drawn.min() - 0.1 * np.ptp(drawn), drawn.max() + 0.5 * np.ptp(drawn)
    right.set(ylabel="bound (the axis does not start at 0)", ylim=limits)
    return figure


def window(centre: float = 0.5, width: float = 0.1, n: int = 200, delta: float = DELTA) -> Figure:
    """A posterior that is uniform on an interval inside [0, 1], against the uniform prior."""
    sample = experiments.draw(n)
    low, high = centre - width / 2, centre + width / 2
    if not 0 <= low < high <= 1:
        raise PBToolsError(f"the interval from {low:g} to {high:g} must lie inside [0, 1]")
    interval = np.array([[low, high]])
    risk, kl = reference.interval_empirical_risks(interval, *sample)[0], np.log(1 / width)
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.2),
        alt="Left: the true and empirical risk of each threshold, with the interval of the "
        "posterior shaded. Right: bars for the empirical and true risk of the posterior, and for "
        "its certificates by Seeger and by McAllester.",
    )
    _risks(left, sample)
    left.axvspan(low, high, ymax=0.65, color=style.POSTERIOR, alpha=0.35, label="Q")
    left.set_title(f"width {width:g}: KL = {kl:.2f} nats")
    left.legend(loc="upper center")
    bars = right.bar(
        ["empirical", "true", "Seeger", "McAllester"],
        [
            risk,
            reference.interval_true_risks(interval)[0],
            bounds.seeger_bound(risk, kl, n, delta),
            bounds.mcallester_bound(risk, kl, n, delta),
        ],
        color=[style.EMPIRICAL, style.TRUE, style.BOUND, style.PURPLE],
    )
    right.bar_label(
        bars, [*map("{:.3f}".format, bars.datavalues[:2]), *map(up, bars.datavalues[2:])]
    )
    right.set(xlabel="risks of Q, and bounds", ylabel="risk")
    right.set_ylim(top=max(0.85, 1.1 * bars.datavalues.max()))
    right.grid(axis="x", visible=False)
    return figure


def move_the_window() -> Explorer:
    return Explorer(
        window,
        centre=slider("centre of Q", [0.25, 0.35, 0.45, 0.5, 0.55, 0.65, 0.75], 0.5),
        width=slider("width of Q", [1e-6, 1e-4, 0.001, 0.01, 0.03, 0.1, 0.2, 0.5], 0.1),
        n=slider("examples n", [50, 200, 1000, 5000, 20_000], 200),
    )


def trial(trials: Mapping[str, Trials]) -> Figure:
    """The certificate minus the true risk, over many samples."""
    figure, row = style.subplots(
        len(trials),
        size=(9, 3.1),
        sharex=True,
        sharey=True,
        squeeze=False,
        alt="One histogram for each learner, of the certificate minus the true risk over many "
        "samples. Bars to the left of zero are hatched: on those samples the certificate is false.",
    )
    row = row[0]
    margins = [t.certificate - t.true_risk for t in trials.values()]
    edges = np.arange(np.floor(100 * min(np.min(margins), 0)) - 2, 100 * np.max(margins) + 2) / 100
    for axes, (name, t), margin in zip(row, trials.items(), margins, strict=True):
        axes.hist(margin[~t.failed], edges, color=style.BOUND, label="holds")
        axes.hist(
            margin[t.failed], edges, fc=style.FAILURE, ec="white", lw=0, hatch="///", label="fails"
        )
        axes.axvline(0, color=style.TRUE, lw=1)
        axes.set_title(f"{name}\n{t.failed.sum()} failures in {len(margin)}")
        axes.set_xlabel("certificate − true risk")
    row[0].set_ylabel("samples")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center")
    return figure


def interval_trials(results: Mapping[int, Any]) -> Figure:
    """What `interval_trial` returned, for each sample size."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.6),
        alt="Left: the certificate against the true risk of the chosen posterior, one point for "
        "each sample; a point under the diagonal would be a failure. Right: how often each width "
        "was chosen. Each sample size has its own marker.",
    )
    found = {n: np.array(result, dtype=float) for n, result in results.items()}
    widths = np.unique(np.concatenate([chosen.round(9) for _, _, chosen in found.values()]))
    for (n, (certificate, true, chosen)), marker in zip(found.items(), itertools.cycle("os^Dv")):
        label = f"n = {n}: {np.sum(certificate < true)} failures in {len(true)}"
        left.plot(true, certificate, marker, mfc="none", ms=5, label=label)
        right.plot(widths, (chosen.round(9) == widths[:, None]).mean(axis=1), f"{marker}-")
    left.axline((0.1, 0.1), slope=1, color=style.TRUE, ls="--", lw=1)
    left.set(xlabel="true risk of the chosen Q", ylabel="certificate", ylim=(0, None))
    left.set_title("Dashed line: certificate = true risk")
    right.set(xscale="log", xlabel="width of the chosen interval", ylabel="share of the samples")
    right.set_xticks(widths, [f"{width:g}" for width in widths])
    right.minorticks_off()
    figure.legend(loc="outside lower center", ncols=3)
    return figure


def _risks(axes: Any, sample: Sample) -> None:
    t = experiments.thresholds(1000)
    axes.plot(t, experiments.true_risks(t), "--", color=style.TRUE, lw=1.5, label="true risk")
    risks, label = experiments.empirical_risks(t, sample), f"empirical, n = {len(sample.x)}"
    axes.plot(t, risks, color=style.EMPIRICAL, lw=1.5, label=label)
    axes.set(xlabel="threshold t", ylabel="risk", ylim=(0, 0.65))


def _refinement(axes: Any, sample: Sample, delta: float, with_seeger: bool) -> None:
    n, sizes = len(sample.x), np.array([10, 30, 100, 300, 1000, 3000, 10_000, 30_000, 100_000])
    grids = [experiments.thresholds(int(size)) for size in sizes]
    risks = [experiments.empirical_risks(t, sample) for t in grids]
    least = [r.min() for r in risks]
    occam = bounds.occam_bound(least, 1 / sizes, n, delta)
    colour = style.GREY if with_seeger else style.BOUND
    axes.plot(sizes, occam, "o-", ms=4, color=colour, label="Occam, best threshold")
    if with_seeger:
        kl_occam = bounds.kl_inverse(least, np.log(sizes / delta) / n)
        axes.plot(sizes, kl_occam, "s--", ms=4, color=colour, label="kl-Occam, best threshold")
        single = bounds.seeger_bound(least, np.log(sizes), n, delta)
        axes.plot(sizes, single, ":", color=style.BOUND, label="Seeger, best threshold")
        best = [bounds.seeger_bound(*experiments.spread(r, n)[1:], n, delta).min() for r in risks]
        axes.plot(sizes, best, "D-", ms=4, color=style.BOUND, label="Seeger, best k")
    else:
        true = [experiments.true_risks(t)[r.argmin()] for t, r in zip(grids, risks, strict=True)]
        axes.plot(sizes, true, "s--", ms=4, color=style.TRUE, label="its true risk")
    axes.set(xscale="log", xlabel="thresholds on the grid, N", ylabel="risk", ylim=(0, 0.5))
    axes.legend(loc="upper left")
