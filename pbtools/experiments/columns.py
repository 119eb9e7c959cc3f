"""The table's seven experiments, and the data that each one sees."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pbtools import datasets
from pbtools.errors import PBToolsError

TRAINING_EXAMPLES = 55_000


@dataclass(frozen=True)
class Column:
    """One experiment of the table.

    Attributes:
        name, label: Its spelling for flags and paths, and the one for tables.
        layers: The network's widths, input first.
        random_labels: Whether the labels are coin flips.
    """

    name: str
    label: str
    layers: tuple[int, ...]
    random_labels: bool = False


COLUMNS = {
    column.name: column
    for column in (
        Column("T-600", "T-600", (784, 600, 1)),
        Column("T-1200", "T-1200", (784, 1200, 1)),
        Column("T-300x2", "T-300²", (784, 300, 300, 1)),
        Column("T-600x2", "T-600²", (784, 600, 600, 1)),
        Column("T-1200x2", "T-1200²", (784, 1200, 1200, 1)),
        Column("T-600x3", "T-600³", (784, 600, 600, 600, 1)),
        Column("R-600", "R-600", (784, 600, 1), random_labels=True),
    )
}


def find_column(name: str) -> Column:
    if name not in COLUMNS:
        raise PBToolsError(f"unknown column {name!r}; choose from {' '.join(COLUMNS)}")
    return COLUMNS[name]


def column_data(
    column: str,
    split: str = "train",
    *,
    dataset: str = "mnist",
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> tuple[Tensor, Tensor]:
    """Load the examples of a column.

    Args:
        column: A key of `COLUMNS`.
        split: "train" for the last 55,000 training images, or "test" for the whole test set.
        dataset: "mnist" or "fashion-mnist".
        seed: For R-600 every label, in both splits, is a fair coin drawn from it.
        device: Where to put the tensors.

    Returns:
        Rows of 784 pixels in [0, 1], and labels +1 or -1.

    >>> column_data("T-600", "test")[0].shape
    torch.Size([10000, 784])
    """
    random_labels = find_column(column).random_labels
    x, y = datasets.binary(dataset, split, TRAINING_EXAMPLES if split == "train" else None)
    if random_labels:
        # A stream of its own: the prior's centre comes from RandomState(seed), and must not
        # depend on the labels.
        coins = np.random.RandomState([seed, 1 if split == "train" else 2]).random_sample(len(y))
        y = np.where(coins < 0.5, 1, -1).astype(np.float32)
    return torch.from_numpy(x).to(device), torch.from_numpy(y).to(device)
