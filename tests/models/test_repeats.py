"""Copied examples are refused, and examples that repeat by chance are not."""

import pytest
import torch
from sklearn import datasets as sklearn_datasets
from torch import nn
from torch.nn import functional

from pbtools import PBToolsError, datasets
from pbtools.core.modules.repeats import require_no_copies
from tests.models import toy


def sample_correlated_columns(n):
    group = torch.randint(6, (n, 1))
    noise = [torch.randint(3, (n, 1)) for _ in range(2)]
    return torch.cat([group, group // 2, 3 * group + noise[0], group % 2, *noise], 1).float()


SAMPLERS = {
    "continuous": lambda n: torch.randn(n, 8),
    "wide continuous": lambda n: torch.randn(n, 400),
    "one continuous column": lambda n: torch.randn(n, 1),
    "binary": lambda n: torch.randint(2, (n, 30)).float(),
    "tokens": lambda n: torch.randint(50, (n, 6)),
}
DISCRETE_SAMPLERS = {
    "few values": lambda n: torch.randint(3, (n, 4)).float(),
    "one integer column": lambda n: torch.randint(90, (n, 1)).float(),
    "rounded column": lambda n: torch.randn(n, 1).round(decimals=2),
    "zero-inflated column": lambda n: torch.randn(n, 1).relu(),
    "one-hot": lambda n: functional.one_hot(torch.randint(400, (n,)), 400).float(),
    "two one-hot": lambda n: functional.one_hot(torch.randint(20, (n, 2))).flatten(1).float(),
    "padded tokens": lambda n: functional.pad(torch.randint(5, (n, 4)), (0, 60)),
    "correlated": sample_correlated_columns,
    "constant": lambda n: torch.zeros(n, 3),
}


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


def select_copies(method, y):
    rows = torch.arange(len(y))
    return {
        "repeat": rows.repeat_interleave(10),
        "bootstrap": torch.randint(len(y), (3 * len(y),)),
        "oversample": torch.cat([rows, rows[y == 1].repeat(3)]),
    }[method]


@pytest.mark.parametrize("method", ["repeat", "bootstrap", "oversample"])
@pytest.mark.parametrize("name", SAMPLERS)
def test_copied_rows_are_refused(name, method):
    x, y = SAMPLERS[name](300), torch.randint(2, (300,))
    require_no_copies(x, y)
    rows = select_copies(method, y)
    rows = rows[torch.randperm(len(rows))]
    with pytest.raises(PBToolsError, match=r"are copies of others.*natural_repeats=True"):
        require_no_copies(x[rows], y[rows])


@pytest.mark.parametrize("name", DISCRETE_SAMPLERS)
@pytest.mark.parametrize("n", [300, 5000])
def test_rows_that_repeat_by_chance_are_accepted(name, n):
    x = DISCRETE_SAMPLERS[name](n)
    assert len(x.unique(dim=0)) < 0.9 * n
    for y in (torch.randint(2, (n,)), (x[:, 0] > x[:, 0].median()).long()):
        require_no_copies(x, y)


def test_copies_of_discrete_rows_are_refused():
    x, y = DISCRETE_SAMPLERS["one-hot"](300), torch.randint(2, (300,))
    with pytest.raises(PBToolsError, match="are copies of others"):
        require_no_copies(x.repeat(10, 1), y.repeat(10))


def test_augmented_copies_are_refused():
    x, y = torch.randn(300, 20), torch.randint(2, (300,))
    with pytest.raises(PBToolsError, match="repeated 2 times"):
        require_no_copies(torch.cat([x, x.flip(1)]), y.repeat(2))
    rows = torch.randperm(1500) % 300
    with pytest.raises(PBToolsError, match="near copies"):
        require_no_copies(x[rows] + 0.05 * torch.randn(1500, 20), y[rows])


def test_clusters_of_a_coarse_column_are_accepted():
    day = 86_400.0 * torch.randint(100, (4000, 1))
    require_no_copies(torch.cat([day, torch.randn(4000, 3)], 1), (day[:, 0] > 4e6).long())
    category = functional.one_hot(torch.randint(200, (4000,)))
    require_no_copies(torch.cat([category, torch.rand(4000, 1)], 1), torch.rand(4000) < 0.002)


@pytest.mark.parametrize("order", ["sorted", "cyclic", "cyclic runs"])
def test_regular_order_of_classes_is_accepted(order):
    rows = torch.arange(4000)
    y = {"sorted": rows // 40, "cyclic": rows % 10, "cyclic runs": rows // 4 % 2}[order]
    require_no_copies(torch.randn(4000, 5), y)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes", "mnist"])
def test_public_data_is_accepted(name):
    if name == "mnist":
        x, y = datasets.binary(name, size=5000)
    else:
        x, y = getattr(sklearn_datasets, f"load_{name}")(return_X_y=True)
    require_no_copies(torch.as_tensor(x).float(), torch.as_tensor(y))


@pytest.mark.slow
def test_learn_copies_need_a_declaration_which_the_run_records():
    x, y = (part.repeat_interleave(10, 0) for part in toy.examples(40))
    with pytest.raises(PBToolsError, match="360 of the 400 inputs are copies"):
        toy.quick(nn.Linear(4, 1), x, y)
    certified = toy.quick(nn.Linear(4, 1), x, y, natural_repeats=True)
    assert certified.record["natural_repeats"] and "repeats are natural" in repr(certified)
