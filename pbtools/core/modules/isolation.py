"""Evaluating a module so that an example's scores depend on that example and its noise alone.

The Monte Carlo bound needs independent terms, and the prior must not depend on the certified
examples. No test of a module can prove either, so they are ensured by how it is evaluated. Its
forward pass is traced once, without any input's values, as a graph of tensor operations. That
graph is the certified predictor. It runs none of the user's Python, owns copies of all its
tensors, changes none of them, and is mapped over the examples by `torch.vmap`.

A module that reads its input's values in Python cannot be traced. It is called on one example at
a time, and its attributes are restored after each call. That is slower, and does not reach state
that is kept elsewhere, so the module is also monitored for a change in what it computes, and its
certificate states the cause.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from pbtools.core.devices import full_precision, seeded_generator
from pbtools.core.modules.copying import differing_rows
from pbtools.core.modules.layers import RandomModule
from pbtools.core.modules.torch_compat import AttributeSnapshot, disable_vmap_fallback_warning
from pbtools.core.modules.tracing import TracedFunction, TracingError, describe_failure
from pbtools.core.modules.whole import WholeModule
from pbtools.errors import PBToolsError

_NUMBERS = 2**20  # in the largest tensor that depends on the noise


class IsolatedModule:
    """`module`, one example at a time. `probe` holds made-up inputs, on the right device.

    `capacity` is how many draws one call should be given, and `examples_at_once` how many examples.
    After its batch, the module takes `law_arguments` tensors that all draws share, and then
    tensors with a row for each draw: noise, or whole weights. `tracing_error` says why the module
    has no graph, and is None if it has one.
    """

    @torch.no_grad()
    @full_precision()
    def __init__(self, module: RandomModule | WholeModule, probe: Tensor) -> None:
        arguments = module.trial(probe, seeded_generator(probe.device, 0))
        self._shared = shared = module.law_arguments
        self.draw_shapes = [tuple(z.shape[2:]) for z in arguments[shared:]]
        self._trial = (probe[: len(arguments[-1])], arguments[:shared], arguments[shared:])

        # Code such as a bare squeeze() fails on a batch of one. It is given each example twice.
        self._one: Callable = _Alone(module, copies=2)
        self._expected, single = _in_a_loop(self._one, *self._trial), _Alone(module, copies=1)
        with suppress(PBToolsError):
            if not self._differs(_in_a_loop(single, *self._trial)):
                self._one = single

        self.tracing_error: str | None = None
        try:
            self._one = graph = self._trace()
        except TracingError as error:
            self.tracing_error = str(error)
            by_draw = sum(map(math.prod, self.draw_shapes))
            by_example = probe[0].numel()
        else:
            by_draw = graph.get_largest_size(slice(1 + shared, None))
            by_example = graph.get_largest_size(slice(1))
        self.capacity = max(_NUMBERS // max(by_draw, 1), 1)
        self.examples_at_once = min(max(_NUMBERS // by_example, 16), 4096)

    @property
    def is_traced(self) -> bool:
        return self.tracing_error is None

    def _trace(self) -> TracedFunction:
        x, law, noise = self._trial
        graph = TracedFunction(self._one, (x[0], *law, *(z[0, 0] for z in noise)))
        try:
            # `torch.vmap` rejects random operators, and reading a value of the example in Python.
            with _vmap_context():
                scores = _mapped(graph, x, law, noise)
        except RuntimeError as error:
            raise TracingError(describe_failure(error)) from error
        if self._differs(scores):
            raise TracingError("the scores of its graph differ from those of its forward method")
        return graph

    def __call__(self, x: Tensor, *arguments: Tensor) -> Tensor:
        """Scores (examples, passes, outputs), for noise of shape (examples, passes, ...)."""
        law, noise = arguments[: self._shared], arguments[self._shared :]
        return self._checked(
            partial(_mapped if self.is_traced else _in_a_loop, self._one, x, law, noise)
        )

    def blocks(self, x: Tensor, weights: Tensor) -> Tensor:
        """Scores (networks, examples, outputs), for x (networks, examples, ...) and weights."""

        def scores() -> Tensor:
            if not self.is_traced:
                pairs = zip(x, weights, strict=True)
                return torch.stack(
                    [torch.stack([self._one(r, w).clone() for r in rows]) for rows, w in pairs]
                )
            mapped, size = torch.vmap(self._one, (0, None)), self.examples_at_once
            if len(x) == 1:  # weights without a batch dimension keep to the usual kernels
                return torch.cat(
                    [mapped(part.contiguous(), weights[0]) for part in x[0].split(size)]
                )[None]
            return torch.cat(
                [torch.vmap(mapped)(part.contiguous(), weights) for part in x.split(size, 1)], 1
            )

        return self._checked(scores)

    @torch.no_grad()
    @full_precision()
    def _checked(self, evaluate: Callable[[], Tensor]) -> Tensor:
        try:
            with _vmap_context() if self.is_traced else nullcontext():
                scores = evaluate()
        except (RuntimeError, IndexError) as error:
            raise PBToolsError(f"the model fails on these inputs: {error}") from error
        if not self.is_traced and self._differs(_in_a_loop(self._one, *self._trial)):
            raise PBToolsError(
                "the model no longer computes what it did at first; its forward method is random, "
                "keeps state, or reads something outside the model. Make it a function of its "
                "input, parameters and buffers alone"
            )
        return scores

    def _differs(self, trial_scores: Tensor) -> bool:
        return differing_rows(self._expected[:, 0], trial_scores[:, 0], 1e-2) > 0


class _Alone:
    """The scores of one example, from a batch that holds only `copies` of it."""

    def __init__(self, module: RandomModule | WholeModule, copies: int) -> None:
        self._module, self._copies = module, copies
        self._snapshot = AttributeSnapshot(module.model)

    def __call__(self, x: Tensor, *arguments: Tensor) -> Tensor:
        shared = self._module.law_arguments
        rows = [part.expand(self._copies, *part.shape) for part in arguments[shared:]]
        try:
            return self._module(torch.stack([x] * self._copies), *arguments[:shared], *rows)[0]
        finally:
            self._snapshot.restore()


def _vmap_context() -> AbstractContextManager:
    """Select the attention kernel that has a batching rule, which the fused ones lack."""
    disable_vmap_fallback_warning()
    return sdpa_kernel(SDPBackend.MATH)


def _in_a_loop(one: Callable, x: Tensor, law: Sequence[Tensor], noise: Sequence[Tensor]) -> Tensor:
    rows, passes = noise[0].shape[:2]
    draws = ((x[i], *(z[i, t] for z in noise)) for i in range(rows) for t in range(passes))
    scores = [one(example, *law, *its_noise).clone() for example, *its_noise in draws]
    return torch.stack(scores).unflatten(0, (rows, passes))


def _mapped(graph: Callable, x: Tensor, law: Sequence[Tensor], noise: Sequence[Tensor]) -> Tensor:
    """What depends on no noise, such as a frozen trunk, is computed once for all passes."""
    dimensions = [None] * len(law) + [0] * len(noise)
    over_examples = torch.vmap(torch.vmap(graph, (None, *dimensions)), (0, *dimensions))
    return over_examples(x.contiguous(), *law, *noise)
