"""The install commands that messages give.

PyPI has an unrelated package with this one's name, so each command names a path and never pbtools.
"""

import platform
import sys
from pathlib import Path

from pbtools._files import shipped

# PowerShell does not run a command that starts with a quote, so there is none unless it is needed.
PYTHON = f'"{sys.executable}"' if " " in sys.executable else sys.executable
PIP = f"{PYTHON} -m pip"

_ROOT = shipped("data").parent
_IS_CHECKOUT = (_ROOT / "pyproject.toml").is_file()
# The Makefile leaves this marker file in the environment that it installs.
_IS_MANAGED_BY_MAKE = _IS_CHECKOUT and Path(sys.prefix, ".labs").is_file()
_WITH_PATH = "with the path of the course's folder or .whl file (pbtools on PyPI is unrelated)"
_REINSTALL = f'run `{PIP} install --force-reinstall --no-deps "/path/to/course"` {_WITH_PATH}'


def install_advice(extra: str) -> str:
    """How to add the packages of an extra, such as `course`."""
    if _IS_CHECKOUT:
        return f'run `{PIP} install -e "{_ROOT}[{extra}]"`'
    return f'run `{PIP} install "/path/to/course[{extra}]"` {_WITH_PATH}'


def get_torch_advice() -> str:
    """How to add torch to an installation that lacks it."""
    if (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        return "use Colab, since torch has no build for an Intel Mac (the course's docs/install.md)"
    if _IS_MANAGED_BY_MAKE:
        advice = f"run `make lab TORCH=pypi` in {_ROOT}"
        if sys.platform == "linux":
            return f"{advice} (without an NVIDIA GPU, `TORCH=cpu` saves a 4 GB download)"
        return advice
    if _IS_CHECKOUT:
        return f'run `{PIP} install -r "{_ROOT / "requirements" / "torch.txt"}"`'
    return f"run `{PIP} install torch`"


def get_torch_build_advice(build: str) -> str:
    """How to replace the installed torch with `build`, such as cu132, from torch's own index."""
    if build == "cu126" and sys.version_info >= (3, 15):
        return "install the course again on Python 3.14, with torch's cu126 build (docs/install.md)"
    if _IS_MANAGED_BY_MAKE:
        return f"run `make lab TORCH={build}` in {_ROOT}"
    return (
        f"run `{PIP} uninstall -y torch torchvision`, then `{PIP} install torch torchvision "
        f"--index-url https://download.pytorch.org/whl/{build}`"
    )


def restore_advice(folder: str) -> str:
    """How to get back the shipped folder `data` or `notebooks`."""
    if _IS_CHECKOUT:
        return f'run `git -C "{_ROOT}" restore {folder}`, or download the course again'
    return _REINSTALL


def update_advice() -> str:
    """How to move to a newer version of the course."""
    if _IS_CHECKOUT:
        return f'run `git -C "{_ROOT}" pull`, or download the course again'
    return f"download the course again, and {_REINSTALL}"
