"""A lab as it runs: whose functions its experiments use, and what the student has left to do."""

import functools
import importlib
import json
import os
from pathlib import Path
from typing import Any

from pbtools._files import shipped
from pbtools.course import checking, outline, progress
from pbtools.course.checking import Answer
from pbtools.course.editions import read_stamp
from pbtools.course.messages import shorten_tracebacks
from pbtools.course.workspace import on_colab
from pbtools.errors import PBToolsError


class Lesson:
    """Made once in a lab, as `Lesson("04", globals())`.

    The exercise `f` has its check in `labNN.checks.f`, and the course's version in
    `labNN.reference.f`.
    """

    def __init__(self, lab: str, namespace: dict[str, Any]) -> None:
        self._lab, self._namespace = lab, namespace
        self._yours: dict[str, bool] = {}
        shorten_tracebacks(self._cells, namespace)

    def use(self, name: str) -> Answer:
        """The student's function if it passes its check now, else the course's. Prints which."""
        check = getattr(self._module("checks"), name)
        checking.require_independent(check)
        answer = self._namespace.get(name)
        state = progress.run_check(lambda: check(answer)) if answer else progress.NOT_RUN
        self._yours[name] = state == progress.PASSES
        if answer and state == progress.PASSES:
            print(f"Using your {name}.")
            return answer if isinstance(answer, type) else checking.guarded(answer)
        print(f"Using the course's {name}, because yours {state}.")
        reference = getattr(self._module("reference"), name)
        if isinstance(reference, type):
            return reference

        @functools.wraps(reference)
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            checking.require_independent(check)
            return reference(*args, **kwargs)

        return stand_in

    def is_yours(self, name: str) -> bool:
        """Whether the last `use(name)` gave the student's function."""
        return self._yours.get(name, False)

    def progress(self) -> None:
        """Check each answer as it is saved, and list what is left to do."""
        saved = self._saved_cells()
        if saved:
            states = progress.get_saved_states(self._list_tasks(), saved, self._namespace)
        else:
            states = progress.get_kernel_states(outline.tasks(self._cells()), self._namespace)
        left = {False: 0, True: 0}
        for task, state in states:
            done = state in (progress.PASSES, progress.WRITTEN)
            left[task.optional] += not done and state != progress.UNSEEN
            title = task.title.removesuffix(outline.OPTIONAL).strip()
            is_wrong = state.startswith((progress.FAILS, progress.SYNTAX_ERROR))
            mark = "✓" if done else "✗" if is_wrong else "○"
            print(f"{mark} {title}{f' {outline.OPTIONAL}' * task.optional}: {state}")
        print(f"\nLeft to do: {left[False]} on the core path, and {left[True]} optional.")
        if saved:
            print("Written answers are read from the saved file, so save before you run this cell.")
        else:
            print(
                "That leaves out the written answers, because this cell cannot read the notebook."
            )
        if on_colab():
            print("To hand in from Colab, choose File > Download > Download .ipynb.")

    def _module(self, name: str) -> Any:
        return importlib.import_module(f"pbtools.course.lab{self._lab}.{name}")

    def _list_tasks(self) -> list[outline.Task]:
        """The exercises of the saved notebook's edition, even those whose cells were deleted."""
        notebook = self._read_saved_notebook()
        saved = {task.name: task for task in outline.tasks(notebook["cells"])}
        edition = read_stamp(notebook["metadata"]["pbtools"].get("edition", {}))
        names = saved.keys() | (edition.exercises if edition else set())
        released = {}
        for task in outline.tasks(self._read_blank_cells()):
            if task.name in names:
                optional = task.name in edition.optional if edition else task.optional
                released[task.name] = task._replace(optional=optional)
        return [*released.values(), *(saved[name] for name in saved if name not in released)]

    def _cells(self) -> list[outline.Cell]:
        """The student's notebook as it was last saved, else the blank copy."""
        if cells := self._saved_cells() or self._read_blank_cells():
            return cells
        raise PBToolsError(f"lab {self._lab} is not installed; run `pbtools doctor`")

    def _read_blank_cells(self) -> list[outline.Cell]:
        paths = shipped("notebooks").glob(f"{self._lab}_*.ipynb")
        return next(map(self._read_notebook, paths), {}).get("cells", [])

    def _saved_cells(self) -> list[outline.Cell]:
        return self._read_saved_notebook().get("cells", [])

    def _read_saved_notebook(self) -> dict[str, Any]:
        """Jupyter names the open file. If it has been renamed since, take this lab's newest."""
        if on_colab():  # the open notebook is in Google Drive; a file here would be another copy
            return {}
        opened = Path(os.environ.get("JPY_SESSION_NAME", ""))
        nearby = [path for path in Path().glob("*.ipynb") if path.is_file()]
        nearby.sort(key=lambda path: path.stat().st_mtime, reverse=True)
        return next(filter(None, map(self._read_notebook, [opened, *nearby])), {})

    def _read_notebook(self, path: Path) -> dict[str, Any]:
        """The notebook's JSON; empty unless the file is a notebook of this lab."""
        try:
            notebook = json.loads(path.read_bytes())
            return notebook if notebook["metadata"]["pbtools"]["lab"] == self._lab else {}
        except (OSError, ValueError, LookupError, TypeError):
            return {}
