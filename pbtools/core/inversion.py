"""The kl inverse for torch, differentiated implicitly."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pbtools import _arguments as arg
from pbtools.bounds import _newton


def kl_inverse(q: Tensor | float, budget: Tensor | float, *, validate: bool = True) -> Tensor:
    """`pbtools.kl_inverse` on tensors, rounded up in their own dtype, with finite gradients.

    Differentiating kl(q, p) = budget gives dp/dbudget = p(1-p)/(p-q), and dp/dq is that times
    ln(p(1-q) / (q(1-p))). Where the true slope is infinite (q = 0 or budget = 0), the slope at a
    point very close by is returned.

    Args:
        q, budget: A risk in [0, 1], and a budget in nats. They broadcast.
        validate: Whether to check them. That makes the host wait for a GPU, so a training step
            may pass False.

    Returns:
        The largest p with kl(q, p) <= budget.

    >>> kl_inverse(torch.tensor(0.028), 0.094)
    tensor(0.1610)
    """
    if validate:
        arg.probability("q", _on_host(q))
        arg.non_negative("budget", _on_host(budget))
    tensors = [value for value in (q, budget) if isinstance(value, Tensor)]
    dtype = torch.result_type(q, budget) if tensors else torch.float64
    device = tensors[0].device if tensors else None
    q, budget = (
        value.double()
        if isinstance(value, Tensor)
        else torch.full((), value, dtype=torch.float64, device=device)
        for value in (q, budget)
    )
    return _KLInverse.apply(
        *torch.broadcast_tensors(q, budget), dtype if dtype.is_floating_point else torch.float64
    )


def _on_host(value: Tensor | float) -> Any:
    return value.detach().cpu().double().numpy() if isinstance(value, Tensor) else value


class _KLInverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, q: Tensor, budget: Tensor, dtype: torch.dtype) -> Tensor:
        root = _newton.solve(q, budget, torch)
        ctx.save_for_backward(*root)
        p = _newton.rounded_up(root, q, budget, torch)
        narrow = p.to(dtype)
        return torch.where(narrow < p, torch.nextafter(narrow, torch.ones_like(narrow)), narrow)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        q, gap, t = ctx.saved_tensors
        by_budget = grad * (q + gap) * (1 - q) * torch.exp(-t) / gap
        return by_budget * (torch.log1p(gap / q) + t), by_budget, None
