"""`learn`: reading a user's arguments into the recipe for their own model."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from torch import Tensor, nn

from pbtools import _arguments as arg
from pbtools.core.modules.certified import CertifiedModel
from pbtools.core.modules.copying import require_module
from pbtools.core.modules.data import held_out
from pbtools.core.modules.labels import read_classes
from pbtools.core.modules.options import OWN_LOSS, Options
from pbtools.core.modules.reading import read_examples
from pbtools.core.modules.row_identity import read_trained_on
from pbtools.core.modules.running import certify_module
from pbtools.core.modules.tasks import Loss
from pbtools.experiments.recipes.own_model import OwnModel


def learn(
    model: nn.Module,
    data: Any,
    y: Any = None,
    *,
    trained_on: str | Sequence[int] | Tensor,
    prior_fraction: float = Options.prior_fraction,
    choices: int = Options.choices,
    draws: int = Options.draws,
    standardise: bool = Options.standardise,
    classes: Sequence[Any] | None = None,
    per_class: bool = Options.per_class,
    natural_repeats: bool = False,
    frozen: Iterable[str] = (),
    random: Iterable[str] = (),
    subspace: int | None = Options.subspace,
    sampling: str = Options.sampling,
    convolutions: str = Options.convolutions,
    prior_std: float | None = Options.prior_std,
    objective: str = Options.objective,
    loss: str | Loss = Options.loss,
    epochs: int | None = None,
    batch_size: int = Options.batch_size,
    learning_rate: float = Options.learning_rate,
    prior_epochs: int | None = None,
    prior_learning_rate: float = Options.prior_learning_rate,
    augment: Callable[[Tensor], Tensor] | None = None,
    delta: float = Options.delta,
    delta_mc: float = Options.delta_mc,
    passes: int | None = None,
    seed: int = Options.seed,
    folder: str | os.PathLike[str] | None = None,
    save_trunk: bool = Options.save_trunk,
    device: str = "auto",
    progress: bool = True,
) -> CertifiedModel:
    """Train a stochastic copy of a model by its bound; certify it, and one network drawn from it.

    Args:
        model: Gives a score for each class, or one whose sign is the class, as a tensor or as
            `.logits`. It is left unchanged. In evaluation mode it must be a deterministic function
            of each example alone.
        data, y: Inputs (an array, a DataFrame or a dict of arrays) and labels; or a Dataset or a
            DataLoader of both. They must be i.i.d., and scaled by no statistic of their own.
        trained_on: What the model's present weights have seen, since they centre the prior:
            "nothing", "other data", or some of these examples, as positions or as a mask. Those
            are then not certified.
        prior_fraction: The share of the other examples that is set aside to train the prior.
        choices: The length of a list of calls, fixed before you saw any result, of which you will
            keep the best. If one result leads you to the next call, count every call that you
            might have reached, and not only those that you made.
        draws: The deterministic network is the best of this many, which adds ln(draws) nats.
        standardise: Whether to scale the inputs by the means and deviations of the prior's share.
        classes: The label of each output. By default they are 0, 1, 2, ...; or yours, sorted or
            in the order of an ordered Categorical. A `Loss` receives indices into this list.
        per_class: Whether to certify each class too. Training then weighs all classes alike.
        natural_repeats: Declares that examples which repeat are independent draws all the same.
            Otherwise more repeats than chance explains are refused.
        frozen, random: Names of layers or parameters to keep at the prior; and of the only ones
            to make random, or "all".
        subspace: If given, the random weights move along only this many fixed random directions.
        sampling: "auto" draws each layer for each example where that is exact, and whole weights
            otherwise. "whole" always draws whole weights.
        convolutions: "sampled", "frozen", or "auto" to freeze them if the prior is trained.
        prior_std: A fixed standard deviation for the prior, in place of one for each layer.
        objective: The bound that training minimises: "direct", "classic", "quadratic" or "lambda".
        loss: "error" or "cross-entropy" to train on that, and certify the error rate; or a `Loss`
            of your own, to train on it and certify its mean.
        epochs, batch_size, learning_rate: For training the posterior. The default is 10 epochs, or
            as many as make 300 steps.
        prior_epochs, prior_learning_rate, augment: For training the prior: by default 10 epochs,
            or 1,500 steps. `augment` maps a batch of inputs to another.
        delta, delta_mc: The probabilities that the sample, and the Monte Carlo estimate, mislead.
        passes: The number of draws for each example in that estimate. The default is 10, or up
            to 100 on a small sample.
        seed: Fixes the split, the training and the certificate's noise.
        folder: If given, the run is saved there, and the same call resumes it after a kill.
        save_trunk: If false, a saved run holds only a checksum of each large frozen tensor that is
            still as you supplied it. `load` then needs a model with those same weights.
        device: "auto", "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        The predictor, whose true error rate is at most `bound` with probability `confidence`.
        Its `deterministic()` gives one ordinary network, with a certificate of its own.

    >>> import torch
    >>> x = torch.randn(3000, 4)
    >>> learn(nn.Linear(4, 1), x, x[:, 0] > 0, trained_on="nothing", progress=False).bound < 0.3
    True
    """
    given, own_loss = dict(locals()), loss if isinstance(loss, Loss) else None
    require_module(model)
    arg.one_of("natural_repeats", natural_repeats, (False, True))
    given["loss"] = OWN_LOSS if own_loss else loss
    unset = [name for name in ("epochs", "prior_epochs", "passes") if given[name] is None]
    options = Options(**{k: given[k] for k in Options.__dataclass_fields__ if k not in unset})
    sample = read_examples(
        data, y, names=read_classes(classes), real_targets=None if own_loss else False
    )
    declaration = read_trained_on(trained_on, data, y, len(sample.x))
    certified = int(
        held_out(len(sample.x), options.prior_fraction, options.seed, declaration[1]).sum()
    )
    options = options.with_defaults(unset, certified, len(sample.x) - certified)
    recipe = OwnModel(
        model, sample, options, declaration, own_loss, _names(frozen), _names(random), augment
    )
    recipe.natural_repeats = bool(natural_repeats)
    recipe.classes_declared = classes is not None
    return certify_module(recipe, folder, device, progress)


def _names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)
