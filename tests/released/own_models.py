"""The `models.learn` calls that wrote format-2/own-models.tar.xz. The samples depend on them."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import nn

from pbtools import models

EXAMPLE_COUNT = 600
COSTS = torch.tensor([[0.0, 1.0, 2.0], [3.0, 0.0, 1.0], [5.0, 1.0, 0.0]])


class Case(NamedTuple):
    model: nn.Module
    x: object
    y: object
    options: dict

    def run_learn(self, output_directory, **overrides):
        options = {"trained_on": "nothing", "device": "cpu", "progress": False} | self.options
        return models.learn(
            self.model, self.x, self.y, folder=output_directory, **options | overrides
        )


class BackboneClassifier(nn.Module):
    """The backbone has over 32,768 weights, so that `save_trunk=False` omits them."""

    def __init__(self):
        super().__init__()
        self.backbone = nn.Sequential(nn.Linear(4, 200), nn.ReLU(), nn.Linear(200, 170), nn.Tanh())
        self.head = nn.Linear(170, 3)
        self.backbone.requires_grad_(False)

    def forward(self, x):
        return self.head(self.backbone(x))


def compute_cost(scores, y):
    return COSTS[y, scores.argmax(1)]


def compute_squared_error(outputs, y):
    return (outputs[:, 0] - y).square().clamp(max=4)


def keep_inputs(x):
    return x


def build_mlp(output_count):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, output_count))


def initialize_weights(model, seed):
    """Use RandomState, whose stream is fixed, so that no torch version changes the weights."""
    rng = np.random.RandomState(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            values = rng.uniform(-1, 1, tuple(parameter.shape)) / parameter.shape[-1] ** 0.5
            parameter.copy_(torch.from_numpy(values))
    return model


def build_case(name, weight_seed=0):
    x = np.random.RandomState(0).randint(-64, 65, (EXAMPLE_COUNT, 4)) / 32
    y = x[:, :3].argmax(1)
    frame = pd.DataFrame(x * [1, 10, 100, 1] + [0, 5, 300, 0], columns=["a", "b", "c", "d"])
    text_labels = pd.Series(np.array(["oak", "ash", "elm"])[y])
    prior = {"prior_fraction": 0.5, "prior_epochs": 60}
    convolution = nn.Sequential(nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.Flatten(), build_mlp(3))
    cases = {
        "stochastic": (build_mlp(3), x, y, {}),
        "one-network": (convolution, x[:, None], y, prior | {"draws": 4, "choices": 3}),
        "per-class": (build_mlp(3), x, y, prior | {"per_class": True}),
        "subspace": (build_mlp(3), x, y, {"subspace": 20}),
        "cost-loss": (build_mlp(3), x, y, prior | {"loss": models.Loss(compute_cost, 0, 5)}),
        "regression-loss": (
            build_mlp(1),
            x,
            x[:, 0] / 2 + x[:, 1] / 4,
            prior | {"loss": models.Loss(compute_squared_error, 0, 4)},
        ),
        "dataframe": (build_mlp(3), frame, text_labels, prior | {"standardise": True}),
        "boolean-labels": (build_mlp(1), x, x[:, 0] > 0, {}),
        "signed-labels": (build_mlp(1), x, np.where(x[:, 0] > 0, 1, -1), {}),
        "seen-examples": (build_mlp(3), x, y, {"trained_on": list(range(100, 200))}),
        "frozen-backbone": (
            BackboneClassifier(),
            x,
            y,
            {"trained_on": "other data", "save_trunk": False},
        ),
        "unfinished-prior": (build_mlp(3), x, y, prior | {"augment": keep_inputs}),
        "unfinished-posterior": (build_mlp(3), x, y, prior | {"augment": keep_inputs}),
        "unfinished-loss": (build_mlp(3), x, y, {"loss": models.Loss(compute_cost, 0, 5)}),
    }
    model, *rest = cases[name]
    return Case(initialize_weights(model, weight_seed), *rest)
