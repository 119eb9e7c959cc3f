"""The figures and the widget of lab 09."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from scipy import special

from pbtools import bounds
from pbtools._arguments import Array
from pbtools.course import style
from pbtools.course.checking import Answer
from pbtools.course.lab09 import experiments
from pbtools.course.lab09.experiments import Certify, Trial, World
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider
from pbtools.learners.linear import gaussian_gibbs_risk
from pbtools.learners.votes import Moments

_LOOKS = {
    "first-order": {"color": style.SKY, "ls": "--"},
    "tandem": {"color": style.BOUND, "ls": "-"},
    "c-bound": {"color": style.PURPLE, "ls": "-."},
}
_JOINT = {"color": style.GREEN, "ls": ":"}
_W = "W, the weight of the voters that err"


def random_lines(gibbs_risk: Answer = gaussian_gibbs_risk) -> Figure:
    """Boundaries drawn from a Gaussian in the plane, and how often they get each point wrong."""
    alt = (
        "Left: two classes of points, and 25 random lines through the origin. Right: the share of "
        "the lines that err on a point falls with its margin, along the curve of the formula."
    )
    figure, (left, right) = style.subplots(2, size=(9, 3.4), alt=alt)
    rng, mean = np.random.default_rng(3), np.array([0.0, 3.0])
    y = np.repeat([1.0, -1.0], 20)
    x = rng.normal(size=(40, 2)) * [1.2, 0.7] + np.outer(y, [0, 0.8])
    draws = rng.normal(mean, 1, (500, 2))
    for a, b in draws[:25]:
        left.axline((0, 0), (b, -a), color=style.POSTERIOR, lw=0.6, alpha=0.6)
    left.plot(*x[y > 0].T, "+", color=style.BLACK)
    left.plot(*x[y < 0].T, "o", color=style.BLACK, mfc="none", ms=4)
    left.set(xlabel="$x_1$", ylabel="$x_2$", xlim=(-3, 3), ylim=(-2.8, 3.4))
    left.set_title("25 lines drawn from Q; crosses have y = +1")
    grid = np.linspace(-3, 3, 200)
    point = np.array([[0.0, 1.0]])
    curve = [gibbs_risk(margin * point[0], point, np.ones(1)) for margin in grid]
    right.plot(grid, curve, color=style.TRUE, lw=1, label="gibbs_risk of one point")
    wrong = (y * (draws @ x.T) <= 0).mean(axis=0)
    margins = y * (x @ mean) / np.linalg.norm(x, axis=1)
    right.plot(margins, wrong, "o", color=style.EMPIRICAL, ms=4, label="one point, 500 draws")
    right.set(xlabel="margin, y μ·x / ‖x‖", ylabel="share of the draws that err")
    right.legend()
    return figure


def lengths(
    world: World,
    sample: np.ndarray,
    mean: Array,
    delta: float,
    gibbs_risk: Answer = gaussian_gibbs_risk,
) -> Figure:
    """The learnt weights, and the risks of posteriors that differ from them only in length."""
    alt = (
        "Left: the learnt weight of each pixel. Right: as the mean gets longer, the Gibbs risk "
        "falls towards the constant risk of the vote, and the certificate first falls, then rises."
    )
    figure, (left, right) = style.subplots(2, width_ratios=(1, 1.7), alt=alt)
    reach = np.abs(mean[:784]).max()
    picture = left.imshow(mean[:784].reshape(28, 28), cmap="PuOr_r", vmin=-reach, vmax=reach)
    figure.colorbar(picture, label="weight: + for three, − for six", shrink=0.8)
    left.set(xticks=[], yticks=[], title="The mean μ")
    learnt = float(np.linalg.norm(mean))
    margins, norms = world.margins(mean / learnt), np.linspace(2, 45, 60)
    # Two coordinates, along the mean and across it, give the same margins as all 785.
    plane = np.column_stack([margins * world.y, np.sqrt(np.maximum(1 - margins**2, 0))])
    empirical, true = (
        [gibbs_risk(np.array([norm, 0]), plane[rows], world.y[rows]) for norm in norms]
        for rows in (sample, slice(None))
    )
    bound = bounds.seeger_bound(empirical, norms**2 / 2, len(sample), delta)
    right.plot(norms, bound, "o-", color=style.BOUND, markevery=6, label="Gibbs certificate")
    right.plot(norms, empirical, color=style.EMPIRICAL, label="empirical Gibbs risk")
    right.plot(norms, true, "--", color=style.TRUE, lw=1, label="true Gibbs risk")
    right.axhline(np.mean(margins <= 0), color=style.TRUE, ls=":", label="true risk of the vote")
    right.axvline(learnt, color=style.POSTERIOR, lw=1, label="length learnt")
    right.set(xlabel="length ‖μ‖", ylabel="risk", ylim=(0, 0.35))
    right.legend(loc="upper right")
    return figure


def _wrong_mass(axes: Axes, values: Array, masses: Array) -> None:
    errs, width = values >= 0.5, 0.9 * values[1]
    axes.bar(values[~errs], masses[~errs], width, color=style.SKY)
    axes.bar(values[errs], masses[errs], width, color=style.FAILURE)
    axes.axvline(0.5, color=style.TRUE, ls=":", lw=1)
    axes.text(0.53, 0.97, "the vote errs →", va="top", transform=axes.get_xaxis_transform())
    axes.set(xlabel=_W, ylabel="probability")


def panels(tables: Mapping[str, Array], y: Array) -> Figure:
    """The distribution of W for equally weighted ensembles of voters."""
    alt = (
        f"The distribution of W for each ensemble: {', '.join(tables)}. Diverse voters rarely "
        "reach W = 1/2, where the vote errs. For identical voters, W is either 0 or 1."
    )
    figure, row = style.subplots(len(tables), size=(9, 3), sharey=True, alt=alt)
    for axes, (name, votes) in zip(row, tables.items(), strict=True):
        size = votes.shape[1]
        counts = np.bincount((votes != y[:, None]).sum(axis=1), minlength=size + 1)
        _wrong_mass(axes, np.arange(size + 1) / size, counts / len(y))
        axes.set(title=name, yscale="log", ylim=(5e-5, 1.5))
    return figure


def roofs() -> Figure:
    """Three functions of W that lie above the vote's loss."""
    alt = (
        "The vote's loss steps from 0 to 1 at W = 1/2. The line 2W and two parabolas pass through "
        "the corner of the step, and are nowhere below it."
    )
    figure, axes = style.subplots(size=(7, 3.3), alt=alt)
    w = np.linspace(0, 1, 200)
    axes.fill_between([0.5, 1], 1, color=style.FAILURE, alpha=0.3, lw=0, label="the vote's loss")
    axes.plot(w, 2 * w, label="2W", **_LOOKS["first-order"])
    axes.plot(w, 4 * w**2, label="4W²", **_LOOKS["tandem"])
    label = "(1 − tM)² with t = 1.4"
    axes.plot(w, (1 - 1.4 * (1 - 2 * w)) ** 2, label=label, **_LOOKS["c-bound"])
    axes.set(xlabel=_W, ylabel="loss", xlim=(0, 1), ylim=(0, 2))
    axes.legend(loc="upper left")
    return figure


def copycats(risk: float, copying: float) -> Figure:
    """Voters of one risk, from independent to identical: W, and the three inequalities."""
    alt = (
        f"Left: the distribution of W for voters of risk {risk}, which copy on a share {copying} "
        "of the examples. Right: the first-order bound does not depend on that share, while the "
        "tandem bound, the C-bound and the vote's risk rise with it."
    )
    figure, (left, right) = style.subplots(2, alt=alt)
    _wrong_mass(left, *experiments.copycats(risk, copying))
    left.set_title(f"each voter errs {risk:.0%} of the time")
    shares, truth, oracles = np.linspace(0, 1, 41), [], []
    for share in shares:
        w, masses = experiments.copycats(risk, share)
        truth.append(masses[w >= 0.5].sum())
        moments = Moments(*np.array([w, w**2, 2 * w * (1 - w)]) @ masses)
        oracles.append(experiments.oracle_bounds(moments))
    for method, look in _LOOKS.items():
        right.plot(shares, [oracle[method] for oracle in oracles], label=method, **look)
    right.plot(shares, truth, ".-", color=style.TRUE, lw=1, label="true risk of the vote")
    right.axvline(copying, color=style.GREY, lw=1)
    right.set(xlabel="share of examples on which all copy one voter", ylabel="risk", ylim=(0, 1.05))
    figure.legend(loc="outside lower center", ncols=4)
    return figure


def explore_copycats() -> Explorer:
    return Explorer(
        copycats,
        risk=slider("each voter's risk", [0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.45], 0.2),
        copying=slider("share of copying", [0, 0.1, 0.2, 0.4, 0.6, 0.8, 1], 0.2),
    )


def regions(empirical: Moments, n: int, delta: float) -> Figure:
    """Where the Gibbs risk and the disagreement may lie, by two intervals and jointly, at KL 0."""
    alt = (
        "The plane of Gibbs risk and disagreement, with diagonal level lines of the C-bound. Two "
        "intervals give a rectangle. The joint region is an ellipse that lies nearly along the "
        "level lines, so its largest C-bound is much smaller than that of the rectangle."
    )
    figure, axes = style.subplots(size=(8, 4), alt=alt)
    gibbs, tandem, disagreement = map(float, empirical)
    centre, budget = np.array([gibbs, disagreement]), bounds.seeger_budget(0, n, delta / 2)
    low, high = bounds.kl_inverse_lower(centre, budget), bounds.kl_inverse(centre, budget)
    r, a = np.meshgrid(*np.linspace(low - (high - low) / 4, high + (high - low) / 4, 300).T)
    c = np.where((r < 0.5) & (a < 0.5), 1 - (1 - 2 * r) ** 2 / (1 - 2 * a), 1)
    seen = np.array([tandem, disagreement, 1 - tandem - disagreement])
    divergence = special.rel_entr(seen, np.stack([r - a / 2, a, 1 - r - a / 2], -1)).sum(-1)
    inside = divergence <= np.log((n + 2 * np.sqrt(n)) / delta) / n
    axes.contourf(r, a, inside, [0.5, 1.5], colors=[_JOINT["color"]], alpha=0.3)
    axes.fill([], [], color=_JOINT["color"], alpha=0.3, label="joint region")
    lines = axes.contour(r, a, np.ma.masked_less(c, 0), 7, colors=style.GREY, linewidths=0.8)
    axes.clabel(lines, fontsize=9, colors=style.BLACK)
    box = Rectangle((low[0], low[1]), *(high - low), fill=False, lw=2, label="two intervals")
    box.set(**_LOOKS["c-bound"])
    axes.add_patch(box)
    axes.plot(*centre, "o", color=style.EMPIRICAL, label="empirical values")
    worst = np.where(inside, c, -np.inf).argmax()
    points = [high[0], r.flat[worst]], [low[1], a.flat[worst]]
    axes.plot(*points, "*", color=style.TRUE, ms=12, label="largest C-bound")
    axes.set(xlabel="Gibbs risk R(Q)", ylabel="disagreement A(Q)")
    axes.set_title("The numbered lines are levels of the C-bound")
    axes.grid(False)
    figure.legend(loc="outside right center")
    return figure


def sample_sizes(
    empirical: Moments, sizes: Sequence[int], delta: float, certify: Certify
) -> Figure:
    """The certificates that the same empirical moments would give at other n, at KL 0."""
    alt = (
        "Four certificates fall as n grows. For diverse voters the tandem certificate is the "
        "smallest at small n, and the joint C-bound at large n."
    )
    figure, axes = style.subplots(size=(8, 3.4), alt=alt)
    rows = [certify(empirical, 0, n, delta) for n in sizes]
    for method, look in (_LOOKS | {"joint-c-bound": _JOINT}).items():
        axes.semilogx(sizes, [row[method] for row in rows], label=method, **look)
    axes.set(xlabel="examples n", ylabel="certificate", ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


def weights(posteriors: Mapping[str, Array], risks: Array) -> Figure:
    """Each method's weights, against the voters' empirical risks."""
    largest = ", ".join(f"{q.max():.2f} for {name}" for name, q in posteriors.items())
    alt = f"The weight of each voter against its empirical risk. The largest weight is {largest}."
    figure, row = style.subplots(len(posteriors), size=(9, 3), sharey=True, alt=alt)
    for axes, (method, posterior) in zip(row, posteriors.items(), strict=True):
        axes.vlines(risks, 0, posterior, color=style.POSTERIOR, lw=1)
        axes.plot(risks, posterior, "o", color=style.POSTERIOR, ms=3)
        axes.set(xlabel="voter's empirical risk", title=method)
    row[0].set_ylabel("weight")
    return figure


def trials(results: Mapping[str, Trial]) -> Figure:
    """Each sample's certificate against the truth. A point under the diagonal is a failure."""
    counts = "; ".join(f"{name}, {trial.failures}" for name, trial in results.items())
    alt = f"The certificate against the true risk, for each sample. Failures: {counts}."
    figure, row = style.subplots(len(results), size=(9, 3), sharex=True, sharey=True, alt=alt)
    top = 1.08 * max(np.max(trial) for trial in results.values())
    for axes, (name, trial) in zip(row, results.items(), strict=True):
        fails = trial.bound < trial.truth
        axes.plot(trial.truth[~fails], trial.bound[~fails], "o", color=style.BOUND, ms=3)
        axes.plot(trial.truth[fails], trial.bound[fails], "x", color=style.FAILURE)
        axes.text(0.96, 0.04, "bound fails", ha="right", transform=axes.transAxes)
        axes.fill_between([0, top], [0, top], color=style.FAILURE, alpha=0.1, lw=0)
        axes.set(xlabel="true risk", title=name, xlim=(0, top), ylim=(0, top))
    row[0].set_ylabel("certificate")
    return figure
