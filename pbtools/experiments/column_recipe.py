"""What the recipes of the table share. `pbtools table --recipe NAME` runs any subclass."""

from abc import abstractmethod
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

import torch

from pbtools import datasets
from pbtools.bounds import parameter_count
from pbtools.core.dense.network import DenseNetwork
from pbtools.core.recipe import Examples, Recipe
from pbtools.errors import PBToolsError
from pbtools.experiments import columns

_REQUEST = ("recipe", "dataset", "quick", "column", "seed")


@dataclass(frozen=True, kw_only=True)
class ColumnRecipe(Recipe):
    """One column of the table: its data and its architecture, with the paper's two deltas.

    A run that does not record a setting was made with its default, so defaults never change;
    `schedule` does. A setting with `init=False` is recorded, but never read back from a record:
    the certificate rests on it, so `verify` must not take it on trust.
    """

    column: str
    dataset: str
    seed: int
    quick: bool
    epochs: int
    passes: int = 6
    draw: int = 0
    delta: float = field(default=0.025, init=False)
    delta_mc: float = field(default=0.01, init=False)

    def __post_init__(self) -> None:
        columns.find_column(self.column)
        if self.dataset not in datasets.NAMES:
            known = ", ".join(datasets.NAMES)
            raise PBToolsError(f"unknown dataset {self.dataset!r}; choose from {known}")
        if type(self.seed) is not int or not 0 <= self.seed < 2**32:
            raise PBToolsError(
                f"seed must be a whole number from 0 to {2**32 - 1}, got {self.seed!r}"
            )
        for setting in fields(self):
            if type(value := getattr(self, setting.name)) is not setting.type:
                raise PBToolsError(f"{setting.name} has the wrong type, in {value!r:.40}")

    @classmethod
    @abstractmethod
    def schedule(cls, column: str, quick: bool) -> dict[str, Any]:
        """The settings with which a new run of this column begins."""

    @classmethod
    def new(cls, column: str, dataset: str = "mnist", seed: int = 0, quick: bool = False) -> Self:
        settings = cls.schedule(columns.find_column(column).name, quick)
        return cls(column=column, dataset=dataset, seed=seed, quick=bool(quick), **settings)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        given = record["settings"] | {name: record[name] for name in _REQUEST if name in record}
        return cls(**{f.name: given[f.name] for f in fields(cls) if f.init and f.name in given})

    @property
    def layers(self) -> tuple[int, ...]:
        return columns.COLUMNS[self.column].layers

    def describe(self) -> dict[str, Any]:
        run = {"recipe": self.recipe, "column": self.column, "seed": self.seed}
        return {"dataset": self.dataset, "classes": 2, **run, "settings": run | asdict(self)}

    def request(self, record: dict[str, Any]) -> dict[str, Any]:
        return {name: record["settings"].get(name) for name in _REQUEST}

    def examples(self, split: str) -> Examples:
        return columns.column_data(self.column, split, dataset=self.dataset, seed=self.seed)

    def network(self, record: dict[str, Any], device: torch.device) -> DenseNetwork:
        if tuple(record["layers"]) != self.layers:
            raise PBToolsError(f"layers {record['layers']} are not those of column {self.column}")
        return DenseNetwork(self.layers, device)

    def products(self, first: float, others: float) -> float:
        """The multiply-adds of so many products with the first layer, and with each other one."""
        sizes = parameter_count(self.layers[:2]), parameter_count(self.layers[1:])
        return columns.TRAINING_EXAMPLES * (first * sizes[0] + others * sizes[1])
