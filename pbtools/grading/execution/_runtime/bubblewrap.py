"""Creating namespaces with bubblewrap, and moving a forked process into them.

bubblewrap can only execute a new program, which would import torch again. So it runs an idle shell
that keeps the namespaces alive, and the forked kernel enters them with `setns`.
"""

import contextlib
import fcntl
import json
import os
import platform
import re
import resource
import subprocess
from collections.abc import Sequence
from pathlib import Path

_NS_GET_USERNS = 0xB701
_MAX_TASK_COUNT = 256  # processes and threads


def create_namespaces(command: Sequence[str]) -> tuple["subprocess.Popen[bytes]", int]:
    """Run the bubblewrap `command`. Return its process and the PID of the sandbox's init."""
    info_reader, info_writer = os.pipe()
    process = subprocess.Popen(
        [*command, "--info-fd", str(info_writer), "--", "/bin/sh", "-c", "echo; read line"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        pass_fds=[info_writer],
    )
    os.close(info_writer)
    assert process.stdout
    if not process.stdout.readline():  # the shell prints a line once all mounts are in place
        error_message = process.communicate()[1].decode(errors="replace").strip()
        raise OSError(error_message or f"bwrap exited with status {process.returncode}")
    with os.fdopen(info_reader) as info:
        return process, json.load(info)["child-pid"]


def enter_namespaces(init_pid: int) -> None:
    """Enter the namespaces of `init_pid`. The PID namespace applies only to later children."""
    kinds = ("cgroup", "ipc", "net", "uts", "pid", "mnt", "user")
    descriptors = {kind: os.open(f"/proc/{init_pid}/ns/{kind}", os.O_RDONLY) for kind in kinds}
    # bubblewrap may nest two user namespaces. The outer one owns all other namespaces.
    owner = fcntl.ioctl(descriptors["mnt"], _NS_GET_USERNS)
    current = {Path(f"/proc/self/ns/{kind}").stat().st_ino for kind in kinds}
    has_user_namespace = os.fstat(owner).st_ino not in current
    for descriptor in (owner, *descriptors.values()):
        if (inode := os.fstat(descriptor).st_ino) not in current:
            os.setns(descriptor)
            current.add(inode)
    # Since Linux 5.14, RLIMIT_NPROC counts the tasks of one user namespace.
    version = [int(part) for part in re.findall(r"\d+", platform.release())[:2]]
    if has_user_namespace and version >= [5, 14]:
        with contextlib.suppress(ValueError):  # the hard limit is already lower
            resource.setrlimit(resource.RLIMIT_NPROC, (_MAX_TASK_COUNT, _MAX_TASK_COUNT))
