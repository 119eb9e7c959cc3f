"""`load`: reopening a saved run with a new instance of its module."""

import os
from pathlib import Path
from typing import Any

from torch import nn

from pbtools.core import saved
from pbtools.core.modules.certified import CertifiedModel
from pbtools.core.modules.reopening import confirm_without_examples
from pbtools.core.modules.running import read_run
from pbtools.core.modules.tasks import Loss
from pbtools.errors import PBToolsError
from pbtools.experiments.recipes.own_model import OwnModel


def load(
    folder: str | os.PathLike[str],
    model: nn.Module,
    *,
    loss: Loss | None = None,
    data: Any = None,
    y: Any = None,
    device: str = "auto",
) -> Any:
    """Reopen a saved run. This trusts the certificate; `pbtools.experiments.verify` does not.

    Args:
        folder: A run of `learn`, of a design or of a record.
        model: A new instance of the run's module. One that computes something else is refused.
            Its weights are ignored, unless the run was saved with `save_trunk=False`.
        loss: The run's own `Loss`, if it had one and you want to call `error` or pass `data`.
        data, y: The examples that `learn` was given. Where the traced graph cannot show that the
            model is the same, it is then compared on all of them.
        device: "auto", "cpu" or "cuda".

    Returns:
        The `CertifiedModel` or the `CertifiedNetwork` that was saved.

    >>> from pbtools.experiments import RECORDS, shipped_results
    >>> load(shipped_results("records") / "mnist", RECORDS["mnist"].design.model()).bound < 0.1
    True
    """
    run_directory = Path(folder)
    run = read_run(run_directory, model, loss, device)
    if run.record["recipe"] != OwnModel.recipe:  # the library's own module, known by its probes
        if data is not None:
            raise PBToolsError(f"{folder} names its own examples; leave data and y out")
    elif data is None:
        confirm_without_examples(run, run_directory)
    else:
        recipe = OwnModel.of_run(run_directory, run.record, model, (data, y), loss)
        recipe.confirm_run(run, run_directory)
    certified = CertifiedModel(run)
    is_one_network = saved.read_certificate(folder).get("predictor") == saved.ONE_NETWORK
    return certified.deterministic() if is_one_network else certified
