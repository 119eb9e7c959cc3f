"""Fingerprints of the traced graphs of a module and a loss, which a saved run holds for its code.

A fingerprint is three tensors, named `fingerprint.<part>.<kind>`:

    graph       SHA-256 of the operators, their literal arguments and the integer constants
    constants   the floating-point constants, which may be rounded otherwise on another processor
    libraries   SHA-256 of the versions of the libraries whose code was traced

Saved runs depend on how the graph is described, so no operator of pbtools may enter it.
"""

import hashlib
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import Enum, auto
from functools import partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from pbtools.core import saved
from pbtools.core.devices import full_precision
from pbtools.core.modules.copying import get_logits, private_copy
from pbtools.core.modules.feeding import remove_input_hook
from pbtools.core.modules.probes import project_tensor
from pbtools.core.modules.tasks import Task
from pbtools.core.modules.torch_compat import ASSERTION_OPERATORS
from pbtools.core.modules.tracing import TracingError, export_function, get_constants

Tensors = dict[str, Tensor]

_SMALL_CONSTANT_SIZE = 1024  # such a constant is stored whole, and a larger one as a projection
_CONSTANT_TOLERANCE = 1e-6
_PROJECTION_SLACK = 30  # tables of sines, for example, have errors far above their last bit


class Match(Enum):
    """The result of comparing a stored fingerprint with a current one."""

    SAME = auto()
    DIFFERENT = auto()
    OTHER_LIBRARIES = auto()  # the graphs differ, which other library versions may explain
    NO_GRAPH = auto()  # the run stores none, since it is older or the function is not traceable


def fingerprint_model(model: nn.Module, probe: Tensor) -> Tensors:
    """Fingerprint the user's own forward method. It does not depend on the `state_dict` values."""
    model = private_copy(model).requires_grad_(False)
    batch = probe[:2].cpu()
    hook = remove_input_hook(model)
    args, kwargs = hook(model, (batch,), {}) if hook else ((batch,), {})
    argument: Any = kwargs or args[0]  # one tensor, or a dict of tensors
    names = list(argument) if isinstance(argument, Mapping) else []

    def forward(*tensors: Tensor) -> Tensor:
        given: Any = dict(zip(names, tensors, strict=True)) if names else tensors[0]
        return get_logits(model(**given) if kwargs else model(given))

    state = model.state_dict(keep_vars=True)
    libraries = {type(module).__module__.partition(".")[0] for module in model.modules()}
    inputs = list(argument.values()) if names else [argument]
    return _fingerprint("model", forward, inputs, state, libraries)


def fingerprint_loss(task: Task, target: Tensor) -> Tensors:
    """Fingerprint the user's loss and surrogate, if any, given one `target` with a batch axis."""
    if task.loss is None:
        return {}
    inputs = [torch.zeros(1, task.outputs, dtype=torch.float32), target]
    tensors: Tensors = {}
    for part, function in (("loss", task.loss.function), ("surrogate", task.loss.surrogate)):
        if function:
            tensors |= _fingerprint(part, partial(_call_as_tensor, function), inputs, {}, ())
    return tensors


def compare_fingerprints(stored: Tensors, current: Tensors, part: str) -> Match:
    """Compare the fingerprints of `part`, which is "model", "loss" or "surrogate"."""

    def is_equal(kind: str) -> bool:
        name = f"fingerprint.{part}.{kind}"
        return name in current and torch.equal(stored[name], current[name])

    if f"fingerprint.{part}.graph" not in stored:
        return Match.NO_GRAPH
    if is_equal("graph"):
        values, scales = stored[f"fingerprint.{part}.constants"].T
        actual = current[f"fingerprint.{part}.constants"][:, 0]
        close = (actual - values).abs() <= _CONSTANT_TOLERANCE * scales
        identical = actual.isclose(values, rtol=0, atol=0, equal_nan=True)
        return Match.SAME if bool((close | identical).all()) else Match.DIFFERENT
    return Match.DIFFERENT if is_equal("libraries") else Match.OTHER_LIBRARIES


def _call_as_tensor(function: Callable, *inputs: Tensor) -> Tensor:
    value = function(*inputs)
    return value if isinstance(value, Tensor) else torch.as_tensor(value)


@torch.inference_mode(False)
@full_precision()
def _fingerprint(
    part: str,
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    state: Mapping[str, Any],
    libraries: Iterable[str],
) -> Tensors:
    """Tensors in `state` count by name. A function without a graph has only `libraries`."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in libraries}
    versions |= {"torch": torch.__version__.partition("+")[0], "pbtools": None}
    known_versions = [f"{name} {v}" for name, v in sorted(versions.items()) if v]
    tensors = {"libraries": _hash_lines(known_versions)}
    try:
        program = export_function(function, inputs)
    except TracingError:  # `compare_fingerprints` then gives NO_GRAPH, and the examples decide
        return {f"fingerprint.{part}.libraries": tensors["libraries"]}
    state_names = {_locate(v): k for k, v in state.items() if isinstance(v, Tensor)}
    lines, rows = [], []
    for constant in get_constants(program):
        lines.append(f"{constant.dtype} {tuple(constant.shape)}")
        if name := state_names.get(_locate(constant)):
            lines.append(name)
        elif not (constant.is_floating_point() or constant.is_complex()):
            lines.append(saved.tensors_digest({"": constant.to_dense().cpu()}))
        else:
            rows += _summarize_constant(constant.detach())
    tensors["graph"] = _hash_lines([*lines, *_describe_graph(program.graph_module)])
    tensors["constants"] = torch.tensor(rows, dtype=torch.float64).view(-1, 2)
    return {f"fingerprint.{part}.{kind}": tensor for kind, tensor in tensors.items()}


def _locate(tensor: Tensor) -> object:
    """Return a key that is equal for two views of the same memory in the same layout."""
    return id(tensor) if tensor.is_sparse else (tensor.data_ptr(), tensor.shape, tensor.stride())


def _summarize_constant(constant: Tensor) -> list[tuple[float, float]]:
    """Return pairs of a value and the scale of its rounding error."""
    dense = constant.to_dense().resolve_conj()
    values = (torch.view_as_real(dense) if dense.is_complex() else dense).double().flatten()
    if len(values) <= _SMALL_CONSTANT_SIZE:
        return list(zip(values.tolist(), values.abs().nan_to_num(0, 0).tolist(), strict=True))
    # The second projection locates infinite entries, as in a mask, which the first one omits.
    projections = map(project_tensor, (values, values.isinf() * values.sign()))
    return [(total, _PROJECTION_SLACK * norm) for total, norm in projections]


def _describe_graph(module: fx.GraphModule) -> Iterator[str]:
    """Yield a line for each node, without the names that tracing derives from the source code."""
    nodes = [node for node in module.graph.nodes if node.target not in ASSERTION_OPERATORS]
    indices = {node: index for index, node in enumerate(nodes)}

    def describe_argument(value: Any) -> str:
        if isinstance(value, fx.Node):
            return f"%{indices[value]}"
        return f"{value:.13g}" if isinstance(value, float) else repr(value)

    for node in nodes:
        if node.op == "get_attr":
            yield from _describe_graph(getattr(module, node.target))
        operator = node.target if node.op == "call_function" else node.op
        arguments = (node.args, sorted(node.kwargs.items()))
        yield f"{operator} {fx.node.map_aggregate(arguments, describe_argument)}"


def _hash_lines(lines: Iterable[str]) -> Tensor:
    digest = hashlib.sha256("\n".join(lines).encode()).digest()
    return torch.tensor(list(digest), dtype=torch.uint8)
