"""A problem small enough to train on in a moment."""

import torch

from pbtools.networks import PacBayesTrainer, Posterior, SGDTrainer, initial_weights

LAYERS = (5, 16, 8, 1)


def examples(n=300, device="cpu"):
    x = torch.randn(n, 5, generator=torch.Generator().manual_seed(0))
    return x.to(device), torch.where(x[:, 0] + x[:, 1] > 0, 1.0, -1.0).to(device)


def posterior(layers=LAYERS):
    init = initial_weights(layers, 0)
    noise = torch.randn(2, len(init), generator=torch.Generator().manual_seed(1))
    return Posterior(layers, 0.6 * noise[0], -1.3 + 0.3 * noise[1], init, torch.tensor(-1.0))


def sgd(x, y, **options):
    return SGDTrainer(LAYERS, initial_weights(LAYERS, 0), x, y, **{"batch_size": 64, **options})


def pac_bayes(x, y, **options):
    options = {"epochs": 4, "batch_size": 64, **options}
    return PacBayesTrainer(LAYERS, posterior().mean, initial_weights(LAYERS, 0), x, y, **options)


def direct(x, y, **options):
    return pac_bayes(x, y, objective="direct", fixed_prior_index=200, kl_weight=3, **options)
