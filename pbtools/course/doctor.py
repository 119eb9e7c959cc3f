"""Checking a machine for the course, with a remedy for each fault. Imports nothing optional."""

import importlib
import importlib.util
import subprocess
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import pbtools
from pbtools import datasets
from pbtools._files import shipped
from pbtools._installing import PIP, PYTHON, get_torch_advice, restore_advice
from pbtools.course import gpu, workspace
from pbtools.errors import Finding, PBToolsError

_PACKAGES = (
    *("numpy", "scipy", "safetensors", "tqdm", "tabulate", "filelock"),
    *("matplotlib", "ipywidgets", "ipykernel"),
)


@dataclass(frozen=True)
class Report:
    findings: tuple[Finding, ...]
    unused_gpu: str = ""  # no fault, since no lab needs a GPU
    missing_torch: str = ""  # no fault, since the first labs do not need it

    @property
    def ok(self) -> bool:
        return all(finding.ok for finding in self.findings)

    def __str__(self) -> str:
        lines = [f"{'ok' if ok else 'FAULT':5} {name:8} {text}" for name, ok, text in self.findings]
        notes = {"gpu": self.unused_gpu, "torch": self.missing_torch}
        lines += [f"{'note':5} {name:8} {text}" for name, text in notes.items() if text]
        ready = "Ready for the labs without torch." if self.missing_torch else "Ready for the labs."
        return "\n".join([*lines, ready if self.ok else "Mend the faults above."])


def diagnose() -> Report:
    """Check the packages, the kernel, widgets, the data, the labs and the device."""
    jupyter = () if workspace.on_colab() else (_kernel, _widgets)  # Colab has its own
    findings = tuple(_run(probe) for probe in (_packages, *jupyter, _data, _labs))
    if not _has_torch():
        note = f"not installed; for the labs that need it, {get_torch_advice()}"
        return Report(findings, missing_torch=note)
    device = _run(_device)
    on_cpu = device.ok and device.detail.startswith("cpu")
    return Report((*findings, device), gpu.why_unused() if on_cpu else "")


def _has_torch() -> bool:
    return importlib.util.find_spec("torch") is not None


def _run(probe: Callable[[], str]) -> Finding:
    name = probe.__name__.lstrip("_")
    try:
        return Finding(name, True, probe())
    except PBToolsError as error:
        return Finding(name, False, str(error))
    except (ImportError, OSError) as error:
        return Finding(name, False, f"could not be checked ({error}); mend the packages first")


def _packages() -> str:
    broken = {}
    names = list(_PACKAGES)
    if _has_torch():
        names.append("torch")
    if not workspace.on_colab():
        names.append("jupyterlab")
    for name in names:
        try:
            importlib.import_module(name)
        except Exception as error:  # a half-installed torch raises all sorts
            broken[name] = "missing" if getattr(error, "name", "") == name else f"{error!s:.60}"
    if broken:
        causes = ", ".join(f"{name} ({cause})" for name, cause in broken.items())
        remedy = f"run {PIP} install --upgrade {' '.join(broken)}"
        if workspace.on_colab():  # where an upgrade can stop the kernel from starting
            remedy = "choose Runtime > Disconnect and delete runtime, and run the first cells again"
        raise PBToolsError(f"cannot import {causes}; {remedy}")
    return f"pbtools {pbtools.__version__} on Python {sys.version.split()[0]}"


def _kernel() -> str:
    from jupyter_client.kernelspec import NoSuchKernel
    from jupyter_client.manager import start_new_kernel

    remedy = f"run {PYTHON} -m ipykernel install --sys-prefix"
    try:
        manager, client = start_new_kernel(kernel_name="python3", stderr=subprocess.DEVNULL)
    except (NoSuchKernel, RuntimeError, OSError) as error:
        raise PBToolsError(f"the python3 kernel does not start ({error}); {remedy}") from None
    try:
        reply = client.execute_interactive("import pbtools", timeout=60, output_hook=lambda _: None)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    if reply["content"]["status"] != "ok":
        raise PBToolsError(f"the python3 kernel is another Python, which lacks pbtools; {remedy}")
    return "the python3 kernel starts and imports pbtools"


def _widgets() -> str:
    from jupyter_core.paths import jupyter_path
    from jupyterlab_server.config import get_static_page_config

    extension = "@jupyter-widgets/jupyterlab-manager"
    if not any(Path(folder, extension).is_dir() for folder in jupyter_path("labextensions")):
        raise PBToolsError(
            f"JupyterLab lacks the widget extension, so sliders show as text; "
            f"run {PIP} install --force-reinstall jupyterlab_widgets, then restart JupyterLab"
        )
    if get_static_page_config().get("disabledExtensions", {}).get(extension):
        raise PBToolsError(
            f"the widget extension is disabled, so sliders show as text; "
            f"run jupyter labextension enable {extension}"
        )
    return "JupyterLab can show sliders, when it is started by `pbtools lab`"


def _data() -> str:
    for name in datasets.NAMES:
        for split in ("train", "test"):
            datasets.load(name, split)
    return f"{' and '.join(datasets.NAMES)} match their checksums"


def _labs() -> str:
    labs = list(shipped("notebooks").glob("*.ipynb"))
    if not labs:
        raise PBToolsError(f"the labs are missing; {restore_advice('notebooks')}")
    if not (shipped("data") / "results/paper/T-600/posterior.safetensors").is_file():
        raise PBToolsError(f"the shipped results are missing; {restore_advice('data')}")
    for folder in (workspace.default_folder(), Path()):
        if any(folder.glob("*.ipynb")) and (fault := workspace.shadowing_fault(folder)):
            raise PBToolsError(fault)
    return f"{len(labs)} labs, and the shipped results"


def _device() -> str:
    import torch

    from pbtools.core.devices import choose_device, describe_hardware

    with warnings.catch_warnings(action="ignore"):  # the report says why a GPU is not used
        device = choose_device()
    try:
        ones = torch.ones(8, 8, device=device)
        (ones @ ones).sum().item()
    except RuntimeError as error:
        raise PBToolsError(
            f"torch cannot compute on {device} ({error!s:.80}); install a build of torch that "
            f"suits your driver, or hide the GPU with CUDA_VISIBLE_DEVICES=-1"
        ) from None
    note = "" if device.type == "cuda" else "; no lab needs a GPU"
    return f"{device.type} ({describe_hardware(device)}){note}"
