"""Splitting a module into a frozen trunk, evaluated once for each example, and a head that learns.

The head is a chain of submodules. Each is given the very tensor that the one before returned, at
most flattened, and the last returns the model's scores. The trunk is whatever comes before.
"""

import math
from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from pbtools.core.modules.copying import differing_rows, private_copy, scores_of
from pbtools.core.modules.isolation import IsolatedModule
from pbtools.core.modules.plan import FLATTEN
from pbtools.core.modules.torch_compat import get_version_counter
from pbtools.core.modules.whole import WholeModule
from pbtools.errors import PBToolsError

_MOST_NUMBERS = 2**29  # in the features of all examples, unless the inputs have more
_HARMLESS = {
    "__get__",
    "__len__",
    "contiguous",
    "dim",
    "flatten",
    "reshape",
    "size",
    "squeeze",
    "view",
}


class Head(nn.Module):
    """The `chain` of the model's own submodules, which keep their names."""

    def __init__(self, model: nn.Module, chain: Sequence[str]) -> None:
        super().__init__()
        self._chain, self.training = list(chain), False
        for name in filter(FLATTEN.__ne__, chain):
            parent: nn.Module = self
            *path, last = name.split(".")
            for step in path:
                if not hasattr(parent, step):
                    parent.add_module(step, nn.Module().eval())
                parent = parent.get_submodule(step)
            parent.add_module(last, model.get_submodule(name))

    def forward(self, x: Tensor) -> Tensor:
        for name in self._chain:
            x = x.flatten(1) if name == FLATTEN else self.get_submodule(name)(x)
        return x


def head_of(model: nn.Module, chain: Sequence[str]) -> nn.Module:
    """The part of the model that learns. It shares its layers with the model."""
    return Head(model, chain) if chain else model


@torch.no_grad()
def sample_features(model: nn.Module, chain: Sequence[str], rows: Tensor) -> Tensor:
    """What the head is given for a few inputs, by the model's own code."""
    return _Tap(private_copy(model), chain).features(rows) if chain else rows


class Trunk:
    """Maps inputs to what the first module of `chain` is given, for each example alone."""

    def __init__(self, model: nn.Module, chain: Sequence[str], probe: Tensor) -> None:
        tap, self._device = _Tap(private_copy(model), chain), probe.device
        self._shape = sample_features(model, chain, probe[:2].cpu()).shape[1:]
        self._isolated = IsolatedModule(WholeModule(tap, [], probe.device), probe)
        self.tracing_error = self._isolated.tracing_error

    @torch.no_grad()
    def __call__(self, x: Tensor, report: Callable[[str], object] | None = None) -> Tensor:
        features = torch.empty(len(x), *self._shape, dtype=torch.float32)
        none = torch.empty(1, 0, device=self._device)
        for start in range(0, len(x), 500):
            if report:
                report(f"running the frozen trunk: {start:,} of {len(x):,} examples")
            inputs, out = x[start : start + 500].to(self._device), features[start : start + 500]
            out.copy_(self._isolated.blocks(inputs[None], none).view_as(out))
        return features


class _Tap(nn.Module):
    """Runs the whole model, and returns what the chain is given."""

    def __init__(self, model: nn.Module, chain: Sequence[str]) -> None:
        super().__init__()
        self.model, self.chain = model, [name for name in chain if name != FLATTEN]

    def features(self, x: Tensor) -> Tensor:
        names = {self.model.get_submodule(name): name for name in self.chain}
        with ExitStack() as hooks, _ChainWatch(self.chain, names) as watch:
            for module in names:
                hooks.enter_context(module.register_forward_pre_hook(watch.begin, prepend=True))
                hooks.enter_context(module.register_forward_hook(watch.end))
            scores_of(self.model, x)
        if watch.strayed or watch.called != self.chain:
            raise _Strayed(
                f"for some inputs, but not for all, the model's scores do not come straight from "
                f"layer {self.chain[-1]!r}; write that rule with torch.where in place of an `if`"
            )
        return watch.given

    def forward(self, x: Tensor) -> Tensor:
        return self.features(x).reshape(len(x), -1)


class _Strayed(PBToolsError):
    pass


class _ChainWatch(TorchFunctionMode):
    """Notices if, once the chain has begun, anything but the chain computes with tensors."""

    given: Tensor

    def __init__(self, chain: Sequence[str], names: dict[nn.Module, str]) -> None:
        self._first, self._names, self._depth = chain[0], names, 0
        self.called: list[str] = []
        self.strayed = False

    def begin(self, module: nn.Module, args: tuple) -> None:
        self._depth += 1
        if self._depth == 1 and (self.called or self._names[module] == self._first):
            if not self.called:
                self.given = args[0].clone()
            self.called.append(self._names[module])

    def end(self, *_: object) -> None:
        self._depth -= 1

    def __torch_function__(self, call: Callable, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.strayed |= bool(self.called) and not self._depth and call.__name__ not in _HARMLESS
        return call(*args, **(kwargs or {}))


class _Value(NamedTuple):
    """A tensor as it was at one moment. Holding it keeps its memory from being used again."""

    tensor: Tensor
    version: int

    @classmethod
    def capture(cls, tensor: Tensor) -> "_Value":
        return cls(tensor, get_version_counter(tensor))

    def link(self, later: "_Value") -> list[str] | None:
        """The steps from this value to a later one, if that is the same or its flattening."""
        a, b = self.tensor, later.tensor
        if (a.data_ptr(), self.version) != (b.data_ptr(), later.version):
            return None
        if (a.shape, a.stride()) == (b.shape, b.stride()):
            return []
        flat = a.is_contiguous() and b.is_contiguous() and b.shape == (len(a), a[0].numel())
        return [FLATTEN] if flat else None


class _Call(NamedTuple):
    name: str
    given: _Value
    returned: _Value
    calls_before: int


@torch.no_grad()
def find_head(model: nn.Module, learning: Collection[str], probe: Tensor, n: int) -> list[str]:
    """A chain that holds the parameters named in `learning`. It is empty if none saves work."""
    model = private_copy(model)
    wanted = {model.get_parameter(name) for name in learning}
    calls, scores = _observe(model, probe[:3])
    dead_ends = set()

    def extend(chain: list[str], value: _Value, before: int, missing: set) -> list[str] | None:
        if not missing:
            return chain
        for number in range(before):  # inner modules end first, so they are tried first
            call = calls[number]
            if (steps := call.returned.link(value)) is None or (number, len(missing)) in dead_ends:
                continue
            left = missing - {*model.get_submodule(call.name).parameters()}
            if found := extend([call.name, *steps, *chain], call.given, call.calls_before, left):
                return found
            dead_ends.add((number, len(missing)))
        return None

    chain = extend([], scores, len(calls), wanted) if len(calls) < 5000 else None
    if not chain or {*Head(model, chain).parameters()} == {*model.parameters()}:
        return []
    # The trunk must not read the head's weights in any other way.
    tap, generator = _Tap(model, chain), torch.Generator().manual_seed(0)
    try:
        features = tap.features(probe)
    except _Strayed:
        return []
    for parameter in filter(wanted.__contains__, model.parameters()):
        parameter.add_(0.1 * torch.randn(parameter.shape, generator=generator))
    fits = math.prod(features.shape[1:]) <= max(_MOST_NUMBERS // n, probe[0].numel())
    if not fits or len(features) != len(probe) or features.dtype != torch.float32:
        return []
    same = not differing_rows(scores_of(model, probe), scores_of(Head(model, chain), features))
    return chain if same and features.ndim > 1 else []


def _observe(model: nn.Module, x: Tensor) -> tuple[list[_Call], _Value]:
    """Each call of a submodule from one tensor to another, in the order of their ends."""
    calls: list[_Call] = []
    begun: list[tuple[_Value | None, int]] = []
    names = {module: name for name, module in model.named_modules() if name}

    def begin(_: nn.Module, args: tuple, kwargs: dict) -> None:
        plain = len(args) == 1 and not kwargs and isinstance(args[0], Tensor) and args[0].ndim
        begun.append((_Value.capture(args[0]) if plain else None, len(calls)))

    def end(module: nn.Module, _: tuple, out: Any) -> None:
        given, before = begun.pop()
        if given and isinstance(out, Tensor) and out.ndim:
            calls.append(_Call(names[module], given, _Value.capture(out), before))

    hooks = [m.register_forward_pre_hook(begin, prepend=True, with_kwargs=True) for m in names]
    hooks += [m.register_forward_hook(end) for m in names]
    scores = scores_of(model, x)
    for hook in hooks:
        hook.remove()
    return calls, _Value.capture(scores)
