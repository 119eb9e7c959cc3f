"""Synthetic inputs on which a module is traced and recognised. They contain no example."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbtools.core.modules.copying import private_copy, scores_of, tensors_in
from pbtools.errors import PBToolsError

_QUANTILE_LEVELS = torch.tensor([0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99], dtype=torch.float64)
_QUANTILE_ROW_COUNT = 1000
_TYPICAL_PROBE_COUNT = 128
_PROBE_STREAM = 8


def make_range_probes(x: Tensor) -> Tensor:
    """Return eight random inputs within the range of `x`. Half lie at its ends, such as 0 and 1."""
    fraction = torch.rand(8, *x.shape[1:], generator=torch.Generator().manual_seed(0)).double()
    fraction[4:].round_()
    inputs = torch.lerp(x.amin(0).double(), x.amax(0).double(), fraction)
    return (inputs if x.is_floating_point() else inputs.round()).to(x.dtype)


def compute_quantiles(x: Tensor) -> Tensor:
    """Return seven quantiles of each entry of an input, from evenly spaced rows of `x`."""
    rows = x[:: max(len(x) // _QUANTILE_ROW_COUNT, 1)]
    return rows.sort(0).values[(_QUANTILE_LEVELS * (len(rows) - 1)).round().long()]


def make_typical_probes(quantiles: Tensor) -> Tensor:
    """Return inputs whose entries are independent, and lie between neighbouring `quantiles`."""
    rng, grid = np.random.RandomState([0, _PROBE_STREAM]), quantiles.double()
    probes = quantiles.new_empty(_TYPICAL_PROBE_COUNT, *quantiles.shape[1:])
    for probe in probes:
        position = torch.from_numpy(rng.uniform(0, len(grid) - 1, (1, *probe.shape)))
        lower = position.long()
        values = torch.lerp(grid.gather(0, lower), grid.gather(0, lower + 1), position - lower)[0]
        probe.copy_(values if probe.is_floating_point() else values.round())
    return probes


@torch.no_grad()
def compute_probe_scores(model: nn.Module, probes: Tensor, output_count: int) -> Tensor:
    """Return the scores of each probe alone, or NaN for a probe that `model` rejects."""
    scores = torch.full((len(probes), output_count), torch.nan, dtype=torch.float32)
    for row, probe in zip(scores, probes, strict=True):
        for copies in (1, 2):  # some modules fail on a batch of one
            # A synthetic input need not be valid, such as a mask without any token.
            with suppress(PBToolsError):
                row.copy_(scores_of(model, torch.stack([probe] * copies))[0])
                break
    return scores


@torch.no_grad()
def summarize_unsaved_tensors(model: nn.Module, probe: Tensor) -> Tensor:
    """Return `project_tensor` of each tensor that `model` reads and its `state_dict` lacks."""
    model = private_copy(model)
    with _ReadTensors([probe, *model.state_dict(keep_vars=True).values()]) as reads:
        try:
            scores_of(model, probe)
        except PBToolsError as error:
            raise PBToolsError(
                f"{error}. These were made-up inputs within the range of yours, by which a saved "
                f"model is recognised; let the model accept them"
            ) from error
    rows = [project_tensor(tensor) for tensor in reads.unknown]
    return torch.tensor(rows, dtype=torch.float64).view(-1, 2)


def project_tensor(tensor: Tensor) -> tuple[float, float]:
    """Return a random weighted sum of the finite entries, and the norm of that sum's terms."""
    values = tensor.to_dense().flatten().cpu().to(torch.complex128).real.nan_to_num(0, 0, 0)
    generator = torch.Generator().manual_seed(0)
    terms = values * torch.randn(len(values), generator=generator, dtype=torch.float64)
    return float(terms.sum()), float(terms.norm())


class _ReadTensors(TorchFunctionMode):
    """Collects the tensors that operations read, but that are neither known nor their results."""

    def __init__(self, known: list[Tensor]) -> None:
        self._known = {id(tensor): tensor for tensor in known}  # held, so that no id is reused
        self.unknown: list[Tensor] = []

    def __torch_function__(self, call: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        new = {id(t): t for t in tensors_in([args, kwargs]) if id(t) not in self._known}
        # Inside `torch.vmap`, a new tensor is a wrapper of a known one.
        self.unknown += [t.clone() for t in new.values() if torch.func.debug_unwrap(t) is t]
        result = call(*args, **(kwargs or {}))
        self._known |= new | {id(tensor): tensor for tensor in tensors_in(result)}
        return result
