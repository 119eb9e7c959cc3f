"""The settings of `learn`, checked before any work is done."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from pbtools import _arguments as arg
from pbtools.core.objectives import OBJECTIVES
from pbtools.errors import PBToolsError

_COUNTS = ("epochs", "batch_size", "prior_epochs", "passes", "draws")

# What `learn` does unless told otherwise: ten epochs or passes, or more on a small sample.
_LEAST_STEPS, _LEAST_PRIOR_STEPS, _LEAST_TERMS = 300, 1500, 20_000
PRIOR_BATCH = 128
OWN_LOSS = "own"  # stands for a `Loss`, which cannot be saved


@dataclass(frozen=True)
class Options:
    prior_fraction: float = 0.0
    convolutions: str = "auto"
    prior_std: float | None = None
    objective: str = "direct"
    loss: str = "error"
    epochs: int = 10
    batch_size: int = 250
    learning_rate: float = 0.1
    prior_epochs: int = 10
    prior_learning_rate: float = 0.003
    choices: int = 1
    delta: float = 0.025
    delta_mc: float = 0.01
    passes: int = 10
    seed: int = 0
    sampling: str = "auto"
    subspace: int | None = None
    draws: int = 1
    standardise: bool = False
    per_class: bool = False
    save_trunk: bool = True

    def __post_init__(self) -> None:
        arg.one_of("convolutions", self.convolutions, ("auto", "frozen", "sampled"))
        arg.one_of("objective", self.objective, OBJECTIVES)
        arg.one_of("sampling", self.sampling, ("auto", "whole"))
        if self.loss not in ("error", "cross-entropy", OWN_LOSS):
            raise PBToolsError(
                f'loss must be "error", "cross-entropy" or models.Loss(function, low, high), '
                f"got {self.loss!r:.40}"
            )
        for name in ("standardise", "per_class", "save_trunk"):
            arg.one_of(name, getattr(self, name), (False, True))
            object.__setattr__(self, name, bool(getattr(self, name)))
        if self.subspace is not None:
            object.__setattr__(self, "subspace", arg.whole("subspace", self.subspace, 1, 2**31))
        object.__setattr__(self, "choices", arg.whole("choices", self.choices, 1, 10**200))
        for name in (*_COUNTS, "seed"):
            value = arg.whole(name, getattr(self, name), int(name != "seed"), 2**32 - 1)
            object.__setattr__(self, name, value)
        for name, check in {
            "prior_fraction": arg.probability,
            "delta": arg.confidence,
            "delta_mc": arg.confidence,
            "learning_rate": arg.positive,
            "prior_learning_rate": arg.positive,
            **({} if self.prior_std is None else {"prior_std": arg.positive}),
        }.items():
            if (checked := check(name, getattr(self, name))).ndim:
                raise PBToolsError(f"{name} must be one number")
            object.__setattr__(self, name, float(checked))
        if self.prior_std and not 1e-17 <= self.prior_std <= 1e17:
            raise PBToolsError(
                "prior_std must be from 1e-17 to 1e17, for float32 to hold its square"
            )
        if self.delta + self.delta_mc >= 1:
            raise PBToolsError(
                f"delta + delta_mc must be below 1, got {self.delta + self.delta_mc}"
            )

    def with_defaults(self, names: Collection[str], certified: int, prior: int) -> Self:
        """Set those of epochs, prior_epochs and passes in `names` from the numbers of examples."""
        defaults = {
            "epochs": _LEAST_STEPS / math.ceil(max(certified, 1) / self.batch_size),
            "prior_epochs": _LEAST_PRIOR_STEPS / max(prior // PRIOR_BATCH, 1),
            "passes": min(_LEAST_TERMS / max(certified, 1), 100),
        }
        return replace(self, **{name: max(math.ceil(defaults[name]), 10) for name in names})  # type: ignore[arg-type]

    @property
    def tunes_prior(self) -> bool:
        """Near a prior learnt on like data the KL is a few nats, less than tuning would cost."""
        return self.prior_std is None and not self.prior_fraction
