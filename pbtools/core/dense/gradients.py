"""The gradient of a PAC-Bayes objective of a dense network, with the layers' part written by hand.

Autograd gives the same numbers, but passes over all the weights three times as often, which on a
CPU costs as much as the matrix products. A test holds the two together.
"""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from pbtools.core.dense.mlp import split_layers
from pbtools.core.dense.sampling import Moments, affine

_LOG2_E = math.log2(math.e)

# The value to minimise, from the scores' law, their noise, the labels, the KL and ln(lambda).
Objective = Callable[[Moments, Tensor, Tensor, Tensor, Tensor], Tensor]


class DenseGradient:
    """For Q = N(mean, lambda exp(log_ratio)) and P = N(prior_mean, lambda I).

    `parameters` are mean, log_ratio and ln(lambda); a call fills in their `.grad`. The layers are
    computed in `dtype`; the KL and the objective in the parameters' own type. Nothing reads a
    tensor's value on the host.
    """

    def __init__(
        self,
        layers: Sequence[int],
        parameters: Sequence[Tensor],
        objective: Objective,
        dtype: torch.dtype,
    ) -> None:
        self._parameters, self._objective, mean = parameters, objective, parameters[0].detach()
        self._shift, self._variance, self._by_mean, self._by_variance = (
            torch.empty_like(mean) for _ in range(4)
        )
        # The layers' own copies. If `dtype` is the parameters' type, these are the same tensors.
        self._narrow = [
            v.to(dtype) for v in (mean, self._variance, self._by_mean, self._by_variance)
        ]
        self._layers = list(zip(*(split_layers(layers, v) for v in self._narrow), strict=True))

    @torch.no_grad()
    def __call__(
        self, x: Tensor, y: Tensor, prior_mean: Tensor, noise: Callable[[torch.Size], Tensor]
    ) -> Tensor:
        """`noise(shape)` gives standard normal numbers of type `dtype`, and is left unchanged."""
        mean, log_ratio, log_lambda = (parameter.detach() for parameter in self._parameters)
        # exp2 is vectorised on every processor; exp goes through MKL, which is slow on AMD's.
        variance = torch.add(
            log_lambda * _LOG2_E, log_ratio, alpha=_LOG2_E, out=self._variance
        ).exp2_()
        shift, precision = torch.sub(mean, prior_mean, out=self._shift), torch.exp(-log_lambda)
        distance = shift.dot(shift) * precision
        spread = variance.sum() * precision - len(mean) - log_ratio.sum()
        self._narrow[0].copy_(mean)
        self._narrow[1].copy_(variance)

        kept, x = [], x.to(self._narrow[0].dtype)
        for means, variances, _, _ in self._layers:
            squares = x * x
            output, std = affine(x, *means), affine(squares, *variances).sqrt_()
            kept.append((x, squares, std, normal := noise(std.shape)))
            if len(kept) < len(self._layers):
                x = output.addcmul_(std, normal).relu_()

        kl = (distance + spread).clamp(min=0) / 2
        leaves = [
            v.to(mean.dtype, copy=True).requires_grad_() for v in (output, std, kl, log_lambda)
        ]
        with torch.enable_grad():
            value = self._objective(Moments(*leaves[:2]), normal.to(mean.dtype), y, *leaves[2:])
        by_score, by_std, by_kl, by_lambda = torch.autograd.grad(value, leaves)
        self._backward(kept, by_score.to(x.dtype), by_std.to(x.dtype))

        by_mean = self._by_mean.copy_(self._narrow[2]).addcmul_(shift, by_kl * precision)
        by_variance = self._by_variance.copy_(self._narrow[3])
        by_lambda = by_lambda + by_variance.dot(variance) - by_kl * distance / 2
        by_ratio = by_variance.add_(by_kl * precision / 2).mul_(variance).sub_(by_kl / 2)
        for parameter, slope in zip(self._parameters, (by_mean, by_ratio, by_lambda), strict=True):
            parameter.grad = slope
        return value.detach()

    def _backward(
        self, kept: Sequence[Sequence[Tensor]], by_output: Tensor, by_std: Tensor
    ) -> None:
        """From the slopes in the law of the scores, to those in the means and the variances.

        It overwrites what the forward pass kept: new memory costs more than the arithmetic.
        """
        for depth in reversed(range(len(kept))):
            means, variances, by_means, by_variances = self._layers[depth]
            x, squares, std, _ = kept[depth]
            by_square = by_std.div_(std)  # twice the slope in std²
            torch.mm(by_output.T, x, out=by_means[0])
            torch.sum(by_output, 0, out=by_means[1])
            by_variances[0].addmm_(by_square.T, squares, beta=0, alpha=0.5)
            torch.sum(by_square, 0, out=by_variances[1]).mul_(0.5)
            if depth:
                by_input = torch.mm(by_square, variances[0], out=squares).mul_(x)
                by_output = by_input.addmm_(by_output, means[0]).mul_(x.sign_())
                by_std = torch.mul(kept[depth - 1][3], by_output, out=x)
