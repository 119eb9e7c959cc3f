"""The prior around a module's weights: a standard deviation for each layer, from its own scale."""

from dataclasses import replace

import torch
from torch import Tensor

from pbtools.bounds import PriorGrid
from pbtools.core.gaussians import Layout, by_layer, layer_sizes
from pbtools.core.priors import Prior

GRID = PriorGrid(b=10.0, c=100.0)  # a prior variance that is tuned is a point of it

NARROW, WIDE = 0.05, 2.0  # in units of a layer's scale: around trained weights, and around new ones
WIDE_IF_WHOLE = 0.5  # with one draw a step, more noise stops attention and LSTMs from learning
_MOST_TUNED = 4  # each tuned variance costs about ten nats


def layer_scales(layout: Layout, centre: Tensor) -> tuple[list[float], Tensor]:
    """The root mean square of each layer's main weight; and the same, repeated for each weight."""
    mains = [max(layer.values(), key=Tensor.dim) for layer in by_layer(layout, centre)]
    scales = [
        float(w.square().mean().sqrt()) or (w[0].numel() if w.ndim > 1 else w.numel()) ** -0.5
        for w in mains
    ]
    sizes = torch.tensor(layer_sizes(layout))
    return scales, torch.tensor(scales, dtype=torch.float64).repeat_interleave(sizes)


def relative_prior(layout: Layout, centre: Tensor, factor: float, share: bool) -> Prior:
    """Each layer's standard deviation is `factor` times its scale.

    With `share`, the many layers of a deep model have one factor to tune, and the last its own.
    """
    (scales, by_weight), sizes = layer_scales(layout, centre), layer_sizes(layout)
    prior = Prior(centre, sizes, [scale * factor for scale in scales])
    if not share or len(layout) <= _MOST_TUNED:
        return prior
    by_weight[-sizes[-1] :] = 1
    groups = [sum(sizes[:-1]), sizes[-1]]
    return replace(prior, sizes=groups, stds=[factor, prior.stds[-1]], log_scale=by_weight.log())
