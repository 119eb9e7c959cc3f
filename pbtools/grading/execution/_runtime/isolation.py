"""Forking a process into the sandbox. Linux only."""

import contextlib
import os
import signal
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import bubblewrap, landlock
from .libc import drop_privileges


class IsolatedProcess:
    """A forked process that calls `target` inside the sandbox that `settings` describes.

    It has the `pid` and `wait` of `subprocess.Popen`. It reads `input_descriptor` as its standard
    input, and inherits no descriptor but standard output and standard error. If any restriction
    cannot be applied, `target` is not called and the constructor raises `OSError`.

    Attributes:
        helper_pids: The processes that maintain the sandbox, and run no student code.
    """

    def __init__(
        self, settings: Mapping[str, Any], input_descriptor: int, target: Callable[[], None]
    ) -> None:
        self.helper_pids: list[int] = []
        if "bubblewrap" in settings:
            self._bubblewrap, init_pid = bubblewrap.create_namespaces(settings["bubblewrap"])
            self.helper_pids += [self._bubblewrap.pid, init_pid]
        error_reader, error_writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            with _exit_afterwards():
                try:
                    os.setsid()
                    os.dup2(input_descriptor, 0)
                    if "bubblewrap" in settings:
                        bubblewrap.enter_namespaces(init_pid)
                        _continue_in_child()
                    _apply_restrictions(settings)
                except Exception as error:
                    os.write(error_writer, (str(error) or repr(error)).encode())
                    raise
                _close_descriptors()
                target()
        os.close(error_writer)
        with os.fdopen(error_reader) as errors:
            if error_message := errors.read():
                raise OSError(error_message)
        if "bubblewrap" in settings:
            self.helper_pids.append(self.pid)

    def wait(self) -> int:
        return _wait_for_exit_code(self.pid)


@contextlib.contextmanager
def _exit_afterwards() -> Iterator[None]:
    """A forked process must never return into its parent's stack frames."""
    try:
        yield
    finally:
        os._exit(0)


def _continue_in_child() -> None:
    """Return in a child, which is in the new PID namespace. The parent reports how it ends."""
    if pid := os.fork():
        _close_descriptors()
        if _wait_for_exit_code(pid) in (-signal.SIGKILL, -signal.SIGTERM):
            signal.raise_signal(signal.SIGKILL)
        os._exit(0)


def _apply_restrictions(settings: Mapping[str, Any]) -> None:
    os.chdir(settings["working_directory"])
    if "bubblewrap" in settings or "landlock" in settings:
        drop_privileges()
    if "landlock" in settings:
        landlock.restrict_files(settings["landlock"])
        landlock.restrict_system_calls()


def _close_descriptors() -> None:
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))


def _wait_for_exit_code(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
