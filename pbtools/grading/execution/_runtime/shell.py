"""The kernel: an IPython shell with resource limits, fixed seeds and no output.

A request is {"id", "source"}. Its reply is {"id", "error", "token"}, where "error" is null or the
exception's name and message, and "token" is the value of the variable `_marking_token`.
"""

import builtins
import contextlib
import gc
import importlib
import json
import os
import random
import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from IPython.core.error import StdinNotImplementedError
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from pbtools.course import checking

# Imported on first use by every kernel, so the fork server imports them in advance.
LAZY_MODULES = ("numpy.random",)
_MAX_MESSAGE_LENGTH = 2000  # characters of an exception


class _SilentShell(InteractiveShell):
    """Accepts what a notebook's kernel accepts, but formats and stores no output."""

    system = InteractiveShell.system_raw  # `system_piped` needs a pseudo-terminal

    def enable_matplotlib(self, gui: str | None = None) -> tuple[None, str]:
        """`%matplotlib` and `%pylab` keep the Agg backend, whichever one they name."""
        return None, "agg"

    def showtraceback(self, *args: Any, **kwargs: Any) -> None:
        """The reply carries the error. A traceback is slow to format, and is never shown."""

    def _tee(self, *args: Any, **kwargs: Any) -> Any:
        """IPython 9 would keep all printed text in memory."""
        return contextlib.nullcontext()


def main() -> None:
    serve_requests(json.loads(sys.argv[-1]))


def serve_requests(limits: Mapping[str, int]) -> None:
    """Answer requests from standard input on standard output, until the input closes."""
    requests = os.fdopen(os.dup(0), "rb")
    replies = os.fdopen(os.dup(1), "wb")
    for descriptor in (0, 1):
        os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
    _set_resource_limits(limits["memory"], limits["disk"])
    shell = _create_shell()
    kernel_pid = os.getpid()
    for line in requests:
        request = json.loads(line)
        importlib.invalidate_caches()  # for modules created by %%writefile
        result = shell.run_cell(request["source"])
        if os.getpid() != kernel_pid:  # student code has forked
            os._exit(0)
        error = (
            result.error_in_exec if result.error_before_exec is None else result.error_before_exec
        )
        reply = {
            "id": request["id"],
            "error": None if error is None else _describe_error(error),
            "token": str(shell.user_ns.pop("_marking_token", "")),
        }
        replies.write(json.dumps(reply).encode() + b"\n")
        replies.flush()


def _create_shell() -> InteractiveShell:
    tempfile.tempdir = None  # the fork server's directory may be cached
    sys.path.append(str(Path.cwd()))  # for modules that the notebook writes
    checking.time_limit = None  # the grader measures the time from outside
    config = Config()
    config.HistoryManager.enabled = False
    shell: Any = _SilentShell.instance(config=config)
    shell.display_pub.publish = lambda *args, **kwargs: None
    shell.user_ns.update(exit=sys.exit, quit=sys.exit)
    initial_namespace = dict(shell.user_ns)

    def reset_namespace() -> None:
        shell.user_ns.clear()
        shell.user_ns.update(initial_namespace)
        sys.stdout = sys.stderr = Path(os.devnull).open("w", encoding="utf-8", errors="replace")  # noqa: SIM115

    vars(builtins).update(
        input=_reject_input,
        _marking_reset=reset_namespace,
        _marking_import=_import_modules,
        _marking_seed=_seed_generators,
        _marking_require_student_code=_require_student_code,
    )
    gc.freeze()
    gc.set_threshold(50_000)  # the default spends a fifth of torch's import on collections
    return shell


def _set_resource_limits(memory: int, disk: int) -> None:
    """Set the hard limits that this system has. The grader also monitors from outside."""
    if sys.platform == "win32":
        return
    import resource

    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: disk}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA] = memory
    for kind, value in limits.items():
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(kind, (int(value), int(value)))


def _import_modules(names: Iterable[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):  # the student's own import reports the error
            importlib.import_module(name)


def _seed_generators() -> None:
    random.seed(0)
    np.random.seed(0)
    vars(np.random.bit_generator)["randbits"] = random.Random(0).getrandbits  # default_rng()
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)
        torch.set_default_dtype(torch.float32)
        torch.set_grad_enabled(True)


def _require_student_code(answer: Any) -> None:
    """`from pbtools.bounds import *` can bind an answer's name to the library's function."""
    if str(getattr(answer, "__module__", "")).partition(".")[0] == "pbtools":
        raise TypeError("this is the library's function, not the student's")


def _reject_input(prompt: object = "") -> str:
    raise StdinNotImplementedError("input() is not available during marking")


def _describe_error(error: BaseException) -> tuple[str, str]:
    try:
        message = str(error)
    except Exception as formatting_error:
        message = f"its __str__ raised {type(formatting_error).__name__}"
    return type(error).__name__, message[:_MAX_MESSAGE_LENGTH]
