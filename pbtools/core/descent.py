"""Minibatch descent as a loop that can stop and go on at any step.

All randomness is a function of the seed and the step number, so a resumed run on the same
hardware ends with the same weights as one that was never stopped.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor

from pbtools import _arguments as arg
from pbtools.core.capture import CapturedStep
from pbtools.core.devices import seeded_generator, stream_seed
from pbtools.errors import PBToolsError

_ORDER, _NOISE = 0, 1  # streams of random numbers


class Trainer(ABC):
    """Descent over data that stays on its device.

    A step is `_prepare`, which may use Python's numbers, and then `_descend`, which only does
    arithmetic on the device and so can be replayed as a CUDA graph.
    """

    description = "minimising the bound"
    _remedy = "scale the inputs, or lower learning_rate"
    _parameters: dict[str, Tensor]
    _optimizer: torch.optim.Optimizer

    def __init__(
        self, x: Tensor, y: Tensor, epochs: int, batch_size: int, seed: int, capture: bool
    ) -> None:
        arg.count("epochs", epochs)
        arg.count("batch_size", batch_size)
        arg.count("seed", seed, least=0)
        self._x, self._y = x, y
        self._batch_size, self._seed = batch_size, seed
        self._steps_per_epoch = math.ceil(len(x) / batch_size)
        self._order: tuple[int, Tensor] | None = None
        self._generator = seeded_generator(x.device, seed, _NOISE)
        self._capture = capture and x.is_cuda
        self._captured: CapturedStep | None = None
        self.steps_done = 0
        self.total_steps = epochs * self._steps_per_epoch

    def step(self) -> Tensor:
        """Take one step and return its objective, without waiting for the device."""
        batch = self._batch()
        self._generator.manual_seed(stream_seed(self._seed, _NOISE, self.steps_done))
        self._prepare()
        if self._capture and len(batch) == self._batch_size:
            if self._captured is None:
                self._captured = CapturedStep(self._descend, self._changing, self._generator)
            objective = self._captured(batch)
        else:
            objective = self._descend(batch)
        self.steps_done += 1
        return objective

    def run(self) -> Self:
        """Take all remaining steps, and return the trainer."""
        while self.steps_done < self.total_steps:
            self.step()
        return self

    def state(self) -> dict[str, Tensor]:
        """Return a copy of everything that changes during training."""
        state = {"steps_done": torch.tensor(self.steps_done)}
        for name, parameter in self._parameters.items():
            state[name] = parameter
            state |= {f"{name}.{k}": v for k, v in self._optimizer.state[parameter].items()}
        return {name: v.detach().to("cpu", copy=True).contiguous() for name, v in state.items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Go on from the `state` of a trainer that was built with the same arguments."""
        saved = self._optimizer.state_dict()
        saved["state"] = {}
        for number, (name, parameter) in enumerate(self._parameters.items()):
            parameter.detach().copy_(state[name])
            saved["state"][number] = {
                key.removeprefix(f"{name}."): value.clone()
                for key, value in state.items()
                if key.startswith(f"{name}.")
            }
        self._optimizer.load_state_dict(saved)
        self.steps_done = int(state["steps_done"])
        self._captured = None  # its graph points at the optimiser's old tensors

    def status(self) -> str:
        """Return what a progress bar should say now."""
        return self.description

    def diverged(self) -> PBToolsError:
        """Return the error that reports a NaN or an overflow in this training."""
        return PBToolsError(f"training diverged while {self.description}; {self._remedy}")

    @abstractmethod
    def _gradient(self, x: Tensor, y: Tensor) -> Tensor:
        """Fill in each parameter's `.grad` for this batch, and return the objective."""

    def _prepare(self) -> None:  # noqa: B027
        """Put whatever depends on the step number into tensors."""

    def _descend(self, batch: Tensor) -> Tensor:
        self._optimizer.zero_grad()
        objective = self._gradient(self._x.index_select(0, batch), self._y.index_select(0, batch))
        self._update()
        return objective

    def _update(self) -> None:
        self._optimizer.step()

    def _changing(self) -> list[Tensor]:
        parameters = list(self._parameters.values())
        return parameters + [v for p in parameters for v in self._optimizer.state[p].values()]

    def _adam(self, betas: tuple[float, float] = (0.9, 0.999)) -> torch.optim.Adam:
        """One group for each parameter, whose rate `_set_rates` must set before every step."""
        device = self._x.device
        return torch.optim.Adam(
            [
                {"params": [p], "lr": torch.zeros((), device=device) if self._x.is_cuda else 0.0}
                for p in self._parameters.values()
            ],
            betas=betas,
            eps=1e-12,  # the KL's pull on one weight is far below the default 1e-8
            fused=self._fused,
            capturable=self._x.is_cuda,
        )

    def _set_rates(self, rates: Sequence[float]) -> None:
        """Adam's rates fall as the square of the share of steps left.

        The long, slow end matters: jitter in every weight is paid for in the KL.
        """
        for group, rate in zip(self._optimizer.param_groups, rates, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * self._left**2)
            else:
                group["lr"] = rate * self._left**2

    @property
    def _left(self) -> float:
        return max(1 - self.steps_done / self.total_steps, 0.0)

    def _learnable(self, start: Tensor) -> Tensor:
        return start.detach().to(self._x.device, copy=True).requires_grad_()

    @property
    def _fused(self) -> bool:
        return self._x.device.type in ("cpu", "cuda")

    def _batch(self) -> Tensor:
        epoch, position = divmod(self.steps_done, self._steps_per_epoch)
        if self._order is None or self._order[0] != epoch:
            device = self._x.device
            generator = seeded_generator(device, self._seed, _ORDER, epoch)
            self._order = epoch, torch.randperm(len(self._x), generator=generator, device=device)
        return self._order[1].narrow(
            0, start := position * self._batch_size, min(self._batch_size, len(self._x) - start)
        )
