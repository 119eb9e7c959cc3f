"""Refusing a faulty module before any training, and finding out what its outputs are.

These checks name the usual mistakes early. `isolation` guards against those that they miss.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbtools.core.modules.copying import (
    differing_rows,
    private_copy,
    scores_of,
    tensors_in,
    weights_of,
)
from pbtools.core.modules.data import generator_states
from pbtools.core.modules.loss_checks import require_loss_per_example, require_no_text_comparison
from pbtools.core.modules.tasks import Task
from pbtools.errors import PBToolsError

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm)


@torch.no_grad()
def inspect(model: nn.Module, duplicate: nn.Module, x: Tensor, *, untrained: bool) -> int:
    """Run a `duplicate` of the user's own `model` on a few of the inputs x; count its outputs."""
    rows = sample_rows(x)
    for name, module in duplicate.named_modules():
        if isinstance(module, _BATCH_NORMS) and module.running_mean is None:
            raise PBToolsError(
                f"batch norm {name!r} keeps no running statistics, so it mixes the examples of a "
                f"batch; build it with track_running_stats=True"
            )
        if untrained and getattr(module, "num_batches_tracked", None):
            raise PBToolsError(
                f'trained_on is "nothing", but batch norm {name!r} has seen data, as it does on '
                f"any call in training mode; build the model afresh"
            )
    with _Unshared(model):
        outputs = _count_outputs(private_copy(duplicate), rows[:2])
    require_pure(duplicate, rows)
    return outputs


def _count_outputs(model: nn.Module, rows: Tensor) -> int:
    try:
        return scores_of(model, rows).shape[1]
    except PBToolsError as error:
        if rows.is_floating_point() or "type" not in str(error.__cause__).lower():
            raise
        remedy = "x.float() / 255 for pixels" if rows.dtype == torch.uint8 else "x.float()"
        raise PBToolsError(
            f"the inputs have type {rows.dtype}, which the model rejects ({error.__cause__}); "
            f"convert the inputs to float32, as with {remedy}, or indices to int64"
        ) from error


def sample_rows(x: Tensor) -> Tensor:
    """Seven inputs spread over x, and the one with the largest entry."""
    largest = torch.cat([part.flatten(1).float().abs().amax(1) for part in x.split(1024)]).argmax()
    return x[[*(i * len(x) // 7 for i in range(7)), int(largest)]]


class _Unshared(TorchFunctionMode):
    """Stops any operation on a parameter or a buffer of the user's own object, before it runs."""

    def __init__(self, model: nn.Module) -> None:
        self._names = {id(v): k for k, v in (*model.named_parameters(), *model.named_buffers())}

    def __torch_function__(self, call: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        for tensor in tensors_in([args, kwargs]):
            if name := self._names.get(id(tensor)):
                raise PBToolsError(
                    f"a copy of the model still uses {name!r} of the original, through a lambda, "
                    f"an inner function or a global name; make that code a method, which reaches "
                    f"its layers through self"
                )
        return call(*args, **(kwargs or {}))


@torch.no_grad()
def require_pure(model: nn.Module, rows: Tensor) -> None:
    """Refuse a module that is seen to be random, to keep state, or to mix the rows of a batch."""
    model, generator = private_copy(model), torch.Generator().manual_seed(0)
    for parameter in model.parameters():  # a gate that starts at zero would hide a fault
        if parameter.is_floating_point() and not parameter.any():
            parameter.normal_(std=0.1, generator=generator)
    held = [value for module in model.modules() for value in vars(module).values()]
    before, states, scores = weights_of(model), [generator_states(*held)], []
    for batch in (rows[4:], rows, rows):
        scores.append(scores_of(model, batch).clone())
        states.append(generator_states(*held))
    for name, tensor in weights_of(model).items():
        if name not in before or not torch.equal(tensor.nan_to_num(), before[name].nan_to_num()):
            raise PBToolsError(
                f"the model changes {name!r} as it runs, even in evaluation mode, so the certified "
                f"examples would reach the prior; let it change only if self.training is true, "
                f"and give an Embedding no max_norm"
            )
    part, whole, again = scores
    if len(set(states)) == len(states) or differing_rows(whole, again):
        raise PBToolsError(
            "the model is random even in evaluation mode, or keeps state between calls; pass "
            "random transforms as `augment`, and draw random numbers (in functional dropout, say) "
            "only if self.training is true"
        )
    if differing_rows(whole, torch.cat([whole[:4], part])):
        raise PBToolsError(
            "the model's output for one example depends on the others in its batch; "
            "look for a mean, a softmax or a recurrence along dimension 0"
        )


def inspect_head(
    head: nn.Module, layers: Sequence[str], rows: Tensor, task: Task, targets: Tensor
) -> str | None:
    """Try the part that learns, and the loss. Return the layer that gives the scores, if any."""
    with torch.no_grad():
        scores = scores_of(private_copy(head), rows)
    if task.loss and task.labels:
        task.require_loss_to_see_the_answer()
        require_no_text_comparison(task, scores[0])
    if task.loss:
        # A range must hold for any output, so a few are tried against every example's target.
        task.losses(scores[torch.arange(len(targets)) % len(rows)], targets)
        task.smooth_losses(scores[: len(targets)].clone().requires_grad_(), targets[: len(rows)])
        require_loss_per_example(task, targets)
    return _scoring_layer(head, layers, rows, signed=task.outputs == 1 and bool(task.labels))


@torch.no_grad()
def _scoring_layer(
    model: nn.Module, names: Sequence[str], rows: Tensor, signed: bool
) -> str | None:
    """Look at the scores under random weights. If `signed`, the one score must change its sign."""
    model = private_copy(model)
    generator = torch.Generator().manual_seed(0)
    last: dict[str, Any] = {}
    named = {model.get_submodule(name): name for name in names}
    for layer in named:
        layer.register_forward_hook(lambda m, _, out: last.update(name=named[m], raw=out.clone()))

    def with_random_weights(bias_std: float) -> Tensor:
        for p in model.parameters():
            if p.is_floating_point():
                p.normal_(std=p[0].numel() ** -0.5 if p.ndim > 1 else bias_std, generator=generator)
        return scores_of(model, rows)

    scores, raw = with_random_weights(0.5), last.get("raw", rows[:0])
    direct = scores.shape == raw.shape and any(
        not differing_rows(scores, same) for same in (raw, raw.softmax(1), raw.log_softmax(1))
    )
    head = last["name"] if direct else None
    if not signed:
        return head
    signs = set()
    for bias_std in (0.1, 1.0, 10.0) * 20:
        signs |= set(with_random_weights(bias_std).nan_to_num().sign().flatten().tolist())
        if signs >= {-1, 1}:
            return head
    raise PBToolsError(
        "the model's one score never changes sign, as after a final sigmoid, softmax or ReLU; "
        "remove that last step, so that the sign is the class"
    )
