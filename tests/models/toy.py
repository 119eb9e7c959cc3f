"""A world whose labels are noisy half-planes, and small models for it."""

import torch
from torch import nn

from pbtools.models import learn


def examples(n=400, classes=2, seed=0, noise=0.3):
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(n, 4, generator=generator)
    return x, (x[:, :classes] + noise * torch.randn(n, classes, generator=generator)).argmax(1)


def mlp(outputs=1, *middle, activation=nn.ReLU):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), *middle, activation(), nn.Linear(8, outputs))


class Custom(nn.Module):
    """Layers `a` (4 to 4) and `head` (4 to 1), wired by `wiring(self, x)`."""

    def __init__(self, wiring, **more):
        super().__init__()
        torch.manual_seed(0)
        self.a, self.head, self.wiring = nn.Linear(4, 4), nn.Linear(4, 1), wiring
        for name, module in more.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.wiring(self, x)


def quick(model, *data, **options):
    defaults = {"trained_on": "nothing", "epochs": 2, "batch_size": 100, "prior_epochs": 2}
    defaults["passes"] = 10
    return learn(
        model, *(data or examples()), **defaults | {"progress": False, "device": "cpu"} | options
    )
