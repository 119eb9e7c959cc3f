"""The split of the examples, their checksum, and the state of the random generators."""

import hashlib
import pickle
import random
from typing import Any

import numpy as np
import torch
from torch import Tensor


def held_out(n: int, prior_fraction: float, seed: int, seen: Tensor | None = None) -> Tensor:
    """Which of n examples are certified: all but those `seen` and a random share of the others.

    It depends on no example's content. NumPy's `RandomState` gives an auditor the same split.
    """
    certified = torch.ones(n, dtype=torch.bool)
    if seen is not None:
        certified[seen] = False
    order = torch.from_numpy(np.random.RandomState([seed, 3]).permutation(n))
    unseen = order[certified[order]]
    certified[unseen[: round(prior_fraction * len(unseen))]] = False
    return certified


def generator_states(*held: Any) -> bytes:
    """The states of the global random generators, and of any generators among `held`."""
    of_torch = [g for g in (torch.default_generator, *held) if isinstance(g, torch.Generator)]
    others = [
        g for g in held if type(g) in (random.Random, np.random.RandomState, np.random.Generator)
    ]
    states = [generator.get_state().numpy() for generator in of_torch]
    return pickle.dumps([random.getstate(), np.random.get_state(), states, others])


def digest(x: Tensor, y: Tensor) -> str:
    """SHA-256 of the bytes of the inputs, then of the labels."""
    state = hashlib.sha256()
    for chunk in (*x.split(1024), y):
        state.update(chunk.contiguous().numpy().tobytes())
    return state.hexdigest()
