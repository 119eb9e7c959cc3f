"""The search for Colab's Python, on a PATH of stand-in programs."""

import sys

import pytest

from tests.colab.interpreter import find_or_install_python

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="the stand-ins are shell scripts")


@pytest.fixture
def add_program(tmp_path, monkeypatch):
    monkeypatch.delenv("COLAB_PYTHON", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))

    def write_script(name, script):
        (tmp_path / name).write_text(f"#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")
        (tmp_path / name).chmod(0o755)

    return write_script


def test_find_python_inactive_pyenv_shim_is_resolved(add_program, tmp_path):
    add_program("python3.13", '[ "$PYENV_VERSION" = 3.13 ] && echo 3.13.2 /my pyenv/python')
    assert str(find_or_install_python(tmp_path / "new")) == "/my pyenv/python"


def test_find_python_broken_shim_installs_from_conda_forge(add_program, tmp_path):
    add_program("python3.13", "exit 127")
    add_program(
        "micromamba", '[ "$8" = python=3.13 ] && mkdir -p $7/bin && touch $7/bin/python3.13'
    )
    assert find_or_install_python(tmp_path / "new") == tmp_path / "new/bin/python3.13"


def test_find_python_colab_python_of_other_version_raises(add_program, tmp_path, monkeypatch):
    add_program("python3", "echo 3.15.1 /usr/bin/python3")
    monkeypatch.setenv("COLAB_PYTHON", "python3")
    with pytest.raises(RuntimeError, match=r"COLAB_PYTHON=python3 is not Python 3\.13"):
        find_or_install_python(tmp_path / "new")
