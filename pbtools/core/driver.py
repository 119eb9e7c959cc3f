"""Running a recipe from start to certificate, going on from whatever its folder holds."""

import math
import threading
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pbtools.core import checkpoints, saved
from pbtools.core.checkpoints import Checkpoint
from pbtools.core.descent import Trainer
from pbtools.core.devices import denormals_flushed, describe_hardware
from pbtools.core.recipe import Recipe
from pbtools.core.run import Run

CHECKPOINT_SECONDS = 20.0
_STATUS_SECONDS = 0.5  # reading the figures makes the host wait for a GPU


def run_recipe(
    recipe: Recipe,
    folder: Path | None,
    device: torch.device,
    bar: Any,
    stop: threading.Event | None = None,
) -> Run:
    """Train and certify. With a folder, keep checkpoints there, and at last the saved run.

    The caller locks the folder, and takes the recipe from `checkpoints.recipe_for`. `bar` is a
    progress bar whose total includes this recipe's work. Setting `stop` interrupts the run.
    """
    driver = Driver(recipe, folder, device, bar, stop)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.autocast(device.type, enabled=False),
    ):
        examples = recipe.examples("train")
        assert examples is not None
        trained = recipe.train(driver, *examples)
        driver.announce("certifying")
        per_example = recipe.work()["certify"] / len(examples[0])
        run = Run.certify(recipe, trained, examples, lambda n: driver.advance(n * per_example))
    run.record.update(
        seconds=round(driver.earlier_seconds + time.monotonic() - driver.started, 1),
        device=device.type,
        hardware=list(dict.fromkeys([*driver.hardware, describe_hardware(device)])),
        versions=saved.versions(),
    )
    if folder:
        run.record.update(run.save(folder, recipe.predictor))
        checkpoints.remove_unfinished(folder, recipe)
    return run


class Driver:
    """What a recipe hands its trainers to. It checkpoints them, resumes them, and reports."""

    def __init__(
        self,
        recipe: Recipe,
        folder: Path | None,
        device: torch.device,
        bar: Any,
        stop: threading.Event | None,
    ) -> None:
        self.device, self.started = device, time.monotonic()
        self.earlier_seconds = 0.0
        self.hardware: list[str] = []
        self._stop = stop
        self._recipe, self.folder, self._bar = recipe, folder, bar

    def read(self, stage: str) -> dict[str, Tensor] | None:
        """Return the tensors that `write` stored for `stage`, if this run is a resumed one."""
        return self._read(stage).state

    def write(self, stage: str, tensors: dict[str, Tensor]) -> None:
        """Store `tensors` as the checkpoint of a `stage` that has no trainer."""
        self._write(stage, Checkpoint({k: v.contiguous().clone() for k, v in tensors.items()}))

    def finish(self, stage: str, trainer: Trainer) -> None:
        """Take the trainer's remaining steps. An interrupt saves nothing: it may land mid-step."""
        checkpoint, hardware = self._read(stage), describe_hardware(self.device)
        if checkpoint.state:
            try:
                trainer.load_state(checkpoint.state)
            except (KeyError, RuntimeError, ValueError):
                raise checkpoints.damaged(self.folder, stage) from None
        self.earlier_seconds += checkpoint.seconds
        self.hardware += checkpoint.hardware
        self.announce(trainer.description)
        per_step = self._recipe.work()[stage] / trainer.total_steps
        self._bar.total -= per_step * trainer.steps_done  # work found on disk shortens the bar
        shown = -math.inf
        while trainer.steps_done < trainer.total_steps:
            started = time.monotonic()
            with denormals_flushed():
                while True:
                    objective = trainer.step()
                    if not self._bar.disable and time.monotonic() - shown >= _STATUS_SECONDS:
                        self.announce(trainer.status())
                        shown = time.monotonic()
                    self.advance(per_step)
                    due = time.monotonic() - started >= CHECKPOINT_SECONDS
                    if due or trainer.steps_done in (1, trainer.total_steps):
                        break
            state = trainer.state()
            if not objective.isfinite() or any(part.isnan().any() for part in state.values()):
                raise trainer.diverged()
            seconds = checkpoint.seconds + time.monotonic() - started
            checkpoint = Checkpoint(state, seconds, sorted({*checkpoint.hardware, hardware}))
            self._write(stage, checkpoint)
        if not self._bar.disable and (status := trainer.status()) != trainer.description:
            self.announce(status)
            self._bar.refresh()  # so that a short run, and a log file, show the last figures

    def announce(self, activity: str) -> None:
        column = getattr(self._recipe, "column", None)
        self._bar.set_description_str(f"{column}: {activity}" if column else activity, False)

    def report(self, activity: str) -> None:
        """Announce long work that has no share of the bar."""
        self.announce(activity)
        self.advance(0)

    def advance(self, work: float) -> None:
        if self._stop and self._stop.is_set():
            raise KeyboardInterrupt
        if not self._bar.disable:
            self._bar.update(min(work, self._bar.total - self._bar.n))

    def _read(self, stage: str) -> Checkpoint:
        return checkpoints.read_checkpoint(self.folder, stage) if self.folder else Checkpoint()

    def _write(self, stage: str, checkpoint: Checkpoint) -> None:
        if self.folder:
            checkpoints.write_checkpoint(self.folder, stage, checkpoint, self._recipe)
