"""Sending runs to a Dask cluster. Files travel in messages, so no disk is shared."""

import getpass
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import torch

import pbtools
from pbtools._files import write_atomically
from pbtools._progress import progress_bar
from pbtools.core import checkpoints, saved
from pbtools.core.devices import choose_device
from pbtools.core.driver import run_recipe
from pbtools.core.recipe import Recipe
from pbtools.errors import PBToolsError

_CONNECT_SECONDS = 10
_Files = dict[str, bytes]


def run_all(
    address: str,
    todo: dict[Path, Recipe],
    device: str,
    bar: Any,
    finished: Callable[[], None],
) -> None:
    """Store each run as it comes back. One that fails does not stop the others."""
    try:
        import distributed
    except ModuleNotFoundError:
        raise PBToolsError(
            '--scheduler needs Dask; in the course\'s folder run: pip install ".[cluster]"'
        ) from None
    if not address.strip():  # Dask would start a cluster of its own
        raise PBToolsError("no Dask scheduler is named; the address is empty")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise PBToolsError(f"no Dask scheduler answers at {address!r} ({error!s:.100})") from None
    failures = []
    with client, warnings.catch_warnings():
        # A checkpoint rides in its task, where the death of a worker cannot lose it.
        warnings.filterwarnings("ignore", "Sending large graph")
        bar.set_description_str(f"{len(todo)} runs are waiting for workers at {address}")
        folders: dict[Any, Path] = {}
        for folder, recipe in todo.items():
            begun = _read(folder, checkpoints.unfinished(recipe))
            task = (recipe, begun, device, pbtools.__version__)
            longest_first = round(sum(recipe.work().values()) / 1e9)
            folders[client.submit(run_one, *task, pure=False, priority=longest_first)] = folder
        for future in distributed.as_completed(list(folders), loop=client.loop):
            folder = folders.pop(future)
            try:
                files = future.result()
            except Exception as error:  # whatever the worker raised, or that it kept dying
                failures.append(f"{folder} ({type(error).__name__}: {error!s:.200})")
                continue
            finally:
                future.release()
            for name in (saved.POSTERIOR, saved.CERTIFICATE):  # the second means "finished"
                write_atomically(folder / name, files[name])
            checkpoints.remove_unfinished(folder, todo[folder])
            bar.set_description_str(f"{len(folders)} runs are left on the cluster")
            bar.update(sum(todo[folder].work().values()))
            finished()
    if failures:
        raise PBToolsError(
            f"{len(failures)} of {len(todo)} runs failed on the cluster, first {failures[0]}; "
            f"the others are saved, so repeat the command to try these again"
        )


def run_one(recipe: Recipe, begun: _Files, device: str, version: str) -> _Files:
    """What a worker does: from the files of an unfinished run to those of the finished one."""
    if version != pbtools.__version__:
        raise PBToolsError(f"a worker has pbtools {pbtools.__version__}, and you have {version}")
    with tempfile.TemporaryDirectory() as scratch, own_device(device) as chosen:
        folder = Path(scratch)
        for name, content in begun.items():
            (folder / name).write_bytes(content)
        run_recipe(recipe, folder, chosen, progress_bar(0, show=False))
        return _read(folder, (saved.POSTERIOR, saved.CERTIFICATE))


@contextmanager
def own_device(name: str) -> Iterator[torch.device]:
    """The CPU, or a visible GPU that no other run on this host holds; this waits for one.

    The claim is a file lock, which the system frees if the worker is killed.
    """
    if choose_device(name).type == "cpu":
        yield torch.device("cpu")
        return
    while True:
        for index in range(torch.cuda.device_count()):
            gpu = torch.cuda.get_device_properties(index).uuid  # indices differ between jobs
            lock = filelock.FileLock(
                Path(tempfile.gettempdir(), f"pbtools-{getpass.getuser()}-{gpu}.lock")
            )
            try:
                held = lock.acquire(blocking=False)
            except filelock.Timeout:
                continue
            with held, torch.cuda.device(index):
                yield torch.device("cuda", index)
            return
        time.sleep(0.5)


def _read(folder: Path, names: Sequence[str]) -> _Files:
    return {name: (folder / name).read_bytes() for name in names if (folder / name).exists()}
