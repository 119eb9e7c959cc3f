"""The two ways to draw a module's weights, and to count the terms of a Monte Carlo estimate."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pbtools.certificate import Estimate
from pbtools.core import saved
from pbtools.core.devices import full_precision, seeded_generator
from pbtools.core.gaussians import Gaussians
from pbtools.core.modules.feeding import InputForm, fed
from pbtools.core.modules.layers import RandomModule, draw_noise
from pbtools.core.modules.network import ModuleNetwork
from pbtools.core.modules.plan import Plan
from pbtools.core.modules.tasks import Loss, Task
from pbtools.core.modules.whole import DrawnOnceAStep, WholeModule
from pbtools.core.network import CERTIFYING_STREAM, Losses
from pbtools.core.noise import standard_normal

_FIELDS: dict[str, type] = {
    **dict.fromkeys(["random_layers", "frozen_layers", "labels"], list),
    **dict.fromkeys(["choices", "outputs"], int),
    "trained_on": str,
    "settings": dict,
}
_WEIGHTS_AT_ONCE = 2**22


def network_for(
    model: nn.Module, form: InputForm, plan: Plan, task: Task, device: torch.device
) -> ModuleNetwork:
    return (WholeNetwork if plan.block else PerExampleNetwork)(model, form, plan, task, device)


def network_of_record(
    model: nn.Module, record: dict[str, Any], device: torch.device, loss: Loss | None = None
) -> ModuleNetwork:
    """The network of a saved run, on a new instance of its module, ready for `restore`."""
    saved.require_fields(record, _FIELDS, Path(saved.CERTIFICATE))
    form = InputForm(**record.get("inputs", {}))
    model, task = fed(model, form), Task.from_record(record, loss)
    return network_for(model, form, Plan.from_record(record, model), task, device)


class PerExampleNetwork(ModuleNetwork):
    """Every example gets a network of its own, at the cost of two products in a dense layer."""

    def _module(self) -> RandomModule:
        return self.for_training(None)

    def for_training(self, scoring_layer: str | None) -> RandomModule:
        return RandomModule(self._head, self.plan.layers, self.device, scoring_layer)

    def chunk_size(self, passes: int) -> int:
        capacity = self.isolated.capacity
        return min(max(capacity // passes, 16), capacity, 500)

    def losses(self, posterior: Gaussians) -> Losses:
        law = self._law(posterior.mean, posterior.log_std)

        def errors(x: Tensor, y: Tensor, passes: int, generator: torch.Generator) -> Tensor:
            targets, groups = self.task.targets(y), self._passes(x, law, passes, generator)
            return torch.cat([self.task.losses(scores, targets) for scores in groups])

        return errors

    @torch.no_grad()
    @full_precision()
    def scores(self, mean: Tensor, log_std: Tensor, x: Tensor, seed: int | None) -> Tensor:
        law = self._law(mean, log_std)
        generator = seeded_generator(self.device, seed, CERTIFYING_STREAM)
        chunks = (chunk.to(self.device) for chunk in x.split(self.chunk_size(1)))
        return torch.cat([next(self._passes(c, law, 1, generator))[0].cpu() for c in chunks])

    def scores_at(self, weights: Tensor, x: Tensor) -> Tensor:
        return self.scores(weights, torch.full_like(weights, -torch.inf), x, 0)

    def _law(self, mean: Tensor, log_std: Tensor) -> tuple[Tensor, Tensor]:
        return mean.to(self.device).double(), torch.exp(2 * log_std.to(self.device).double())

    def _passes(
        self, x: Tensor, law: tuple[Tensor, Tensor], passes: int, generator: torch.Generator
    ) -> Iterator[Tensor]:
        """Scores (passes, examples, outputs), for as many passes at a time as memory allows."""
        at_once = max(self.isolated.capacity // len(x), 1)
        for done in range(0, passes, at_once):
            rows = (len(x), min(at_once, passes - done))
            noise = draw_noise(self.isolated.draw_shapes, rows, generator, x)
            if done or self.batched is None:
                yield self.isolated(x, *law, *noise).transpose(0, 1)
                continue
            # One more pass, not counted, in which all examples have the first one's noise.
            noise = [torch.cat([z[:1, :1].expand_as(z[:, :1]), z], dim=1) for z in noise]
            scores = self.isolated(x, *law, *noise).transpose(0, 1)
            if len(x) > 1:
                self._compare(scores[0], self.batched(x, *law, *(z[:, 0] for z in noise)))
            yield scores[1:]


class WholeNetwork(ModuleNetwork):
    """Whole weights are drawn, which suits any architecture. A block of examples shares a draw.

    Each block's average loss is an independent term, weighted by the block's size. No weight is
    above block / (n passes), so the kl bound holds with n passes / block terms, rounded down.
    """

    @property
    def widths(self) -> list[int]:
        return [self.probe[0].numel(), self.task.outputs]

    def _module(self) -> WholeModule:
        return WholeModule(self._head, self.plan.parameters, self.device)

    def for_training(self, scoring_layer: str | None) -> DrawnOnceAStep:
        return DrawnOnceAStep(self._module(), self.subspace)

    def terms(self, examples: int, passes: int) -> int:
        return examples * passes // min(self.plan.block or 1, examples)

    def chunk_size(self, passes: int) -> int:
        block = self.plan.block or 1
        return block * max(2000 // (block * passes), 1)

    def losses(self, posterior: Gaussians) -> Losses:
        def errors(x: Tensor, y: Tensor, passes: int, generator: torch.Generator) -> Tensor:
            law, block = (posterior.mean, posterior.log_std), self.plan.block or 1
            if self.batched and len(x) > 1:
                rows, weights = x[:64], self._expand(posterior.mean[None])
                self._compare(
                    self.isolated.blocks(rows[None], weights)[0], self.batched(rows, weights)
                )
            scores = self._drawn_scores(*law, x, block, passes, generator)
            return self.task.losses(scores, self.task.targets(y))

        return errors

    def estimate(
        self,
        posterior: Gaussians,
        x: Tensor,
        y: Tensor,
        passes: int,
        seed: int | None,
        progress: Callable[[int], object] | None = None,
    ) -> Estimate:
        error = super().estimate(posterior, x, y, passes, seed, progress).error
        return Estimate(error, self.terms(len(x), passes), None)

    def scores(self, mean: Tensor, log_std: Tensor, x: Tensor, seed: int | None) -> Tensor:
        generator = seeded_generator(self.device, seed, CERTIFYING_STREAM)
        chunks = (chunk.to(self.device) for chunk in x.split(2000))
        return torch.cat(
            [self._drawn_scores(mean, log_std, c, 1, 1, generator)[0].cpu() for c in chunks]
        )

    def scores_at(self, weights: Tensor, x: Tensor) -> Tensor:
        flat, chunks = self._expand(weights[None]), x.split(2000)
        return torch.cat(
            [self.isolated.blocks(c.to(self.device)[None], flat)[0].cpu() for c in chunks]
        )

    def _expand(self, points: Tensor) -> Tensor:
        points = points.to(self.device)
        return self.subspace(points) if self.subspace else points

    def _drawn_scores(
        self,
        mean: Tensor,
        log_std: Tensor,
        x: Tensor,
        block: int,
        passes: int,
        generator: torch.Generator,
    ) -> Tensor:
        """Scores (passes, examples, outputs), from a new network for each block in each pass."""
        mean, std = mean.to(self.device), log_std.to(self.device).exp()
        block, (size,) = min(block, len(x)), self.isolated.draw_shapes[0]
        # The last block is filled up with examples whose scores are then dropped.
        rows = (torch.arange(len(x) + -len(x) % block, device=x.device) % len(x)).view(-1, block)
        at_once = max(min(_WEIGHTS_AT_ONCE // size, self.isolated.examples_at_once // block), 1)
        if not self.isolated.is_traced:  # each call also checks the module, so make few calls
            at_once = max(16 * _WEIGHTS_AT_ONCE // size, 1)
        scores = []
        for blocks in rows.repeat(passes, 1).split(at_once):
            noise = standard_normal(mean.expand(len(blocks), -1), generator)
            scores.append(self.isolated.blocks(x[blocks], self._expand(noise.mul_(std).add_(mean))))
        return torch.cat(scores).reshape(passes, rows.numel(), -1)[:, : len(x)]
