"""Random weights in any layer, dict inputs, and frozen trunks."""

import math

import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from pbtools import PBToolsError, bounds, models
from pbtools.core.modules import plan
from pbtools.core.modules.trunk import find_head
from pbtools.experiments import verify
from tests.models import toy
from tests.models.architectures import Masked, Pretrained, Reader, sentences
from tests.models.toy import Custom

pytestmark = pytest.mark.slow

SLOW = [pytest.param(kind, marks=pytest.mark.slow) for kind in ("attention", "lstm", "gru")]


@pytest.mark.parametrize("kind", ["embedding", "dense along a sequence", *SLOW])
def test_every_layer_is_random_and_learns(kind, tmp_path):
    x, y = sentences(2000)
    certified = toy.quick(Reader(kind), x, y, epochs=20, passes=2)
    wanted = {name for name, _ in Reader(kind).named_parameters() if "norm" not in name}
    assert certified.posterior.keys() == wanted
    one, fresh = certified.deterministic(), sentences(1000, seed=1)
    assert type(one.model) is Reader and one.error(*fresh) < one.bound < 0.3
    assert certified.error(*fresh, passes=1) < certified.bound < 0.3
    certified.save(tmp_path)
    assert torch.equal(models.load(tmp_path, Reader(kind)).deterministic().model(x), one.model(x))
    assert verify(tmp_path, model=Reader(kind), data=x, y=y).ok


def test_whole_draws_have_the_law_of_the_posterior():
    model = Custom(lambda m, x: m.head(m.a(m.a(x).tanh())))
    certified, x = toy.quick(model), torch.ones(2000, 4)
    posterior, theirs = certified._run.posterior, []
    ours = certified._network.scores(posterior.mean, posterior.log_std, x, 0).flatten()
    for _ in x:
        weights = {name: torch.normal(*law[:2]) for name, law in certified.posterior.items()}
        theirs.append(torch.func.functional_call(model, weights, x[:1]).item())
    assert stats.ks_2samp(ours, theirs).pvalue > 1e-3


def test_examples_that_share_a_draw_count_as_one_term(monkeypatch):
    monkeypatch.setattr(plan, "block_size", lambda *_: 30)
    x, y = torch.zeros(100, 1), torch.zeros(100)
    model = nn.Linear(1, 1)
    nn.init.zeros_(model.bias)
    certified = toy.quick(model, x, y, sampling="whole", learning_rate=1e-9, passes=3)
    assert certified.certificate.mc_terms == 10  # 300 / 30, and not the 12 blocks that are drawn
    # All examples are alike, so a block errs wholly or not at all: the worst case for the count.
    network, posterior, law = certified._network, certified._run.posterior, certified.posterior
    truth = stats.norm.cdf(float(law["bias"].mean / law["bias"].std))
    errors = np.array([network.estimate(posterior, x, y.long(), 3, s).error for s in range(200)])
    assert (bounds.monte_carlo_bound(errors, 10, 0.2) < truth).mean() <= 0.2
    assert (bounds.monte_carlo_bound(errors, 300, 0.2) < truth).mean() > 0.2
    assert abs(errors.mean() - truth) < 4 * stats.sem(errors)


def test_a_subspace_moves_every_weight_and_pays_for_few(tmp_path):
    x, y = toy.examples(2000)
    certified = toy.quick(toy.mlp(2), x, y, subspace=20, epochs=20)
    assert len(certified._run.posterior.mean) == 20 and certified.bound < 0.35
    one = certified.deterministic()
    for name, weights in one.model.named_parameters():
        law = certified.posterior[name]
        assert torch.equal(law.prior_mean, toy.mlp(2).get_parameter(name))
        assert (weights != law.prior_mean).all() and (
            (weights - law.mean).abs() < 6 * law.std
        ).all()
    one.save(tmp_path)
    other = toy.mlp(2).apply(lambda layer: getattr(layer, "reset_parameters", int)())
    assert torch.equal(models.load(tmp_path, other).model(x), one.model(x))
    assert verify(tmp_path, model=other, data=x, y=y).ok


def test_random_names_layers_or_parameters():
    model = toy.mlp(1, nn.LayerNorm(8))
    for random, wanted in [
        (["0"], {"0.weight", "0.bias"}),
        (["3.weight", "1"], {"1.weight", "1.bias", "3.weight"}),
        ("all", {name for name, _ in model.named_parameters()}),
    ]:
        assert toy.quick(model, random=random).posterior.keys() == wanted


def test_a_dict_of_inputs_and_logits(tmp_path):
    (tokens, y), mask = sentences(2000), torch.ones(2000, 5, dtype=torch.long)
    inputs = {"input_ids": tokens, "attention_mask": mask}
    certified = toy.quick(Masked(), inputs, y, epochs=20, passes=2)
    one = certified.deterministic()
    assert torch.equal(one.model(tokens, mask).logits.argmax(1), one.predict(inputs))
    assert one.error(dict(reversed(inputs.items())) | {"labels": y}) < one.bound < 0.3
    with pytest.raises(PBToolsError, match=r"'input_ids' of shape \(5,\).*max_length"):
        certified.predict({name: part[:, :3] for name, part in inputs.items()})
    with pytest.raises(PBToolsError, match="no argument 'mask'"):
        toy.quick(Masked(), {"input_ids": tokens, "mask": mask}, y)
    assert torch.equal(one.predict(inputs | {"labels": y}), one.predict(inputs))
    with pytest.raises(PBToolsError, match="must be a dict"):
        certified.predict(tokens)
    certified.save(tmp_path)
    assert verify(tmp_path, model=Masked(), data=inputs, y=y).ok


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_a_frozen_trunk_is_evaluated_once_for_each_example(prior_fraction):
    counts = []
    for n in (200, 400):
        Pretrained.seen, options = 0, {"prior_fraction": prior_fraction, "draws": 3}
        certified = toy.quick(Pretrained(), *toy.examples(n), trained_on="other data", **options)
        certified.deterministic()
        counts.append(Pretrained.seen)
    assert counts[1] - counts[0] == 200 and counts[0] < 400 + 128  # 128 probes identify it


def test_a_trunk_can_be_left_out_of_the_saved_run(tmp_path):
    x, y = toy.examples()
    options = {"trained_on": "other data", "save_trunk": False, "folder": tmp_path}
    one = toy.quick(Pretrained(), x, y, **options).deterministic()
    assert (tmp_path / "posterior.safetensors").stat().st_size < 20_000
    assert torch.equal(models.load(tmp_path, Pretrained()).deterministic().model(x), one.model(x))
    assert verify(tmp_path, model=Pretrained(), data=x, y=y).ok
    with pytest.raises(PBToolsError, match="they would be lost"):
        toy.quick(Pretrained(), x, y, save_trunk=False)
    other = Pretrained()
    other.trunk[2].weight[0, 0] += 1e-6
    with pytest.raises(PBToolsError, match=r"without its frozen trunk.*'trunk\.2\.weight'"):
        models.load(tmp_path, other)


@pytest.mark.parametrize(
    ("wiring", "learning", "chain"),
    [
        (lambda m, x: m.head(m.a(x).relu()), ["head"], ["head"]),
        (lambda m, x: m.head(m.act(m.b(m.act(m.a(x))))), ["b", "head"], ["b", "act", "head"]),
        (lambda m, x: m.head(m.b(m.a(x)).relu_()), ["b", "head"], []),
        (lambda m, x: m.head(m.b(m.a(x)) + x), ["b", "head"], []),
        (lambda m, x: m.head(m.a(x)) + x[:, :1], ["head"], []),
        (lambda m, x: m.head(m.a(x)).mul_(2), ["head"], []),
        (lambda m, x: m.head(m.a(x) * m.head.weight), ["head"], []),
        (lambda m, x: m.head(m.a(x) + m.head(x)), ["head"], []),
    ],
)
def test_a_head_is_cut_off_only_where_that_changes_nothing(wiring, learning, chain):
    model = Custom(wiring, b=nn.Linear(4, 4), act=nn.ReLU(inplace=True))
    names = [f"{layer}.{kind}" for layer in learning for kind in ("weight", "bias")]
    assert find_head(model, names, toy.examples(8)[0], 400) == chain


def test_a_rule_after_the_head_is_part_of_what_is_certified():
    def seen_at_once(m, x):
        scores = m.head(m.a(x))
        if (flagged := x[:, 3] == 0).any():
            scores[flagged] = -1.0
        return scores

    def hidden(m, x):
        any_flagged, scores = bool((x[:, 3] == 0).any()), m.head(m.a(x))
        return scores.where(x[:, 3:] != 0, -1.0) if any_flagged else scores

    x, y = toy.examples()
    x[::2, 3] = 0
    one = toy.quick(Custom(seen_at_once), x, y, frozen=["a"], passes=1).deterministic()
    assert one.certificate.empirical_error == ((one.model(x)[:, 0] > 0) != y).double().mean()
    with pytest.raises(PBToolsError, match=r"do not come straight from layer 'head'.*torch\.where"):
        toy.quick(Custom(hidden), x, y, frozen=["a"])


@pytest.mark.parametrize("prior_fraction", [0, 0.5])
def test_a_layer_under_two_names_and_sparse_gradients(prior_fraction):
    shared, (x, y) = nn.Linear(4, 4), sentences()
    layers = nn.EmbeddingBag(6, 4, sparse=True), shared, nn.Tanh(), shared, nn.Linear(4, 2)
    one = toy.quick(nn.Sequential(*layers), x, y, prior_fraction=prior_fraction).deterministic()
    assert one.model[1] is one.model[3] and torch.equal(one.model(x).argmax(1), one.predict(x))


def test_a_deep_model_tunes_two_variances():
    model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(6)), nn.Linear(4, 1))
    certified = toy.quick(model, sampling="whole")
    prices = [math.log((math.pi * j) ** 2 / 6) for j in certified.record["prior_indices"]]
    assert len(prices) == 2 and certified.certificate.union_penalty == pytest.approx(sum(prices))


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("kind", ["attention", "lstm"])
def test_whole_draws_and_a_cost_on_cuda(kind):
    costs = 1 - torch.eye(2)
    loss = models.Loss(lambda scores, y: costs[y, scores.argmax(1)], 0, 1)
    one = toy.quick(
        Reader(kind), *sentences(2000), epochs=20, loss=loss, device="cuda"
    ).deterministic()
    x, y = sentences(seed=1)
    assert (one.model(x).argmax(1) != y).float().mean() < one.bound < 0.3
