"""Resource limits for student code, and the monitor that measures a kernel from outside."""

import contextlib
import os
import shutil
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from pbtools.errors import PBToolsError
from pbtools.grading.execution.errors import MarkingError

_MAX_FILE_COUNT = 10_000
_MAX_PATH_LENGTH = 1000
_WALL_TIME_FACTOR = 15  # the wall-clock timeout, as a multiple of the time limit
_STATUS_REPORTS_SLEEP = sys.platform == "linux"  # elsewhere, a sleeping process may be "running"


@dataclass(frozen=True)
class Limits:
    """The resources that student code may use during marking. Every limit must be positive.

    Attributes:
        seconds: The time for each exercise. The other limits are for each submission.
        memory, disk: The memory, and the size of the scratch directory, in bytes.
        processes: The number of concurrent processes.

    >>> Limits(seconds=60).processes
    32
    """

    seconds: float = 20
    memory: int = 2 * 2**30
    disk: int = 200 * 10**6
    processes: int = 32

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < float("inf"):
                raise PBToolsError(f"the limit on {name} must be a positive number, not {value}")


class _Sample(NamedTuple):
    charged_seconds: float  # since the previous sample
    wall_seconds: float
    memory: int


class ResourceMonitor:
    """Measures the descendants of a supervisor, except the processes that maintain the sandbox.

    The time charged is CPU time plus time asleep. Waiting for a core is not charged, so the load
    of the machine does not change a mark.
    """

    def __init__(
        self, supervisor_pid: int, helper_pids: Sequence[int], scratch: Path, limits: Limits
    ) -> None:
        self._supervisor: psutil.Process | None = None  # unlike a PID, it is never reused
        with contextlib.suppress(psutil.NoSuchProcess):
            self._supervisor = psutil.Process(supervisor_pid)
        self._helper_pids = helper_pids
        self._scratch = scratch
        self._limits = limits
        self._processes: list[psutil.Process] = []
        self._cpu_seconds: dict[int, float] = {}
        self._sample_time = time.monotonic()
        self._find_processes()
        self.start_timer(limits.seconds)

    def start_timer(self, timeout: float) -> None:
        self._take_sample()
        self._timeout = timeout
        self._charged_seconds = 0.0
        self._wall_seconds = 0.0

    def find_violation(self) -> str:
        """Describe the limit that is exceeded, to complete "Your code …". Empty if none is."""
        self._find_processes()
        sample = self._take_sample()
        self._charged_seconds += sample.charged_seconds
        self._wall_seconds += sample.wall_seconds
        if sample.memory > self._limits.memory:
            return f"used more than {self._limits.memory / 2**30:.2g} GiB of memory"
        if len(self._processes) > self._limits.processes:
            return "started too many processes"
        if _measure_directory(self._scratch) > self._limits.disk:
            return f"wrote more than {self._limits.disk / 10**6:g} MB, or too many files"
        if self._charged_seconds > self._timeout:
            return f"ran for more than {self._timeout:g} seconds"
        if self._wall_seconds > _WALL_TIME_FACTOR * self._timeout:
            raise MarkingError("the machine was too busy to run the code")
        return ""

    def require_disk_space(self) -> None:
        """Raise `MarkingError` if the disk cannot hold a scratch directory of the allowed size.

        A failed write can surface as any exception or as a wrong value, so the disk is measured.
        """
        free_bytes = shutil.disk_usage(self._scratch).free
        if free_bytes + _measure_directory(self._scratch) < self._limits.disk:
            raise MarkingError(
                f"the temporary directory has {free_bytes / 10**6:.0f} MB free, and a submission "
                f"may use {self._limits.disk / 10**6:g} MB; free some space or set TMPDIR"
            )

    def kill_processes(self) -> None:
        """Kill the processes seen so far. They can outlive a supervisor that was killed."""
        for process in self._processes:
            with contextlib.suppress(psutil.Error):
                process.kill()

    def _find_processes(self) -> None:
        with contextlib.suppress(psutil.Error):
            descendants = self._supervisor.children(recursive=True) if self._supervisor else []
            self._processes = [p for p in descendants if p.pid not in self._helper_pids]

    def _take_sample(self) -> _Sample:
        cpu_seconds = 0.0
        memory = 0
        is_asleep = True
        for process in self._processes:
            with contextlib.suppress(psutil.Error), process.oneshot():
                total_seconds = sum(process.cpu_times()[:2])
                cpu_seconds += max(total_seconds - self._cpu_seconds.get(process.pid, 0), 0)
                self._cpu_seconds[process.pid] = total_seconds
                memory += process.memory_info().rss
                if process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP):
                    is_asleep = False
        now = time.monotonic()
        wall_seconds = min(now - self._sample_time, 1)  # a suspended machine is not charged
        self._sample_time = now
        if not _STATUS_REPORTS_SLEEP:  # a running process gets more CPU, even on a busy machine
            is_asleep = cpu_seconds < wall_seconds / 50
        return _Sample(max(cpu_seconds, wall_seconds if is_asleep else 0), wall_seconds, memory)


def _measure_directory(directory: Path) -> float:
    """The size of its files in bytes. Infinite if it has too many files, or is nested too deep."""
    size = 0
    file_count = 0
    for parent, directory_names, file_names in os.walk(directory):
        for name in (*directory_names, *file_names):
            with contextlib.suppress(OSError):
                size += Path(parent, name).lstat().st_size
            file_count += 1
            if file_count > _MAX_FILE_COUNT or len(parent) > _MAX_PATH_LENGTH:
                return float("inf")
    return size
