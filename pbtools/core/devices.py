"""Choosing and describing the device, and setting its random numbers, precision and threads."""

import platform
import re
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pbtools.errors import PBToolsError


def known_device(name: str) -> str:
    if name not in ("auto", "cpu", "cuda"):
        raise PBToolsError(f"unknown device {name!r}; choose auto, cpu or cuda")
    return name


def choose_device(name: str = "auto") -> torch.device:
    """Find the device to compute on. Apple's MPS lacks float64 and is not used.

    Args:
        name: "cpu", "cuda", or "auto" for CUDA when there is a GPU that can run this build of
            torch, and the CPU otherwise.

    Returns:
        The device. Asking for a GPU that is not there raises a `PBToolsError`.

    >>> choose_device("cpu")
    device(type='cpu')
    """
    if known_device(name) == "cpu":
        return torch.device("cpu")
    present = torch.cuda.is_available()
    fault = _cuda_fault() if present else "torch finds no GPU"
    if fault is None:
        return torch.device("cuda")
    if name == "cuda":
        raise PBToolsError(f"device cuda was asked for, but {fault}; use --device cpu")
    if present:
        warnings.warn(f"using the CPU, because {fault}", stacklevel=2)
    return torch.device("cpu")


def _cuda_fault() -> str | None:
    """A build of torch may see a GPU for which it has no kernels."""
    try:
        ones = torch.ones(2, 2, device="cuda")
        (ones @ ones).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        return f"the GPU cannot run this build of torch ({cause})"
    return None


def describe_hardware(device: torch.device) -> str:
    """The name of the GPU, or of the processor with the number of threads in use."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    name = platform.processor() or platform.machine()
    info = Path("/proc/cpuinfo")
    if info.exists() and (match := re.search(r"model name\s*: (.+)", info.read_text("utf-8"))):
        name = match[1]
    threads = torch.get_num_threads()
    return f"{name}, {threads} thread{'s' if threads > 1 else ''}"


def stream_seed(seed: int | None, *stream: int) -> int:
    """A seed that is a function of (seed, *stream). Seed None takes the system's entropy."""
    return int(np.random.SeedSequence(seed, spawn_key=stream).generate_state(1, np.uint64)[0])


def seeded_generator(device: torch.device, seed: int | None, *stream: int) -> torch.Generator:
    """A generator on `device`, started at `stream_seed`."""
    # The meta device computes nothing, and has no generator of its own.
    generator = torch.Generator("cpu" if device.type == "meta" else device)
    return generator.manual_seed(stream_seed(seed, *stream))


@contextmanager
def denormals_flushed() -> Iterator[None]:
    """The momentum of a dead unit decays into denormal numbers, which many CPUs crawl through."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


@contextmanager
def shared_among_cores(device: torch.device, jobs: int) -> Iterator[Callable[..., Iterator[Any]]]:
    """A `map` that gives each of torch's CPU threads whole jobs, if there are enough of them.

    Within one operation, random numbers and special functions would use a single core.
    """
    workers = min(torch.get_num_threads(), 8, jobs // 2)
    if device.type != "cpu" or workers < 2:
        yield map
    else:
        with thread_pool(workers) as pool:
            yield pool.map


@contextmanager
def thread_pool(workers: int) -> Iterator[ThreadPoolExecutor]:
    """Threads that divide torch's CPU threads among themselves."""
    threads = torch.get_num_threads()

    def take_a_share() -> None:
        torch.get_num_threads()  # sets this thread up, which would otherwise undo the next line
        torch.set_num_threads(max(threads // workers, 1))

    pool = ThreadPoolExecutor(workers, initializer=take_a_share)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)


@contextmanager
def full_precision() -> Iterator[None]:
    """Keep a caller's TF32 or bfloat16 setting out of a certificate."""
    backends: Any = torch.backends
    switches = [
        *(getattr(backends.mkldnn, name) for name in ("matmul", "conv", "rnn")),
        *(backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn),
    ]
    with ExitStack() as restore:
        for switch in switches:
            restore.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
        with suppress(RuntimeError):  # torch's older switch, unreadable once a newer one is used
            restore.callback(
                torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()
            )
            torch.set_float32_matmul_precision("highest")
        for switch in switches:
            switch.fp32_precision = "ieee"
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            yield
