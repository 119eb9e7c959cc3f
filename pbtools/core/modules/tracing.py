"""Tracing a function of tensors into a graph of ATen operators, with `torch.export`."""

import copy
import io
import logging
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stderr, suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.overrides import TorchFunctionMode

from pbtools.core.modules import torch_compat
from pbtools.errors import PBToolsError

_aten = torch.ops.aten
# `torch.vmap` has no batching rule for these, so they are decomposed into their time steps.
_RECURRENT_OPERATORS = (
    _aten.lstm.input,
    _aten.gru.input,
    _aten.rnn_tanh.input,
    _aten.rnn_relu.input,
)
_DATA_DEPENDENCE_MARKERS = ("DataDependent", ".item()", ".numpy()", "dynamic shape", "FakeTensor")
_READ_METHODS = {"__bool__", "__float__", "__index__", "__int__", "item", "tolist"}
_MAXIMUM_READ_COUNT = 1000
_LIBRARY_DIRECTORIES = (Path(torch.__file__).parent, Path(__file__).parent)


class TracingError(PBToolsError):
    """The function has no graph. The message is the cause."""


class TracedFunction:
    """The graph of `function` for tensors like `inputs`, with its own copy of each constant.

    It runs none of the function's Python code, and changes no tensor in place.
    """

    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> None:
        program = _functionalize(export_function(function, inputs))
        if any(s.kind != OutputKind.USER_OUTPUT for s in program.graph_signature.output_specs):
            raise TracingError("it changes one of its own tensors in place")
        self._constants = [tensor.detach().clone() for tensor in get_constants(program)]
        graph = fx.Graph()
        outputs: Any = graph.graph_copy(program.graph, {})
        graph.output(outputs[:1])
        for node in list(graph.nodes):
            if node.target in torch_compat.ASSERTION_OPERATORS:
                graph.erase_node(node)
            elif node.target in torch_compat.VIEW_OPERATORS:
                node.target = _aten.reshape.default  # `torch.vmap` may change a tensor's strides
            elif node.target is torch_compat.BATCH_NORM_OPERATOR:  # it has no batching rule
                node.target = _aten.native_batch_norm.default
                node.args = (*node.args[:5], False, *node.args[5:])  # training=False
        graph.eliminate_dead_code()
        self._graph = fx.GraphModule(program.graph_module, graph)

    def __call__(self, *inputs: Tensor) -> Tensor:
        return self._graph(*self._constants, *inputs)[0]

    def get_largest_size(self, inputs: slice) -> int:
        """Return the size of the largest tensor that depends on this slice of the inputs."""
        graph = self._graph.graph
        placeholders = graph.find_nodes(op="placeholder")[len(self._constants) :]
        dependent = _find_dependent_nodes(graph, placeholders[inputs])
        values = (node.meta.get("val") for node in dependent)
        sizes = (value.numel() for value in values if isinstance(value, Tensor))
        return max(size for size in sizes if isinstance(size, int))


def export_function(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> ExportedProgram:
    """Export `function` for tensors with the shapes and types of `inputs`, whatever their values.

    The program's first output is the function's result.

    Raises:
        TracingError: If `torch.export` fails.
    """
    try:
        return _export(function, inputs)
    except TracingError as error:
        with suppress(TracingError):  # the first error has the line of the user's code
            return _export_with_constant_reads(function, inputs)
        raise error


def get_constants(program: ExportedProgram) -> list[Tensor]:
    """Return the tensors that the graph takes before the function's own inputs."""
    tensors: dict[Any, Any] = {**program.state_dict, **program.constants}
    specs = program.graph_signature.input_specs
    return [tensors[spec.target] for spec in specs if spec.kind != InputKind.USER_INPUT]


def describe_failure(error: BaseException) -> str:
    """Return one line with the root cause of `error`, and the user's code that raised it."""
    while error.__cause__ and isinstance(error, PBToolsError):
        error = error.__cause__
    sentence = str(error).strip().partition("\n")[0].partition(". ")[0]
    reason = f"{type(error).__name__}: {sentence:.160}"
    if any(text in reason for text in _DATA_DEPENDENCE_MARKERS):
        reason = "it reads a tensor's values in Python, or a shape depends on them"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        is_internal = path.name == "contextlib.py" or path.name.startswith("<eval_with_key>")
        if frame.line and not (is_internal or any(map(path.is_relative_to, _LIBRARY_DIRECTORIES))):
            return f"{reason}, at `{frame.line:.100}` in {frame.name}"
    return reason


class _FunctionModule(nn.Module):
    """The function's own tensors are not parameters of this module, so they become constants."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.function = lambda *inputs: function(*inputs)

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


class _ValueReads(TorchFunctionMode):
    """Records each read of a tensor's values by Python; or answers it from `replayed` values."""

    def __init__(self, replayed: Sequence[Any] | None = None) -> None:
        self._replayed = replayed
        self.reads: list[tuple[Callable, Tensor]] = []
        self.values: list[Any] = []

    def __torch_function__(self, call: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if call.__name__ not in _READ_METHODS:
            return call(*args, **(kwargs or {}))
        value = call(*args) if self._replayed is None else self._replayed[len(self.values)]
        self.reads.append((call, args[0].clone()))
        self.values.append(value)
        return copy.deepcopy(value)


def _export(function: Callable[..., Any], inputs: Sequence[Tensor]) -> ExportedProgram:
    with _tracing_context():
        arguments = tuple(tensor.clone() for tensor in inputs)
        return torch.export.export(_FunctionModule(function), arguments, strict=False)


def _export_with_constant_reads(
    function: Callable[..., Tensor], inputs: Sequence[Tensor]
) -> ExportedProgram:
    """Export a function that branches on constants, as torchvision's `Normalize` does.

    Each read is answered from an eager call. The tensors that were read become further outputs,
    by which the graph shows that they have those values and depend on no input.
    """
    with _tracing_context(), _ValueReads() as eager:
        function(*(tensor.clone() for tensor in inputs))
    if not 0 < len(eager.values) <= _MAXIMUM_READ_COUNT:
        raise TracingError(f"it reads {len(eager.values)} values")
    replay = _ValueReads(eager.values)

    def call_with_replay(*tensors: Tensor) -> tuple[Tensor, ...]:
        with replay:
            result = function(*tensors)
        return result, *(tensor for _, tensor in replay.reads)

    program = _functionalize(_export(call_with_replay, inputs))
    constants, graph = get_constants(program), program.graph
    placeholders = graph.find_nodes(op="placeholder")[len(constants) :]
    outputs: Any = graph.output_node().args[0]
    dependent = _find_dependent_nodes(graph, placeholders)
    if len(outputs) != 1 + len(replay.reads) or not dependent.isdisjoint(outputs[1:]):
        raise TracingError("it reads a value that depends on its input")
    with _tracing_context():
        tensors = program.graph_module(*constants, *inputs)[1:]
        values = [call(tensor) for (call, _), tensor in zip(replay.reads, tensors, strict=True)]
    if values != replay.values:
        raise TracingError("it reads other values when it is traced")
    return program


def _functionalize(program: ExportedProgram) -> ExportedProgram:
    """Return an equivalent program without in-place operators, subgraphs or recurrent layers."""
    if not any(map(_needs_decomposition, program.graph.nodes)):
        return program
    with _tracing_context():
        defaults = torch.export.default_decompositions()
        return program.run_decompositions({key: defaults[key] for key in _RECURRENT_OPERATORS})


def _find_dependent_nodes(graph: fx.Graph, sources: Sequence[fx.Node]) -> set[fx.Node]:
    dependent = set(sources)
    for node in graph.nodes:
        if not dependent.isdisjoint(node.all_input_nodes):
            dependent.add(node)
    return dependent


def _needs_decomposition(node: fx.Node) -> bool:
    """A `get_attr` node is a subgraph, such as an autocast region, which decomposition inlines."""
    return (
        node.op == "get_attr"
        or node.target in _RECURRENT_OPERATORS
        or torch_compat.is_mutating(node)
        or torch_compat.is_transform_call(node)
    )


@contextmanager
def _tracing_context() -> Iterator[None]:
    """Turn torch's diagnostics into one `TracingError`."""
    with ExitStack() as stack:
        stack.enter_context(torch_compat.use_exportable_backends())
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.CRITICAL)
        stack.enter_context(redirect_stderr(io.StringIO()))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch.no_grad())
        try:
            yield
        except Exception as error:  # the user's code and torch's tracer raise many types
            raise TracingError(describe_failure(error)) from error
