"""A module whose chosen layers draw new weights for every example of a batch."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor, nn
from torch.nn import functional

from pbtools.core.dense.sampling import Moments
from pbtools.core.gaussians import by_layer
from pbtools.core.modules.copying import private_copy, scores_of
from pbtools.core.modules.torch_compat import get_convolution_function
from pbtools.core.noise import standard_normal
from pbtools.errors import PBToolsError


class _Draw(NamedTuple):
    """The law of a layer's weight and bias, and the standard normal noise for one call."""

    means: list[Tensor]
    variances: list[Tensor]
    noise: list[Tensor]
    examples: int


class RandomModule:
    """A private copy of `model` in which the layers in `names` are random. All else is frozen.

    `centre` holds those layers' own weights, flat and on the CPU. The noise is an argument of each
    call, so that a call can be repeated. `head` names the random layer that gives the scores
    directly, if one does.
    """

    law_arguments = 2

    def __init__(
        self, model: nn.Module, names: Sequence[str], device: torch.device, head: str | None = None
    ) -> None:
        self.model, self.device, self._head = private_copy(model), device, head
        originals = [self.model.get_submodule(name) for name in names]
        self.centre = torch.cat([p.detach().flatten() for o in originals for p in o.parameters()])
        self.layers = {n: _RandomLayer(n, layer) for n, layer in zip(names, originals, strict=True)}
        self.layout = [layer.shapes for layer in self.layers.values()]
        stand_ins = dict(zip(originals, self.layers.values(), strict=True))
        for name, module in list(self.model.named_modules(remove_duplicate=False)):
            if module in stand_ins:
                self.model.set_submodule(name, stand_ins[module])
            elif isinstance(module, nn.RNNBase):  # cuDNN differentiates them in training mode alone
                module.dropout, module.training = 0.0, True
        self.model.requires_grad_(False).to(device)
        self.noise_shapes = [s for layer in self.layers.values() for s in layer.noise_shapes]

    def __call__(self, x: Tensor, mean: Tensor, variance: Tensor, *noise: Tensor) -> Tensor:
        """Scores from a new network for each row of x. Each noise tensor has a row for each."""
        parts, laws = iter(noise), (by_layer(self.layout, mean), by_layer(self.layout, variance))
        for layer, means, variances in zip(self.layers.values(), *laws, strict=True):
            its_noise = [next(parts) for _ in layer.noise_shapes]
            layer.draw = _Draw([*means.values()], [*variances.values()], its_noise, len(x))
        return scores_of(self.model, x)

    def trial(self, probe: Tensor, generator: torch.Generator) -> list[Tensor]:
        """Arguments on which to record the module: a law, and noise for one pass over `probe`."""
        mean = self.centre.to(probe.device).double()
        noise = draw_noise(self.noise_shapes, (len(probe), 1), generator, probe)
        return [mean, torch.full_like(mean, 0.01), *noise]

    def sample(self, x: Tensor, mean: Tensor, std: Tensor, generator: torch.Generator) -> Tensor:
        """Scores for training only: the batch shares each convolution's draw, which is faster."""
        noise = [
            z
            for layer in self.layers.values()
            for z in draw_noise(
                layer.noise_shapes, (1 if layer.convolve else len(x),), generator, x
            )
        ]
        return self(x, mean, std.square(), *noise)

    @property
    def head_moments(self) -> Moments | None:
        """The law of the scores in the last call, given all noise but the head's."""
        return self.layers[self._head].moments if self._head else None


def draw_noise(
    shapes: Sequence[tuple[int, ...]], rows: tuple[int, ...], generator: torch.Generator, on: Tensor
) -> list[Tensor]:
    """Standard normal noise for a `RandomModule`, on the device of the tensor `on`."""
    one = on.new_empty((), dtype=torch.float32)
    return [standard_normal(one.expand(*rows, *shape), generator) for shape in shapes]


class _RandomLayer(nn.Module):
    """Takes the place of a dense layer or a convolution.

    The noise is added in the precision of the law. In float64, neither the square of a float32
    input nor a small variance underflows, so the noise is the one that the KL pays for.
    """

    def __init__(self, name: str, layer: Any) -> None:
        super().__init__()
        self.name, self.training = name, False
        self.shapes = {kind: tuple(p.shape) for kind, p in layer.named_parameters()}
        self.draw: _Draw | None = None
        self.moments: Moments | None = None
        self.convolve = None if isinstance(layer, nn.Linear) else get_convolution_function(layer)
        self.noise_shapes = [*self.shapes.values()] if self.convolve else [(layer.out_features,)]
        layer.register_forward_pre_hook(self._refuse_original)
        for size in ("in_features", "out_features", "in_channels", "out_channels"):
            if hasattr(layer, size):
                setattr(self, size, getattr(layer, size))

    def forward(self, x: Tensor) -> Tensor:
        # Checked on every call, since a model may branch on its input.
        if self.draw is None:
            self._refuse("is called twice on one example, and each call would draw new weights")
        (means, variances, noise, examples), self.draw = self.draw, None
        if x.ndim != len(self.shapes["weight"]) or len(x) != examples:
            self._refuse(
                f"gets an input of shape {tuple(x.shape)} for {examples} examples, "
                f"so its weights are not used exactly once for each"
            )
        if convolve := self.convolve:
            parts = zip(means, variances, noise, strict=True)
            weights = [
                torch.addcmul(mean, variance.sqrt(), z).float() for mean, variance, z in parts
            ]
            if len(noise[0]) == 1:
                return convolve(x, weights[0][0], weights[1][0] if weights[1:] else None)
            return torch.vmap(lambda row, w, b=None: convolve(row, w, b))(x, *weights)
        if not x.is_floating_point():
            raise TypeError(f"layer {self.name!r} needs real numbers; convert the inputs to float")
        x = x.to(means[0].dtype)
        variance = functional.linear(x * x, *variances)
        if len(variances) == 1 and variance.requires_grad:
            variance = variance + 1e-20  # with no bias it can be 0, where the root has no slope
        self.moments = Moments(functional.linear(x, *means), variance.sqrt())
        return torch.addcmul(*self.moments, noise[0]).float()

    @property
    def weight(self) -> NoReturn:
        self._refuse("has its weights read directly by other code, which would share them")

    bias = weight

    def _refuse_original(self, *_: object) -> NoReturn:
        self._refuse("is called through a plain list or dict, not an nn.ModuleList")

    def _refuse(self, fault: str) -> NoReturn:
        raise Refusal(self.name, fault)


class Refusal(PBToolsError):
    """This layer cannot draw new weights for each example.

    If that shows before training, whole weights are drawn instead, and the user never sees this.
    """

    def __init__(self, name: str, fault: str) -> None:
        super().__init__(name, fault)
        self.name, self.fault = name, fault

    def __str__(self) -> str:
        return f'layer {self.name!r} {self.fault}, but only at times; pass sampling="whole"'
