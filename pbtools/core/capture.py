"""Replaying a training step as one CUDA graph, once it has been seen to match the plain step.

A step of these networks is a few hundred tiny kernels, so a GPU spends most of it waiting for
Python. If the step cannot be captured, or its replay differs, training goes on without a graph.
"""

import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Step = Callable[[Tensor], Tensor]  # from a batch's indices to its objective

_WARM_UP = 3  # plain steps, in which the optimiser and cuBLAS allocate what they keep
_RECORDING = threading.Lock()  # torch allows one at a time in a process


def record(step: Step, batch: Tensor, generator: torch.Generator) -> Step:
    """A function that does what `step` does on batches of this size. Recording runs nothing."""
    graph, indices = torch.cuda.CUDAGraph(), batch.clone()
    if torch.__version__ < "2.14":  # later versions find the generator themselves
        graph.register_generator_state(generator)
    side = torch.cuda.Stream(batch.device)
    # The outer context puts the stream back, which a failed recording omits to do.
    with (
        _RECORDING,
        torch.cuda.stream(torch.cuda.current_stream()),
        torch.cuda.graph(graph, stream=side, capture_error_mode="thread_local"),
    ):
        objective = step(indices)

    def replay(batch: Tensor) -> Tensor:
        indices.copy_(batch)
        graph.replay()
        return objective.clone()

    return replay


def _recording_generators(generator: torch.Generator) -> list[Any]:
    """Every recording involves the device's default generator too."""
    if generator.device.type != "cuda":
        return []
    return [generator, torch.cuda.default_generators[torch.cuda.current_device()]]


class CapturedStep:
    """Takes the steps that `step` would take. `changing()` lists every tensor that they change."""

    def __init__(
        self, step: Step, changing: Callable[[], list[Tensor]], generator: torch.Generator
    ) -> None:
        self._step, self._changing, self._generator = step, changing, generator
        self._calls = 0
        self._replay: Step | None = None

    @property
    def active(self) -> bool:
        return self._replay is not None and self._calls > _WARM_UP + 1

    def __call__(self, batch: Tensor) -> Tensor:
        calls, self._calls = self._calls, self._calls + 1
        if calls == _WARM_UP:
            # A failed recording can leave its generators recording, and then every draw raises.
            # Copies of their states, taken beforehand, are not.
            states = [(each, each.clone_state()) for each in _recording_generators(self._generator)]
            try:
                self._replay = record(self._step, batch, self._generator)
            except RuntimeError as error:
                for generator, state in states:
                    generator.graphsafe_set_state(state)
                self._give_up(str(error).partition("\n")[0])
            return self._step(batch)
        if self._replay is None:
            return self._step(batch)
        # One step after the recording, so that a batch or a seed frozen into the graph shows.
        return self._compare(self._replay, batch) if calls == _WARM_UP + 1 else self._replay(batch)

    def _compare(self, replay: Step, batch: Tensor) -> Tensor:
        """Try the replay, undo it, and take the plain step."""
        tensors = [tensor.detach() for tensor in self._changing()]
        before, noise = [tensor.clone() for tensor in tensors], self._generator.get_state()
        try:
            replay(batch)
        except RuntimeError as error:
            self._give_up(str(error).partition("\n")[0])
        replayed = [tensor.clone() for tensor in tensors]
        for tensor, old in zip(tensors, before, strict=True):
            tensor.copy_(old)
        self._generator.set_state(noise)
        objective = self._step(batch)
        if self._replay and not all(
            bool((tensor - other).norm() <= 1e-3 * (tensor - old).norm())
            for tensor, other, old in zip(tensors, replayed, before, strict=True)
        ):
            self._give_up("its replay differs from the plain step")
        return objective

    def _give_up(self, reason: str) -> None:
        self._replay = None
        warnings.warn(f"training goes on without a CUDA graph: {reason}", stacklevel=2)
