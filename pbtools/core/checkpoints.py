"""The files of a run in progress: its settings, and a checkpoint for each training stage."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from pbtools._files import write_atomically
from pbtools.core import saved
from pbtools.core.recipe import Recipe
from pbtools.errors import PBToolsError

SETTINGS = "settings.json"


class Checkpoint(NamedTuple):
    """A trainer's state, with the time spent so far on its stage and the hardware it ran on."""

    state: dict[str, Tensor] | None = None
    seconds: float = 0.0
    hardware: Sequence[str] = ()


def recipe_for[AnyRecipe: Recipe](folder: Path, wanted: AnyRecipe) -> AnyRecipe:
    """The recipe to run in `folder`: the one that began there, if that is the run wanted."""
    record = recorded(folder, wanted)
    if record is None:
        return wanted
    refuse_other_settings(folder, wanted.request(record), wanted.request(wanted.describe()))
    for stage in wanted.work():  # a damaged file should stop the run now, not hours from now
        read_checkpoint(folder, stage)
    try:
        return wanted.resumed(record)
    except (KeyError, TypeError, ValueError) as error:
        raise PBToolsError(f"{folder} has invalid settings: {error}") from None


def refuse_other_settings(folder: Path, found: dict[str, Any], wanted: dict[str, Any]) -> None:
    for name, value in wanted.items():
        if found.get(name) != value:
            raise PBToolsError(
                f"{folder} holds another run, made with other settings ({name} = "
                f"{found.get(name)}, now {value}); repeat those settings, or choose another folder"
            )


def recorded(folder: Path, recipe: Recipe) -> dict[str, Any] | None:
    """What the run in `folder` says of itself, finished or not; None if none has begun there."""
    for name in (saved.CERTIFICATE, SETTINGS):
        if (path := folder / name).exists():
            record = saved.read_json(path)
            saved.require_fields(record, {"settings": dict}, path)
            return record
    if any((folder / name).exists() for name in (saved.POSTERIOR, *unfinished(recipe))):
        raise PBToolsError(
            f"{folder} holds tensors but no {SETTINGS}, so their settings are unknown; "
            f"move that folder away, or choose another"
        )
    return None


def write_checkpoint(folder: Path, stage: str, checkpoint: Checkpoint, recipe: Recipe) -> None:
    """A folder is claimed at its first checkpoint, so a run that is refused leaves no trace."""
    if not (folder / SETTINGS).exists():
        saved.write_json(folder / SETTINGS, {"format": saved.FORMAT, **recipe.describe()})
    state, seconds, hardware = checkpoint.state or {}, *checkpoint[1:]
    about = {"format": saved.FORMAT, "seconds": seconds, "hardware": hardware}
    about["sha256"] = saved.tensors_digest(state)
    about["header_sha256"] = _header_digest(about, state)
    content = safetensors.torch.save(state, {"about": json.dumps(about)})
    write_atomically(folder / f"{stage}.safetensors", content)


def read_checkpoint(folder: Path, stage: str) -> Checkpoint:
    """The checkpoint of a stage, or an empty one if there is no such file."""
    if not (path := folder / f"{stage}.safetensors").exists():
        return Checkpoint()
    try:
        with safetensors.safe_open(path, "pt") as file:
            about = json.loads(file.metadata()["about"])
            # Copies, so that the file is not held open when the next checkpoint replaces it.
            state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if "header_sha256" in about:
            intact = about.pop("header_sha256") == _header_digest(about, state)
        else:  # older checkpoints have no checksum of the header, and all look like this
            types = {tensor.dtype for tensor in state.values()}
            intact = (len(about), about["format"], types) == (4, 1, {torch.float32, torch.int64})
        intact &= about["sha256"] == saved.tensors_digest(state)
        checkpoint = Checkpoint(state, float(about["seconds"]), list(about["hardware"]))
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        intact = False
    if not intact:
        raise damaged(folder, stage)
    saved.check_format(about["format"], path)
    return checkpoint


def damaged(folder: Path | None, stage: str) -> PBToolsError:
    return PBToolsError(
        f"checkpoint {Path(folder or '', stage)}.safetensors is truncated or damaged; "
        f"delete that one file to redo its stage (all other work is kept)"
    )


def unfinished(recipe: Recipe) -> list[str]:
    return [*(f"{stage}.safetensors" for stage in recipe.work() if stage != "certify"), SETTINGS]


def remove_unfinished(folder: Path, recipe: Recipe) -> None:
    for name in unfinished(recipe):
        for leftover in (folder / name, *folder.glob(f"{name}.*.tmp")):
            leftover.unlink(missing_ok=True)


def _header_digest(about: dict[str, Any], state: dict[str, Tensor]) -> str:
    kinds = {name: [str(tensor.dtype), *tensor.shape] for name, tensor in state.items()}
    return hashlib.sha256(json.dumps([about, kinds], sort_keys=True).encode()).hexdigest()
