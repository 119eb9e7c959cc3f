"""The number type of the matrix products in training. A certificate never uses it."""

import functools
import math
import time

import torch

from pbtools._arguments import one_of


def training_dtype(precision: str, device: torch.device) -> torch.dtype:
    """The precision "auto" is bfloat16 on a CPU that is clearly faster with it, else float32."""
    one_of("precision", precision, ("float32", "bfloat16", "auto"))
    if precision == "auto":
        precision = "bfloat16" if device.type == "cpu" and _bfloat16_is_faster() else "float32"
    return getattr(torch, precision)


@functools.cache
def _bfloat16_is_faster() -> bool:
    """With bfloat16 instructions it is two to ten times faster, and without them it is slower.

    The threshold lies between the two, so that the same machine always gives the same answer.
    """
    best = {torch.float32: math.inf, torch.bfloat16: math.inf}
    for repeat in range(10):
        for dtype in best:
            matrix = torch.ones(512, 512, dtype=dtype)
            started = time.perf_counter()
            matrix @ matrix.T
            best[dtype] = min(best[dtype], time.perf_counter() - started)
        if repeat and best[torch.bfloat16] > 5 * best[torch.float32]:
            break
    return 1.3 * best[torch.bfloat16] < best[torch.float32]
