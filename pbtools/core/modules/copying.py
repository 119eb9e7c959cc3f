"""Private copies of a user's module, their weights, and calling them."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbtools.errors import PBToolsError

CONVOLUTIONS = (nn.Conv1d, nn.Conv2d, nn.Conv3d)


class _DetachingCopies(TorchFunctionMode):
    """Lets `deepcopy` copy the results of a forward pass, which torch otherwise refuses to do."""

    def __torch_function__(self, call: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return call(*args, **(kwargs or {}))


class Parent(nn.Sequential):
    """Holds a model that is one bare layer, so that the layer can be swapped for a stand-in."""


def require_module(model: Any) -> None:
    """Raise a `PBToolsError` with the remedy unless `model` is a plain `nn.Module`."""
    if isinstance(model, torch.jit.ScriptModule):
        remedy = "pass the module from which it was scripted or traced"
    elif isinstance(model, nn.Module):
        return
    elif isinstance(model, type):
        remedy = "pass an instance of the class"
    elif hasattr(model, "fit") and hasattr(model, "predict"):
        remedy = (
            "write it in torch, such as nn.Linear for logistic regression; or count its errors on "
            "held-out examples, and certify it with bounds.test_set_bound(errors, n, delta)"
        )
    else:
        remedy = "put its weights and its forward pass in a subclass of nn.Module"
    raise PBToolsError(
        f"model must be a plain torch.nn.Module, got {type(model).__name__}; {remedy}"
    )


def private_copy(model: Any) -> nn.Module:
    """A float32 copy on the CPU in evaluation mode: dropout is off, and batch norm is fixed."""
    require_module(model)
    for name, module in model.named_modules():
        if any(nn.parameter.is_lazy(p) for p in module.parameters(recurse=False)):
            raise PBToolsError(f"layer {name!r} is lazy; run the model once on zeros first")
    try:
        with _DetachingCopies(), torch.inference_mode(False):
            duplicate = copy.deepcopy(model)
    except (RuntimeError, TypeError) as error:
        raise PBToolsError(
            f"the model cannot be copied; remove the attribute that copy.deepcopy fails on: {error}"
        ) from None
    if not {*model.modules()}.isdisjoint(duplicate.modules()):
        raise PBToolsError("a copy of the model shares layers with it; remove its __deepcopy__")
    if type(duplicate) in (nn.Linear, *CONVOLUTIONS):
        duplicate = Parent(duplicate)
    duplicate.cpu().float().eval()  # an overridden `train` may return nothing
    return duplicate


def with_dense_gradients(model: nn.Module) -> nn.Module:
    """Turn off the sparse gradients of embeddings, which Adam does not take."""
    for layer in model.modules():
        if isinstance(layer, nn.Embedding | nn.EmbeddingBag):
            layer.sparse = False
    return model


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """A copy, on the CPU, of the tensors in the module's `state_dict`."""
    tensors = {k: v for k, v in model.state_dict().items() if isinstance(v, Tensor)}
    return {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}


def get_logits(output: Any) -> Any:
    """Return the entry or the attribute `logits` of a model's `output`, or else the output."""
    output = output.get("logits", output) if isinstance(output, Mapping) else output
    return getattr(output, "logits", output)


def scores_of(model: Callable[[Tensor], Any], x: Tensor) -> Tensor:
    """The model's scores as a matrix, with one row an example. x is left as it was."""
    try:
        scores = model(x.clone())
    except PBToolsError:
        raise
    except Exception as error:  # whatever the user's code raises
        raise PBToolsError(
            f"the model fails on inputs of shape {tuple(x.shape)} and type {x.dtype}: {error!r}"
        ) from error
    scores = get_logits(scores)
    if isinstance(scores, Tensor) and len(x) == 1 and scores.ndim < 2:
        scores = scores.reshape(1, -1)  # a bare squeeze() drops the batch of one
    if not isinstance(scores, Tensor) or scores.ndim not in (1, 2) or len(scores) != len(x):
        found = tuple(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
        raise PBToolsError(
            f"the model must return one row of scores for each of its {len(x)} inputs, as a "
            f"tensor or as `.logits`; got {found}"
        )
    return scores.reshape(len(x), -1)


def compute_batched_scores(model: nn.Module, x: Tensor) -> Tensor:
    """Return `scores_of` in batches. None has one row unless `x` does; some modules fail on one."""
    batches = x.tensor_split(max(len(x) // 128, 1))
    return torch.cat([scores_of(model, batch).clone() for batch in batches])


def differing_rows(a: Tensor, b: Tensor, tolerance: float = 1e-4) -> int:
    """In how many rows two matrices of scores differ by more than rounding explains."""
    if a.shape != b.shape:
        return len(a)
    scale = float(a.where(a > -1e4, 0).nan_to_num(0, 0, 0).abs().max())  # -1e9 may mask a class
    return int((~b.isclose(a, tolerance, tolerance * scale, equal_nan=True)).any(1).sum())


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors among an operation's arguments or results."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(part)
