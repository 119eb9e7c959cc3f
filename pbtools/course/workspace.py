"""The student's own folder of labs, apart from the course's files so that updates never collide."""

import importlib.util
import os
import signal
import subprocess
import sys
from importlib import metadata
from pathlib import Path
from urllib.parse import quote

from pbtools._files import shipped, write_atomically
from pbtools._installing import get_torch_advice, install_advice, restore_advice
from pbtools.errors import PBToolsError

DEFAULT_NAME = "my-labs"

_STUDENT_OPTIONS = (
    f"--LabApp.app_settings_dir={Path(__file__).with_name('jupyterlab')}",
    "--Application.log_level=ERROR",
    "--MappingKernelManager.transport_encryption=auto",  # or every kernel prints a warning
    *(
        f"--ServerApp.jpserver_extensions=nbgrader.server_extensions.{name}=False"
        for name in ("assignment_list", "course_list", "formgrader", "validate_assignment")
    ),
)


class MissingTorchError(PBToolsError):
    """A lab needs torch, and the installation was made without it."""

    def __init__(self) -> None:
        super().__init__(
            f"This needs torch, which is not installed. Save your work and stop JupyterLab; "
            f"then {get_torch_advice()}."
        )

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of the traceback."""
        return [f"✗ {self}"]


def on_colab() -> bool:
    """True in Colab's kernel, and in the commands that it starts."""
    return "COLAB_RELEASE_TAG" in os.environ


def require_torch() -> None:
    """Raise a one-line error with the install command, unless torch is installed."""
    if importlib.util.find_spec("torch") is None:
        raise MissingTorchError


def default_folder() -> Path:
    """./my-labs, or the working directory for a student who is already inside it."""
    return Path.cwd() if Path.cwd().name == DEFAULT_NAME else Path(DEFAULT_NAME)


def copy_labs(folder: Path) -> list[Path]:
    """Copy the labs that `folder` lacks, and return them. Nothing is ever overwritten."""
    labs = sorted(shipped("notebooks").glob("*.ipynb"))
    if not labs:
        raise PBToolsError(
            f"no labs were found in {shipped('notebooks')}; {restore_advice('notebooks')}"
        )
    if folder.exists() and not folder.is_dir():
        raise PBToolsError(f"{folder} is a file; name a folder for your labs")
    copied = []
    for lab in labs:
        if not os.path.lexists(target := folder / lab.name):
            write_atomically(target, lab.read_bytes())
            copied.append(target)
    return copied


def find_notebook(path: Path) -> Path:
    """`my-labs/00_start.ipynb` and `00_start.ipynb` both work, inside that folder or beside it."""
    nearby = (path, Path.cwd().parent / path, DEFAULT_NAME / path)
    return next(filter(Path.is_file, nearby), path)


def shadowing_fault(folder: Path) -> str:
    """Names the files of `folder` that Python could import in place of a module; else empty."""
    taken = sys.stdlib_module_names | {"pbtools", *metadata.packages_distributions()}
    modules = [*folder.glob("*.py"), *(path.parent for path in folder.glob("*/__init__.py"))]
    found = sorted(path for path in modules if path.stem in taken)
    if not found:
        return ""
    return (
        f"{', '.join(map(str, found))} can hide the Python module of the same name from the labs; "
        f"rename it, for example to my_{found[0].name}"
    )


def open_jupyterlab(
    folder: Path, browser: bool = True, port: int | None = None, notebook: str | None = None
) -> int:
    """Run this environment's JupyterLab in `folder`, with `notebook` open, until it is shut down.

    The student's own settings apply. The defaults come from jupyterlab/, beside this file.
    """
    if importlib.util.find_spec("jupyterlab") is None:
        raise PBToolsError(f"JupyterLab is not installed; {install_advice('course')}")
    # -P keeps a student's own files, such as random.py, off the server's import path.
    command = [sys.executable, "-P", "-m", "jupyterlab", f"--ServerApp.root_dir={folder.resolve()}"]
    command += _STUDENT_OPTIONS
    if notebook:
        command.append(f"--LabApp.default_url=/lab/tree/{quote(notebook)}")
    if not browser:
        command.append("--no-browser")
    if port is not None:
        command.append(f"--port={port}")
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        command.append("--allow-root")  # a container has no other user
    if os.name == "posix":  # the default may be a login shell, which resets PATH
        terminal = {"shell_command": [os.environ.get("SHELL", "sh")]}
        command.append(f"--ServerApp.terminado_settings={terminal!r}")
    # So that `pbtools` works in a terminal or a cell, even if .venv was never activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    with subprocess.Popen(command, cwd=folder, env=os.environ | {"PATH": path}) as server:
        # Ctrl-C reaches the server too, which asks before it closes anyone's kernels.
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda *_: server.terminate())
        return server.wait()
