"""Labels and rows mean what they mean in the user's objects, or `learn` refuses before training."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn import datasets
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional
from torch.utils.data import ConcatDataset, Subset, TensorDataset

from pbtools import PBToolsError, bounds, models
from pbtools.core.descent import Trainer
from pbtools.core.modules import leakage
from pbtools.core.modules.row_identity import read_trained_on
from pbtools.core.modules.tasks import Task
from tests.models import toy
from tests.models.coin_flips import memorise

slow = pytest.mark.slow

X, Y = toy.examples()
FRAME = pd.DataFrame(X.numpy(), columns=list("abcd"), index=range(1000, 1400))
SHUFFLED = FRAME.sample(frac=1, random_state=0)
IS_SEEN = pd.Series(FRAME.index < 1300, FRAME.index)
PAIRS = TensorDataset(X, Y)
SIGN_LOSS = models.Loss(
    lambda s, y: (s[:, 0] * y < 0).float(), 0, 1, lambda s, y: (-s[:, 0] * y).sigmoid()
)
COST = models.Loss(lambda s, y: (s.argmax(1) != y) * (1.0 + y), 0, 3)


@pytest.fixture
def assert_refused(monkeypatch):
    def check(cause, *args, **options):
        monkeypatch.setattr(Trainer, "step", lambda self: pytest.fail("training began"))
        with pytest.raises(PBToolsError, match=cause):
            toy.quick(*args, **options)

    return check


@pytest.mark.parametrize(
    "y",
    [2 * Y - 1, Y + 1, pd.Categorical(Y.tolist(), [1, 0], ordered=True)],
    ids=["±1", "1, 2", "1, 0"],
)
def test_learn_loss_with_labels_that_are_not_indices_is_refused(assert_refused, y):
    assert_refused("class indices 0 to 1.*floats.*classes=", toy.mlp(), X, y, loss=SIGN_LOSS)


@slow
def test_learn_loss_with_either_remedy_bounds_the_error():
    x, y = toy.examples(2000)
    signs, (test_x, test_y) = 2 * y - 1, toy.examples(5000, seed=1)
    index_loss = models.Loss(lambda s, y: (s[:, 0] > 0) != y, 0, 1)
    for labels, options in [
        (signs.float(), {"loss": SIGN_LOSS}),
        (signs, {"loss": index_loss, "classes": [-1, 1]}),
    ]:
        network = toy.quick(toy.mlp(), x, labels, epochs=10, **options).deterministic()
        assert ((network.model(test_x)[:, 0] > 0) != test_y).float().mean() < network.bound < 0.3
    assert "as the loss receives them, stand for -1, 1" in repr(network)


def test_learn_loss_that_compares_with_text_is_refused(assert_refused):
    loss = models.Loss(lambda s, y: s.argmax(1) != (y == "dog"), 0, 1)
    assert_refused(
        "compares its targets with 'dog'", toy.mlp(2), X, np.where(Y, "dog", "cat"), loss=loss
    )


def test_learn_loss_with_unsorted_categories_is_refused(assert_refused):
    y = pd.Categorical.from_codes(Y, ["low", "high"])
    assert_refused("could follow the categories", toy.mlp(2), X, y, loss=COST)


@pytest.mark.parametrize(
    ("function", "y"),
    [
        (lambda out, y: (out[:, 0] - y).square().mean().sqrt().clamp(max=9), X[:, 0]),
        (lambda s, y: functional.cross_entropy(s, y, torch.tensor([1.0, 5])).clamp(max=9), Y),
        (lambda s, y: 1 - (s.argmax(1) * y).sum() / y.sum().clamp(min=1), Y),
    ],
    ids=["root mean square", "weighted mean", "1 - recall"],
)
def test_learn_loss_of_a_whole_batch_is_refused(assert_refused, function, y):
    model = toy.mlp(1 if y.is_floating_point() else 2)
    assert_refused("not the mean of the losses", model, X, y, loss=models.Loss(function, 0, 9))


@slow
def test_predict_boolean_labels_returns_a_mask(tmp_path):
    certified = toy.quick(toy.mlp(), X, Y.bool(), per_class=True, folder=tmp_path)
    for predictor in (certified, models.load(tmp_path, toy.mlp()).deterministic()):
        assert predictor.predict(X).dtype == torch.bool
        assert list(map(repr, predictor.class_bounds)) == ["False", "True"]
    assert torch.equal(predictor.predict(X), predictor.model(X)[:, 0] > 0)


@slow
@pytest.mark.parametrize("categories", [["low", "medium", "high"], [30, 20, 10]])
def test_learn_ordered_categorical_keeps_its_order_and_type(categories, tmp_path):
    x, codes = toy.examples(classes=3)
    y = pd.Series(pd.Categorical.from_codes(codes, categories, ordered=True))
    toy.quick(toy.mlp(3), x, y, folder=tmp_path)
    network = models.load(tmp_path, toy.mlp(3)).deterministic()
    predictions = network.predict(x)
    assert predictions.dtype == y.dtype
    assert predictions.codes.tolist() == network.model(x).argmax(1).tolist()
    assert network.error(x, y) == pytest.approx((predictions != y).mean())


@pytest.mark.parametrize("dtype", [bool, int, float, "boolean", "Int64", object])
@pytest.mark.parametrize("holder", ["frame", "labels", "dict"])
def test_trained_on_series_is_aligned_by_index(dtype, holder):
    labels = pd.Series(0, SHUFFLED.index)
    data, y = {
        "frame": (SHUFFLED, Y),
        "labels": (SHUFFLED.to_numpy(), labels),
        "dict": (dict(SHUFFLED), Y),
    }[holder]
    _, seen = read_trained_on(IS_SEEN.astype(dtype), data, y, 400)
    assert sorted(SHUFFLED.index[seen.numpy()]) == list(range(1000, 1300))


@pytest.mark.parametrize(
    ("cause", "trained_on", "data"),
    [
        ("different orders", IS_SEEN.astype(int), SHUFFLED.reset_index(drop=True)),
        ("different orders", IS_SEEN.astype(int).reset_index(drop=True), SHUFFLED),
        ("different orders", IS_SEEN, SHUFFLED.to_numpy()),
        ("no index to look it up in", pd.RangeIndex(300), SHUFFLED.to_numpy()),
        ("repeats labels", pd.RangeIndex(100), FRAME.set_axis([*range(200)] * 2)),
        ("pass a mask", list(range(100)), FRAME.set_axis(range(798, -1, -2))),
        ("pass a mask", [0, 1], Subset(Subset(PAIRS, range(399, -1, -1)), range(400))),
        ("pass a mask", [7, 9], ConcatDataset([Subset(PAIRS, [7, 9]), Subset(PAIRS, [1] * 398)])),
    ],
)
def test_trained_on_with_two_readings_is_refused(cause, trained_on, data):
    with pytest.raises(PBToolsError, match=cause):
        read_trained_on(trained_on, data, None, 400)


def test_learn_labels_of_other_rows_are_refused(assert_refused):
    assert_refused("different rows", toy.mlp(), SHUFFLED[:200], IS_SEEN[:200])


def test_learn_sorted_data_split_by_position_is_refused(assert_refused):
    order = Y.argsort()
    assert_refused(
        "than the sample as a whole", toy.mlp(), X[order], Y[order], trained_on=range(300)
    )


def make_memorising_model(rows=slice(None)):
    torch.manual_seed(0)
    x, y = torch.randn(600, 200), torch.randint(2, (600,))
    model = nn.Sequential(nn.Linear(200, 32), nn.ReLU(), nn.Linear(32, 1))
    memorise(model, x[rows], y[rows])
    return model, x, y


def test_learn_inverted_mask_is_refused(assert_refused):
    is_seen = torch.arange(600) < 300
    assert_refused("not those to certify", *make_memorising_model(is_seen), trained_on=~is_seen)


def test_learn_trained_model_declared_untrained_is_refused(assert_refused):
    model, x, y = make_memorising_model()
    assert_refused("'0.weight' has a gradient", model, x, y)
    model.zero_grad()
    assert_refused("already fits the labels", model, x, y)
    assert_refused("already fits the labels", model, x, 1 - y, prior_fraction=0.5)


def test_learn_slight_fit_to_many_random_labels_is_refused(assert_refused):
    torch.manual_seed(0)
    x, y, model = torch.randn(20_000, 150), torch.randint(2, (20_000,)), nn.Linear(150, 1, False)
    model.weight.detach().copy_((2.0 * y - 1) @ x / 1000)
    assert 0.46 < ((model(x)[:, 0] > 0) != y).float().mean() < 0.48
    assert_refused("already fits the labels", model, x, y)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits"])
def test_chance_fit_lucky_initial_weights_are_accepted(name):
    x, y = map(torch.tensor, getattr(datasets, f"load_{name}")(return_X_y=True))
    x, count = ((x - x.mean(0)) / x.std(0).clamp(min=1)).float(), int(y.max()) + 1
    task, correlations = Task(count, list(range(count))), []
    for seed in range(20):
        torch.manual_seed(seed)
        model = nn.Linear(x.shape[1], count)
        leakage.require_chance_fit(model, task, x, y)
        correlations.append(leakage._correlate(model(x).detach(), y, task))
    assert max(correlations) * len(x) ** 0.5 > 5  # which a test against permuted labels rejects


@slow
@pytest.mark.parametrize("options", [{"choices": 100}, {"choices": 3, "per_class": True}])
def test_certificate_fields_mean_the_same_everywhere(options):
    certified = toy.quick(toy.mlp(), **options)
    names = ("mc_terms", "delta_mc", "union_penalty")
    for fields in (vars(certified.certificate), certified.record):
        arguments = [fields[name] for name in ("mc_error", "kl", "n", "delta")]
        actual = bounds.certificate_bound(*arguments, **{name: fields[name] for name in names})
        assert actual == certified.bound
    assert certified.certificate.total_delta_mc == 0.01
    assert certified.confidence == pytest.approx(0.965)


IMAGES = torch.randint(256, (400, 1, 4, 4), dtype=torch.uint8, generator=torch.manual_seed(0))


@pytest.mark.parametrize(
    ("remedy", "model", "x"),
    [
        ("as a dict", toy.mlp(), [X, X[:, :2]]),
        ("as a dict", toy.mlp(), (X, X)),
        (r"x\.float\(\) / 255", nn.Sequential(nn.Conv2d(1, 1, 4), nn.Flatten()), IMAGES),
        ("bounds.test_set_bound", LogisticRegression(), X),
        ("an instance of the class", toy.Custom, X),
    ],
)
def test_learn_unsupported_argument_names_the_remedy(assert_refused, remedy, model, x):
    assert_refused(remedy, model, x, Y)
