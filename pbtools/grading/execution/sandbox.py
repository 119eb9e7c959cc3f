"""Selecting a sandbox backend, and starting kernels in it. See docs/sandbox.md."""

import contextlib
import enum
import queue
import shutil
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pbtools.grading.execution import launcher
from pbtools.grading.execution.errors import (
    MarkingError,
    SandboxStartError,
    SandboxUnavailableError,
)
from pbtools.grading.execution.kernel import POLL_INTERVAL, STARTUP_TIMEOUT, Kernel
from pbtools.grading.execution.limits import Limits, ResourceMonitor
from pbtools.grading.execution.policy import FilePolicy, build_environment

_LINUX_REMEDY = """\
Install bubblewrap: sudo apt install bubblewrap
On Ubuntu 23.10 and later it also needs an AppArmor profile. Save these lines as \
/etc/apparmor.d/bwrap, then run: sudo apparmor_parser -r /etc/apparmor.d/bwrap
    abi <abi/4.0>,
    profile bwrap /usr/bin/bwrap flags=(unconfined) {
      userns,
    }"""
_OTHER_REMEDY = "Mark on Linux with bubblewrap installed. A virtual machine or WSL 2 will do."
_OPT_OUT = (
    "To run the code without a sandbox, pass --no-sandbox (in Python, sandbox=False). It can then "
    "use the network, read the solutions and change your files, including the marks."
)


class SandboxMode(enum.Enum):
    REQUIRED = enum.auto()  # raise `SandboxUnavailableError` if no backend works
    OPTIONAL = enum.auto()  # use a backend if one works: for the user's own code
    DISABLED = enum.auto()


class Backend(enum.StrEnum):
    BUBBLEWRAP = "bubblewrap"
    LANDLOCK = "Landlock"


class Sandbox:
    """Starts kernels, each in its own sandbox. Leaving the `with` block stops the fork servers.

    Args:
        limits: The resources of each kernel.
        private_paths: Paths that stay hidden even inside a directory that Python needs.
        mode: Whether a kernel may start without a sandbox.

    Attributes:
        backend_errors: The reason that each backend tried so far does not work.
    """

    def __init__(
        self,
        limits: Limits,
        private_paths: Iterable[Path] = (),
        mode: SandboxMode = SandboxMode.REQUIRED,
    ) -> None:
        self.limits = limits
        self.backend_errors: dict[Backend, str] = {}
        self._private_paths = list(private_paths)
        self._mode = mode
        self._launcher = launcher.Launcher()
        self._probe_lock = threading.Lock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._launcher.close()

    def find_backend(self) -> Backend | None:
        """The first backend that works, or None. The backends are probed only once."""
        with self._probe_lock:
            return self._backend

    def require_backend(self) -> Backend | None:
        """As `find_backend`, but raises `SandboxUnavailableError` unless the mode allows None."""
        backend = self.find_backend()
        if backend is None and self._mode is SandboxMode.REQUIRED:
            causes = [f"  {name}: {error}" for name, error in self.backend_errors.items()]
            remedy = _LINUX_REMEDY if sys.platform == "linux" else _OTHER_REMEDY
            summary = "no student code was run, because no sandbox works on this machine."
            raise SandboxUnavailableError("\n".join([summary, *causes, remedy, _OPT_OUT]))
        return backend

    @contextlib.contextmanager
    def start_kernel(self, modules: Sequence[str], cancel: threading.Event) -> Iterator[Kernel]:
        """Yield a new kernel, and afterwards kill it with all its descendants.

        `modules` are imported in advance, outside the sandbox, so they must come from the lab and
        never from a submission.
        """
        with self._start_supervisor(self.require_backend(), modules, cancel) as kernel:
            kernel.wait_until_ready()
            yield kernel

    @cached_property
    def _backend(self) -> Backend | None:
        if self._mode is SandboxMode.DISABLED or sys.platform != "linux":
            return None
        for backend in Backend:
            try:
                with self._start_supervisor(backend, None, threading.Event()):
                    return backend
            except SandboxStartError as error:
                self.backend_errors[backend] = " ".join(str(error).split())[:200]
        return None

    @cached_property
    def _file_policy(self) -> FilePolicy:
        return FilePolicy(self._private_paths)

    @contextlib.contextmanager
    def _start_supervisor(
        self, backend: Backend | None, modules: Sequence[str] | None, cancel: threading.Event
    ) -> Iterator[Kernel]:
        with contextlib.ExitStack() as stack:
            scratch = Path(stack.enter_context(launcher.create_temporary_directory())).resolve()
            for name in ("work", "tmp"):
                (scratch / name).mkdir()
            settings = self._build_settings(backend, scratch)
            connection = self._launcher.start_supervisor(scratch, modules)
            stack.callback(connection.close)
            connection.send_message(settings)
            supervisor_pid, *helper_pids = _wait_for_pids(connection, cancel)
            monitor = ResourceMonitor(supervisor_pid, helper_pids, scratch, self.limits)
            stack.callback(monitor.kill_processes)
            yield Kernel(connection, monitor, cancel)

    def _build_settings(self, backend: Backend | None, scratch: Path) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "limits": asdict(self.limits),
            "environment": build_environment(scratch / "tmp"),
            "working_directory": str(scratch / "work"),
            "use_fork": launcher.USE_FORK,
            "kernel_command": launcher.build_command("shell"),
        }
        if backend is Backend.BUBBLEWRAP:
            if not (program := shutil.which("bwrap")):
                raise SandboxStartError("it is not installed")
            arguments = self._file_policy.build_bubblewrap_arguments(scratch)
            settings["bubblewrap"] = [program, *arguments]
        elif backend is Backend.LANDLOCK:
            settings["landlock"] = self._file_policy.build_landlock_rules(scratch)
        return settings


def _wait_for_pids(connection: launcher.Connection, cancel: threading.Event) -> list[int]:
    """Read the supervisor's first message, which precedes all student code and so is trusted."""
    for _ in range(round(STARTUP_TIMEOUT / POLL_INTERVAL)):
        if cancel.is_set():
            raise MarkingError("interrupted")
        with contextlib.suppress(queue.Empty):
            match connection.receive_message(POLL_INTERVAL):
                case {"pids": list(pids)}:
                    return pids
                case {"sandbox_error": error_message}:
                    raise SandboxStartError(error_message)
            break
    raise MarkingError("the kernel did not start; run `pbtools doctor`")
