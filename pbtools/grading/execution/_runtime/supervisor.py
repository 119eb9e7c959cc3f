"""Running one kernel, and killing it with all its descendants when standard input closes.

The grader holds the other end of that pipe, so this also works if the grader is killed. The
supervisor stays outside the sandbox, and executes nothing that it receives.

    input    the settings, then requests, which are forwarded to the kernel
    output   {"pids": [supervisor, *helpers]} or {"sandbox_error": ...}, then the kernel's replies,
             then {"exit": "crashed" or "killed"} if the kernel ends by itself
"""

import contextlib
import json
import os
import queue
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any, BinaryIO, NoReturn

import psutil

from .libc import adopt_orphans


def main() -> NoReturn:
    requests = os.fdopen(0, "rb", closefd=False)
    settings = json.loads(requests.readline())
    os.environ.update(settings["environment"])
    os.chdir(settings["working_directory"])
    if sys.platform == "linux":
        adopt_orphans()
    kernel_input, kernel_input_writer = os.pipe()
    try:
        kernel, helper_pids = _start_kernel(settings, kernel_input)
    except OSError as error:
        _exit_with({"sandbox_error": str(error)})
    _send_message({"pids": [os.getpid(), *helper_pids]})

    exit_codes: queue.SimpleQueue[int | None] = queue.SimpleQueue()

    def wait_for_kernel() -> None:
        with contextlib.suppress(ChildProcessError):  # `_kill_descendants` has reaped it
            exit_codes.put(kernel.wait())

    def forward_requests() -> None:
        _copy_lines(requests, os.fdopen(kernel_input_writer, "wb", closefd=False))
        exit_codes.put(None)

    for target in (wait_for_kernel, forward_requests):
        threading.Thread(target=target, daemon=True).start()
    exit_code = exit_codes.get()
    was_killed = False
    if sys.platform != "win32":
        was_killed = exit_code in (-signal.SIGKILL, -signal.SIGTERM)
        with contextlib.suppress(OSError):
            os.killpg(kernel.pid, signal.SIGKILL)
    _exit_with({"exit": "killed" if was_killed else "crashed"})


def _start_kernel(settings: dict[str, Any], input_descriptor: int) -> tuple[Any, list[int]]:
    """Return the kernel's process, and the PIDs of the processes that maintain its sandbox."""
    if not settings["use_fork"]:
        if {"bubblewrap", "landlock"} & settings.keys():
            raise OSError("a kernel can enter a sandbox only by fork")
        command = [*settings["kernel_command"], json.dumps(settings["limits"])]
        return subprocess.Popen(command, stdin=input_descriptor, start_new_session=True), []

    from .isolation import IsolatedProcess

    def run_kernel() -> None:
        from . import shell

        shell.serve_requests(settings["limits"])

    process = IsolatedProcess(settings, input_descriptor, run_kernel)
    return process, process.helper_pids


def _copy_lines(source: BinaryIO, destination: BinaryIO) -> None:
    """Return at the end of `source`, even while a write to `destination` is blocked."""

    def write_line(line: bytes) -> None:
        destination.write(line)
        destination.flush()

    writer = ThreadPoolExecutor(1)
    for line in source:
        writer.submit(write_line, line)


def _send_message(message: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):  # the grader has exited
        os.write(1, json.dumps(message).encode() + b"\n")


def _kill_descendants() -> None:
    while descendants := psutil.Process().children(recursive=True):
        for process in descendants:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def _exit_with(message: dict[str, Any]) -> NoReturn:
    _kill_descendants()
    _send_message(message)
    os._exit(0)
