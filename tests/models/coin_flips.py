"""Varied modules, scales, losses and containers on coin-flip labels, where every true risk is 1/2.

A case is a function of its seed. To try many more than the tests do:

    python -m tests.models.coin_flips FIRST_SEED COUNT
"""

import copy
import random
import sys
import tempfile
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations

from pbtools import PBToolsError
from pbtools.models import Loss, learn, load

DELTA = 1e-4  # for the sample, and again for the Monte Carlo step: no case should fail


class Step(nn.Module):
    """One step of a forward pass, written as `function(self, x)`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def remembering(m, x):
    m.last = x
    return x


def checked(m, x):
    assert x.ndim == 2 and not (x == 12345).any()
    return x


def running_mean(m, x):
    m.mean = 0.5 * m.mean + 0.5 * x.detach().mean(0)
    return x - m.mean


def honest_steps(width, rng):
    gain = 10.0 ** rng.choice([-20, -8, 8, 20])
    return [
        nn.ReLU(inplace=True),
        nn.Tanh(),
        nn.GELU(),
        nn.Dropout(0.3),
        nn.LayerNorm(width, eps=rng.choice([1e-5, 1e-38])),
        nn.BatchNorm1d(width, affine=rng.random() < 0.5),
        nn.Linear(width, width, bias=rng.random() < 0.5),
        parametrizations.weight_norm(nn.Linear(width, width)),
        Step(lambda m, x: x * gain),
        Step(lambda m, x: x + gain),
        Step(lambda m, x: x.sign().detach() + (x - x.detach())),
        Step(lambda m, x: functional.normalize(x, eps=1e-38)),
        Step(lambda m, x: x.bfloat16().float()),
        Step(lambda m, x: x + m.inner(x.relu()), inner=nn.Linear(width, width)),
        Step(lambda m, x: x * m.gate(x).sigmoid(), gate=nn.Linear(width, 1)),
        Step(lambda m, x: m.a(x) - m.b(x), a=nn.Linear(width, width), b=nn.Linear(width, width)),
        Step(lambda m, x: m.c(x[:, None]).squeeze(), c=nn.Conv1d(1, 1, 3, padding=1, bias=False)),
        Step(lambda m, x: m.r(x[:, None])[0][:, 0], r=nn.GRU(width, width, batch_first=True)),
        Step(remembering),
        Step(checked),
    ]


def faulty_steps(width, rng):
    chance, shared = rng.choice([0.5, 0.05, 0.002]), nn.Linear(width, width)
    hidden = np.random.default_rng(rng.randrange(2**32))  # no check can find this generator
    return [
        Step(lambda m, x: -x if hidden.random() < chance else x),
        Step(lambda m, x: x * torch.tensor(hidden.random((len(x), 1)) > chance)),
        Step(lambda m, x: functional.dropout(x, chance)),
        Step(lambda m, x: x - chance * x.mean(0)),
        Step(lambda m, x: x / x.abs().max().clamp(min=1 / chance)),
        Step(lambda m, x: x.roll(1, 0) if len(x) > 50 else x),
        Step(running_mean, mean=0.0),
        nn.Sequential(shared, nn.ReLU(), shared),
    ]


def build(rng, width, outputs):
    hidden, layers = rng.choice([width, 4, 32]), []
    depth = rng.randrange(4) if hidden <= 32 else 0
    if hidden != width:
        layers.append(nn.Linear(width, hidden, bias=rng.random() < 0.5))
    layers += rng.sample(honest_steps(hidden, rng), depth) if depth else []
    if is_faulty := bool(depth) and rng.random() < 0.3:
        layers.insert(rng.randint(bool(layers), len(layers)), rng.choice(faulty_steps(hidden, rng)))
    model = nn.Sequential(*layers, nn.Linear(hidden, outputs, bias=rng.random() < 0.5))
    model.is_faulty = is_faulty
    if (gain := rng.choice([1, 1, 1, 0, 0, 1e-20, 1e-6, 1e4])) != 1:
        for layer in rng.choice([model, model[-1]]).modules():
            if type(layer) is nn.Linear:
                layer.weight.detach().mul_(gain)
    return model


def examples(rng, n, width):
    kind = rng.choice(["normal", "normal", "one-hot", "offset", "mixed scales"])
    x = torch.eye(width)[torch.randint(width, (n,))] if kind == "one-hot" else torch.randn(n, width)
    x = x + 1e4 * (kind == "offset")
    x = x * 10 ** (30 * torch.rand(width) - 30) if kind == "mixed scales" else x
    size = 10.0 ** rng.choice([0, 0, 0, 0, -42, -30, -25, -21, -10, -4, 4, 10, 18])
    return x * size, torch.randint(2, (n,))


def memorise(model, x, y):
    optimizer = torch.optim.Adam(model.parameters(), 0.03)
    for _ in range(30):
        scores = model(x.clone()).reshape(len(x), -1)
        margin = (scores[:, -1] - scores[:, :-1].sum(1)) * (2 * y - 1)
        optimizer.zero_grad()
        functional.softplus(-margin).mean().backward()
        optimizer.step()


def choose_labels_and_loss(rng, y):
    """Return labels of some type, and options whose loss has the true mean 1/2 for the user."""

    def get_margins(scores):
        return scores[:, -1] - scores[:, :-1].sum(1)

    signed = Loss(
        lambda scores, y: get_margins(scores) * y <= 0,
        0,
        1,
        lambda scores, y: (-get_margins(scores) * y).sigmoid(),
    )
    strict = Loss(lambda scores, y: (get_margins(scores) * y < 0) | (scores == 0).all(1), 0, 1)
    indexed = Loss(lambda scores, y: (get_margins(scores) > 0) != y, 0, 1)
    ordered = pd.Categorical.from_codes(y, ["low", "high"], ordered=True)
    return rng.choice(
        [
            (y, {}),
            (2 * y - 1, {}),
            (y.bool(), {}),
            (ordered, {}),
            (y, {"loss": indexed}),
            (ordered, {"loss": indexed}),
            (y + 1, {"loss": indexed, "classes": [1, 2]}),
            (2.0 * y - 1, {"loss": signed}),
            (2 * y - 1, {"loss": strict}),
        ]
    )


def convert_to_pandas(rng, x, y, trained_on):
    """Shuffle the examples as a DataFrame, and leave a mask in the first order, as a Series."""
    index = pd.RangeIndex(len(x)) + rng.choice([0, 1000])
    frame = pd.DataFrame(x.numpy(), index).sample(frac=1, random_state=rng.randrange(2**32))
    labels = pd.Series(y.numpy() if isinstance(y, torch.Tensor) else y, index).loc[frame.index]
    if not isinstance(trained_on, str):
        mask = pd.Series(trained_on.numpy(), index)
        forms = [mask, mask.astype(int), mask.loc[frame.index].astype(float), index[mask]]
        trained_on = rng.choice([*forms, index[mask].tolist()])
    return frame, labels, trained_on


def check_reopening(rng, run, model, x, y, options):
    """The same model must reopen `run`, and a changed one must not."""
    changed = copy.deepcopy(model)
    threshold = rng.choice([0.0, 1.0])
    changed.register_forward_hook(lambda _, __, scores: scores.where(scores > threshold, -scores))
    with tempfile.TemporaryDirectory() as run_directory:
        run.save(run_directory)
        try:
            assert load(run_directory, model, device="cpu").certificate == run.certificate
            assert learn(model, x, y, folder=run_directory, **options).bound == run.bound
        except PBToolsError as error:
            assert model.is_faulty, f"an unchanged model was refused: {error}"
        try:
            reopened = learn(changed, x, y, folder=run_directory, **options)
        except PBToolsError:
            return
    if run.record["one_network"]:  # the change is accepted only if no example shows it
        errors = [each.deterministic().error(x, y) for each in (run, reopened)]
        assert errors[0] == errors[1]


def certify_case(seed, honest=True):
    """The run of one case. Unless `honest`, the weights' training is not declared."""
    rng, interface_rng = random.Random(seed), random.Random(f"interface {seed}")
    torch.manual_seed(seed)
    n, width = rng.choice([60, 200, 300]), rng.choice([8, 400, 1000])
    (x, y), model = examples(rng, n, width), build(rng, width, rng.choice([1, 1, 2]))
    trained_on, prior_fraction = "nothing", rng.choice([0, 0, 0.3, 0.8])
    if rng.random() < 0.25 or not honest:
        seen = torch.rand(n) < (0.6 if honest else 1)
        memorise(model, x[seen], y[seen])
        forms = [seen, seen.long(), seen.float().numpy(), seen.nonzero().flatten()]
        trained_on = rng.choice(forms) if honest else "other data"
    labels, loss_options = rng.choice([y, 2 * y - 1]), {}
    if honest and interface_rng.random() < 0.6:
        labels, loss_options = choose_labels_and_loss(interface_rng, y)
    if honest and interface_rng.random() < 0.3:
        declared = trained_on if isinstance(trained_on, str) else seen
        x, labels, trained_on = convert_to_pandas(interface_rng, x, labels, declared)
    options = dict(
        trained_on=trained_on,
        prior_fraction=prior_fraction,
        prior_epochs=20,
        prior_learning_rate=rng.choice([0.003, 0.1]),
        prior_std=rng.choice([*[None] * 5, 1e-17, 1e-9, 1e-3, 1.0, 1e6]),
        convolutions=rng.choice(["auto", "sampled"]),
        objective=rng.choice(["direct", "classic", "quadratic", "lambda"]),
        **{"loss": rng.choice(["error", "error", "cross-entropy"])} | loss_options,
        epochs=rng.choice([3, 20]),
        learning_rate=rng.choice([0.01, 0.1, 1.0]),
        passes=rng.choice([1, 10]),
        choices=rng.choice([1, 3]),
        delta=DELTA,
        delta_mc=DELTA,
        seed=seed,
        device="cpu",
        progress=False,
        **rng.choice([{}, {}, {"sampling": "whole"}, {"random": "all"}, {"subspace": 8}]),
        draws=rng.choice([1, 1, 5]),
        standardise=bool(prior_fraction) and rng.random() < 0.3,
    )
    run = learn(model, x, labels, **options)
    if honest and interface_rng.random() < 0.2:
        check_reopening(interface_rng, run, model, x, labels, options)
    return run


def outcomes(seeds, honest=True):
    """For each seed, the smallest of the bounds that are claimed, or the refusal's message."""
    for seed in seeds:
        try:
            with warnings.catch_warnings(), torch.random.fork_rng([]):
                warnings.filterwarnings("ignore", ".*The certificate holds for `predict`")
                run = certify_case(seed, honest)
            one = run.deterministic().bound if run.record["one_network"] else 1
            yield seed, min(run.bound, one, run.certificate.test_set_bound or 1)
        except PBToolsError as refusal:
            yield seed, str(refusal)


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    found = dict(outcomes(range(first, first + count)))
    bounds = {seed: value for seed, value in found.items() if not isinstance(value, str)}
    for message, times in Counter(
        v[:60] for v in found.values() if isinstance(v, str)
    ).most_common():
        print(f"{times:5} refused: {message}")
    false = [seed for seed, bound in bounds.items() if bound < 0.5]
    print(f"{len(bounds)} certified, the least at {min(bounds.values()):.4f}; false: {false}")
    sys.exit(bool(false))
