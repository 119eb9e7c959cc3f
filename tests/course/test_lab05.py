import math
from functools import partial

import numpy as np
import pytest
from scipy import optimize, special

from pbtools import bounds, seeger_bound
from pbtools.bounds import gibbs_posterior, kl_discrete
from pbtools.course.lab05 import checks, diagrams, experiments, plots, reference
from tests.course.helpers import (
    assert_check_teaches,
    assert_explorer_works,
    assert_labelled,
    solution_namespace,
)

N, DELTA = 500, 0.05


def solution(name):
    return solution_namespace("05")[name]


@pytest.fixture(scope="module")
def world():
    return experiments.World()


def test_best_lambda():
    def by_root(kl, n, delta, low, high):
        slope = (high - low) ** 2 / (8 * n)
        return optimize.brentq(lambda lam: slope - (kl - math.log(delta)) / lam**2, 0.1, 1e5)

    wrong = {
        "half of the range": lambda *a: by_root(*a[:3], 2 * a[3], 2 * a[4]),
        "not in [0, 1]": lambda *a: by_root(*a[:3], 0, 1),
    }
    assert_check_teaches(checks.best_lambda, [solution("best_lambda"), by_root], wrong)


def test_gibbs_weights():
    def tilted(risks, prior, lam, shift=lambda risks, prior: risks[prior > 0].min()):
        weights = prior * np.exp(-lam * np.maximum(risks - shift(risks, prior), 0))
        return list(weights / weights.sum())

    wrong = {
        "underflows": partial(tilted, shift=lambda *_: 0),
        "no prior mass": partial(tilted, shift=lambda risks, _: risks.min()),
        "prior is missing": lambda risks, _, lam: special.softmax(-lam * risks),
    }
    assert_check_teaches(checks.gibbs_weights, [solution("gibbs_weights"), tilted], wrong)


def by_evidence(risks, prior, n, delta, c):
    log_z = special.logsumexp(-c * n * risks, b=prior)
    return (1 - math.exp((log_z + math.log(delta)) / n)) / (1 - math.exp(-c))


def test_catoni_minimum():
    def at_lam_c(risks, prior, n, delta, c):
        q = gibbs_posterior(risks, prior, c)
        return bounds.catoni_bound(q @ risks, kl_discrete(q, prior), n, delta, c)

    wrong = {
        "c is not λ": at_lam_c,
        "no 2√n": lambda r, p, n, delta, c: by_evidence(r, p, n, delta / math.sqrt(4 * n), c),
    }
    assert_check_teaches(checks.catoni_minimum, [solution("catoni_minimum"), by_evidence], wrong)


@pytest.mark.slow
def test_screening_failures():
    def by_threshold(empirical, true, n, delta, c, keep):
        failures = 0
        for row in empirical:
            prior = row <= np.sort(row)[keep - 1]
            prior = prior / prior.sum()
            truth = special.softmax(np.log(prior) - c * n * row) @ true
            failures += by_evidence(row, prior, n, delta, c) < truth
        return failures / len(empirical)

    def slipped(empirical, true, n, delta, c, keep, scale=True, weighted=True, first=False):
        prior, failed = np.full(keep, 1 / keep), []
        for row in empirical:
            kept = np.argsort(row)[:keep]
            q = special.softmax(-c * (n if scale else 1) * row[kept])
            bound = bounds.catoni_bound(q @ row[kept], kl_discrete(q, prior), n, delta, c)
            failed.append(
                bound < (q if weighted else prior) @ (true[:keep] if first else true[kept])
            )
        return np.mean(failed)

    wrong = {
        "Weight the kept": partial(slipped, weighted=False),
        "c is not λ": partial(slipped, scale=False),
        "first voters": partial(slipped, first=True),
        "bound holds": lambda *case: 1 - by_threshold(*case),
        "never fails": lambda risks, *rest: by_threshold(
            np.sort(risks)[:, -20:], rest[0][:20], *rest[1:4], 2
        ),
    }
    right = [solution("screening_failures"), by_threshold]
    assert_check_teaches(checks.screening_failures, right, wrong)


def test_tune_lambda():
    def tuned(risks, prior, n, delta, lams, union=1):
        log_z = special.logsumexp(-np.outer(lams, risks), b=prior, axis=1)
        values = (union * math.log(len(lams)) - math.log(delta) - log_z) / lams + lams / (8 * n)
        return [values.min(), lams[values.argmin()]]

    wrong = {
        "union-bound term is missing": partial(tuned, union=0),
        "smaller δ": partial(tuned, union=-1),
        "bound first": lambda *case: tuned(*case)[::-1],
    }
    assert_check_teaches(checks.tune_lambda, [solution("tune_lambda"), tuned], wrong)


def test_improve():
    def step(posterior, risks, prior, n, delta, scale=True, drift=False):
        q = np.dot(posterior, risks)
        p = bounds.kl_inverse(q, bounds.seeger_budget(kl_discrete(posterior, prior), n, delta))
        odds = q * (1 - p) / (p * (1 - q))
        weights = (posterior if drift else prior) * odds ** (risks * (n if scale else 1))
        return weights / weights.sum()

    wrong = {"c is not λ": partial(step, scale=False), "from the prior": partial(step, drift=True)}
    assert_check_teaches(checks.improve, [solution("improve"), step], wrong)


@pytest.mark.slow
def test_self_certified():
    def learn(x, y, levels, delta, step, rounds=100, split=None, above=np.greater, sign=1):
        share, found = delta / (split or len(levels)), []
        for level in levels:
            margins = sign * y @ np.where(above(x, level), 1, -1) / len(y)
            risks = np.r_[1 - margins, 1 + margins] / 2
            q = prior = np.ones_like(risks) / len(risks)
            for _ in range(rounds):
                previous, q = q, step(q, risks, prior, len(y), share)
                if np.abs(q - previous).max() < 1e-7:
                    break
            found.append([seeger_bound(q @ risks, kl_discrete(q, prior), len(y), share), level, q])
        return sorted(found, key=lambda row: row[0])

    def best(*case, **slips):
        return learn(*case, **slips)[0]

    def by_search(x, y, levels, delta, _):
        found, prior = [], np.full(2 * x.shape[1], 0.5 / x.shape[1])
        for level in levels:
            risks = experiments.voter_risks(x, y, level)
            curve = experiments.gibbs_curve(risks, prior, len(y) * np.geomspace(0.5, 5, 300))
            values = seeger_bound(curve.risk, curve.kl, len(y), delta / len(levels))
            found.append((values.min(), level, list(curve.posterior[values.argmin()])))
        return min(found)

    wrong = {
        "union-bound term is missing": partial(best, split=1),
        "divide δ only": partial(best, split=24),
        "more rounds": partial(best, rounds=1),
        "swapped": partial(best, sign=-1),
        "equals the level": partial(best, above=np.greater_equal),
        "another level": lambda *case: learn(*case, rounds=2)[-1],
        "same level": lambda *case: [*by_search(*case)[:2], learn(*case, rounds=1)[-1][2]],
        "not its index": lambda *case: (0.5, 0, by_search(*case)[2]),
    }
    right = [solution("self_certified"), best, by_search]
    assert_check_teaches(checks.self_certified, right, wrong)


def test_four_risks():
    def by_score(votes, y, posterior, loses=np.less_equal, quarter=0.25):
        score, each = votes @ posterior, (1 - y @ votes / len(y)) / 2
        vote, squared = loses(y * score, 0).mean(), quarter * np.mean((score - y) ** 2)
        return [each @ posterior, each[posterior.argmax()], vote, squared]

    wrong = {"tied": partial(by_score, loses=np.less), "divided by 4": partial(by_score, quarter=1)}
    assert_check_teaches(checks.four_risks, [solution("four_risks"), by_score], wrong)


def test_certify_predictors():
    def certify(posterior, risks, prior, n, delta, factor=2, occam=True, power=1):
        point = np.eye(len(prior))[posterior.argmax()] if occam else posterior
        gibbs, single = (
            seeger_bound(q @ risks, kl_discrete(q, prior), n, delta) for q in (posterior, point)
        )
        return np.minimum([gibbs, single, factor * gibbs, gibbs**power], 1)

    def with_map(choose, log_term, posterior, risks, prior, n, delta):
        found, h = certify(posterior, risks, prior, n, delta), choose(posterior, risks)
        found[1] = bounds.kl_inverse(risks[h], math.log(log_term(n) / prior[h] / delta) / n)
        return found

    wrong = {
        "fewest errors": partial(with_map, lambda _, r: r.argmin(), lambda n: 2 * n**0.5),
        "hold together": partial(with_map, lambda q, _: q.argmax(), lambda _: 1),
        "vote can be worse": partial(certify, factor=1),
        "says nothing of the MAP": partial(certify, occam=False),
        "square of its mean": partial(certify, power=2),
    }
    right = [solution("certify_predictors"), certify]
    assert_check_teaches(checks.certify_predictors, right, wrong)


def test_three_voters_tie_as_the_text_says(world):
    frozen = gibbs_posterior(world.empirical_risks(N), world.prior, 1e6)
    assert kl_discrete(frozen, world.prior) == pytest.approx(math.log(1568 / 3))


def test_the_world_agrees_with_explicit_votes(world):
    posterior = gibbs_posterior(world.empirical_risks(N), world.prior, 20)
    explicit = experiments.measure(solution("four_risks"), world, posterior)
    assert experiments.true_risks(world, posterior) == pytest.approx(explicit)


def test_taking_turns_reaches_the_least_seeger_bound(world):
    risks, posterior, found = world.empirical_risks(N), world.prior, []
    for _ in range(8):
        found.append(experiments.certificates(posterior, risks, world.prior, N, DELTA).gibbs)
        posterior = experiments.seeger_step(posterior, risks, world.prior, N, DELTA)
    assert (np.diff(found) < 1e-12).all()
    least = experiments.minimise_each_bound(risks, world.prior, N, DELTA)["Seeger"].bound
    assert found[-1] == pytest.approx(least, abs=1e-6)


def test_screening_breaks_the_bound_and_minimising_does_not():
    guesses, half = np.random.default_rng(0).binomial(N, 0.5, (200, 1568)) / N, np.full(1568, 0.5)
    assert np.less(*experiments.screened_trials(guesses, half, N, DELTA, 0.3, 1568)).mean() <= DELTA
    assert np.less(*experiments.screened_trials(guesses, half, N, DELTA, 0.3, 3)).mean() > 0.5


def test_every_plotted_certificate_is_above_its_risk_and_the_vote_is_best(world):
    panels = plots.predictors(world, world.empirical_risks(N), N, DELTA).axes
    curves = np.array([[line.get_ydata() for line in axes.lines] for axes in panels])
    assert (curves[:, 0] > curves[:, 1]).all()
    assert curves[2, 1].min() < curves[:2, 1].min() - 0.02


def test_no_plotted_posterior_is_below_the_gibbs_curve(world):
    risks = world.empirical_risks(N)
    minima = experiments.minimise_each_bound(risks, world.prior, N, DELTA)
    figure = plots.frontier(risks, world.prior, minima)
    others, curve = figure.axes[0].lines
    assert (others.get_ydata() > np.interp(others.get_xdata(), *curve.get_data()) - 1e-4).all()
    assert_labelled(figure)


def test_the_arrow_from_catoni_to_the_linear_bound():
    risk, kl, c = np.random.default_rng(0).uniform(0.01, [1, 200, 8], (1000, 3)).T
    catoni = np.minimum(bounds.catoni_bound(risk, kl, N, DELTA, c), 1)
    assert (catoni <= bounds.linear_bound(risk, kl, N, DELTA, c * N)).all()
    assert_labelled(diagrams.family_tree())


def test_the_learning_curve_counts_false_certificates(world):
    bound, level, q = reference.self_certified(
        *world.sample(N), [63, 191], DELTA, reference.improve
    )
    figure = plots.learning_curve(world, {N: [(bound, level, q), (0.01, level, q)]})
    assert figure.axes[0].get_title() == "False certificates: 1 of 2"
    assert_labelled(figure)


@pytest.mark.slow
def test_figures_and_widgets(world):
    risks, pair = world.empirical_risks(N), (np.array([0.4, 0.6]), np.full(2, 0.5))
    assert_labelled(plots.voters(world, risks))
    assert_labelled(plots.linear_terms(N, DELTA))
    assert_labelled(plots.price_of_a_grid(risks, world.prior, N, DELTA))
    assert_labelled(plots.catoni_minima(risks, world.prior, N, DELTA))
    assert_labelled(plots.trial({"one": pair, "two": pair}))
    assert_labelled(plots.predictors(world, risks, N, DELTA))
    assert_explorer_works(plots.explore_gibbs(world))
    assert_explorer_works(plots.explore_vote(world, risks))
