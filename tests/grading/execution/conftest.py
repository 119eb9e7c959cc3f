import os

import pytest

from pbtools.grading import Limits
from pbtools.grading.execution import launcher
from pbtools.grading.execution.policy import FilePolicy
from pbtools.grading.execution.sandbox import Backend, Sandbox


@pytest.fixture
def blocked_bubblewrap(tmp_path, monkeypatch):
    """A bwrap that fails as it does under Ubuntu's AppArmor restriction."""
    program = tmp_path / "bin" / "bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2\nexit 1")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{program.parent}{os.pathsep}{os.environ['PATH']}")


@pytest.fixture
def no_backend(blocked_bubblewrap, tmp_path, monkeypatch):
    """Both backends fail while they apply their restrictions."""
    invalid_rules = {"read": [str(tmp_path / "missing")]}
    monkeypatch.setattr(FilePolicy, "build_landlock_rules", lambda self, scratch: invalid_rules)


@pytest.fixture(params=list(Backend))
def backend(request, monkeypatch):
    """Selects a `Backend`, or with "none" no sandbox, or with "spawn" neither sandbox nor fork."""
    if request.param in ("none", "spawn"):
        monkeypatch.setattr(launcher, "USE_FORK", request.param == "none")
        return None
    expected = Backend(request.param)
    if expected is Backend.LANDLOCK:
        request.getfixturevalue("blocked_bubblewrap")
    with Sandbox(Limits()) as sandbox:
        if sandbox.find_backend() is not expected:
            pytest.skip(f"{expected} does not work here: {sandbox.backend_errors}")
    return expected
