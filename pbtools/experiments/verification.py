"""Finding the recipe of a saved run, and verifying the run against it."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import nn

from pbtools.core import saved
from pbtools.core.devices import choose_device
from pbtools.core.modules.tasks import Loss
from pbtools.core.recipe import Recipe
from pbtools.core.verify import Verification, verify_run
from pbtools.errors import PBToolsError
from pbtools.experiments.recipes.own_model import OwnModel


@torch.inference_mode(False)
def verify(
    run: str | os.PathLike[str],
    *,
    model: nn.Module | None = None,
    data: Any = None,
    y: Any = None,
    loss: Loss | None = None,
    device: str = "auto",
    seed: int | None = None,
) -> Verification:
    """Recompute a saved certificate from its tensors and the data, with fresh Monte Carlo noise.

    An honest run fails with probability below 1e-6 for each estimate that it holds.
    docs/runs.md says what is taken on trust.

    Args:
        run: The folder of one finished run.
        model, data, y: For a run of `pbtools.models.learn`, a new instance of its module and the
            same examples in the same order. Other runs take none of them.
        loss: The `Loss` of such a run, if it had one.
        device: "auto", "cpu" or "cuda".
        seed: Fixes the noise. Leave it out, so that the noise cannot be foreseen.

    Returns:
        The findings, the verdict `ok`, and the bound that the fresh noise gives.

    >>> from pbtools.experiments import shipped_results
    >>> verify(shipped_results() / "T-600").ok
    True
    """
    folder, chosen, record = Path(run), choose_device(device), saved.read_certificate(run)
    kind = Recipe.named(record["recipe"])
    if kind is not OwnModel and any(given is not None for given in (model, data, y)):
        raise PBToolsError(f"{run} names its own model and data; leave model, data and y out")
    try:
        if model is None or data is None:
            recipe = kind.from_record(record)
        else:
            recipe = OwnModel.of_run(folder, record, model, (data, y), loss)
    except PBToolsError as error:
        raise PBToolsError(f"{run} cannot be verified: {error}") from None
    except (KeyError, TypeError, ValueError) as error:
        raise PBToolsError(f"{run} has missing or invalid settings: {error}") from None
    return verify_run(folder, record, recipe, chosen, seed)
