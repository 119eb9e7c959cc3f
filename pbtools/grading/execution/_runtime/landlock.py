"""Restricting the current process with Landlock and seccomp, which need no user namespace.

Landlock restricts the contents of files. The seccomp allowlist blocks what Landlock does not cover
on every supported kernel: sockets, signals, file metadata and System V IPC. Only features of
Landlock ABI 3 (Linux 6.2) are used, so newer kernels behave the same.
"""

import ctypes
import errno
import os
import socket
import stat
import struct
import termios
from collections.abc import Mapping, Sequence

from .libc import call_libc

_MINIMUM_ABI = 3  # earlier versions cannot prevent the truncation of a file
_SYS_CREATE_RULESET, _SYS_ADD_RULE, _SYS_RESTRICT_SELF = 444, 445, 446
_CREATE_RULESET_VERSION = 1
_RULE_PATH_BENEATH = 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = (1 << bit for bit in (0, 1, 2, 3, 14))
_ALL_RIGHTS = (1 << 15) - 1
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_RIGHTS = {"list": _READ_DIR, "read": _EXECUTE | _READ_FILE | _READ_DIR, "write": _ALL_RIGHTS}

_ALLOW = 0x7FFF0000
_RETURN_ERRNO = 0x00050000
_NOT_EQUAL, _EQUAL = 1, 4

# These affect only the caller, its descriptors, or paths that Landlock checks.
_ALLOWED_CALLS = """
    access alarm arch_prctl brk chdir clock_getres clock_gettime clock_nanosleep clone close
    close_range copy_file_range creat dup dup2 dup3 epoll_create epoll_create1 epoll_ctl epoll_pwait
    epoll_pwait2 epoll_wait eventfd2 execve exit exit_group faccessat faccessat2 fadvise64 fchdir
    fdatasync flock fork fstat fstatfs fsync ftruncate futex getcpu getcwd getdents getdents64
    getegid geteuid getgid getgroups getitimer getpeername getpgid getpgrp getpid getppid
    getpriority getrandom getresgid getresuid getrlimit getrusage getsid getsockname getsockopt
    gettid gettimeofday getuid link linkat lseek lstat madvise membarrier mkdir mkdirat mmap
    mprotect mremap msync munmap nanosleep newfstatat open openat pause pipe pipe2 poll ppoll
    pread64 preadv pselect6 pwrite64 pwritev read readlink readlinkat readv recvfrom recvmsg rename
    renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask
    rt_sigreturn rt_sigsuspend rt_sigtimedwait sched_get_priority_max sched_get_priority_min
    sched_getaffinity sched_getparam sched_getscheduler sched_yield select sendfile sendmsg sendto
    set_robust_list set_tid_address setitimer setrlimit shutdown sigaltstack stat statfs statx
    symlink symlinkat sysinfo time times truncate umask uname unlink unlinkat vfork wait4 waitid
    write writev
"""
# These report success and do nothing. Landlock cannot confine changes of metadata, on which
# `shutil.copy` relies, and all descendants must stay in one process group to be killed at once.
_IGNORED_CALLS = """
    chmod fchmod fchmodat utime utimensat utimes listxattr llistxattr flistxattr setpgid setsid
"""
# Duplication, flags and locks. F_SETOWN is absent because it directs signals to any process.
_FCNTL_COMMANDS = (*range(8), 1030)
_IOCTL_REQUESTS = (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.FIONREAD)


def restrict_files(paths_by_access: Mapping[str, Sequence[str]]) -> None:
    """Deny all file access except that listed under the keys "list", "read" and "write"."""
    abi = call_libc("syscall", _SYS_CREATE_RULESET, None, 0, _CREATE_RULESET_VERSION)
    if abi < _MINIMUM_ABI:
        raise OSError(f"ABI {abi} is too old; ABI {_MINIMUM_ABI} (Linux 6.2) is required")
    attributes = struct.pack("=Q", _ALL_RIGHTS)
    ruleset = call_libc("syscall", _SYS_CREATE_RULESET, attributes, len(attributes), 0)
    for access, paths in paths_by_access.items():
        for path in paths:
            descriptor = os.open(path, os.O_PATH)
            is_directory = stat.S_ISDIR(os.fstat(descriptor).st_mode)
            rights = _RIGHTS[access] & (_ALL_RIGHTS if is_directory else _FILE_RIGHTS)
            rule = struct.pack("=Qi", rights, descriptor)
            call_libc("syscall", _SYS_ADD_RULE, ruleset, _RULE_PATH_BENEATH, rule, 0)
            os.close(descriptor)
    call_libc("syscall", _SYS_RESTRICT_SELF, ruleset, 0)


def restrict_system_calls() -> None:
    """Install the allowlist. Other calls fail with ENOSYS, so that libc uses its fallbacks."""
    seccomp = _SeccompFilter(default_action=_RETURN_ERRNO | errno.ENOSYS)
    for name in _ALLOWED_CALLS.split():
        seccomp.add_rule(name, _ALLOW)
    for name in _IGNORED_CALLS.split():
        seccomp.add_rule(name, _RETURN_ERRNO | 0)
    seccomp.add_rule("socket", _RETURN_ERRNO | errno.EPERM)
    for name in ("kill", "tgkill"):
        seccomp.add_rule(name, _ALLOW, (0, _EQUAL, os.getpid()))
        seccomp.add_rule(name, _RETURN_ERRNO | errno.EPERM, (0, _NOT_EQUAL, os.getpid()))
    seccomp.add_rule("prlimit64", _ALLOW, (0, _EQUAL, 0))  # PID 0 is the caller
    for command in _FCNTL_COMMANDS:
        seccomp.add_rule("fcntl", _ALLOW, (1, _EQUAL, command))
    for request in _IOCTL_REQUESTS:
        seccomp.add_rule("ioctl", _ALLOW, (1, _EQUAL, request))
    # asyncio needs a stream pair. A datagram pair could send to any socket file.
    stream_type = socket.SOCK_STREAM | socket.SOCK_CLOEXEC
    seccomp.add_rule("socketpair", _ALLOW, (0, _EQUAL, socket.AF_UNIX), (1, _EQUAL, stream_type))
    seccomp.load()


class _SeccompFilter:
    """A filter that libseccomp compiles for the present architecture."""

    def __init__(self, default_action: int) -> None:
        self._library = ctypes.CDLL("libseccomp.so.2")
        self._library.seccomp_init.restype = ctypes.c_void_p
        self._context = ctypes.c_void_p(self._library.seccomp_init(default_action))

    def add_rule(self, name: str, action: int, *conditions: tuple[int, int, int]) -> None:
        """Each condition is an argument's index, a comparison operator and a value."""
        number = self._library.seccomp_syscall_resolve_name(name.encode())
        if number >= 0:  # otherwise this architecture has no such call
            packed = b"".join(struct.pack("=IIQQ", *condition, 0) for condition in conditions)
            self._call("seccomp_rule_add_array", action, number, len(conditions), packed)

    def load(self) -> None:
        self._call("seccomp_load")

    def _call(self, function_name: str, *arguments: int | bytes) -> None:
        if status := getattr(self._library, function_name)(self._context, *arguments):
            raise OSError(-status, f"{function_name}: {os.strerror(-status)}")
