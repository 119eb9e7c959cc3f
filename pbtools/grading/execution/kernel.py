"""The grader's client for one kernel. It reads only replies, so output cannot flood the grader."""

import queue
import secrets
import threading
from collections.abc import Sequence
from typing import Any, NamedTuple

from pbtools._installing import get_torch_advice
from pbtools.grading.execution.errors import KernelTerminatedError, MarkingError
from pbtools.grading.execution.launcher import Connection
from pbtools.grading.execution.limits import ResourceMonitor
from pbtools.grading.text import sanitize_text

STARTUP_TIMEOUT = 120  # seconds for the lab's setup and for library imports
POLL_INTERVAL = 0.2  # seconds


class CellError(NamedTuple):
    """An exception that a cell raised."""

    name: str
    message: str

    def __str__(self) -> str:
        return f"{self.name} {self.message}"


class Kernel:
    """Every method raises `KernelTerminatedError` if student code crashes or exceeds a limit."""

    def __init__(
        self, connection: Connection, monitor: ResourceMonitor, cancel_event: threading.Event
    ) -> None:
        self.monitor = monitor
        self._connection = connection
        self._cancel_event = cancel_event

    def wait_until_ready(self) -> None:
        self.monitor.start_timer(STARTUP_TIMEOUT)
        try:
            self.run_cell("pass")
        except KernelTerminatedError:
            self.monitor.require_disk_space()
            raise MarkingError("the kernel did not start; run `pbtools doctor`") from None

    def reset_namespace(
        self, setup: Sequence[str], answer_names: Sequence[str], modules: Sequence[str]
    ) -> None:
        """Empty the namespace, run the lab's `setup`, import `modules` and seed the generators.

        `answer_names` are then unbound, so that no import of `setup` replaces a broken answer.
        """
        self.monitor.start_timer(STARTUP_TIMEOUT)
        final_lines = [
            f"_marking_import({list(modules)!r})",
            "_marking_seed()",
            *(f"globals().pop({name!r}, None)" for name in answer_names),
            "pass",  # IPython would bind the last expression's value to `_`
        ]
        try:
            for source in ("_marking_reset()", *setup, "\n".join(final_lines)):
                if error := self.run_cell(source):
                    raise KernelTerminatedError(_describe_setup_error(error))
        except KernelTerminatedError as cause:
            raise MarkingError(sanitize_text(f"the lab's setup {cause}")) from None

    def run_cell(self, source: str) -> CellError | None:
        return self._execute(source)[0]

    def run_check(self, source: str) -> CellError | None:
        """As `run_cell`, but it is also an error if the last line is not reached."""
        expected_token = secrets.token_hex()
        error, token = self._execute(f"{source}\n_marking_token = {expected_token!r}")
        if not error and token != expected_token:
            return CellError("CheckFailed", "The check did not finish.")
        return error

    def _execute(self, source: str) -> tuple[CellError | None, str]:
        request_id = secrets.token_hex()
        self._connection.send_message({"id": request_id, "source": source})
        match self._wait_for_message():
            case {"id": reply_id, "error": None, "token": str(token)} if reply_id == request_id:
                return None, token
            case {"id": reply_id, "error": [str(name), str(message)]} if reply_id == request_id:
                return CellError(name, message), ""
            case {"exit": "killed"}:
                raise MarkingError("the kernel was killed from outside")
        raise KernelTerminatedError("crashed the kernel")

    def _wait_for_message(self) -> Any:
        """None if the message is not valid JSON."""
        while not self._cancel_event.is_set():
            try:
                return self._connection.receive_message(POLL_INTERVAL)
            except queue.Empty:
                if violation := self.monitor.find_violation():
                    raise KernelTerminatedError(violation) from None
            except (ValueError, RecursionError):
                return None
        raise MarkingError("interrupted")


def _describe_setup_error(error: CellError) -> str:
    if error.name == "MissingTorchError" or error.message == "No module named 'torch'":
        return f"needs torch, which is not installed; {get_torch_advice()}"
    return f"raised {error.name}: {error.message:.200}"
