"""What the pipeline needs of a stochastic network, and the Monte Carlo estimate of its risk."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path

import torch
from torch import Tensor

from pbtools.certificate import Estimate
from pbtools.core.devices import full_precision, seeded_generator, shared_among_cores
from pbtools.core.gaussians import Gaussians, Layout, from_tensors

CERTIFYING_STREAM = 2  # apart from the streams that training uses, so one seed can serve both

# From inputs, labels, a number of passes and a generator to losses of shape (passes, examples).
Losses = Callable[[Tensor, Tensor, int, torch.Generator], Tensor]


class Network(ABC):
    """A classifier with random weights. `DenseNetwork` and `ModuleNetwork` are the two kinds."""

    layout: Layout
    device: torch.device
    thread_safe = False
    claims = 1  # the number of claims that must hold together, and so share each delta

    @property
    def widths(self) -> list[int]:
        """The `layers` of certificate.json."""
        shapes = [layer["weight"] for layer in self.layout]
        return [shapes[0][1], *(shape[0] for shape in shapes)]

    def encode(self, x: Tensor) -> Tensor:
        """What `estimate` takes in place of the inputs x: the output of any frozen trunk."""
        return x

    def terms(self, examples: int, passes: int) -> int:
        """The number of independent terms that an estimate counts."""
        return examples * passes

    @abstractmethod
    def losses(self, posterior: Gaussians) -> Losses:
        """Independent losses in [0, 1], whose means are the posterior's chances of an error."""

    @abstractmethod
    def chunk_size(self, passes: int) -> int:
        """How many examples to evaluate at a time, so that working memory stays flat."""

    def tensors(self, posterior: Gaussians) -> dict[str, Tensor]:
        """What a saved run must hold besides the posterior and the prior."""
        return {}

    def restore(self, tensors: dict[str, Tensor], path: Path) -> Gaussians:
        """Take this network's part out of the tensors saved at `path`; return the posterior."""
        return from_tensors(tensors, self.layout, path)

    def estimate(
        self,
        posterior: Gaussians,
        x: Tensor,
        y: Tensor,
        passes: int,
        seed: int | None,
        progress: Callable[[int], object] | None = None,
    ) -> Estimate:
        """The posterior's error rate, from a new network for every example in every pass."""
        size = self.chunk_size(passes)
        chunks = list(zip(x.split(size), y.split(size), strict=True))
        losses = self.losses(posterior)

        @torch.no_grad()
        def sums(number: int) -> Tensor:
            generator = seeded_generator(self.device, seed, CERTIFYING_STREAM, number)
            inputs, labels = (part.to(self.device) for part in chunks[number])
            terms = losses(inputs, labels, passes, generator)
            return torch.stack([terms.sum(), (terms - terms.mean(dim=0)).square().sum()])

        both = torch.zeros(2, dtype=torch.float64, device=self.device)
        jobs = len(chunks) if self.thread_safe else 1
        with full_precision(), shared_among_cores(self.device, jobs) as each:
            for (inputs, _), found in zip(chunks, each(sums, range(len(chunks))), strict=True):
                both = both + found
                if progress:
                    progress(len(inputs))
        (total, squares), terms = both.tolist(), len(x) * passes
        variance = squares / (terms - len(x)) if passes > 1 else None
        return Estimate(min(total / terms, 1.0), terms, variance)
