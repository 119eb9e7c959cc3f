from dataclasses import replace

import pytest

from pbtools.experiments import COLUMNS, columns
from pbtools.experiments.recipes.direct import Direct
from pbtools.experiments.recipes.paper import Paper
from pbtools.experiments.recipes.tight import Tight


@pytest.fixture
def tiny(monkeypatch):
    shrink(monkeypatch)


def shrink(monkeypatch):
    """The real pipeline on real digits, with narrow networks, 3,000 examples and few epochs."""
    for name, column in COLUMNS.items():
        layers = (784, *[8] * (len(column.layers) - 2), 1)
        monkeypatch.setitem(COLUMNS, name, replace(column, layers=layers))
    monkeypatch.setattr(Paper, "schedule", lambda *_: {"epochs": 3, "sgd_epochs": 2})
    monkeypatch.setattr(Direct, "schedule", lambda *_: {"epochs": 5, "fixed_prior_index": 200})
    monkeypatch.setattr(Tight, "schedule", lambda *_: {"epochs": 3})
    monkeypatch.setattr(columns, "TRAINING_EXAMPLES", 3000)
