"""Every private or version-dependent torch API that pbtools uses.

tests/models/test_torch_compat.py has a quick test of each, which fails if its behaviour changes.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, fx, nn

_aten = torch.ops.aten
ASSERTION_OPERATORS = (
    _aten._assert_tensor_metadata.default,
    _aten._assert_async.msg,
    _aten._assert_scalar.default,
    _aten.sym_constrain_range_for_size.default,
)
BATCH_NORM_OPERATOR = _aten._native_batch_norm_legit_no_training.default
VIEW_OPERATORS = (_aten.view.default, _aten._unsafe_view.default)


def disable_vmap_fallback_warning() -> None:
    """Stop torch from printing a line whenever `torch.vmap` loops over an operator."""
    functorch: Any = torch._C._functorch
    functorch._set_vmap_fallback_warning_enabled(False)


def get_version_counter(tensor: Tensor) -> int:
    """Return a counter that each in-place operation on `tensor`, or on a view of it, increments."""
    return tensor._version


def has_forward_hooks(module: nn.Module) -> bool:
    """Return whether `module` has a forward hook or a forward pre-hook of its own."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def get_convolution_function(layer: Any) -> Callable[[Tensor, Tensor, Tensor | None], Tensor]:
    """Return the convolution of `layer`, with its padding, as a function of input, weight, bias."""
    return layer._conv_forward


def is_mutating(node: fx.Node) -> bool:
    """Return whether the operator of `node` writes to one of its arguments."""
    schema = getattr(node.target, "_schema", None)
    return schema is not None and schema.is_mutable


def is_transform_call(node: fx.Node) -> bool:
    """Return whether `node` enters or leaves a `torch.vmap` inside the exported function."""
    return str(getattr(node.target, "__module__", "")).startswith("torch._functorch")


@contextmanager
def use_exportable_backends() -> Iterator[None]:
    """Select the generic kernels, and make cuDNN's older TF32 flag readable.

    `torch.export` reads that flag, which raises unless the two newer flags agree with it.
    """
    backends: Any = torch.backends
    newer_flags = backends.cudnn.conv, backends.cudnn.rnn
    with ExitStack() as stack:
        for flag in newer_flags:
            stack.callback(setattr, flag, "fp32_precision", flag.fp32_precision)
        for precision in ("tf32", "ieee"):
            for flag in newer_flags:
                flag.fp32_precision = precision
            with suppress(RuntimeError):
                _ = backends.cudnn.allow_tf32
                break
        for backend in (backends.cudnn, backends.mkldnn):
            stack.callback(setattr, backend, "enabled", backend.enabled)
            backend.enabled = False
        yield


class AttributeSnapshot:
    """The bindings of the attributes and buffers of `model` and of its submodules."""

    def __init__(self, model: nn.Module) -> None:
        self._saved = [(part, dict(vars(part)), dict(part._buffers)) for part in model.modules()]

    def restore(self) -> None:
        """Undo all assignments since the snapshot. In-place changes are not undone."""
        for part, attributes, buffers in self._saved:
            for name in vars(part).keys() - attributes.keys():
                delattr(part, name)
            vars(part).update(attributes, _buffers=dict(buffers))
