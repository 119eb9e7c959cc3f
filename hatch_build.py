"""Hatch's build hook: adds the labs that pyproject.toml names, and fails unless they are blank.

It runs in an isolated build environment, so it cannot import pbtools or nbformat.
"""

import hashlib
import json
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NotebookError(ValueError):
    """A file in notebooks/ is not a student copy as `pbtools release` wrote it."""


def compute_digest(source: str | list[str]) -> str:
    """The digest of a cell in the edition stamp of `pbtools.course.editions`."""
    return hashlib.sha256("".join("".join(source).split()).encode()).hexdigest()[:8]


def validate_student_copy(notebook: dict[str, Any]) -> None:
    """Raise `NotebookError` unless the cells are those that `pbtools release` stamped."""
    stamp = notebook["metadata"].get("pbtools", {}).get("edition")
    if not stamp:
        raise NotebookError("it has no edition stamp, so it may be a solution")
    cells = notebook["cells"]
    if [compute_digest(cell["source"]) for cell in cells] != stamp["cells"].split():
        raise NotebookError("it has been answered or edited")
    if any(cell.get("outputs") or cell.get("execution_count") for cell in cells):
        raise NotebookError("it has been run")
    if "widgets" in notebook["metadata"]:
        raise NotebookError("it has saved widget state")


class LabsHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # it points to the checkout, and copies no file
            return
        for name in self.config["labs"]:
            for path in self.list_lab_files(name):
                relative_path = path.relative_to(self.root).as_posix()
                build_data["force_include"][str(path)] = relative_path

    def list_lab_files(self, name: str) -> list[Path]:
        """The validated student copy `name`, and the modules of its package, if it has one."""
        path = Path(self.root, "notebooks", f"{name}.ipynb")
        try:
            notebook = json.loads(path.read_text("utf-8-sig"))
            validate_student_copy(notebook)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise SystemExit(
                f"pbtools: notebooks/{path.name} cannot be handed out: {error}. "
                f"Move any work of yours out of notebooks/, and run `pbtools release`."
            ) from None
        lab_number = notebook["metadata"]["pbtools"].get("lab", name)
        package = Path(self.root, "pbtools/course", f"lab{lab_number}")
        modules = (p for p in package.rglob("*.py") if p.parent.name != ".ipynb_checkpoints")
        return [path, *sorted(modules)]
