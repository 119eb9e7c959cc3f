"""A module with random weights, as the pipeline sees it. `sampling` has its two kinds."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pbtools.core import saved
from pbtools.core.gaussians import Gaussians
from pbtools.core.modules.copying import Parent, differing_rows, private_copy
from pbtools.core.modules.feeding import InputForm
from pbtools.core.modules.fingerprint import Match, fingerprint_model
from pbtools.core.modules.identity import require_same_graph, require_similar_probes
from pbtools.core.modules.isolation import IsolatedModule
from pbtools.core.modules.layers import RandomModule
from pbtools.core.modules.plan import Plan
from pbtools.core.modules.probes import summarize_unsaved_tensors
from pbtools.core.modules.scales import layer_scales
from pbtools.core.modules.tasks import Task
from pbtools.core.modules.trunk import Trunk, head_of
from pbtools.core.modules.whole import (
    DrawnOnceAStep,
    Subspace,
    WholeModule,
    flat_weights,
    layout_of,
    named_weights,
)
from pbtools.core.network import Network
from pbtools.errors import PBToolsError

BATCHES_DIFFER = (
    "the model's scores for a batch differ from those of its examples one by one, so it is "
    "sometimes random, keeps state, mixes the examples of a batch, or rounds coarsely"
)
_EXTRA_PREFIXES = ("split.", "probe.", "fingerprint.", "history", "drawn")
_SMALL = 2**15  # a tensor of at most this many numbers is always saved: it may be a new layer's


class ModuleNetwork(Network):
    """A private copy of `model`, which `feeding.fed` made for `form`, with random weights.

    Whatever is certified or predicted comes from an `IsolatedModule`, which `isolate` makes before
    training. Until `batched` is dropped, each estimate compares that with the module's own code.
    All methods but `encode` take encoded inputs.
    """

    batched: Callable[..., Tensor] | None = None
    match = Match.SAME  # of the module's graph with that of the run that `restore` read
    confirmed_by_probes = False  # whether probe inputs are the only evidence of the same module

    def __init__(
        self, model: nn.Module, form: InputForm, plan: Plan, task: Task, device: torch.device
    ) -> None:
        self._model, self.form, self.plan, self.task = private_copy(model), form, plan, task
        self.device, self.claims = device, task.claims
        self.weight_layout = layout_of(self._model, plan.parameters)
        self.layout = [{"weight": (plan.subspace,)}] if plan.subspace else self.weight_layout
        self.centre = flat_weights(self._model, plan.parameters)
        if plan.subspace:
            self.centre = self.centre.new_zeros(plan.subspace)
        self.omitted: set[str] = set()  # the frozen tensors of which only a checksum is saved

    @property
    def prefix(self) -> str:
        """What stands before the user's own names of parameters, if their model is a bare layer."""
        return "0." if isinstance(self._model, Parent) else ""

    @property
    def frozen(self) -> dict[str, Tensor]:
        """The rest of the `state_dict`. A subspace's origin counts as frozen."""
        names = () if self.plan.subspace else self.plan.parameters
        random = {id(self._model.get_parameter(name)) for name in names}
        state = self._model.state_dict(keep_vars=True).items()
        return {k: v.detach() for k, v in state if isinstance(v, Tensor) and id(v) not in random}

    def fields(self) -> dict[str, Any]:
        """What certificate.json says of the task, the layers and the inputs."""
        moved = self.plan.layers if self.plan.subspace else ()
        owners = dict.fromkeys(name.rpartition(".")[0] or name for name in self.frozen)
        frozen = {"frozen_layers": [name for name in owners if name not in moved]}
        other = {"inputs": asdict(self.form), "tracing_error": self.tracing_error}
        return self.task.fields() | self.plan.fields() | frozen | other

    @cached_property
    def fingerprint(self) -> dict[str, Tensor]:
        """The fingerprint of the user's own forward method."""
        return fingerprint_model(self._model, self.probe)

    @property
    def tracing_error(self) -> str | None:
        """Why the module, or its frozen trunk, is evaluated without a graph; None if it is not."""
        return (self.trunk.tracing_error if self.trunk else None) or self.isolated.tracing_error

    def isolate(self, probe: Tensor, trunk: Trunk | None = None) -> None:
        """Fix the predictor, given eight made-up inputs of the data's shape and type."""
        plan = self.plan
        self.probe, self._constants = probe, summarize_unsaved_tensors(self._model, probe)
        self.trunk, self.subspace = trunk, None
        if plan.head and not trunk:
            self.trunk = Trunk(self._model, plan.head, probe.to(self.device))
        if plan.subspace:
            base = flat_weights(self._model, plan.parameters)
            scale = layer_scales(self.weight_layout, base)[1]
            self.subspace = Subspace(base.to(self.device), scale, plan.subspace, plan.seed)
        self._encoded_probe = self.encode(probe)
        self.isolated = IsolatedModule(self._module(), self._encoded_probe.to(self.device))
        self.batched = self._module()

    def encode(self, x: Tensor) -> Tensor:
        return self.trunk(x) if self.trunk else x

    @abstractmethod
    def for_training(self, scoring_layer: str | None) -> RandomModule | DrawnOnceAStep:
        """A copy that a `BoundTrainer` may run with any posterior."""

    @abstractmethod
    def scores(self, mean: Tensor, log_std: Tensor, x: Tensor, seed: int | None) -> Tensor:
        """One row of scores for each input, from a network drawn for it alone."""

    @abstractmethod
    def scores_at(self, weights: Tensor, x: Tensor) -> Tensor:
        """The scores of the one network at this point of the posterior's space."""

    @abstractmethod
    def _module(self) -> RandomModule | WholeModule:
        """A new copy of the part that learns."""

    def errors_at(self, weights: Tensor, x: Tensor, y: Tensor) -> Any:
        """That network's number of mistakes, or the sum of its losses on the scale 0 to 1."""
        total = float(self.task.losses(self.scores_at(weights, x), self.task.targets(y)).sum())
        return total if self.task.limits else round(total)

    def by_name(self, flat: Tensor) -> dict[str, Tensor]:
        """A vector with an entry for each random weight, split into the module's parameters."""
        return named_weights(self._model, self.plan.parameters, flat)

    @torch.no_grad()
    def module_at(self, point: Tensor) -> nn.Module:
        """A new copy of the whole model, with the weights of a point of the posterior's space."""
        model = private_copy(self._model)
        for name, weights in self.by_name(self.subspace(point) if self.subspace else point).items():
            model.get_parameter(name).copy_(weights)
        return model

    def tensors(self, posterior: Gaussians) -> dict[str, Tensor]:
        frozen = self.frozen
        tensors = {f"frozen.{k}": v for k, v in frozen.items() if k not in self.omitted}
        tensors |= {f"omitted.{name}": _checksum(frozen[name]) for name in self.omitted}
        return tensors | {"probe.input": self.probe} | self._describe_probes(posterior)

    def omit_unchanged(self, supplied: nn.Module) -> None:
        """Save no large frozen tensor that is as it was in the module that the user `supplied`."""
        state = supplied.state_dict()
        large = {name: tensor for name, tensor in self.frozen.items() if tensor.numel() > _SMALL}
        self.omitted = {name for name in large if torch.equal(large[name], state[name])}

    @torch.no_grad()
    def restore(self, tensors: dict[str, Tensor], path: Path) -> Gaussians:
        posterior = super().restore(tensors, path)
        self.centre, stored = posterior.prior_mean, {}
        for name, tensor in self.frozen.items():
            if (checksum := tensors.pop(f"omitted.{name}", None)) is None:
                stored[name] = saved.take(tensors, f"frozen.{name}", tensor.shape, path)
            elif torch.equal(checksum, _checksum(tensor)):
                self.omitted.add(name)
            else:
                raise PBToolsError(
                    f"{path.parent} was saved without its frozen trunk, and this model's {name!r} "
                    f"is not the tensor that was certified; load the same pretrained weights"
                )
        unknown = {name for name in tensors if not name.startswith(_EXTRA_PREFIXES)}
        if odd := unknown | ({"probe.input", "probe.output"} - tensors.keys()):
            raise PBToolsError(f"{path} and this model disagree about the tensor {min(odd)}")
        self._model.load_state_dict(stored, strict=False)
        if not self.plan.subspace:
            for name, weights in self.by_name(self.centre).items():
                self._model.get_parameter(name).copy_(weights)
        self.isolate(tensors["probe.input"])
        self.match = Match.NO_GRAPH
        if "fingerprint.model.graph" in tensors:
            self.match = require_same_graph(tensors, self.fingerprint, "model", path.parent)
        require_similar_probes(tensors, self._describe_probes(posterior), path.parent)
        return posterior

    @property
    def _head(self) -> nn.Module:
        return head_of(self._model, self.plan.head)

    def compute_probes(self, posterior: Gaussians) -> Tensor:
        """Return the scores of the posterior's mean network on `probe`."""
        return self.scores_at(posterior.mean, self._encoded_probe)

    def _describe_probes(self, posterior: Gaussians) -> dict[str, Tensor]:
        constants = {"probe.constants": self._constants} if len(self._constants) else {}
        return constants | {"probe.output": self.compute_probes(posterior)}

    def _compare(self, alone: Tensor, together: Tensor) -> None:
        """Rounding may tip a threshold inside the model for a few examples, but not for many."""
        if differing_rows(alone, together, 1e-2) <= max(len(alone) // 20, 1):
            return
        if not self.isolated.is_traced:
            raise PBToolsError(
                f"{BATCHES_DIFFER}; in evaluation mode, make it a function of each example alone"
            )
        warnings.warn(
            f"{BATCHES_DIFFER}. The certificate holds for `predict`, which treats each example "
            f"alone and always alike, and not for the model's own forward method",
            stacklevel=1,
        )


def _checksum(tensor: Tensor) -> Tensor:
    return torch.tensor(list(bytes.fromhex(saved.tensors_digest({"": tensor}))), dtype=torch.uint8)
