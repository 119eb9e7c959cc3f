"""Getting a certified module: by running its recipe, or by loading its saved run."""

import os
import sys
from contextlib import closing, nullcontext
from pathlib import Path

import torch
from torch import nn

from pbtools._files import locked
from pbtools._progress import progress_bar
from pbtools.core import checkpoints, saved
from pbtools.core.devices import choose_device
from pbtools.core.driver import run_recipe
from pbtools.core.modules.certified import CertifiedModel
from pbtools.core.modules.recipe import ModuleRecipe
from pbtools.core.modules.sampling import network_of_record
from pbtools.core.modules.tasks import Loss
from pbtools.core.run import Run
from pbtools.errors import PBToolsError


def certify_module(
    recipe: ModuleRecipe, folder: str | os.PathLike[str] | None, device: str, progress: bool
) -> CertifiedModel:
    """Run the recipe; or, if `folder` holds its run, resume or load that."""
    chosen, path = choose_device(device), None if folder is None else Path(folder)
    with locked(path, "run") if path else nullcontext():
        if path:
            recipe = checkpoints.recipe_for(path, recipe)
            if (path / saved.CERTIFICATE).exists():
                if progress:
                    print(f"{path} holds the finished run; loading it", file=sys.stderr)
                run = read_run(path, recipe.model(), recipe.loss, device)
                recipe.confirm_run(run, path)
                return CertifiedModel(run)
        with closing(progress_bar(sum(recipe.work().values()), progress)) as bar:
            return CertifiedModel(run_recipe(recipe, path, chosen, bar))


@torch.inference_mode(False)
def read_run(run_directory: Path, model: nn.Module, loss: Loss | None, device: str) -> Run:
    """Read a saved run into `model`. The caller must then confirm the model and the loss."""
    record = saved.read_certificate(run_directory)
    if "random_layers" not in record:
        raise PBToolsError(f"{run_directory} is a run of the table; open it with networks.load_run")
    network = network_of_record(model, record, choose_device(device), loss)
    try:
        return Run.load(run_directory, record, network)
    finally:  # damage also explains any error that reading the tensors raised
        exists = (run_directory / saved.POSTERIOR).exists()
        if exists and (fault := saved.checksum_fault(record, run_directory)):
            raise PBToolsError(f"{run_directory} is damaged: {fault}; restore it from a copy")
