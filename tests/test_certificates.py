"""The contract that every certificate in the library keeps."""

import importlib
import inspect
import pickle
import pkgutil
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch

import pbtools
from pbtools import Guarantee, models, networks
from pbtools.learners import aggregated, contrastive, fourier, generative, linear, regression, votes
from tests.released.signatures import public_objects

RNG = np.random.default_rng(0)
Y = RNG.choice([-1.0, 1.0], 400)
X = RNG.standard_normal((400, 2)) + 2 * Y[:, None]
VOTES = Y[:, None] * RNG.choice([-1, 1], (400, 5), p=[0.05, 0.95])
TRIPLETS = X[contrastive.draw_triplets(Y, 400, RNG)]
INPUTS, LABELS = torch.tensor(X).float(), torch.tensor(Y).float()
GAUSSIAN = RNG.standard_normal((400, 2))
TARGETS = GAUSSIAN @ [0.5, 0.2] + RNG.normal(0, 0.5, 400)


def _linear(delta):
    return linear.GaussianLinearClassifier(delta).fit(X, Y).certificate()


def _vote(method):
    return lambda delta: votes.WeightedVote(method, delta).fit(VOTES, Y).certificate()


def _regression(delta, choices):
    model = regression.BayesianRegression(0.5, lam=20).fit(GAUSSIAN, TARGETS)
    return model.certificate(1, delta, choices)


def _selection(delta):
    options = {"noise_std": 0.5, "label_rms": 1, "delta": delta}
    return regression.select_by_bound(GAUSSIAN, TARGETS, [1, 2], [5, 20], **options).certificate


def _aggregated(width, **options):
    model = aggregated.AggregatedNetwork((width,), epochs=4, batch_size=100).fit(X, Y)
    return model.certificate(seed=0, **options)


def _exact(delta, choices):
    return _aggregated(2, delta=delta, choices=choices)


def _sampled(delta, delta_mc, choices):
    return _aggregated(13, delta=delta, delta_mc=delta_mc, choices=choices)


def _alignment(delta):
    return fourier.FourierClassifier(4, 3, 50, pool_size=20).fit(X, Y).certificate(delta)


def _triplet(delta, delta_mc):
    return contrastive.ContrastiveEncoder(1, steps=10).fit(TRIPLETS).certificate(delta, delta_mc)


def _wasserstein(delta, delta_mc):
    model = generative.StochasticGenerator(-1, 1, knots=3).fit(np.tanh(X[:, 0]))
    return model.certificate(delta, delta_mc, mc_terms=50)


def _network(delta, delta_mc):
    layers = (2, 4, 1)
    start = networks.initial_weights(layers, 0)
    spread = torch.full_like(start, -3.0)
    posterior = networks.Posterior(layers, 2 * start, spread, start, torch.tensor(-3.0))
    options = {"union_penalty": 0, "delta": delta, "delta_mc": delta_mc, "seed": 0}
    return networks.certify(posterior, INPUTS, LABELS, **options)


def _model(delta, delta_mc, choices):
    return _learnt(delta, delta_mc, choices).certificate


def _one_network(delta, choices):
    return _learnt(delta / 2, delta / 2, choices).deterministic().certificate


def _learnt(delta, delta_mc, choices):
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        module = torch.nn.Linear(2, 2)
    options = {"delta": delta, "delta_mc": delta_mc, "choices": choices, "epochs": 2}
    quiet = {"trained_on": "nothing", "device": "cpu", "progress": False}
    return models.learn(module, INPUTS, (LABELS > 0).long(), **options, **quiet)


class Case(NamedTuple):
    """`make` takes those of delta, delta_mc and choices that apply. `field` holds the bound."""

    make: Callable
    field: str = "bound"

    @property
    def settings(self):
        usual = {"delta": 0.04, "delta_mc": 0.02, "choices": 1}
        return {name: usual[name] for name in inspect.signature(self.make).parameters}


CASES = {
    "linear": Case(_linear, "vote"),
    **{f"{method} vote": Case(_vote(method)) for method in ("first-order", "tandem", "c-bound")},
    "regression": Case(_regression, "squared_error"),
    "selection": Case(_selection, "squared_error"),
    "exact aggregate": Case(_exact, "error_bound"),
    "sampled aggregate": Case(_sampled, "error_bound"),
    "alignment": Case(_alignment),
    "triplet": Case(_triplet),
    "wasserstein": Case(_wasserstein),
    "network": Case(_network),
    "model": Case(_model),
    "one network": Case(_one_network),
}
RUNS = [
    pytest.param(name, case.settings | more, id=name + " of five" * bool(more))
    for name, case in CASES.items()
    for more in ({}, {"choices": 5})
    if more.keys() <= case.settings.keys()
]


@cache
def certificate(name, **settings):
    return CASES[name].make(**settings)


@pytest.mark.parametrize(("name", "settings"), RUNS)
def test_contract(name, settings):
    found = certificate(name, **settings)
    delta, delta_mc = settings["delta"], settings.get("delta_mc", 0.0)
    assert isinstance(found, Guarantee)
    assert found.certifies.startswith("the ")
    assert (found.delta, found.total_delta_mc) == (delta, delta_mc)
    assert found.delta_mc == delta_mc / settings.get("choices", 1)
    assert found.confidence == pytest.approx(1 - delta - delta_mc, abs=1e-15)
    assert isinstance(found.bound, float)
    assert 0 < found.bound == getattr(found, CASES[name].field)
    assert pickle.loads(pickle.dumps(found)) == found

    # No bound here is clipped at 1, so a setting that was ignored would show as an equal bound.
    for key, value in settings.items():
        stricter = value * 100 if key == "choices" else value / 100
        assert certificate(name, **settings | {key: stricter}).bound > found.bound, key


@pytest.mark.parametrize("name", ["regression", "exact aggregate", "sampled aggregate"])
def test_choices_share_out_both_deltas(name):
    settings = CASES[name].settings
    shares = {key: value if key == "choices" else value / 5 for key, value in settings.items()}
    best_of_five = certificate(name, **settings | {"choices": 5})
    assert best_of_five.bound == pytest.approx(certificate(name, **shares).bound, rel=1e-12)


@pytest.mark.parametrize("name", sorted(CASES.keys() - {"network", "model", "one network"}))
def test_a_learners_certificate_is_a_named_tuple(name):
    found = certificate(name, **CASES[name].settings)
    kind = type(found)
    assert tuple(found) == tuple(getattr(found, field) for field in kind._fields)
    assert repr(found).startswith(f"{kind.__name__}({kind._fields[0]}=")
    assert type(found._replace(delta=0.5)) is type(pickle.loads(pickle.dumps(found))) is kind
    for attribute in ("bound", "delta", "delta_mc", "confidence"):
        with pytest.raises(AttributeError):
            setattr(found, attribute, 0.5)


def test_no_certificate_is_left_out():
    names = dict(public_objects())
    for module in pkgutil.iter_modules(pbtools.learners.__path__, "pbtools.learners."):
        members = vars(importlib.import_module(module.name))
        names |= {f"{module.name}.{key}": members[key] for key in members if key[0] != "_"}
    public = {value for name, value in names.items() if name.endswith("Certificate")}
    assert public == {type(certificate(name, **case.settings)) for name, case in CASES.items()}
