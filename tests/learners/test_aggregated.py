import math

import numpy as np
import pytest
import torch

from pbtools import bounds
from pbtools.course.lab12.experiments import DEEP, TRIANGLE, sign_networks
from pbtools.learners import aggregated
from pbtools.learners.aggregated import AggregatedNetwork, aggregate, sampled_aggregate, tree_kl

X = np.random.default_rng(0).standard_normal((60, 3))
Y = np.sign(X[:, 0])
FOUR_LAYERS = [np.eye(3)[:2], np.full((3, 2), 2.0), np.full((3, 3), 2.0), np.full((1, 3), 2.0)]


@pytest.mark.parametrize("weights", [[np.array([[1.0, -2, 0.5]])], TRIANGLE, DEEP, FOUR_LAYERS])
def test_the_aggregate_is_the_mean_of_drawn_trees(weights):
    drawn = sign_networks(weights, X[:5], 20_000, np.random.default_rng(1), tree=True)
    assert aggregate(weights, X[:5]) == pytest.approx(drawn.mean(axis=0), abs=0.03)


def test_it_is_not_the_mean_of_ordinary_deep_networks():
    drawn = sign_networks(DEEP, X[:10], 5000, np.random.default_rng(1))
    assert abs(aggregate(DEEP, X[:10]) - drawn.mean(axis=0)).max() > 0.15


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_only_the_direction_of_an_input_matters(factor):
    assert aggregate(DEEP, factor * X) == pytest.approx(aggregate(DEEP, X))


def test_sampling_is_unbiased_and_independent_between_examples():
    scores = sampled_aggregate(TRIANGLE, np.tile(X[:4], (5000, 1)), 8, seed=0).reshape(-1, 4)
    assert scores.mean(axis=0) == pytest.approx(aggregate(TRIANGLE, X[:4]), abs=0.015)
    assert abs(np.corrcoef(scores.T) - np.eye(4)).max() < 0.06


def test_the_draws_are_independent_of_data_made_with_the_same_seed():
    x = np.random.default_rng(0).random((4000, 1))
    scores = sampled_aggregate([[[0.0]], [[5.0]]], x, 1, seed=0)
    assert abs(np.corrcoef(x[:, 0], scores)[0, 1]) < 0.06


def test_the_sampled_gradient_is_unbiased():
    rng = np.random.default_rng(2)
    weights = [torch.tensor(rng.normal(size=s), requires_grad=True) for s in [(4, 3), (1, 4)]]
    rows = torch.from_numpy(aggregated._directions(X[:3]))
    exact = torch.autograd.grad(aggregated._exact(weights, rows).mean(), weights)
    scores = aggregated._sampled(weights, rows.repeat(5000, 1), rng)
    for got, wanted in zip(torch.autograd.grad(scores.mean(), weights), exact, strict=True):
        assert got.numpy() == pytest.approx(wanted.numpy(), abs=0.005)


def test_the_kl_is_that_of_every_weight_in_the_tree():
    def flattened(level, row):
        below = [flattened(level - 1, r) for r in FOUR_LAYERS[level - 1]] if level else []
        return np.concatenate([row, *below])

    wanted = bounds.kl_diagonal_gaussian(flattened(3, FOUR_LAYERS[3][0]), 1, 0, 1)
    assert tree_kl(FOUR_LAYERS, [0 * layer for layer in FOUR_LAYERS]) == pytest.approx(wanted)


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [(), (3,), (3, 2), (13,)])
def test_the_certificate_accounts_for_everything(hidden):
    network = AggregatedNetwork(hidden, epochs=5, batch_size=30).fit(X, Y)
    found = network.certificate(0.04, choices=7, delta_mc=0.02, draws=3, seed=5)
    assert found.empirical_loss == pytest.approx(np.mean(1 - Y * network.scores(X, 3, 5)) / 2)
    assert (found.total_delta_mc, found.mc_terms) == ((0, 0) if network.exact else (0.02, 180))
    upper = bounds.kl_inverse(found.empirical_loss, 0 if network.exact else math.log(700) / 180)
    budget = (tree_kl(network.weights, network.prior) + math.log(2 * 60**0.5 * 7 / 0.04)) / 60
    assert found.linear_loss_bound == pytest.approx(bounds.kl_inverse(upper, budget))
    assert found.error_bound == min(1, 2 * found.linear_loss_bound)
    other = AggregatedNetwork(hidden, epochs=1).fit(X[:9] + 1, -Y[:9])
    assert all((a == b).all() for a, b in zip(other.prior, network.prior, strict=True))


@pytest.mark.slow
@pytest.mark.parametrize("hidden", [(3,), (13,)])
def test_trained_certificates_cover_the_truth_in_a_finite_world(hidden):
    rng = np.random.default_rng(3)
    labels = rng.choice([-1.0, 1.0], 300)
    points = rng.standard_normal((300, 4)) + labels[:, None]
    for seed in range(8):
        drawn = rng.integers(300, size=1000)
        network = AggregatedNetwork(hidden, epochs=10, seed=seed).fit(points[drawn], labels[drawn])
        found = network.certificate(seed=seed)
        truth = np.mean(1 - labels * network.scores(points, seed=9)) / 2
        assert truth < found.linear_loss_bound < 0.35
        assert np.mean(network.predict(points, seed=9) != labels) < found.error_bound


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("hidden", lambda: AggregatedNetwork(8)),
        ("hidden", lambda: AggregatedNetwork((0,))),
        ("hidden", lambda: AggregatedNetwork((13, 2))),
        ("prior_scale", lambda: AggregatedNetwork(prior_scale=0)),
        ("fit first", lambda: AggregatedNetwork().certificate()),
        ("y must", lambda: AggregatedNetwork().fit(X, Y > 0)),
        ("row of zeros", lambda: aggregate(DEEP, 0 * X)),
        ("x must", lambda: aggregate(DEEP, X.T)),
        ("weights", lambda: aggregate([], X)),
        ("weights", lambda: aggregate(DEEP[:2], X)),
        ("over 12 wide", lambda: aggregate([np.ones((13, 3)), np.ones((1, 13))], X)),
        ("2 matrices", lambda: sampled_aggregate(DEEP, X, 5)),
        ("draws", lambda: sampled_aggregate(TRIANGLE, X, 0)),
        ("prior", lambda: tree_kl(DEEP, TRIANGLE)),
    ],
)
def test_bad_arguments_are_named(name, call):
    with pytest.raises(ValueError, match=name):
        call()
