import copy
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from pbtools import bounds
from pbtools.core.devices import full_precision
from pbtools.core.modules.data import held_out
from pbtools.models import learn
from pbtools.networks import bound_objective
from tests.models import toy

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("objective", ["direct", "classic", "quadratic", "lambda"])
@pytest.mark.parametrize(("outputs", "loss"), [(1, "error"), (3, "error"), (3, "cross-entropy")])
def test_every_objective_learns_and_the_bound_covers_the_risk(objective, outputs, loss):
    classes = max(outputs, 2)
    data = toy.examples(2000, classes)
    certified = toy.quick(
        toy.mlp(outputs), *data, objective=objective, loss=loss, epochs=5, learning_rate=0.3
    )
    assert certified.error(*toy.examples(5000, classes, seed=1), passes=1) < certified.bound < 0.42


def test_the_objectives_are_ordered_as_their_bounds_are():
    risk, budget = torch.tensor(0.03, dtype=torch.float64), torch.tensor(0.05, dtype=torch.float64)
    value = {n: float(bound_objective(n, risk, budget)) for n in ("direct", "quadratic", "classic")}
    assert value["direct"] == pytest.approx(bounds.kl_inverse(0.03, 0.05))
    assert value["direct"] < value["quadratic"] < value["classic"] == 0.03 + math.sqrt(0.025)
    by_lambda = bound_objective("lambda", risk, budget, torch.linspace(0.01, 1.99, 2000))
    assert float(by_lambda.min()) == pytest.approx(value["quadratic"], rel=1e-5)


@pytest.mark.parametrize("prior_fraction", [0.0, 0.5])
def test_coverage_where_memorising_is_easy_and_the_risk_is_one_half(prior_fraction):
    bounds_found = []
    for seed in range(12):
        torch.manual_seed(seed)
        x, y = torch.randn(60, 100), torch.randint(2, (60,))
        options = {"prior_fraction": prior_fraction, "prior_epochs": 40, "prior_learning_rate": 0.1}
        certified = toy.quick(nn.Linear(100, 1), x, y, epochs=30, seed=seed, **options)
        bounds_found += [certified.bound, certified.certificate.test_set_bound or 1]
    assert min(bounds_found) >= 0.5


def test_no_certified_example_reaches_the_prior(tmp_path):
    x, y = toy.examples()
    seen = torch.arange(50)
    own = held_out(len(x), 0.5, 0, seen)
    assert int(own.sum()) == 175 and not own[seen].any()
    other_x, other_y = torch.where(own[:, None], 5 - 3 * x, x), torch.where(own, 1 - y, y)
    first, second = (
        toy.quick(
            toy.mlp(1, nn.BatchNorm1d(8), nn.Dropout()),
            *data,
            trained_on=seen,
            prior_fraction=0.5,
            augment=lambda batch: batch + 0.1 * torch.randn_like(batch),
        )
        for data in ((x, y), (other_x, other_y))
    )
    assert (first.certificate.n, first.certificate.prior_examples) == (175, 225)
    ours, theirs = first._run.posterior, second._run.posterior
    assert not torch.equal(ours.mean, theirs.mean)
    assert torch.equal(ours.prior_mean, theirs.prior_mean)
    assert torch.equal(ours.prior_log_std, theirs.prior_log_std)
    states = [c._network.frozen for c in (first, second)]
    torch.testing.assert_close(*states, rtol=0, atol=0)
    assert states[0]["1.running_mean"].any()


def test_every_choice_is_paid_for():
    one, many = toy.quick(toy.mlp()), toy.quick(toy.mlp(), choices=20)
    for certified, nats in ((one, 0), (many, math.log(20))):
        grid = sum(math.log((math.pi * j) ** 2 / 6) for j in certified.record["prior_indices"])
        assert certified.certificate.union_penalty == pytest.approx(grid + nats)
        assert certified.certificate.confidence == pytest.approx(0.965)
    assert many.record["delta_mc"] == 0.01 / 20
    assert many.bound == pytest.approx(many.record["bound"], abs=1e-12)
    searched = toy.quick(toy.mlp(), prior_fraction=0.5, choices=math.comb(400, 20)).certificate
    assert searched.union_penalty == pytest.approx(77.01, abs=0.01)
    assert searched.confidence == pytest.approx(0.965) and searched.test_set_bound > 0.5
    assert toy.quick(toy.mlp(), prior_std=0.5).certificate.union_penalty == 0


def test_the_callers_things_are_left_alone():
    model, (x, y) = toy.mlp(1, nn.BatchNorm1d(8)).train(), toy.examples()
    model.insert(0, nn.ReLU(inplace=True))
    before, noise = copy.deepcopy((model.state_dict(), x)), torch.get_rng_state()
    with torch.no_grad():
        toy.quick(model, x, y, prior_fraction=0.5)
    torch.testing.assert_close((model.state_dict(), x), before, rtol=0, atol=0)
    assert model.training and torch.equal(noise, torch.get_rng_state())


def test_data_and_labels_in_any_usual_form():
    x, y = toy.examples()
    reference = toy.quick(toy.mlp(), x, y)
    for data in [
        (TensorDataset(x, y),),
        (Subset(TensorDataset(x, y), range(len(x))),),
        (x.double().numpy(), y.bool().numpy()),
        (x, y.float()[:, None]),
    ]:
        assert toy.quick(toy.mlp(), *data).bound == reference.bound
    signed = toy.quick(toy.mlp(), x, 2 * y - 1)
    assert signed.bound == reference.bound
    assert torch.equal(signed.predict(x, seed=1), 2 * reference.predict(x, seed=1) - 1)
    assert reference.predict(x[:1]).shape == (1,)


def test_bad_arguments_are_named():
    x, y = toy.examples()
    for cause, data, options in [
        ("without labels", (x,), {}),
        ("without labels", (DataLoader(TensorDataset(x)),), {}),
        ("leave y out", (TensorDataset(x, y), y), {}),
        ("labels must have shape", (x, y[1:]), {}),
        ("whole numbers", (x, y + 0.5), {}),
        ("3 labels", (x, torch.arange(400) % 3), {}),
        ("3 labels", (x, torch.arange(400) % 3 - 1), {}),
        ("NaN", (x / 0, y), {}),
        ("at least one", (x[:0], y[:0]), {}),
        ("fails on inputs of shape", (x[:, :3], y), {}),
        ("start afresh", (x, y), {"trained_on": "this data"}),
        ("trained_on must", (x, y), {"trained_on": [400]}),
        ("trained_on must", (x, y), {"trained_on": None}),
        ("no example is left", (x, y), {"trained_on": np.arange(400)}),
        ("no example is left", (x, y), {"prior_fraction": 1}),
        ("prior_fraction must", (x, y), {"prior_fraction": 50}),
        ("set prior_fraction", (x, y), {"augment": abs}),
        ("objective must", (x, y), {"objective": "best"}),
        ("choices must", (x, y), {"choices": 0.5}),
        ("below 1", (x, y), {"delta": 0.995}),
        ("layers are 0, 1, 2", (x, y), {"frozen": ["fc"]}),
        ("no trainable", (x, y), {"frozen": ["0", "2"]}),
    ]:
        with pytest.raises(ValueError, match=cause):
            toy.quick(toy.mlp(), *data, **options)
    with pytest.raises(TypeError, match="trained_on"):
        learn(toy.mlp(), x, y)


def test_the_display_states_the_claim_and_its_conditions():
    certified = toy.quick(toy.mlp(1, nn.BatchNorm1d(8)), prior_fraction=0.25)
    shown = f"{math.ceil(certified.bound * 1e4) / 1e4:.4f}"
    for text in (repr(certified), certified._repr_html_()):
        for part in (shown, "0.965", "300 examples", "100 other", "Frozen", "Test-set bound"):
            assert part in text
    assert "Test-set" not in repr(toy.quick(toy.mlp()))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_learning_on_cuda():
    model = nn.Sequential(
        nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 2, 1), nn.Flatten(), nn.Linear(8, 1)
    )
    options = {"prior_fraction": 0.5, "convolutions": "sampled", "prior_epochs": 100}
    certified = toy.quick(model, device="cuda", **options)
    assert certified.error(*toy.examples(seed=1)) < certified.bound < 0.5


def test_data_that_is_not_iid_is_noticed():
    class Jittered(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + torch.randn(4), y

    with pytest.raises(ValueError, match="pass them as `augment`"):
        toy.quick(toy.mlp(), Jittered(*toy.examples()))
    x = torch.rand(50, 40).repeat(4, 1)
    with pytest.raises(ValueError, match="150 of the 200 inputs are copies"):
        toy.quick(nn.Linear(40, 1), x, x[:, 0] > 0.5)


def test_a_new_head_on_a_trained_trunk_can_learn():
    model = toy.mlp()
    model[0].requires_grad_(False)
    wide, narrow = (
        toy.quick(model, *toy.examples(2000), trained_on="other data", epochs=10, prior_std=std)
        for std in (None, 0.01)
    )
    assert wide.bound < wide.certificate.baseline_error < narrow.bound


def test_a_certificate_that_a_constant_beats_says_so():
    x, _ = toy.examples()
    assert "Says little" in repr(toy.quick(toy.mlp(), x, x[:, 0] > 2))


def test_a_callers_precision_is_set_aside_and_put_back(request):
    matmul, convolution = torch.backends.cuda.matmul, torch.backends.cudnn.conv
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    request.addfinalizer(lambda: setattr(matmul, "fp32_precision", before))
    with full_precision():
        assert matmul.fp32_precision == convolution.fp32_precision == "ieee"
    assert matmul.fp32_precision == convolution.fp32_precision == "tf32"


def test_a_deep_trunk_is_counted_in_the_display_and_named_in_the_certificate():
    certified = toy.quick(toy.mlp(1, *(nn.LayerNorm(8) for _ in range(20))))
    assert "'1', '2', '3', '4' and 16 more" in repr(certified)
    assert len(certified.certificate.frozen_layers) == 20
