"""Starting supervisors, directly or from a fork server, and exchanging messages with them."""

import contextlib
import json
import os
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pbtools.grading.execution.errors import MarkingError
from pbtools.grading.execution.policy import (
    PACKAGE_DIRECTORY,
    build_environment,
    list_site_packages,
)

USE_FORK = sys.platform == "linux"  # Windows has no fork, and macOS's system libraries forbid it
_MAX_SERVER_COUNT = 2  # each holds a copy of torch
_MAX_MESSAGE_SIZE = 10**6  # bytes
_MAX_QUEUED_MESSAGES = 100
_EXIT_TIMEOUT = 10  # seconds
_BOOTSTRAP = """\
import importlib, json, sys
runtime_parent, package_parent, site_packages, module = json.loads(sys.argv[1])
sys.path += [path for path in site_packages if path not in sys.path]
if package_parent not in site_packages:  # a checkout takes precedence over an installed pbtools
    sys.path.insert(0, package_parent)
sys.path.append(runtime_parent)
import _runtime
sys.path.remove(runtime_parent)
importlib.import_module(f"_runtime.{module}").main()
"""


class Connection:
    """The pipes to one supervisor. A thread drains its output, so no write there can block."""

    def __init__(self) -> None:
        request_reader, request_writer = os.pipe()
        reply_reader, reply_writer = os.pipe()
        self.remote_descriptors = (request_reader, reply_writer)
        self.process: subprocess.Popen[bytes] | None = None  # unless a fork server is its parent
        self._requests = os.fdopen(request_writer, "wb")
        self._lines: queue.Queue[bytes] = queue.Queue(_MAX_QUEUED_MESSAGES)
        self._reader = threading.Thread(target=self._read_lines, args=[reply_reader], daemon=True)
        self._reader.start()

    def send_message(self, message: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):  # `receive_message` reports why the supervisor exited
            self._requests.write(json.dumps(message).encode() + b"\n")
            self._requests.flush()

    def receive_message(self, timeout: float) -> Any:
        """Raises `queue.Empty` after `timeout` seconds, and `ValueError` for invalid JSON."""
        line = self._lines.get(timeout=timeout)
        return json.loads(line) if line else {"exit": "killed"}

    def close(self) -> None:
        """Make the supervisor kill the kernel and its descendants, and wait until it has."""
        with contextlib.suppress(OSError):
            self._requests.close()
        self._reader.join(_EXIT_TIMEOUT)
        if self.process:
            self.process.kill()
            self.process.wait()

    def _read_lines(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as replies:
            while True:
                line = replies.readline(_MAX_MESSAGE_SIZE)
                with contextlib.suppress(queue.Full):
                    self._lines.put_nowait(line)
                if not line:
                    return


class Launcher:
    """Keeps a fork server for each of the most recently used sets of modules. Thread-safe."""

    def __init__(self) -> None:
        self._servers: dict[tuple[str, ...], _ForkServer] = {}
        self._lock = threading.Lock()

    def start_supervisor(self, scratch: Path, modules: Sequence[str] | None) -> Connection:
        """Start a supervisor that has `modules` imported. With None, no fork server is used."""
        connection = Connection()
        requests, replies = connection.remote_descriptors
        try:
            if USE_FORK and modules is not None:
                with self._lock:
                    self._get_server(tuple(modules)).fork_supervisor(requests, replies)
            else:
                command = build_command("supervisor")
                connection.process = _start_process(command, scratch, requests, replies)
        except OSError as error:
            raise MarkingError(f"the kernel did not start ({error})") from None
        finally:
            os.close(requests)
            os.close(replies)
        return connection

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _get_server(self, modules: tuple[str, ...]) -> "_ForkServer":
        server = self._servers.pop(modules, None)
        if server and server.process.poll() is not None:
            server.close()
            server = None
        if len(self._servers) >= _MAX_SERVER_COUNT:
            self._servers.pop(next(iter(self._servers))).close()
        self._servers[modules] = server or _ForkServer(modules)
        return self._servers[modules]


class _ForkServer:
    def __init__(self, modules: Sequence[str]) -> None:
        self._directory = create_temporary_directory()
        self._control, remote = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with remote:
            command = [*build_command("fork_server"), json.dumps(modules)]
            directory = Path(self._directory.name)
            self.process = _start_process(command, directory, remote.fileno(), subprocess.DEVNULL)

    def fork_supervisor(self, requests: int, replies: int) -> None:
        socket.send_fds(self._control, [b"\n"], [requests, replies])

    def close(self) -> None:
        """The server first answers the pending requests. Its supervisors continue without it."""
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(_EXIT_TIMEOUT)
        self.process.kill()
        self.process.wait()
        self._directory.cleanup()


def build_command(runtime_module: str) -> list[str]:
    """The command that calls `main` of a module in `_runtime`."""
    parents = [str(Path(__file__).resolve().parent), str(PACKAGE_DIRECTORY.parent)]
    arguments = [*parents, list_site_packages(), runtime_module]
    return [sys.executable, "-P", "-c", _BOOTSTRAP, json.dumps(arguments)]


def create_temporary_directory() -> "tempfile.TemporaryDirectory[str]":
    return tempfile.TemporaryDirectory(prefix="pbtools-", ignore_cleanup_errors=True)


def _start_process(
    command: Sequence[str], directory: Path, stdin: int, stdout: int
) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        command,
        cwd=directory,
        env=build_environment(directory),
        stdin=stdin,
        stdout=stdout,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
