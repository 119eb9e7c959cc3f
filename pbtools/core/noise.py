"""Normal random numbers. On a CPU, torch makes them too slowly for wide layers."""

import math

import numpy as np
import torch
from torch import Tensor

_MANY = 2**16
_POOL = 2**20


def standard_normal(like: Tensor, generator: torch.Generator | None) -> Tensor:
    """Independent N(0, 1) numbers with the shape, type and device of `like`.

    Many at once come from the inverse of the distribution function, applied to NumPy's bits. As
    with `torch.randn`, float32 resolves probabilities down to about 2**-24.
    """
    count = like.numel()
    if not like.is_cpu or like.dtype != torch.float32 or count < _MANY:
        return torch.randn(like.shape, generator=generator, device=like.device, dtype=like.dtype)
    seed = torch.randint(2**62, (2,), generator=generator).tolist()
    bits = np.random.SFC64(seed).random_raw((count + 1) // 2).view(np.int32)[:count]
    uniform = torch.from_numpy(bits).float().mul_((1 - 2**-24) / 2**31)  # strictly inside (-1, 1)
    return uniform.erfinv_().mul_(math.sqrt(2)).view(like.shape)


class TrainingNoise:
    """Noise for training only, never for a certificate: on a CPU, draws overlap.

    Each is a window, at a random place, on one pool of numbers. `most` is the size of the largest.
    """

    def __init__(
        self,
        generator: torch.Generator,
        device: torch.device,
        most: int,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self._generator, self._device, self._dtype = generator, device, dtype
        cpu = device.type == "cpu"
        self._pool = torch.randn(_POOL + most, generator=generator).to(dtype) if cpu else None

    def __call__(self, shape: torch.Size) -> Tensor:
        if self._pool is None:
            return torch.randn(
                shape, generator=self._generator, device=self._device, dtype=self._dtype
            )
        start = int(torch.randint(_POOL, (), generator=self._generator))
        return self._pool[start : start + shape.numel()].view(shape)
