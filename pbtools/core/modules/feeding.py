"""Turning the one tensor of inputs that a run holds into what the user's module takes.

A dict of tensors is packed into one matrix, with a row for each example. A hook on the private
copy of the module unpacks it, or standardises it, so that all other code sees a plain tensor.
"""

import inspect
import math
from dataclasses import dataclass, field, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from pbtools.core.modules.copying import Parent, differing_rows, private_copy, scores_of
from pbtools.errors import PBToolsError

_HOOK_ATTRIBUTE = "_pbtools_input_hook"
_SCALERS = {2: nn.BatchNorm1d, 3: nn.BatchNorm1d, 4: nn.BatchNorm2d, 5: nn.BatchNorm3d}


@dataclass(frozen=True)
class InputForm:
    """The `inputs` field of certificate.json.

    Attributes:
        columns: The names of a DataFrame's columns, in the order that the model takes them.
        fields: For a dict, the shape of one example's tensor and its type, by key.
        mean, std: What standardising subtracts and divides by, along dimension 1.
    """

    columns: list[str] | None = None
    fields: dict[str, list[Any]] = field(default_factory=dict)
    mean: list[float] | None = None
    std: list[float] | None = None

    def standardised_by(self, x: Tensor) -> Self:
        """By column for a table, by channel for pictures, and as a whole for three dimensions."""
        if self.fields or x.ndim not in _SCALERS:
            raise PBToolsError("standardise takes one array of inputs, with 2 to 5 dimensions")
        groups = [x] if x.ndim == 3 else x.unbind(1)
        moments = [torch.std_mean(group.double(), correction=0) for group in groups]
        std, mean = torch.tensor(moments).float().expand(x.shape[1], 2).unbind(1)
        if (coarse := (std > 0) & (mean.abs() > 1e6 * std)).any():
            place = int(coarse.nonzero()[0])
            raise PBToolsError(
                f"column {(self.columns or range(len(mean)))[place]!r} varies by {std[place]:.2g} "
                f"around {mean[place]:.6g}, which float32 can hardly resolve; subtract a round "
                f"constant from it first"
            )
        return replace(self, mean=mean.tolist(), std=std.where(std > 1e-30, 1.0).tolist())

    def scales_like(self, other: Self) -> bool:
        """Whether both standardise alike, but for rounding."""
        ours, theirs = (torch.tensor([f.mean or [0.0], f.std or [1.0]]) for f in (self, other))
        return ours.shape == theirs.shape and bool(
            ((ours - theirs).abs() <= 1e-5 * theirs.abs().sum(0)).all()
        )


def pack(parts: dict[str, Tensor], like: InputForm | None) -> tuple[Tensor, InputForm]:
    """One matrix, of a type that holds every part exactly."""
    if like and not like.fields:
        raise PBToolsError("the model was certified on an array of inputs, and not on a dict")
    if not parts or len({len(part) for part in parts.values()}) > 1:
        rows = {name: len(part) for name, part in parts.items()}
        raise PBToolsError(f"each entry of the inputs must have one row an example; got {rows}")
    fields = {k: [list(v.shape[1:]), str(v.dtype).removeprefix("torch.")] for k, v in parts.items()}
    for name, (shape, kind) in like.fields.items() if like else ():
        if name not in parts:
            raise PBToolsError(f"the inputs lack the entry {name!r}")
        if fields[name] != [shape, kind]:
            raise PBToolsError(
                f"the model was certified with each {name!r} of shape {tuple(shape)} and type "
                f"{kind}, got {tuple(fields[name][0])} and {fields[name][1]}; give a tokenizer "
                f'padding="max_length" and the same max_length'
            )
    fields = like.fields if like else fields
    real = {parts[name].is_floating_point() for name in fields}
    dtype = torch.float64 if len(real) == 2 else torch.float32 if True in real else torch.int64
    x = torch.cat([parts[name].reshape(len(parts[name]), -1).to(dtype) for name in fields], 1)
    return x, InputForm(fields=fields)


class _Feed:
    """The hook. A dict goes to the keyword arguments of `forward` if it has them, or else whole."""

    def __init__(self, form: InputForm, model: nn.Module) -> None:
        self.fields, arguments = form.fields, inspect.signature(model.forward).parameters
        takes_any = any(a.kind is a.VAR_KEYWORD for a in arguments.values())
        self.keywords = [name for name in form.fields if takes_any or name in arguments]
        if self.keywords and (unused := [k for k in form.fields if k not in self.keywords]):
            raise PBToolsError(
                f"the model's forward method has no argument {unused[0]!r}; rename that entry of "
                f"the inputs, or leave it out"
            )
        self.scaling = torch.tensor([form.mean, form.std]).float() if form.mean else None

    def __call__(self, _: nn.Module, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
        (x,) = args
        if self.scaling is not None:
            mean, std = self.scaling.to(x.device).view(2, -1, *[1] * (x.ndim - 2))
            return ((x - mean) / std,), {}
        parts = x.split([math.prod(shape) for shape, _ in self.fields.values()], 1)
        inputs = {
            name: part.reshape(len(x), *shape).to(getattr(torch, kind)).contiguous()
            for part, (name, (shape, kind)) in zip(parts, self.fields.items(), strict=True)
        }
        return (
            ((), {name: inputs[name] for name in self.keywords})
            if self.keywords
            else ((inputs,), {})
        )


def fed(model: nn.Module, form: InputForm) -> nn.Module:
    """A private copy of the user's model that takes the run's tensor of inputs."""
    model = private_copy(model)
    if form.fields or form.mean:
        hook = _Feed(form, model)
        handle = model.register_forward_pre_hook(hook, prepend=True, with_kwargs=True)
        setattr(model, _HOOK_ATTRIBUTE, (hook, handle))  # a deep copy gets a handle of its own
    return model


def remove_input_hook(model: nn.Module) -> _Feed | None:
    """Remove the hook that `fed` registered on `model`, if any, and return it."""
    hook, handle = vars(model).pop(_HOOK_ATTRIBUTE, (None, None))
    if handle:
        handle.remove()
    return hook


def ordinary(model: nn.Module, form: InputForm, ndim: int, fold: bool) -> nn.Module:
    """Undo `fed`, in place: the result has nothing of pbtools in it, and takes unscaled inputs.

    Standardising is folded into the first layer if `fold` is set and that computes the same.
    Otherwise it becomes a fixed batch norm, in front of the model in an nn.Sequential.
    """
    remove_input_hook(model)
    model = model[0] if isinstance(model, Parent) else model
    if not form.mean:
        return model
    mean, std = torch.tensor([form.mean, form.std], dtype=torch.float64)
    if fold and ndim == 2 and _fold(model, mean, std):
        return model
    scaler = _SCALERS[ndim](len(mean), eps=1e-12, momentum=0.0).float().requires_grad_(False)
    scaler.running_mean.copy_(mean)  # type: ignore[union-attr]
    scaler.weight.copy_(1 / std)
    return nn.Sequential(scaler, model).eval()


@torch.no_grad()
def _fold(model: nn.Module, mean: Tensor, std: Tensor) -> bool:
    scaled = torch.randn(32, len(mean), generator=torch.Generator().manual_seed(0)).float()
    expected = scores_of(model, scaled)
    for layer in model.modules():
        if type(layer) is nn.Linear and layer.in_features == len(mean) and layer.bias is not None:
            before = {name: tensor.clone() for name, tensor in layer.state_dict().items()}
            layer.bias.copy_(layer.bias - layer.weight.double() @ (mean / std))
            layer.weight.copy_(layer.weight / std)
            if not differing_rows(expected, scores_of(model, (mean + std * scaled).float()), 1e-3):
                return True
            layer.load_state_dict(before)
    return False
