"""Which of a module's weights are random, and how they are drawn."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor, nn

from pbtools.core.modules.copying import CONVOLUTIONS, Parent
from pbtools.core.modules.layers import RandomModule, Refusal
from pbtools.core.modules.torch_compat import has_forward_hooks
from pbtools.core.modules.whole import by_owner
from pbtools.errors import PBToolsError

FLATTEN = "(flatten)"  # a step of `Plan.head` that is no submodule


@dataclass(frozen=True)
class Plan:
    """How a run treats its module.

    Attributes:
        parameters: The names of the random parameters, in the order of the posterior's vector.
        block: The number of examples that share a draw of whole weights in an estimate; or None,
            if each layer is drawn for each example.
        subspace: The number of coordinates that move those parameters, if they are not free.
        head: The chain of submodules after a frozen trunk. It is empty if there is no such trunk.
        seed: Fixes the subspace.
    """

    parameters: Sequence[str]
    block: int | None = None
    subspace: int | None = None
    head: Sequence[str] = field(default_factory=list)
    seed: int = 0

    @property
    def layers(self) -> list[str]:
        return list(by_owner(self.parameters))

    def fields(self) -> dict[str, Any]:
        whole = {"random_parameters": list(self.parameters), "block": self.block}
        layers = [layer or "(the model itself)" for layer in self.layers]
        return {"random_layers": layers, "head": list(self.head), **(whole if self.block else {})}

    @classmethod
    def from_record(cls, record: dict[str, Any], model: nn.Module) -> Self:
        modules, block = dict(model.named_modules()), record.get("block")
        if block is None:
            for name in record["random_layers"]:
                if type(modules.get(name)) not in (nn.Linear, *CONVOLUTIONS):
                    raise PBToolsError(
                        f"the run was made from a model with a random layer {name!r}"
                    )
            layers = [(name, modules[name]) for name in record["random_layers"]]
            parameters = [key for name, layer in layers for key, _ in layer.named_parameters(name)]
        else:
            parameters, known = record.get("random_parameters", []), dict(model.named_parameters())
            if type(block) is not int or block < 1 or not parameters:
                raise PBToolsError("the run has an invalid block or random_parameters")
            if strange := [name for name in parameters if name not in known]:
                raise PBToolsError(f"the run was made from a model with a parameter {strange[0]!r}")
        head = record.get("head", [])
        if strange := [name for name in head if name not in modules and name != FLATTEN]:
            raise PBToolsError(f"the run was made from a model with a layer {strange[0]!r}")
        return cls(parameters, block, record["settings"].get("subspace"), head, record["seed"])


def candidates(
    model: nn.Module, random: Sequence[str], frozen: Sequence[str], convolutions: bool
) -> list[str]:
    """The trainable parameters that may be random: those under `random`, or else most."""
    kept, asked = _under(model, "frozen", frozen), _under(model, "random", random)
    names = []
    for name, parameter in model.named_parameters():
        layer = model.get_submodule(name.rpartition(".")[0])
        usual = not _normalises(layer) and (convolutions or not isinstance(layer, CONVOLUTIONS))
        chosen = parameter in asked if random else usual
        if chosen and parameter.requires_grad and parameter.numel() and parameter not in kept:
            names.append(name)
    if not names:
        raise PBToolsError("the model has no trainable layer left to make random")
    return names


def of_plain_layers(model: nn.Module, names: Sequence[str], kinds: tuple[type, ...]) -> list[str]:
    """Those of the parameters that make up a whole layer of exactly one of these types."""
    chosen = set(names)
    layers = [
        [key for key, _ in layer.named_parameters(name)]
        for name, layer in model.named_modules()
        if type(layer) in kinds
    ]
    return [key for keys in layers if chosen.issuperset(keys) for key in keys]


@torch.no_grad()
def drawn_for_each_example(model: nn.Module, parameters: Sequence[str], rows: Tensor) -> bool:
    """Whether all these parameters lie in plain layers that one example uses exactly once."""
    if of_plain_layers(model, parameters, (nn.Linear, *CONVOLUTIONS)) != list(parameters):
        return False
    owners = Counter(
        p.untyped_storage().data_ptr() for m in model.modules() for p in m.parameters(recurse=False)
    )
    names = list(by_owner(parameters))
    for layer in map(model.get_submodule, names):
        own = dict(layer.named_parameters())
        extras = has_forward_hooks(layer), set(own) - {"weight", "bias"}
        shared = any(owners[p.untyped_storage().data_ptr()] > 1 for p in own.values())
        if any(extras) or shared or "forward" in vars(layer):
            return False
    module = RandomModule(model, names, rows.device)
    try:
        for x in (rows[:3], rows[-2:]):
            noise = [torch.ones(len(x), *shape) for shape in module.noise_shapes]
            scores = module(x, module.centre, torch.full_like(module.centre, 0.01), *noise)
    except Refusal:
        return False
    if not scores.isfinite().all() and (largest := float(rows.float().abs().max())) > 1e9:
        raise PBToolsError(
            f"the model overflows float32 on inputs as large as {largest:.0e}; "
            f"divide them by a constant that you fix without looking at the examples"
        )
    return True


def block_size(weights: int, examples: int, passes: int) -> int:
    """Drawing should cost less than evaluating, and an estimate should keep thousands of terms."""
    return max(min(math.ceil(weights / 4096), examples * passes // 4000, examples, 256), 1)


def _normalises(layer: nn.Module) -> bool:
    """Batch, layer, group and RMS norms, whichever library wrote them."""
    return "Norm" in type(layer).__name__ and all(p.ndim < 2 for p in layer.parameters())


def _under(model: nn.Module, argument: str, names: Sequence[str]) -> set[Tensor]:
    modules = dict(model.named_modules(remove_duplicate=False))
    parameters = dict(model.named_parameters(remove_duplicate=False))
    parameters |= dict(model[0].named_parameters()) if isinstance(model, Parent) else {}
    found: set[Tensor] = set()
    for name in names:
        if name in parameters:
            found.add(parameters[name])
        elif name in modules or (name, argument) == ("all", "random"):
            found.update(modules.get(name, model).parameters())
        else:
            known = ", ".join(filter(None, modules))
            raise PBToolsError(
                f"{argument} names {name!r}, but the model's layers are {known:.300}"
            )
    return found
