"""Finding or installing the version of Python that Colab has."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

PYTHON_VERSION = "3.13"


def resolve_interpreter(command):
    """The executable behind `command`, or None unless it is PYTHON_VERSION and can make a venv."""
    if not shutil.which(command):
        return None
    code = "import ensurepip, sys; print(sys.version.split()[0], sys.executable)"
    # pyenv's shims otherwise run only the version in .python-version.
    environment = os.environ | {"PYENV_VERSION": PYTHON_VERSION}
    result = subprocess.run([command, "-c", code], env=environment, capture_output=True, text=True)
    version, _, executable = result.stdout.strip().partition(" ")
    return Path(executable) if version.startswith(f"{PYTHON_VERSION}.") else None


def find_or_install_python(install_directory):
    """COLAB_PYTHON, else the one on PATH, else one installed from conda-forge, else by uv."""
    if command := os.environ.get("COLAB_PYTHON"):
        if interpreter := resolve_interpreter(command):
            return interpreter
        raise RuntimeError(f"COLAB_PYTHON={command} is not Python {PYTHON_VERSION} with ensurepip")
    if interpreter := resolve_interpreter(f"python{PYTHON_VERSION}"):
        return interpreter
    if conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None):
        install = [conda, "create", "--yes", "--override-channels", "--channel", "conda-forge"]
        install += ["--prefix", install_directory, f"python={PYTHON_VERSION}"]
    else:
        install = [sys.executable, "-m", "uv", "python", "install", "--no-bin"]
        install += ["--install-dir", install_directory, PYTHON_VERSION]
    subprocess.run(install, check=True)
    return next(install_directory.glob(f"**/bin/python{PYTHON_VERSION}"))
