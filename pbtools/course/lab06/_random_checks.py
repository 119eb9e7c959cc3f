"""What the checks of the two random forward passes test. None of it assumes an order of draws.

The statistical tests allow about seven standard errors, and the mistakes are much larger.
"""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from pbtools.bounds import parameter_count
from pbtools.core.dense.mlp import split_layers
from pbtools.course import noise_checks
from pbtools.course.checking import Answer, CheckFailed, close
from pbtools.networks import forward

_SILENT = -40.0  # a log standard deviation that leaves no trace in float32
_LAYERS = (2, 4, 1)
_BLOCKS = {
    "first layer's weights": slice(0, 8),
    "first layer's biases": slice(8, 12),
    "last layer's weights": slice(12, 16),
    "last layer's bias": slice(16, 17),
}


def _uniform(rng: Generator, low: float, high: float, *shape: int) -> Tensor:
    return torch.from_numpy(rng.uniform(low, high, shape)).float()


def _scores(answer: Answer, layers: tuple[int, ...], *tensors: Tensor) -> Tensor:
    """Call the answer on copies of (mean, log_std, x), and insist on one number a row."""
    copies = [tensor.clone() for tensor in tensors]
    got, rows = answer(layers, *copies), len(tensors[-1])
    if not isinstance(got, Tensor) or got.shape != (rows,):
        form = f"shape {tuple(got.shape)}" if isinstance(got, Tensor) else f"{got!r:.40}"
        raise CheckFailed(
            "Return a tensor with one score for each row of x, and no second axis.",
            f"layers={layers} and {rows} rows gave {form}",
        )
    if not all(map(torch.equal, copies, tensors)):
        raise CheckFailed("You changed the tensors that you were given; make new ones.")
    if not bool(got.isfinite().all()):
        raise CheckFailed(
            "Some scores are not finite: look for the square root of a negative number.",
            f"layers={layers}, with inputs of both signs",
        )
    return got


def without_noise(answer: Answer, rng: Generator) -> None:
    """With no spread, Q is one ordinary network."""
    for layers in (_LAYERS, (3, 5, 4, 1), (3, 1)):
        mean, x = _uniform(rng, -1, 1, parameter_count(layers)), _uniform(rng, -3, 3, 40, layers[0])
        mean[-1] = 0
        mean[-1] = -forward(layers, mean, x).mean()  # so that the scores have both signs
        got = _scores(answer, layers, mean, torch.full_like(mean, _SILENT), x)
        wanted, linear = forward(layers, mean, x), x
        if close(got, wanted, 1e-4, 1e-4):
            continue
        for weight, bias in split_layers(layers, mean):
            linear = linear @ weight.T + bias
        if close(got, wanted.relu(), 1e-4, 1e-4):
            diagnosis = "The last layer has no ReLU: a score must be able to be negative."
        elif close(got, linear[:, 0], 1e-4, 1e-4):
            diagnosis = "The ReLU after each hidden layer is missing."
        else:
            diagnosis = (
                "With almost no noise you should get the ordinary network, and do not. Look at "
                "the biases, and remember that log_std is a logarithm."
            )
        raise CheckFailed(diagnosis, f"layers={layers}, every log_std = {_SILENT:g}")


def _one_block_noisy() -> Iterator[tuple[slice, Tensor, str]]:
    for name, block in _BLOCKS.items():
        log_std = torch.full((17,), _SILENT)
        log_std[block] = -2.0
        yield block, log_std, f"layers={_LAYERS}, with noise on the {name} alone"


def sharing(answer: Answer, rng: Generator, *, shared: bool) -> None:
    """Every group of parameters is noisy, anew in each call, and for all rows or for each.

    Every unit is active, so one network's score is affine in x.
    """
    mean = _uniform(rng, 1, 2, 17)
    ends = _uniform(rng, 0.5, 1, 2, 2) * torch.tensor([[3.0, 1.0], [1.0, 3.0]])
    x = torch.cat([ends[:1].expand(6, 2), ends[1:], ends.mean(dim=0, keepdim=True)])
    for _, log_std, evidence in _one_block_noisy():
        calls = torch.stack([_scores(answer, _LAYERS, mean, log_std, x) for _ in range(6)])
        noise = (calls - forward(_LAYERS, mean, x)).detach()
        if noise.abs().max() < 1e-4:
            raise CheckFailed("Some parameters get no noise: biases are random too.", evidence)
        if close(noise, noise[:1].expand_as(noise), 0, 1e-4):
            raise CheckFailed("Every call uses the same noise. Do not set a seed.", evidence)
        alike = close(noise[:, :6], noise[:, :1].expand(6, 6), 0, 1e-4)
        if not shared and alike:
            raise CheckFailed("Unsound: the rows of x share some of their noise.", evidence)
        if shared and not (alike and close(noise[:, 0] + noise[:, 6], 2 * noise[:, 7], 0, 1e-3)):
            raise CheckFailed("One drawn network should score all the rows of x.", evidence)


def pathwise_gradients(answer: Answer, rng: Generator) -> None:
    """With every unit active, the score is affine in the one noisy group of parameters.

    Then however the noise is drawn, the derivatives by the group's log_std sum to the score's
    departure from its mean, and those by the group's means are the ordinary network's.
    """
    mean, x = _uniform(rng, 1, 2, 17).requires_grad_(), _uniform(rng, 0.5, 2, 2, 2)
    plain = forward(_LAYERS, mean, x)[0]
    for block, log_std, evidence in _one_block_noisy():
        score = _scores(answer, _LAYERS, mean, log_std.requires_grad_(), x)[0]
        by_mean, by_log_std = gradients(score, mean, log_std)
        if not close(by_log_std[block].sum(), score - plain, 1e-3, 1e-4):
            raise CheckFailed(
                "The gradient does not reach log_std as it should. Draw standard noise, then "
                "scale it with torch operations.",
                evidence,
            )
        if not close(by_mean[block], gradients(plain, mean)[0][block], 1e-3):
            raise CheckFailed("The gradient does not reach mean as it should.", evidence)


def law(answer: Answer, rng: Generator, *, shared: bool) -> None:
    """The mean and spread of one input's score, with active units and with units at their kink."""
    draws = 500 if shared else 2000
    for at_kink in (False, True):
        mean, log_std = _uniform(rng, 1, 1.5, 17), _uniform(rng, -2.3, -2, 17)
        x = _uniform(rng, 2.5, 3.5, 1, 2)
        if at_kink:
            mean[:12] = 0
        if shared:
            got = torch.cat([_scores(answer, _LAYERS, mean, log_std, x) for _ in range(draws)])
        else:
            got = _scores(answer, _LAYERS, mean, log_std, x.repeat(draws, 1))
        wanted = _drawn_scores(mean, log_std, x[0], rng)
        evidence = f"layers={_LAYERS}, log_std near -2, {draws} draws for one input near (3, 3)"
        ratio, slack = got.std().item() / wanted.std(), math.exp(6 / math.sqrt(draws))
        advice = "Do not confuse variances and standard deviations. Each weight has its own noise."
        if not shared:
            advice = (
                "Do not confuse variances and standard deviations. "
                "A unit's variance takes the squares of its inputs, its noise is scaled by the "
                "root of that variance, and each unit needs its own N(0, 1) draw in each row."
            )
        if ratio > slack:
            raise CheckFailed(f"The scores vary too much. {advice}", evidence)
        if ratio < 1 / slack:
            raise CheckFailed(f"The scores vary too little. {advice}", evidence)
        if abs(got.mean().item() - wanted.mean()) > 7 * wanted.std() / math.sqrt(draws):
            raise CheckFailed(
                "The scores have the wrong average. The noise is centred, and acts before the "
                "ReLU.",
                evidence,
            )


def check_noise_distribution(answer: Answer, *, shared: bool) -> None:
    """Test each parameter's noise in the network (1, 1, 1), whose score shows it directly.

    With x = 1, a hidden unit of mean 1 and a last weight of mean 1, the score is 1 + the noise.
    """
    layers, mean, std = (1, 1, 1), torch.tensor([1.0, 0.0, 1.0, 0.0]), 0.1
    for index, name in enumerate(_BLOCKS):
        log_std = torch.full((4,), _SILENT)
        log_std[index] = math.log(std)
        if shared:
            calls = [
                answer(layers, mean.clone(), log_std.clone(), torch.ones(1, 1)) for _ in range(700)
            ]
            scores = torch.cat(calls)
        else:
            scores = _scores(answer, layers, mean, log_std, torch.ones(10_000, 1))
        evidence = f"layers={layers}, with noise on the {name} alone and {len(scores)} draws"
        noise_checks.require_distinct(scores, evidence)
        noise_checks.require_uncorrelated(scores, evidence)
        noise_checks.require_standard_normal((scores - 1) / std, evidence)


def _drawn_scores(mean: Tensor, log_std: Tensor, x: Tensor, rng: Generator) -> np.ndarray:
    drawn = mean.numpy() + log_std.exp().numpy() * rng.standard_normal((30_000, 17), np.float32)
    w1, b1, w2, b2 = (drawn[:, block] for block in _BLOCKS.values())
    hidden = np.maximum(np.einsum("nui,i->nu", w1.reshape(-1, 4, 2), x.numpy()) + b1, 0)
    return (hidden * w2).sum(axis=1) + b2[:, 0]


def gradients(value: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
    """The gradient by each input, which is zero where the graph has been cut."""
    if not (isinstance(value, Tensor) and value.requires_grad):
        return tuple(torch.zeros_like(tensor) for tensor in inputs)
    try:
        return torch.autograd.grad(value, inputs, retain_graph=True, materialize_grads=True)
    except RuntimeError as error:
        diagnosis = "Autograd cannot go back through your result. Avoid in-place operations."
        raise CheckFailed(diagnosis, str(error)[:200]) from None
