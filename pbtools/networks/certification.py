"""Estimating the risk of a dense network's posterior, and certifying it."""

from collections.abc import Callable

import torch
from torch import Tensor

from pbtools import _arguments as arg
from pbtools.certificate import Certificate, Estimate
from pbtools.core.dense import mlp
from pbtools.core.dense.network import DenseNetwork, Posterior
from pbtools.core.devices import full_precision, seeded_generator
from pbtools.core.network import CERTIFYING_STREAM


def certify(
    posterior: Posterior,
    x: Tensor,
    y: Tensor,
    *,
    union_penalty: float,
    delta: float = 0.025,
    delta_mc: float = 0.01,
    passes: int = 3,
    seed: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Certificate:
    """Certify the 0-1 risk of a posterior on i.i.d. examples that its prior has not seen.

    Call this once: the best of several calls is no certificate.

    Args:
        posterior: Q, together with its prior.
        x, y: Rows of float32, and labels +1 or -1.
        union_penalty: The nats for every choice of prior made after seeing the data: 0 only if
            there was none, and ln K for one of K priors that were listed beforehand.
        delta, delta_mc: The probabilities that the sample, and the Monte Carlo estimate, mislead.
        passes, seed, progress: As for `estimate_risk`.

    Returns:
        The certificate, whose `bound` holds with probability 1 - delta - delta_mc.

    >>> posterior = Posterior((1, 1), torch.tensor([3.0, 0.0]), *torch.zeros(3, 2))
    >>> x, y = torch.ones(1000, 1), torch.ones(1000)
    >>> round(certify(posterior, x, y, union_penalty=0).bound, 2)
    0.06
    """
    arg.non_negative("union_penalty", union_penalty)
    if arg.confidence("delta", delta) + arg.confidence("delta_mc", delta_mc) >= 1:
        raise ValueError(f"delta + delta_mc must be below 1, got {delta} + {delta_mc}")
    kl = posterior.kl()
    estimate = estimate_risk(posterior, x, y, passes=passes, seed=seed, progress=progress)
    return Certificate(len(x), delta, delta_mc, kl, union_penalty, estimate.terms, estimate.error)


def estimate_risk(
    posterior: Posterior,
    x: Tensor,
    y: Tensor,
    *,
    passes: int = 3,
    seed: int | None = None,
    progress: Callable[[int], object] | None = None,
) -> Estimate:
    """The posterior's error on (x, y), with a fresh network for every example in every pass.

    Args:
        posterior: The distribution of the weights. Its last layer is integrated exactly.
        x, y: Rows of float32, and labels +1 or -1.
        passes: The number of draws for each example.
        seed: Fixes the noise. By default it is fresh.
        progress: Is called with the number of further examples that are done.

    Returns:
        An average of n * passes independent terms.

    >>> posterior = Posterior((1, 1), torch.tensor([3.0, 0.0]), *torch.zeros(3, 2))
    >>> x, y = torch.ones(1000, 1), torch.ones(1000)
    >>> round(estimate_risk(posterior, x, y).error, 3)
    0.017
    """
    mlp.check_examples(posterior.layers, x, y)
    arg.count("passes", passes)
    return DenseNetwork(posterior.layers, x.device).estimate(
        posterior, x, y, passes, seed, progress
    )


@torch.no_grad()
def estimate_risk_by_networks(
    posterior: Posterior, x: Tensor, y: Tensor, *, draws: int, seed: int | None = None
) -> Estimate:
    """The paper's estimator, kept as the reference: each drawn network runs over all the data.

    Args:
        posterior: The distribution of the weights.
        x, y: Rows of float32, and labels +1 or -1.
        draws, seed: The number of networks, and their seed.

    Returns:
        An average of `draws` terms: examples that share their network count as one.

    >>> posterior = Posterior((1, 1), torch.tensor([3.0, 0.0]), *torch.zeros(3, 2))
    >>> x, y = torch.ones(1000, 1), torch.ones(1000)
    >>> estimate_risk_by_networks(posterior, x, y, draws=20).terms
    20
    """
    arg.count("draws", draws)
    posterior = posterior.to(x.device)
    generator = seeded_generator(x.device, seed, CERTIFYING_STREAM)
    with full_precision():
        weights = (posterior.sample_weights(generator) for _ in range(draws))
        errors = torch.tensor(
            [mlp.error_rate(posterior.layers, w, x, y) for w in weights], dtype=torch.float64
        )
    return Estimate(float(errors.mean()), draws, float(errors.var()) if draws > 1 else None)
