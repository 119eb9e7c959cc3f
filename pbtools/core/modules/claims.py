"""Making and checking a run's further certificates: for one drawn network, and for each class."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from pbtools._rounding import from_unit
from pbtools.bounds import single_draw_bound
from pbtools.core.devices import full_precision, stream_seed
from pbtools.core.modules.copying import differing_rows, private_copy, scores_of
from pbtools.core.modules.feeding import InputForm, fed, ordinary
from pbtools.core.modules.network import BATCHES_DIFFER, ModuleNetwork
from pbtools.core.modules.trunk import head_of
from pbtools.core.recipe import Examples, Recipe
from pbtools.core.run import Run
from pbtools.core.verify import fresh_estimate, same, same_bound, within_noise
from pbtools.errors import Finding, PBToolsError

_DRAW_STREAM, _CLASS_STREAM = 5, 7


class _Draw(NamedTuple):
    """A point of the posterior's space, and ln(dQ/dP) there."""

    point: Tensor
    log_ratio: float


def ordinary_module(network: ModuleNetwork, point: Tensor) -> nn.Module:
    """The user's own module with the weights of this point, for inputs as they come."""
    return ordinary(network.module_at(point), network.form, network.probe.ndim, not network.trunk)


@torch.no_grad()
@full_precision()
def own_scores(network: ModuleNetwork, point: Tensor, x: Tensor) -> Tensor:
    """The scores that the forward method of `ordinary_module` gives, for encoded inputs."""
    if network.trunk:
        model = head_of(network.module_at(point), network.plan.head)
    else:
        model = fed(ordinary_module(network, point), InputForm(fields=network.form.fields))
    model, size = (
        private_copy(model).to(network.device),
        min(network.isolated.examples_at_once, 500),
    )
    # Batches of nearly equal size, since some modules fail on a batch of one.
    batches = x.tensor_split(math.ceil(len(x) / size)) if len(x) > 1 else [torch.cat([x, x])]
    return torch.cat([scores_of(model, part.to(network.device)).cpu() for part in batches])[
        : len(x)
    ]


def add_one_network(
    run: Run, recipe: Recipe, draws: int, certified: Examples, test: Examples | None
) -> None:
    """Draw networks with noise that training never saw, and certify the best."""
    network, (x, y) = get_module_network(run), certified
    targets, best = network.task.targets(y), 0
    if draws > 1:
        bounds = []
        for number in range(draws):
            point, log_ratio = _draw(run, recipe, number)
            error = float(network.task.losses(own_scores(network, point, x), targets).mean())
            bounds.append(single_draw_bound(error, log_ratio, len(x), recipe.delta))
        best = int(np.argmin(bounds))
    draw = _draw(run, recipe, best)
    run.extras["drawn"] = draw.point
    run.record["one_network"] = _fields(run, recipe, draws, best, draw, certified, test)


def audit_one_network(
    run: Run, recipe: Recipe, draws: int, certified: Examples, test: Examples | None
) -> list[Finding]:
    if (claimed := run.record.get("one_network")) is None:
        return []
    number, stored = claimed.get("chosen_draw"), run.extras.get("drawn")
    if type(number) is not int or not 0 <= number < draws or claimed.get("draws") != draws:
        return [Finding("draw", False, f"it must be one of the {draws} that the settings allow")]
    draw = _draw(run, recipe, number)
    # The last bit of an exponential may differ on another processor.
    if (
        stored is None
        or stored.shape != draw.point.shape
        or not stored.allclose(draw.point, 3e-7, 0)
    ):
        return [Finding("draw", False, "its weights are not those that the seed gives")]
    found = _fields(run, recipe, draws, number, draw._replace(point=stored), certified, test)
    if found is None:
        return [Finding("draw", False, BATCHES_DIFFER)]
    # A near tie may fall the other way on another processor.
    n, sizes = len(certified[0]), [size for size, _, _ in run.record.get("class_estimates", [])]
    near_ties = 1.001 * max(n // 20_000, 1)
    tolerances = {"delta": 0, "delta_mc": 0, "union_penalty": 1e-9, "log_ratio": 1e-3}
    tolerances |= {"empirical_error": near_ties / n}
    tolerances |= {"test_error": near_ties / len(test[0])} if test else {}
    try:
        classes = zip(
            claimed["class_errors"] or [], found["class_errors"] or [], sizes, strict=True
        )
        return [
            Finding("draw", True, "its weights are those that the seed gives"),
            *(same(f"draw's {k}", claimed[k], found[k], limit) for k, limit in tolerances.items()),
            *(same("draw's class error", a, b, near_ties / max(size, 1)) for a, b, size in classes),
            same_bound("draw's bound", claimed["bound"], _bound(run, claimed)),
        ]
    except (KeyError, TypeError, ValueError) as error:
        raise PBToolsError(f"the run's one_network is invalid: {error!r}") from None


def add_classes(run: Run, recipe: Recipe, certified: Examples) -> None:
    """For each class: its number of examples, and the terms and the mean of its own estimate."""
    rows = []
    for number, (x, y) in enumerate(_by_class(get_module_network(run), certified)):
        seed = stream_seed(recipe.noise_seed, _CLASS_STREAM, number)
        estimate = len(x) and run.network.estimate(run.posterior, x, y, recipe.passes, seed)
        rows.append([len(x), estimate.terms, estimate.error] if estimate else [0, 0, 1.0])
    run.record["class_estimates"] = rows


def audit_classes(run: Run, recipe: Recipe, certified: Examples, seed: int | None) -> list[Finding]:
    parts, rows = (
        _by_class(get_module_network(run), certified),
        run.record.get("class_estimates", []),
    )
    counts = [[len(x), len(x) and run.network.terms(len(x), recipe.passes)] for x, _ in parts]
    if [row[:2] for row in rows] != counts:
        return [Finding("classes", False, "their sizes are not those of the examples")]
    return [
        within_noise(f"class {number}", error, fresh_estimate(run, recipe, part, seed), terms, size)
        for number, (part, (size, terms, error)) in enumerate(zip(parts, rows, strict=True))
        if size
    ]


def _draw(run: Run, recipe: Recipe, number: int) -> _Draw:
    """NumPy's `RandomState` gives an auditor the same noise, on any device and in any version."""
    random = np.random.RandomState([recipe.seed, _DRAW_STREAM, recipe.draw, number])
    return _Draw(
        *run.posterior.draw(torch.from_numpy(random.standard_normal(len(run.posterior.mean))))
    )


def _fields(
    run: Run,
    recipe: Recipe,
    draws: int,
    number: int,
    draw: _Draw,
    certified: Examples,
    test: Examples | None,
) -> dict[str, Any] | None:
    """The certificate of one draw; or None, if the module's own code cannot be trusted with it."""
    network, (x, y) = get_module_network(run), certified
    task, targets = network.task, network.task.targets(y)
    alone, own = network.scores_at(draw.point, x), own_scores(network, draw.point, x)
    if differing_rows(alone, own, 1e-2) > len(x) // 500 + (len(x) > 50):
        return None
    # Where rounding makes the two ways of running it disagree, the worse counts.
    losses = torch.maximum(task.losses(alone, targets), task.losses(own, targets))
    classes = [losses[targets == index] for index in range(len(task.labels))]
    fields: dict[str, Any] = {
        "delta": float(f"{recipe.delta + recipe.delta_mc:.15g}"),
        "delta_mc": 0.0,
        "union_penalty": run.record["union_penalty"] + math.log(draws),
        "draws": draws,
        "chosen_draw": number,
        "log_ratio": draw.log_ratio,
        "empirical_error": float(losses.mean()),
        "class_errors": [float(c.mean()) if len(c) else 1.0 for c in classes]
        if task.per_class
        else None,
        "test_error": None,
    }
    if test:
        scores = own_scores(network, draw.point, test[0])
        fields["test_error"] = float(task.losses(scores, task.targets(test[1])).mean())
    return fields | {"bound": _bound(run, fields)}


def _bound(run: Run, one: dict[str, Any]) -> float:
    nats = one["log_ratio"] + one["union_penalty"]
    bound = single_draw_bound(one["empirical_error"], nats, run.record["n"], one["delta"])
    return from_unit(bound, run.record.get("loss_range"))


def _by_class(network: ModuleNetwork, examples: Examples) -> list[Examples]:
    x, y = examples
    return [(x[y == label], y[y == label]) for label in network.task.labels]


def get_module_network(run: Run) -> ModuleNetwork:
    assert isinstance(run.network, ModuleNetwork)
    return run.network
