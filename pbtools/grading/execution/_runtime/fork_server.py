"""Importing a lab's libraries once, and forking a supervisor for each submission. Linux only.

The server receives only pipe descriptors, and never reads from them. It holds no submission and no
hidden test, so every kernel starts from the same memory and inherits nothing from another student.
"""

import contextlib
import gc
import importlib
import json
import os
import socket
import sys

from . import isolation, shell, supervisor  # noqa: F401  # imported once for all forks


def main() -> None:
    """Serve the socket on standard input until it closes. The last argument lists the modules."""
    gc.disable()  # collections would take a fifth of the time of importing torch
    for name in (*shell.LAZY_MODULES, *json.loads(sys.argv[-1])):
        with contextlib.suppress(Exception):  # the kernel repeats the import, and reports the error
            importlib.import_module(name)
    gc.freeze()  # so that collections in a fork do not copy these pages
    gc.enable()
    control = socket.socket(fileno=os.dup(0))
    while descriptors := socket.recv_fds(control, 1, 2)[1]:
        if os.fork() == 0:
            try:
                control.close()
                for standard_descriptor, descriptor in enumerate(descriptors):
                    os.dup2(descriptor, standard_descriptor)
                    os.close(descriptor)
                supervisor.main()
            finally:
                os._exit(1)
        for descriptor in descriptors:
            os.close(descriptor)
        _reap_supervisors()
    _reap_supervisors()
    os._exit(0)  # finalizing torch takes half a second


def _reap_supervisors() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
