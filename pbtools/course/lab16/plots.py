"""The figures and the widget of lab 16."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from pbtools._arguments import Array
from pbtools.bounds import empirical_bernstein_bound, gibbs_posterior, seeger_bound
from pbtools.course import style
from pbtools.course.lab16 import digits, reference, ternary, thresholds
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider

_LINES = [
    ("o-", style.BLUE),
    ("s--", style.VERMILION),
    ("^-.", style.GREEN),
    ("D:", style.PURPLE),
    ("v-", style.GREY),
]
_METHODS = digits.TEST_SET, digits.LEARNT, digits.RECURSIVE, digits.DATA_FREE


def _curves(axes: Axes, x: ArrayLike, curves: Mapping[str, ArrayLike]) -> None:
    for place, (name, values) in enumerate(curves.items()):
        marks, colour = _LINES[place % len(_LINES)]
        axes.plot(x, values, marks, color=colour, ms=4, label=name)


def slope(ns: ArrayLike, values: ArrayLike) -> float:
    """The slope of the best line through the last four points, on logarithmic axes."""
    log_ns, log_values = np.log(np.asarray([ns, values], dtype=np.float64))[:, -4:]
    return float(np.polyfit(log_ns, log_values, 1)[0])


def rates(ns: Sequence[int], curves: Mapping[str, ArrayLike]) -> Figure:
    """Each curve against n on logarithmic axes, with its slope in the legend."""
    figure, axes = style.subplots(
        size=(8, 3.3),
        alt="Distances from the best risk against the number of examples, on logarithmic axes. "
        "The legend gives each curve's slope: near −1 for a fast rate, and −1/2 for a slow one.",
    )
    named = {f"{name}\nslope {slope(ns, v):.1f}".replace("-", "−"): v for name, v in curves.items()}
    _curves(axes, ns, named)
    axes.set(xscale="log", yscale="log", xlabel="examples n", ylabel="distance from R(h*)")
    figure.legend(loc="outside right center", labelspacing=1)
    return figure


def localisation(margin: float, ns: Sequence[int], curves: Mapping[str, ArrayLike]) -> Figure:
    """The priors at n = 1000, and n times each of the curves."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.3),
        alt="Left: the uniform prior, the wider localised prior and the narrow best comparison "
        "distribution over thresholds. Right: n times each oracle bound, and n times the mean "
        "excess risk. Only the bound without localisation keeps growing with n.",
    )
    lam, shown = 1000 * margin / 2, slice(None, None, 100)
    for name, beta, dashes, colour in [
        ("$P$", 0, ":", style.PRIOR),
        (r"$P_{\lambda/10}$", lam / 10, "--", style.VERMILION),
        (r"$P_{3\lambda/2}$", 1.5 * lam, "-", style.POSTERIOR),
    ]:
        masses = gibbs_posterior(thresholds.excess_risks(margin), thresholds.PRIOR, beta)
        density = masses * thresholds.GRID.size
        left.semilogy(thresholds.GRID[shown], density[shown], dashes, color=colour, label=name)
    left.set(xlabel="threshold θ", ylabel="density", title="n = 1000", ylim=(0.03, 200))
    left.legend()
    _curves(
        right, ns, {name: np.asarray(ns) * np.asarray(values) for name, values in curves.items()}
    )
    right.set(xscale="log", xlabel="examples n", ylabel="n × excess risk", ylim=(0, None))
    right.legend(loc=(0.4, 0.2))
    return figure


def ties(n: int, kl: float, split_kl: reference.SplitKl = reference.split_kl) -> Figure:
    """Three bounds for a loss that is -1 as often as 1, against the share of zeros."""
    figure, axes = style.subplots(
        size=(7, 3.2),
        alt="Three bounds on a loss with the values −1, 0 and 1, against the share of zeros. "
        "Seeger's bound is constant. The split-kl and empirical Bernstein bounds fall as the "
        "share of zeros grows.",
    )
    shares, delta = np.linspace(0, 0.99, 34), 0.05
    masses = np.c_[(1 - shares) / 2, shares, (1 - shares) / 2]
    mean, variance = ternary.moments(masses, n)
    curves = {
        "Seeger": 2 * seeger_bound(mean, kl, n, delta) - 1,
        "split-kl": [split_kl(ternary.VALUES.copy(), row, kl, n, delta) for row in masses],
        "empirical Bernstein": 2 * empirical_bernstein_bound(mean, variance, kl, n, delta) - 1,
    }
    for (name, values), (marks, colour) in zip(curves.items(), _LINES, strict=False):
        axes.plot(shares, values, marks[1:], color=colour, label=name)
    axes.set(xlabel="share of the examples with loss 0", ylabel="bound on the mean", ylim=(0, None))
    axes.set_title(f"n = {n}, KL = {kl:g}, δ = {delta}, empirical mean 0")
    axes.legend(loc="lower left")
    return figure


def explore_ties(split_kl: reference.SplitKl = reference.split_kl) -> Explorer:
    return Explorer(
        lambda n, kl: ties(n, kl, split_kl),
        n=slider("examples n", [100, 1000, 10_000, 100_000], 1000),
        kl=slider("KL, nats", [0, 5, 20, 100], 5),
    )


def parts(sizes: Sequence[int]) -> Figure:
    """For each stage, the examples that its prior has seen, and those of its bound."""
    figure, axes = style.subplots(
        size=(8, 2.6),
        alt="One bar for each stage, along the sample. Its prior has seen the earlier parts. Its "
        "posterior is trained on its own part, and evaluated on that part and all later ones.",
    )
    rows, ends = np.arange(1, len(sizes) + 1), np.cumsum(sizes)
    starts = ends - sizes
    axes.barh(rows, starts, color=style.PRIOR, label="seen by the prior: not evaluated")
    own = "trained on, and evaluated"
    axes.barh(rows, sizes, left=starts, fc=style.SKY, ec=style.BLACK, hatch="///", label=own)
    axes.barh(rows, ends[-1] - ends, left=ends, fc="white", ec=style.BLACK, label="evaluated only")
    axes.set(xlabel="position in the sample", ylabel="stage t", yticks=rows)
    axes.invert_yaxis()
    axes.grid(visible=False)
    figure.legend(loc="outside upper center", ncols=3)
    return figure


def gammas(values: Sequence[float], curves: Mapping[str, ArrayLike], gaps: ArrayLike) -> Figure:
    """The final bound against γ, and the gap that Seeger's bound alone has at each stage."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.3),
        alt="Left: the final recursive bound rises with γ, for each number of stages. Right: the "
        "gap of Seeger's bound at each stage, which is smallest at the last stage.",
    )
    _curves(left, values, curves)
    left.set(xlabel="γ", ylabel="final bound on the error rate")
    left.legend()
    stages = np.arange(1, np.size(gaps) + 1)
    right.bar(stages, gaps, color=style.BOUND)
    right.set(xlabel="stage t", ylabel="Seeger's bound − empirical risk", xticks=stages)
    right.set_title(f"T = {len(stages)}")
    return figure


def _ranges(axes: Axes, x: Sequence[int], bounds: Callable[[str], list[Array]], count: int) -> None:
    """The first `count` methods' mean bounds, each in a band from its lowest to its highest."""
    for name, (marks, colour) in zip(_METHODS[:count], _LINES, strict=False):
        low, mean, high = np.transpose([(b.min(), b.mean(), b.max()) for b in bounds(name)])
        axes.plot(x, mean, marks, color=colour, ms=4, label=name)
        axes.fill_between(x, low, high, color=colour, alpha=0.15, lw=0)
    axes.set(xscale="log", ylabel="bound on the error rate", ylim=(0, None))
    axes.legend(loc="upper right")


def comparison(results: Mapping[int, Mapping[str, Array]]) -> Figure:
    """The four certificates against the size of the sample."""
    figure, axes = style.subplots(
        size=(7, 3.4),
        alt="Four certificates against the number of examples, each with a band for its range "
        "over the samples. The test-set bound is lowest on average at every size.",
    )
    _ranges(axes, list(results), lambda name: [row[name] for row in results.values()], 4)
    axes.set_xlabel("examples in the whole sample")
    return figure


def splits(firsts: Sequence[int], results: Mapping[str, Array]) -> Figure:
    """The test-set bound and the learnt prior's bound against the size of the first part."""
    figure, axes = style.subplots(
        size=(7, 3.2),
        alt="The test-set bound and the bound with a learnt prior, against the size of the first "
        "part of the split. The learnt prior is lower only when that part is very small.",
    )
    _ranges(axes, firsts, lambda name: list(results[name].T), 2)
    axes.set_xlabel("examples in the first part")
    return figure
