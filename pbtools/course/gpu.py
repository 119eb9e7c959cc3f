"""Why torch is not using this machine's NVIDIA GPU, for `pbtools doctor`."""

import os
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from pbtools._installing import get_torch_build_advice

_PCI_DEVICES = Path("/sys/bus/pci/devices")  # on Linux
_NVIDIA, _DISPLAY = "0x10de", "0x03"  # PCI's codes for the vendor and the class of device
_INSTALL_DRIVER = "install NVIDIA's current driver, and restart the computer"


class _Build(NamedTuple):
    """A CUDA build on torch's own index, with the GPUs and the drivers that it runs on."""

    name: str
    oldest: float  # compute capability
    newest: float
    driver: int


_BUILDS = {"13": _Build("cu132", 7.5, float("inf"), 580), "12": _Build("cu126", 5.0, 9.0, 528)}


def why_unused() -> str:
    """The cause and its remedy, given that torch is on the CPU. Empty if there is no such GPU."""
    program = shutil.which("nvidia-smi")  # it comes with the driver
    if not program:
        return f"an NVIDIA GPU has no driver; {_INSTALL_DRIVER}" if _on_the_bus() else ""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible} hides the NVIDIA GPU from torch; unset it"
    query = [program, "--query-gpu=name,driver_version,compute_cap", "--format=csv,noheader"]
    try:
        answer = subprocess.check_output(query, errors="replace", timeout=30)
        name, driver, capability = answer.splitlines()[0].rsplit(", ", 2)
        return _explain(name, int(driver.partition(".")[0]), float(capability))
    except (OSError, subprocess.SubprocessError, IndexError, ValueError):
        return f"NVIDIA's driver finds no GPU, or is too old; if you have one, {_INSTALL_DRIVER}"


def _explain(name: str, driver: int, capability: float) -> str:
    import torch

    unused = f"torch is not using your {name}"
    suitable = [build for build in _BUILDS.values() if build.oldest <= capability <= build.newest]
    if not suitable:
        return f"{unused}, which is too old for any build that the course supports; try Colab"
    best = suitable[0]
    steps = [f"update NVIDIA's driver to version {best.driver} or newer"] * (driver < best.driver)
    installed = _BUILDS.get((torch.version.cuda or "").partition(".")[0])
    reinstall = get_torch_build_advice(best.name)
    if not torch.version.cuda:
        cause = "this is its CPU build"
    elif installed not in suitable:
        cause = (
            f"its CUDA {torch.version.cuda} build has no code for compute capability {capability}"
        )
    elif driver < installed.driver:
        return f"{unused}, because the driver's version {driver} is too old; {steps[0]}"
    else:
        cause = "CUDA does not start"
        steps = ["restart the computer; if that does not help"]
    return f"{unused}, because {cause}; {', '.join([*steps, reinstall])}"


def _on_the_bus() -> bool:
    return any(
        vendor.read_text("ascii").startswith(_NVIDIA)
        and vendor.with_name("class").read_text("ascii").startswith(_DISPLAY)
        for vendor in _PCI_DEVICES.glob("*/vendor")
    )
