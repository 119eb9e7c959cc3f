"""Each example gets a network of its own, or the model is refused."""

import copy

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn import functional

from pbtools import PBToolsError
from pbtools.core.modules.feeding import InputForm
from pbtools.core.modules.plan import Plan
from pbtools.core.modules.probes import make_range_probes
from pbtools.core.modules.sampling import network_for
from pbtools.core.modules.tasks import Task, is_wrong
from tests.models import toy
from tests.models.toy import Custom

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("padding_mode", ["zeros", "circular"])
def test_a_batch_has_the_law_of_independently_drawn_networks(padding_mode):
    torch.manual_seed(0)
    convolution = nn.Conv2d(2, 2, 3, padding=1, groups=2, padding_mode=padding_mode)
    model = nn.Sequential(
        convolution,
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(18, 3, bias=False),
        nn.Tanh(),
        nn.Linear(3, 1),
    )
    x, draws = torch.rand(1, 2, 3, 3) + 1, 3000
    plan = Plan([name for name, _ in model.named_parameters()])
    network = network_for(model, InputForm(), plan, Task(1, [0, 1]), torch.device("cpu"))
    network.isolate(make_range_probes(x))
    mean, std = network.centre, 0.02 + 0.1 * torch.rand_like(network.centre)
    std[:20] = 0.3  # the convolution's noise is what could be shared by mistake
    ours = network.scores(mean, std.log(), x.expand(draws, -1, -1, -1), 0).flatten()
    theirs = []
    with torch.no_grad():
        for _ in range(draws):
            nn.utils.vector_to_parameters(mean + std * torch.randn_like(mean), model.parameters())
            theirs.append(model(x).item())
    assert stats.ks_2samp(ours, theirs).pvalue > 1e-3


def test_ties_and_nans_are_errors():
    scores = torch.tensor([[2.0, 1, 0], [1, 1, 0], [torch.nan, 0, 0], [torch.inf, 0, 0], [0, 1, 0]])
    assert is_wrong(scores, torch.zeros(5, dtype=torch.long)).tolist() == [False] + [True] * 4
    for label in (0, 1):
        wrong = is_wrong(torch.tensor([[0.0], [torch.nan], [1.0]]), torch.full((3,), label))
        assert wrong.tolist() == [True, True, label == 0]


def tied():
    model = Custom(lambda m, x: m.head(m.b(m.a(x))), b=nn.Linear(4, 4))
    model.b.weight = model.a.weight
    return model


def listed():
    model = Custom(lambda m, x: m.head(m.plain[0](x)))
    model.plain = [model.a]
    return model


def used_batch_norm():
    model = toy.mlp(1, nn.BatchNorm1d(8))
    model(toy.examples()[0])
    return model


def hooked():
    model = Custom(lambda m, x: m.head(m.a(x)))
    model.a.register_forward_hook(lambda layer, x, output: 2 * output)
    return model


@pytest.mark.parametrize(
    "model",
    [
        Custom(lambda m, x: m.head(m.a(m.a(x).relu()))),
        tied(),
        hooked(),
        listed(),
        Custom(lambda m, x: m.head(m.a(x) @ m.a.weight)),
        Custom(lambda m, x: m.head(m.a(torch.stack([x, -x], 1)).amax(1))),
        Custom(lambda m, x: m.head(sum(m.a(torch.cat([x, x * x])).chunk(2)))),
    ],
)
def test_reused_weights_are_drawn_whole_unless_they_are_frozen(model):
    record = toy.quick(model).record
    assert record["block"] == 1 and {"a.weight", "head.weight"} <= {*record["random_parameters"]}
    record = toy.quick(model, frozen=[name for name in "ab" if hasattr(model, name)]).record
    assert record["random_layers"] == ["head"] and "block" not in record


def test_weights_that_are_reused_only_at_times_are_refused_and_the_advice_works():
    model = Custom(lambda m, x: m.head(m.a(m.a(x) * 0 + x) if len(x) > 50 else m.a(x)))
    with pytest.raises(PBToolsError, match=r"""layer 'a' is called twice.*sampling="whole"$"""):
        toy.quick(model)
    assert toy.quick(model, sampling="whole").certificate.random_layers == ["a", "head"]


class Running(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("top", torch.ones(()))

    def forward(self, x):
        self.top += x.abs().max()
        return x / self.top


@pytest.mark.parametrize(
    ("cause", "model"),
    [
        ("running statistics", toy.mlp(1, nn.BatchNorm1d(8, track_running_stats=False))),
        ("others in its batch", Custom(lambda m, x: m.head(m.a(x) - m.a.out_features * x.mean(0)))),
        ("others in its batch", Custom(lambda m, x: m.head(m.r(m.a(x))[0]), r=nn.GRU(4, 4))),
        (
            "others in its batch",
            Custom(lambda m, x: m.head(x + m.g * x.mean(0)), g=nn.Parameter(torch.zeros(1))),
        ),
        ("has seen data", used_batch_norm()),
        ("random even", Custom(lambda m, x: m.head(functional.dropout(m.a(x))))),
        ("changes '1.top'", toy.mlp(1, Running())),
        ("sigmoid", Custom(lambda m, x: m.head(m.a(x)).sigmoid())),
        ("one row of scores", Custom(lambda m, x: (m.head(x), m.a(x)))),
        ("cannot differentiate.*inplace", toy.mlp(1, nn.Tanh(), nn.ReLU(inplace=True))),
        ("lazy", nn.LazyLinear(1)),
        ("torch.nn.Module", toy.mlp),
    ],
)
def test_unsound_models_are_refused(cause, model):
    with pytest.raises(PBToolsError, match=cause):
        toy.quick(model)


def test_a_layer_with_two_names_is_one_layer():
    model = Custom(lambda m, x: m.alias(m.a(x)).squeeze())
    model.alias = model.head
    certified = toy.quick(model)
    assert certified.certificate.random_layers == ["a", "head"]
    assert certified.predict(torch.ones(1, 4)).shape == (1,)


def test_what_is_random_and_what_is_frozen():
    model = nn.Sequential(
        nn.Unflatten(1, (1, 4)),
        nn.Conv1d(1, 2, 3),
        nn.BatchNorm1d(2),
        nn.Flatten(),
        nn.Linear(4, 4).requires_grad_(False),
        nn.Dropout(),
        nn.Linear(4, 2),
        nn.LogSoftmax(1),
    )
    for options, random in [
        ({}, ["1", "6"]),
        ({"convolutions": "frozen"}, ["6"]),
        ({"trained_on": "other data"}, ["6"]),
        ({"prior_fraction": 0.5, "convolutions": "sampled"}, ["1", "6"]),
    ]:
        certified = toy.quick(copy.deepcopy(model), **options)
        assert certified.certificate.random_layers == random
        assert {*certified.certificate.frozen_layers} == {"1", "2", "4", "6"} - {*random}
        assert torch.equal(certified._network.frozen["4.weight"], model[4].weight)
        x, _ = toy.examples()
        assert torch.equal(certified.predict(x, seed=0), certified.predict(x, seed=0))


def test_tokens_go_through_a_frozen_embedding():
    tokens = torch.randint(5, (400, 3), generator=torch.Generator().manual_seed(0))
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 8), nn.Flatten(), nn.Linear(24, 1))
    certified = toy.quick(model, tokens, tokens[:, 0] > 2, epochs=20, trained_on="other data")
    assert certified.bound < 0.4 and certified.certificate.frozen_layers == ["0"]


def test_a_train_method_that_returns_nothing_and_a_recurrent_layer():
    class Forgetful(Custom):
        def train(self, mode=True):
            super().train(mode)

    recurrent = nn.GRU(1, 4, 2, batch_first=True, dropout=0.5)
    model = Forgetful(lambda m, x: m.head(m.r(m.a(x)[..., None])[0][:, -1]), r=recurrent)
    certified, (x, _) = toy.quick(model, prior_fraction=0.5), toy.examples()
    assert torch.equal(certified.predict(x, seed=0), certified.predict(x, seed=0))
