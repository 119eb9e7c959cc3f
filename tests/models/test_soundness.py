"""Ordinary mistakes in a module or its data get a refusal or a true bound, never a false one."""

import copy
import pickle
import random
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, rnn
from torch.utils.data import Subset, TensorDataset
from torchvision.transforms import Normalize, RandomInvert

from pbtools import PBToolsError
from pbtools.core.modules.training import PriorTrainer
from pbtools.experiments import verify
from pbtools.models import load
from tests.models import toy
from tests.models.toy import Custom

pytestmark = pytest.mark.slow

both_priors = pytest.mark.parametrize("prior_fraction", [0.0, 0.5])
old_norms = pytest.mark.filterwarnings("ignore:.*weight_norm.* is deprecated")


@pytest.fixture
def no_training(monkeypatch):
    """Fails the test if a refusal comes only after the prior's training has begun."""
    monkeypatch.setattr(PriorTrainer, "step", lambda self: pytest.fail("training began"))


def coin_flips(n, width, size=1.0):
    generator = torch.Generator().manual_seed(0)
    x = size * torch.randn(n, width, generator=generator)
    return x, torch.randint(2, (n,), generator=generator)


def flipped_if(condition, **more):
    """Gives the opposite answers in the calls where `condition(model, x)` holds."""
    return Custom(lambda m, x: m.head(m.a(x)) * (-1 if condition(m, x) else 1), **more)


@pytest.mark.parametrize("seed", range(5))
def test_a_stock_random_transform_is_refused(no_training, seed):
    torch.manual_seed(seed)
    model = nn.Sequential(RandomInvert(0.2), nn.AvgPool2d(2), nn.Flatten(), nn.Linear(196, 1))
    x, y = torch.rand(100, 1, 28, 28), torch.randint(2, (100,))
    with pytest.raises(PBToolsError, match=r"random even in evaluation mode.*augment"):
        toy.quick(model, x, y, prior_fraction=0.5, seed=seed)


@pytest.mark.parametrize(
    "model",
    [
        flipped_if(lambda m, x: torch.rand(()) < 1e-6),
        flipped_if(lambda m, x: random.random() < 1e-6),
        flipped_if(lambda m, x: np.random.rand() < 1e-6),
        flipped_if(lambda m, x: m.g.random() < 1e-6, g=np.random.default_rng(0)),
        flipped_if(lambda m, x: m.g.random() < 1e-6, g=random.Random(0)),
        flipped_if(lambda m, x: torch.rand((), generator=m.g) < 1e-6, g=torch.Generator()),
    ],
)
def test_rare_randomness_from_a_visible_generator_is_refused(no_training, model):
    with pytest.raises(PBToolsError, match="random even in evaluation mode"):
        toy.quick(model, prior_fraction=0.5)


def test_a_fault_that_never_showed_cannot_reach_the_predictor():
    """The switch stands for a coin that no check can see, and that lands only later."""
    switch, (x, y) = [], toy.examples(2000)
    certified = toy.quick(flipped_if(lambda m, x: switch), x, y, epochs=5)
    before = certified.predict(x, seed=0)
    switch.append(True)
    assert torch.equal(certified.predict(x, seed=0), before)
    assert certified.error(*toy.examples(seed=1)) < certified.bound < 0.4


def test_a_module_that_cannot_be_recorded_is_watched():
    switch, (x, y) = [], toy.examples()
    certified = toy.quick(flipped_if(lambda m, x: x.isnan().any() or switch), x, y, passes=1)
    assert certified._network.isolated.is_traced is False and certified.predict(x).shape == (400,)
    switch.append(True)
    with pytest.raises(PBToolsError, match="no longer computes what it did"):
        certified.predict(x)


@pytest.mark.parametrize("recordable", [True, False])
def test_a_rare_fault_is_noticed_while_certifying(recordable):
    def wiring(m, x):
        assert recordable or x.isfinite().all()
        return m.head(m.a(x)) * torch.where((x == 0.125).any(), -1, 1)

    x, y = toy.examples()
    x[201, 0] = 0.125  # one example, which no early check samples, changes its whole batch
    noticed = (
        partial(pytest.warns, UserWarning) if recordable else partial(pytest.raises, PBToolsError)
    )
    with noticed(match="differ from those of its examples one by one"):
        toy.quick(Custom(wiring), x, y, passes=1)


def test_a_prediction_never_depends_on_the_rest_of_its_batch():
    model = Custom(lambda m, x: m.head(m.a(x / x.abs().max().clamp(min=100) * 100)))
    certified, (x, _) = toy.quick(model, epochs=10), toy.examples()
    with_outlier = torch.cat([x[:-1], torch.full((1, 4), 1e9)])
    assert torch.equal(*(certified.predict(rows, seed=0)[:-1] for rows in (x, with_outlier)))


def test_statistics_kept_in_a_plain_attribute_are_refused(no_training):
    def wiring(m, x):
        m.centre = 0.9 * m.centre + 0.1 * x.mean(0)
        return m.head(m.a(x - m.centre))

    with pytest.raises(PBToolsError, match="keeps state"):
        toy.quick(Custom(wiring, centre=0.0), prior_fraction=0.5)


@pytest.mark.parametrize(
    ("size", "prior_std"),
    [(1e-25, None), (1e-25, 1.0), (1e-40, None), (1e-12, 1e-12), (1e12, None)],
)
def test_the_noise_survives_any_scale(size, prior_std):
    model = nn.Linear(1000, 1, bias=False)
    nn.init.zeros_(model.weight)
    certified = toy.quick(model, *coin_flips(300, 1000, size), epochs=10, prior_std=prior_std)
    assert certified.bound >= 0.5


def test_scales_beyond_float32_are_named(no_training):
    with pytest.raises(
        PBToolsError, match=r"overflows float32 on inputs as large as .e\+25; divide"
    ):
        toy.quick(toy.mlp(), *coin_flips(100, 4, 1e25), prior_fraction=0.5)
    with pytest.raises(PBToolsError, match="prior_std must be from"):
        toy.quick(toy.mlp(), prior_std=1e-30)


@pytest.mark.parametrize(
    "form",
    [np.array, np.ndarray.tolist, torch.tensor, np.flatnonzero]
    + [lambda mask, kind=kind: mask.astype(kind) for kind in (int, np.uint8, float)],
)
def test_a_mask_names_the_same_examples_as_their_indices(form):
    mask = np.arange(400) < 320
    certified = toy.quick(toy.mlp(), trained_on=form(mask))
    assert (certified.certificate.n, certified.certificate.trained_on) == (80, "320 of those")
    assert certified._run.extras["split.certified"].tolist() == (~mask).tolist()


@pytest.mark.parametrize(
    ("cause", "seen"),
    [
        ("repeats the index 3", [3, 5, 3]),
        ("repeats the index 1", (np.arange(399) < 320).astype(int)),
        ("mask of length 400", np.arange(399) < 320),
        ("pass its .indices", Subset(TensorDataset(*toy.examples()), [1])),
        ("no example is left", np.ones(400, dtype=int)),
    ],
)
def test_a_doubtful_declaration_is_refused(cause, seen):
    with pytest.raises(PBToolsError, match=cause):
        toy.quick(toy.mlp(), trained_on=seen)


class Closure(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.hidden, self.head = hidden, nn.Linear(4, 1)
        self.features = lambda x: self.hidden(x).relu()

    def forward(self, x):
        return self.head(self.features(x))


@pytest.mark.parametrize("hidden", [nn.Linear(4, 4), nn.BatchNorm1d(4)])
def test_a_lambda_that_reaches_the_users_own_layer_is_refused(no_training, hidden):
    model = Closure(hidden)
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(
        PBToolsError, match=r"still uses 'hidden\..*lambda.*make that code a method"
    ):
        toy.quick(model, prior_fraction=0.5)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_the_predictor_shares_nothing_with_the_caller():
    outside, (x, y) = nn.Linear(4, 4), toy.examples()
    model = Custom(lambda m, x: m.head(m.norm(m.a(outside(x)))), norm=nn.LayerNorm(4))
    certified = toy.quick(model, x, y, trained_on="other data")
    before = certified.predict(x, seed=0), certified.error(x, y, seed=0)
    for parameter in (*model.parameters(), *outside.parameters()):
        nn.init.normal_(parameter)
    assert torch.equal(certified.predict(x, seed=0), before[0])
    assert certified.error(x, y, seed=0) == before[1]


@pytest.mark.parametrize("affine", [True, False])
def test_a_trunk_that_does_not_learn_keeps_its_statistics(affine):
    trunk = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8, affine=affine))
    trunk(5 + toy.examples(seed=1)[0])
    model = nn.Sequential(trunk.requires_grad_(False), nn.BatchNorm1d(8), nn.Linear(8, 1))
    stored = toy.quick(
        model, trained_on="other data", frozen="0", prior_fraction=0.5
    )._network.frozen
    for name, tensor in trunk.state_dict().items():
        assert torch.equal(stored[f"0.{name}"], tensor)
    assert stored["1.running_mean"].any()


def keeps_an_activation(used=False):
    def wiring(m, x):
        m.kept = {"hidden": m.a(x).relu()}
        return m.head(m.kept["hidden"])

    model = Custom(wiring)
    if used:
        model(torch.zeros(2, 4))
    return model


def normed(norm):
    model = toy.mlp()
    norm(model[0])
    return model


@old_norms
@both_priors
@pytest.mark.parametrize(
    ("build", "frozen"),
    [
        (keeps_an_activation, ()),
        (lambda: keeps_an_activation(used=True), ()),
        (lambda: normed(nn.utils.spectral_norm), "0"),
        (lambda: normed(nn.utils.weight_norm), "0"),
        (lambda: normed(parametrizations.spectral_norm), ()),
    ],
)
def test_modules_that_hold_computed_tensors_are_certified(build, frozen, prior_fraction, tmp_path):
    x, y = toy.examples()
    toy.quick(build(), x, y, frozen=frozen, prior_fraction=prior_fraction, folder=tmp_path)
    assert verify(tmp_path, model=build(), data=x, y=y).ok


@old_norms
def test_old_weight_norm_is_drawn_whole():
    one = toy.quick(normed(nn.utils.weight_norm)).deterministic()
    assert {"0.weight_g", "0.weight_v"} <= one.posterior.keys()
    x, _ = toy.examples()
    assert torch.equal(one.predict(x), (one.model(x)[:, 0] > 0).long())


@pytest.mark.parametrize("last", [nn.Sigmoid(), nn.Softmax(1), nn.ReLU(), nn.LogSigmoid()])
@pytest.mark.parametrize("wrap", [parametrizations.weight_norm, lambda layer: layer])
def test_a_score_that_cannot_change_sign_is_refused(no_training, last, wrap):
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), wrap(nn.Linear(8, 1)), last)
    with pytest.raises(PBToolsError, match="final sigmoid"):
        toy.quick(model, prior_fraction=0.5)


@both_priors
@pytest.mark.parametrize(
    "mode", [torch.inference_mode, torch.no_grad, lambda: torch.autocast("cpu")]
)
def test_the_callers_mode_changes_nothing(mode, prior_fraction, tmp_path):
    plain = toy.quick(toy.mlp(1, nn.BatchNorm1d(8)), prior_fraction=prior_fraction)
    with mode():
        model, (x, y) = toy.mlp(1, nn.BatchNorm1d(8)), toy.examples()
        certified = toy.quick(model, x, y, prior_fraction=prior_fraction, folder=tmp_path)
        assert certified.bound == plain.bound
        assert torch.equal(load(tmp_path, model).predict(x, seed=0), plain.predict(x, seed=0))
        assert verify(tmp_path, model=model, data=x, y=y).ok


def packed(m, x):
    lengths = 1 + (x[:, 0] > 0).long() + (x[:, 1] > 0).long()
    sequences = rnn.pack_padded_sequence(x[..., None], lengths, True, enforce_sorted=False)
    return m.head(m.r(sequences)[1][0])


def in_place(m, x):
    total = torch.zeros(len(x), 4)
    total += m.a(x).relu_()
    return m.head(total)


def in_bfloat16(m, x):
    with torch.autocast("cpu"):
        x = x @ torch.linspace(-1, 1, 16).view(4, 4)
    return m.head(x.float())


def reordered(m, x):
    order = x[:, 0].argsort()
    return m.head(m.a(x[order]))[order.argsort()]


ATTENTION = nn.TransformerEncoderLayer(2, 1, 4, batch_first=True).requires_grad_(False)


@pytest.mark.parametrize(
    ("recorded", "model"),
    [
        (True, Custom(in_place)),
        (True, Custom(reordered)),
        (
            True,
            Custom(
                lambda m, x: m.head(m.n(x[..., None, None]).flatten(1)),
                n=Normalize([0.5] * 4, [2.0] * 4),
            ),
        ),
        (True, Custom(in_bfloat16)),
        (False, Custom(lambda m, x: m.head(x.nan_to_num() if x.isnan().any() else x.relu_()))),
        (True, Custom(lambda m, x: m.head(m.a(x[:, None].squeeze())).squeeze())),
        (
            True,
            Custom(
                lambda m, x: m.head(m.r(x[..., None])[0][:, -1]), r=nn.GRU(1, 4, batch_first=True)
            ),
        ),
        (
            True,
            Custom(
                lambda m, x: m.head(m.r(x[..., None])[0][:, -1]), r=nn.LSTM(1, 4, batch_first=True)
            ),
        ),
        (True, Custom(lambda m, x: m.head(m.t(m.a(x).view(-1, 2, 2)).flatten(1)), t=ATTENTION)),
        (False, Custom(packed, r=nn.GRU(1, 4))),
        (False, Custom(lambda m, x: m.head(torch.from_numpy(np.tanh(x.numpy()))))),
    ],
)
def test_usual_ways_to_write_a_module_are_certified(recorded, model):
    certified = toy.quick(model, *toy.examples(200), passes=2)
    assert certified._network.isolated.is_traced == recorded
    assert certified.error(*toy.examples(200, seed=1), passes=1) < certified.bound


def masked(scores):
    return torch.cat([torch.zeros_like(scores), scores, torch.full_like(scores, -1e9)], dim=1)


@pytest.mark.parametrize(
    "wiring",
    [
        lambda m, x: m.head((x[:, m.order] > -5).float() * x),  # the order shows on no probe
        lambda m, x: masked(m.head(x[:, m.order])),
        lambda m, x: masked(m.head(x[:, m.order.tolist()])),
        lambda m, x: m.head(x[:, m.order]) * (x[:, :1] - x[:, 1:2]).log(),
    ],
)
def test_a_new_instance_with_other_constants_is_not_loaded(wiring, tmp_path):
    x, y = toy.examples()
    x[:, 0] = x[:, 1] + 1
    x[0, :2] = torch.tensor([1e3, 999.0])
    toy.quick(Custom(wiring, order=torch.arange(4)), x, y, passes=1, folder=tmp_path)
    assert load(tmp_path, Custom(wiring, order=torch.arange(4))).bound <= 1
    with pytest.raises(PBToolsError, match="outside register_buffer"):
        load(tmp_path, Custom(wiring, order=torch.tensor([1, 0, 3, 2])))


def test_state_cannot_pass_between_the_examples_of_an_unrecorded_module():
    def wiring(m, x):
        assert not x.isnan().any()
        scores, m.before = m.head(x) * (-1 if m.before else 1), bool((x == 1e3).any())
        return scores

    certified, (x, _) = toy.quick(Custom(wiring, before=False), passes=1), toy.examples(20)
    other = torch.cat([torch.full((1, 4), 1e3), x[1:]])
    assert torch.equal(certified.predict(x, seed=0)[1:], certified.predict(other, seed=0)[1:])


@pytest.mark.parametrize("jittered", [range(200, 400), [333]])
def test_a_dataset_that_is_random_anywhere_is_refused(jittered):
    class Sorted(TensorDataset):
        def __getitem__(self, index):
            x, y = super().__getitem__(index)
            return x + torch.randn(4) if index in jittered else x, y

    with pytest.raises(PBToolsError, match="transforms are random"):
        toy.quick(toy.mlp(), Sorted(*toy.examples()))


def test_a_dataset_that_reuses_a_buffer_is_read_rightly():
    (x, y), buffer = toy.examples(), torch.zeros(4)

    class Reusing(TensorDataset):
        def __getitem__(self, index):
            return buffer.copy_(x[index]), y[index]

    assert toy.quick(toy.mlp(), Reusing(x, y)).bound == toy.quick(toy.mlp(), x, y).bound


def test_a_certified_model_can_be_copied():
    certified, (x, _) = toy.quick(toy.mlp(1, nn.LayerNorm(8))), toy.examples()
    for other in (copy.deepcopy(certified), pickle.loads(pickle.dumps(certified))):
        assert torch.equal(other.predict(x, seed=0), certified.predict(x, seed=0))
