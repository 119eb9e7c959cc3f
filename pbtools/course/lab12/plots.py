"""The figures and the widget of lab 12."""

from collections.abc import Mapping
from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from scipy import special

from pbtools._arguments import Array
from pbtools.course import style
from pbtools.course.checking import Answer
from pbtools.course.lab12 import experiments, reference
from pbtools.course.lab12.experiments import DEEP, TRIANGLE, sign_networks
from pbtools.course.lab12.training import Run
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider
from pbtools.learners.aggregated import Certificate, aggregate

_SCORES = LinearSegmentedColormap.from_list("scores", [style.PURPLE, "white", style.POSTERIOR])
_HOLDS = {"facecolor": style.BOUND}
_FAILS = {"facecolor": style.FAILURE, "edgecolor": "white", "hatch": "///"}


def neuron(length: float, draws: int, erf_neurons: Answer = reference.erf_neurons) -> Figure:
    """Random boundaries around the mean weights (length, 0), and the average of their signs."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.2),
        width_ratios=(1, 1.8),
        alt="Left: the decision boundaries of neurons drawn from Q, which are lines through the "
        "origin. Right: the average of their outputs against the angle between x and μ. It falls "
        "in steps, close to the smooth curve of the exact expectation.",
    )
    drawn = np.random.default_rng(0).normal([length, 0], 1, (draws, 2))
    for w in drawn[:30]:
        left.axline((0, 0), (-w[1], w[0]), color=style.POSTERIOR, lw=0.7, alpha=0.6)
    left.set(xlabel="x₁", ylabel="x₂", xlim=(-1, 1), ylim=(-1, 1), aspect="equal")
    left.set_title(f"Boundaries drawn at ‖μ‖ = {length:g}")
    angles = np.linspace(0, 180, 361)
    x = np.c_[np.cos(np.radians(angles)), np.sin(np.radians(angles))]
    average = np.sign(x @ drawn.T).mean(axis=1)
    right.plot(angles, average, color=style.POSTERIOR, label=f"average of {draws} signs")
    exact = erf_neurons(np.array([[length, 0.0]]), x)
    right.plot(angles, exact, "--", color=style.TRUE, label="exact expectation")
    right.set(xlabel="angle between x and μ, degrees", ylabel="output", ylim=(-1.1, 1.1))
    right.legend(loc="upper right")
    return figure


def explore_neuron(erf_neurons: Answer = reference.erf_neurons) -> Explorer:
    return Explorer(
        partial(neuron, erf_neurons=erf_neurons),
        length=slider("length of the mean ‖μ‖", [0.3, 1, 2, 3, 5, 10], 3),
        draws=slider("neurons drawn", [1, 3, 10, 30, 300, 3000], 30),
    )


def triangle(formula: Answer = aggregate) -> Figure:
    """One sign network, the average of many, and the exact aggregate, over the plane."""
    figure, row = style.subplots(
        3,
        size=(9, 3),
        sharey=True,
        alt="Three maps of the output over the plane. One sign network gives +1 in a region "
        "with sharp edges. The average of 300 networks is positive in a triangle with smooth "
        "edges, and the exact aggregate looks the same as that average.",
    )
    side = np.linspace(-1.5, 1.5, 50)
    x = np.c_[np.tile(side, 50), np.repeat(side, 50), np.ones(2500)]
    outputs = sign_networks(TRIANGLE, x, 300, np.random.default_rng(0))
    panels = {
        "One sign network": outputs[0],
        "The average of 300": outputs.mean(axis=0),
        "The exact aggregate": formula(TRIANGLE, x),
    }
    for axes, (title, scores) in zip(row, panels.items(), strict=True):
        picture = axes.pcolormesh(side, side, scores.reshape(50, 50), cmap=_SCORES, vmin=-1, vmax=1)
        axes.set(xlabel="x₁", title=title, aspect="equal")
    row[0].set_ylabel("x₂")
    figure.colorbar(picture, label="output", ticks=[-1, 0, 1])
    return figure


def estimators(sampled_output: Answer = reference.sampled_output) -> Figure:
    """Three ways to avoid the sum over patterns, against the exact aggregate at width 10."""
    figure, axes = style.subplots(
        size=(7, 3.2),
        alt="The error of three estimates of F against the number of draws, on logarithmic axes. "
        "It falls steadily when whole networks are drawn, and is lower still when only the hidden "
        "signs are drawn. Using the means in place of the signs gives a constant error.",
    )
    rng, counts = np.random.default_rng(0), [1, 4, 16, 64, 256]
    weights, x = [rng.normal(size=(10, 5)), rng.normal(0, 2, (1, 10))], rng.normal(size=(200, 5))
    exact = aggregate(weights, x)

    def miss(scores: Array) -> float:
        return np.sqrt(np.mean((scores - exact) ** 2))

    outputs = sign_networks(weights, x, 2048, rng)
    whole = [miss(outputs.reshape(-1, count, len(x)).mean(axis=1)) for count in counts]
    means = reference.erf_neurons(weights[0], x)
    signs = [miss(sampled_output(means.copy(), weights[1][0].copy(), c, rng)) for c in counts]
    shortcut = miss(special.erf(means @ weights[1][0] / 20**0.5))
    axes.loglog(counts, whole, "s--", color=style.PURPLE, label="draw whole networks")
    axes.plot(counts, signs, "o-", color=style.POSTERIOR, label="draw only the hidden signs")
    axes.axhline(shortcut, color=style.FAILURE, ls=":", label="use the means as signs")
    axes.set(xlabel="draws for each example", ylabel="root mean squared error in F(x)")
    axes.set_xticks(counts, counts)
    axes.set_yticks([0.05, 0.1, 0.2, 0.4, 0.8], ["0.05", "0.1", "0.2", "0.4", "0.8"])
    axes.minorticks_off()
    axes.legend(loc="lower left")
    return figure


def _draw_graph(axes: Axes, first: list[int], parents: list[list[int]], title: str) -> None:
    """First-layer neurons with their names, and which of them feed each of three second ones."""
    low, middle = np.linspace(0, 1, 2 * len(first) + 1)[1::2], [1 / 6, 1 / 2, 5 / 6]
    for place, children in zip(middle, parents, strict=True):
        axes.plot([place, 0.5], [1, 2], color=style.GREY, lw=1)
        for child in children:
            axes.plot([low[child], place], [0, 1], color=style.GREY, lw=1)
    nodes = [(float(place), 0, "12"[name]) for place, name in zip(low, first, strict=True)]
    nodes += [(place, 1, name) for place, name in zip(middle, "345", strict=True)]
    for place, height, name in [*nodes, (0.5, 2, "out")]:
        colour = style.SKY if height == 0 else "white"
        circle = {"boxstyle": "circle,pad=0.45", "fc": colour, "ec": style.BLACK}
        axes.text(place, height, name, ha="center", va="center", bbox=circle)
    axes.set(xlim=(0, 1), ylim=(-0.3, 2.4), title=title)
    axes.set_axis_off()


def unrolling() -> Figure:
    """A network of widths 2, 3, 1 beside its tree."""
    figure, (left, right) = style.subplots(
        2,
        size=(8, 2.5),
        alt="Left: neurons 1 and 2 both feed neurons 3, 4 and 5, which feed the output. Right: the "
        "unrolled tree, in which each of 3, 4 and 5 has its own copies of 1 and 2.",
    )
    _draw_graph(left, [0, 1], [[0, 1]] * 3, "The network: 1 and 2 are drawn once")
    _draw_graph(right, [0, 1] * 3, [[0, 1], [2, 3], [4, 5]], "Its tree: three draws of each")
    return figure


def tree_or_network(formula: Answer = aggregate) -> Figure:
    """Averages of drawn networks and of drawn trees, against the layer-by-layer formula."""
    figure, axes = style.subplots(
        size=(7, 3.3),
        alt="Average outputs on 40 inputs, against the layer-by-layer formula. The circles, for "
        "trees, lie on the diagonal. The crosses, for ordinary networks, do not.",
    )
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    computed = formula(DEEP, x)
    axes.plot([-1, 1], [-1, 1], color=style.TRUE, lw=1)
    for tree, marker, colour, label in [
        (False, "x", style.FAILURE, "4,000 ordinary networks"),
        (True, "o", style.POSTERIOR, "4,000 trees"),
    ]:
        average = sign_networks(DEEP, x, 4000, rng, tree).mean(axis=0)
        axes.plot(computed, average, marker, color=colour, ms=5, label=label)
    axes.set(xlabel="the layer-by-layer formula", ylabel="average output")
    axes.legend()
    return figure


def trial(slacks: Mapping[str, Array]) -> Figure:
    """Histograms of the certificate minus the true linear loss."""
    figure, row = style.subplots(
        len(slacks),
        size=(9, 3),
        sharex=True,
        sharey=True,
        alt="Histograms of the certificate minus the true loss, over many samples. Hatched bars, "
        "left of zero, are false certificates. Each title gives their percentage.",
    )
    edges = np.linspace(-0.1, 0.4, 51)
    for axes, (name, slack) in zip(row, slacks.items(), strict=True):
        for part, look in [(slack[slack >= 0], _HOLDS), (slack[slack < 0], _FAILS)]:
            heights = np.histogram(part.clip(edges[0], edges[-1]), edges)[0]
            axes.stairs(heights, edges, fill=True, **look)
        axes.axvline(0, color=style.TRUE, lw=1)
        axes.set(xlabel="certificate − true loss", title=f"{name}\n{np.mean(slack < 0):.0%} fail")
    row[0].set_ylabel("samples")
    return figure


def training(run: Run) -> Figure:
    """The batch's linear loss, the objective and the KL, step by step."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3),
        alt="Left: the linear loss on the batch and Seeger's bound above it, which both fall from "
        "about one half as training goes on. Right: the KL, which rises from zero.",
    )
    left.plot(run.objective, color=style.BOUND, lw=1, label="objective (upper curve)")
    left.plot(run.loss, color=style.EMPIRICAL, lw=1, label="loss on the batch (lower curve)")
    left.set(xlabel="step", ylabel="linear loss", ylim=(0, None))
    left.legend(loc="upper right")
    right.plot(run.kl, color=style.POSTERIOR)
    right.set(xlabel="step", ylabel="KL(Q‖P), nats", ylim=(0, None))
    return figure


def factor_two(scores: Array, y: Array, certificate: Certificate | tuple[float, float]) -> Figure:
    """The margins on test examples, and the two certified quantities beside their certificates."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.3),
        alt="Left: a histogram of the test margins, most of them near 1, with the 0-1 loss and "
        "twice the linear loss, which is never below it. Right: the linear loss and the error rate "
        "on the test set, each beside its certificate. The second certificate is twice the first.",
    )
    figure.set_layout_engine("constrained", wspace=0.1)  # two axis labels lie between the panels
    margins, edges = y * scores, np.linspace(-1, 1, 41)
    counts = left.twinx()
    counts.stairs(np.histogram(margins, edges)[0], edges, fill=True, color=style.SKY, alpha=0.5)
    counts.set(ylim=(1, len(y) ** 1.5), yscale="log", ylabel="test images (bars)")
    counts.set_yticks([1, 100, 10_000], ["1", "100", "10,000"])
    counts.minorticks_off()
    counts.grid(visible=False)
    left.set_zorder(1)
    left.patch.set_visible(False)
    left.plot([-1, 0, 0, 1], [1, 1, 0, 0], color=style.TRUE, label="0-1 loss of the sign")
    left.plot([-1, 1], [2, 0], "--", color=style.BOUND, label="twice the linear loss")
    left.set(xlabel="margin y F(x)", ylabel="loss (lines)", xticks=[-1, -0.5, 0, 0.5, 1])
    left.legend()
    places = np.arange(2)
    tested = [experiments.linear_loss(scores, y), np.mean(margins <= 0)]
    right.bar(places - 0.2, tested, 0.4, color=style.TRUE, label="on the test set")
    right.bar(places + 0.2, certificate[:2], 0.4, color=style.BOUND, label="certificate")
    right.set_xticks(places, ["linear loss of F", "error rate of sign F"])
    right.set(xlabel="certified quantity", ylabel="risk", ylim=(0, 0.5))
    right.legend(loc="upper left")
    return figure
