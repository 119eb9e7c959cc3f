"""The figures and the widget of lab 10."""

import math
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from pbtools import bounds
from pbtools._arguments import Array
from pbtools.course import style
from pbtools.course.lab10 import experiments, reference
from pbtools.course.lab10.experiments import NOISE_STD, PRIOR_STD, Learner, World
from pbtools.course.style import Figure
from pbtools.course.widgets import Explorer, slider
from pbtools.learners.regression import GaussianPosterior


def two_routes(x: Array, y: Array) -> Figure:
    """With one weight: Bayes' rule on a grid, and the PAC-Bayes objective over all Gaussians."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.4),
        alt="Left: the prior, the likelihood and their product, against the weight. Right: "
        "contours of the PAC-Bayes objective over the mean and the standard deviation of a "
        "Gaussian Q. A star marks the Bayesian posterior, at the lowest point.",
    )
    w = np.linspace(-1, 2.4, 600)
    prior = np.exp(-((w / PRIOR_STD) ** 2) / 2)
    losses = experiments.log_loss((y - np.outer(w, x)) ** 2).sum(axis=1)
    likelihood = np.exp(losses.min() - losses)
    for curve, dashes, colour, name in [
        (prior, ":", style.PRIOR, "prior"),
        (likelihood, "--", style.EMPIRICAL, "likelihood"),
        (prior * likelihood, "-", style.POSTERIOR, "their product"),
    ]:
        left.plot(w, curve / curve.sum() / (w[1] - w[0]), dashes, color=colour, label=name)
    left.set(xlabel="weight w", ylabel="density (scaled to area 1)", title="Bayes' rule")
    left.legend(loc="upper right")
    centre = np.average(w, weights=prior * likelihood)
    width = math.sqrt(np.average((w - centre) ** 2, weights=prior * likelihood))

    mean, std = np.meshgrid(
        centre + width * np.linspace(-3, 3, 80), width * np.linspace(0.1, 2.9, 80)
    )
    squares = np.mean((y - mean[..., None] * x) ** 2, axis=-1) + std**2 * np.mean(x**2)
    kl = bounds.kl_diagonal_gaussian(mean[..., None], std[..., None], 0, PRIOR_STD)
    objective = len(y) * experiments.log_loss(squares) + kl
    levels = objective.min() + np.array([0.05, 0.25, 0.6, 1.2, 2, 3.5])
    lines = right.contour(mean, std, objective, levels, colors=style.BOUND, linewidths=1)
    right.clabel(lines, fmt="%.1f", fontsize=8, colors=style.BLACK)
    right.plot(centre, width, "*", color=style.POSTERIOR, ms=12)
    right.set(xlabel="mean of Q", ylabel="standard deviation of Q")
    right.set_title("n × empirical risk + KL")
    return figure


def occam(
    x: Array,
    y: Array,
    learner: Learner = reference.tempered_posterior,
    log_loss: Callable[..., float] = reference.average_log_loss,
    log_evidence: Callable[..., float] = reference.marginal_likelihood,
) -> Figure:
    """Minus the log evidence against the number of features, as a data term plus the KL term."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.3),
        alt="Left: against the number of features, n times the empirical risk, the same plus the "
        "KL term, and minus the log evidence, which coincides with that sum. Right: the true "
        "risk. A vertical line marks the model with the largest evidence.",
    )
    n, sizes = len(y), np.arange(1, x.shape[1] + 1)
    fits = [experiments.fit(learner, x[:, :d], y, n) for d in sizes]
    models = [x[:, :d] for d in sizes]
    fit = n * np.array(
        [
            log_loss(q.mean.copy(), q.cov.copy(), inputs.copy(), y.copy(), NOISE_STD)
            for q, inputs in zip(fits, models, strict=True)
        ]
    )
    cost = -np.array([log_evidence(one.copy(), y.copy(), NOISE_STD, PRIOR_STD) for one in models])
    left.plot(sizes, fit, "--", color=style.EMPIRICAL, label="n × empirical risk")
    total = fit + [q.kl for q in fits]
    left.plot(sizes, total, color=style.BOUND, label="n × empirical risk + KL")
    left.plot(sizes, cost, "o", color=style.BLACK, ms=3, label="− ln evidence")
    left.set(xlabel="features in the model, d", ylabel="nats")
    right.plot(sizes, [World().risk(q) for q in fits], color=style.TRUE)
    right.set(xlabel="features in the model, d", ylabel="true risk R(Q)")
    for axes in (left, right):
        axes.axvline(sizes[cost.argmin()], color=style.POSTERIOR, lw=1, label="largest evidence")
    figure.legend(*left.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    return figure


def variational(
    exact: GaussianPosterior, mean: ArrayLike, std: ArrayLike, elbos: ArrayLike, log_evidence: float
) -> Figure:
    """The first two weights under both posteriors, and the ELBO after each sweep."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.8),
        alt="Left: ellipses that hold 90% of the Bayesian posterior and of the mean-field "
        "posterior, for two weights. The mean-field ellipse is never tilted. Right: the ELBO "
        "after each sweep, which never falls and never passes the log evidence.",
    )
    angles = np.linspace(0, 2 * math.pi, 200)
    circle = math.sqrt(-2 * math.log(0.1)) * np.array([np.cos(angles), np.sin(angles)])
    for centre, cov, dashes, marker, colour, name in [
        (exact.mean, exact.cov, "--", "+", style.BLACK, "Bayesian posterior"),
        (np.asarray(mean), np.diag(np.asarray(std) ** 2), "-", "x", style.POSTERIOR, "mean-field"),
    ]:
        edge = centre[:2, None] + np.linalg.cholesky(cov[:2, :2]) @ circle
        left.plot(*edge, dashes, color=colour, label=name)
        left.plot(*centre[:2], marker, color=colour, ms=9, mew=1.5)
    left.set(xlabel="first weight", ylabel="second weight")
    left.set_aspect("equal", adjustable="datalim")
    elbos = np.asarray(elbos)
    right.axhline(log_evidence, color=style.BLACK, ls="--", label="ln Z")
    steps = np.arange(1, len(elbos) + 1)
    right.plot(steps, elbos, "o-", color=style.POSTERIOR, ms=3, lw=1, label="ELBO")
    right.set(xlabel="sweeps", ylabel="nats")
    right.locator_params(axis="x", integer=True)
    for axes in (left, right):
        axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    return figure


def tails(gaps: Array, a: float, log_mgf: Callable[..., float] = reference.log_mgf) -> Figure:
    """Risk minus loss for one w, and its log moment generating function with an upper bound."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.4),
        alt="Left: a histogram of risk minus loss, with a long tail on the negative side only. "
        "Right: its log moment generating function, exact and simulated. It stays under the "
        "sub-gamma upper bound, but rises above the parabola for negative t.",
    )
    left.hist(gaps, np.linspace(-8 * a, a, 46), density=True, log=True, color=style.EMPIRICAL)
    left.set(xlabel="risk − loss, on one example", ylabel="density")
    t, dots = np.linspace(-0.499, 1, 400) / a, np.linspace(-0.2, 1, 7) / a
    right.plot(t, [log_mgf(float(one), float(a)) for one in t], color=style.TRUE, label="exact")
    simulated = np.log(np.exp(np.outer(dots, gaps)).mean(axis=1))
    right.plot(dots, simulated, "o", color=style.EMPIRICAL, label="simulated")
    ceiling = (a * t) ** 2 / (1 - 2 * a * np.maximum(-t, 0))
    right.plot(t, ceiling, "--", color=style.BOUND, label="sub-gamma upper bound")
    below = t[t < 0]
    right.plot(below, (a * below) ** 2, ":", color=style.FAILURE, label="parabola, too low")
    right.set(xlabel="t", ylabel="ψ(t)", ylim=(-0.03, 1))
    right.legend(loc="upper center")
    return figure


def rates(world: World, delta: float, learner: Learner = reference.tempered_posterior) -> Figure:
    """How far each bound lies above the true risk, as the sample grows."""
    figure, axes = style.subplots(
        size=(7.5, 3.6),
        alt="The certificate and the oracle bound, minus the true risk, against n on logarithmic "
        "axes. With λ = n both level off. With λ = √n both keep falling.",
    )
    sizes = np.geomspace(100, 300_000, 8).astype(int)
    x, y = world.draw(sizes[-1], seed=4, features=5)
    for power, dashes, name in [(1.0, "--", "λ = n"), (0.5, "-", "λ = √n")]:
        gaps = []
        for n in sizes:
            q = experiments.fit(learner, x[:n], y[:n], n**power)
            both = experiments.certificate(q, delta), experiments.oracle_bound(world, q, delta)
            gaps.append(np.array(both) - world.risk(q))
        proved_gaps, oracle_gaps = np.transpose(gaps)
        for values, marker, colour, kind in [
            (proved_gaps, "o", style.BOUND, "certificate"),
            (oracle_gaps, "^", style.PURPLE, "oracle"),
        ]:
            axes.loglog(sizes, values, marker + dashes, color=colour, label=f"{kind}, {name}")
    axes.set(xlabel="examples n", ylabel="bound − true risk, in nats")
    figure.legend(loc="outside right center", handlelength=3.5)
    return figure


def trials(slacks: Mapping[str, Array]) -> Figure:
    """Bound minus truth over many samples. What lies left of zero is a failure."""
    figure, row = style.subplots(
        len(slacks),
        size=(9, 3),
        sharey=True,
        alt="For each method, a histogram of the bound minus the true risk over many samples. "
        "Hatched bars, to the left of zero, are the samples on which the bound fails.",
    )
    for axes, (name, slack) in zip(row, slacks.items(), strict=True):
        edges = np.linspace(-1.05, 1.05, 41) * np.abs(slack).max()
        axes.hist(slack[slack >= 0], edges, color=style.BOUND, label="holds")
        axes.hist(
            slack[slack < 0], edges, fc="white", ec=style.FAILURE, hatch="/////", label="fails"
        )
        axes.axvline(0, color=style.TRUE, lw=1)
        axes.set(xlabel="bound − true risk", title=name)
    row[0].set_ylabel("samples")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def selection(table: Array, sizes: Array, lams: Array, costs: Array) -> Figure:
    """The evidence and the certificate of each model; `costs` is -ln evidence."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.4),
        alt="Left: how far each model's log evidence is below the largest one, against the number "
        "of features. Right: a heat map of the certificate over the number of features and λ. A "
        "star marks the best choice in each panel.",
    )
    left.plot(sizes, costs - costs.min(), "o-", color=style.BLACK, ms=3, lw=1)
    left.plot(sizes[costs.argmin()], 0, "*", color=style.POSTERIOR, ms=14)
    left.set(
        xlabel="features, d", ylabel="largest ln Z − this ln Z", ylim=(-5, 120), title="Evidence"
    )
    picture = right.pcolormesh(
        sizes, np.log2(lams), table.T, vmax=table.min() + 1, cmap="cividis_r"
    )
    figure.colorbar(picture, label="certificate, in nats", extend="max")
    row, column = np.unravel_index(table.argmin(), table.shape)
    right.plot(sizes[row], np.log2(lams[column]), "*", color=style.POSTERIOR, ms=14)
    right.set(xlabel="features, d", ylabel="log₂ λ", title="Certificate")
    return figure


def tempering(noise_std: float, n: int, learner: Learner = reference.tempered_posterior) -> Figure:
    """The posterior's error and its intervals' coverage against λ, for an assumed noise."""
    figure, (left, right) = style.subplots(
        2,
        size=(9, 3.6),
        sharex=True,
        alt="Against λ/n: on the left the true squared error of the posterior mean, and on the "
        "right the share of true weights inside their 90% intervals. A vertical line marks "
        "Bayes' rule, at λ/n = 1.",
    )
    ratios = np.geomspace(2**-9, 16, 14)
    errors, covered = experiments.tempering(World(), n, noise_std, ratios, learner)
    left.semilogx(ratios, errors, color=style.TRUE)
    left.set(xlabel="λ / n", ylabel="true squared error of the mean", ylim=(0, None))
    right.semilogx(ratios, covered, color=style.TRUE)
    right.axhline(0.9, color=style.GREY, ls=":", label="90%")
    right.set(xlabel="λ / n", ylabel="true weights in their intervals", ylim=(0, 1.05))
    for axes in (left, right):
        axes.axvline(1, color=style.POSTERIOR, lw=1, label="Bayes' rule")
    figure.legend(*right.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    figure.suptitle(f"n = {n}; the model assumes σ = {noise_std:g}, and the truth is 0.5", size=11)
    return figure


def explore_tempering(learner: Learner = reference.tempered_posterior) -> Explorer:
    return Explorer(
        partial(tempering, learner=learner),
        noise_std=slider("assumed noise σ", [0.0625, 0.125, 0.25, 0.5, 1], 0.125),
        n=slider("examples n", [20, 40, 100, 400], 40),
    )
