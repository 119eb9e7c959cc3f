"""Running several recipes side by side on this machine, each on its share of the cores."""

import threading
from collections.abc import Callable
from concurrent.futures import as_completed
from pathlib import Path
from typing import Any

import torch

from pbtools.core.devices import full_precision, thread_pool
from pbtools.core.driver import run_recipe
from pbtools.core.recipe import Recipe


def run_all(
    todo: dict[Path, Recipe],
    jobs: int,
    device: torch.device,
    bar: Any,
    finished: Callable[[], None],
) -> None:
    """An error or an interrupt stops all the runs, which keep their last checkpoints.

    The jobs are threads: torch computes outside Python's lock, and nothing outlives a kill.
    """
    if min(jobs, len(todo)) <= 1:
        for folder, recipe in todo.items():
            run_recipe(recipe, folder, device, bar)
            finished()
        return
    stop = threading.Event()
    longest_first = sorted(todo, key=lambda folder: -sum(todo[folder].work().values()))
    # All threads share the precision, so no job may put it back while another certifies.
    with full_precision(), thread_pool(min(jobs, len(todo))) as pool:
        try:
            runs = [pool.submit(_run, todo[f], f, device, bar, stop) for f in longest_first]
            for run in as_completed(runs):
                run.result()
                finished()
        finally:
            stop.set()


def _run(*arguments: Any) -> None:
    run_recipe(*arguments)  # the run is saved, and its tensors need not stay in memory
