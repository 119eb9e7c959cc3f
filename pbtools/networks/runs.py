"""Opening a saved run of the table."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from pbtools.core.dense.network import DenseNetwork, Posterior
from pbtools.core.run import Run
from pbtools.core.saved import read_certificate
from pbtools.errors import PBToolsError


@dataclass(frozen=True)
class SavedRun:
    """The `record`, which is the content of certificate.json, and the `posterior` it speaks of."""

    record: dict[str, Any]
    posterior: Posterior


def load_run(folder: str | os.PathLike[str]) -> SavedRun:
    """Read a run of the table onto the CPU. This trusts it; `pbtools.experiments.verify` does not.

    Args:
        folder: The folder of one finished column.

    Returns:
        Its record and its posterior.

    >>> from pbtools.experiments import shipped_results
    >>> load_run(shipped_results() / "T-600").posterior.layers
    (784, 600, 1)
    """
    record = read_certificate(folder)
    if "random_layers" in record:
        raise PBToolsError(f"{folder} holds a torch module; open it with pbtools.models.load")
    network = DenseNetwork(record["layers"], torch.device("cpu"))
    parts = Run.load(Path(folder), record, network).posterior.parts()
    return SavedRun(record, Posterior(network.layers, **parts))
