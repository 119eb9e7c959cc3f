"""What `pbtools doctor` says of a GPU that torch does not use. The driver is simulated."""

import subprocess

import pytest
import torch

from pbtools._installing import get_torch_build_advice
from pbtools.course import doctor, gpu


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Sets what nvidia-smi answers (None if it is not installed), and torch's CUDA version."""
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpu, "_PCI_DEVICES", tmp_path)
    check_output = subprocess.check_output

    def build(answer, cuda="13.2"):
        def run(command, **options):
            if command[0] != "nvidia-smi":
                return check_output(command, **options)
            if isinstance(answer, Exception):
                raise answer
            return answer

        monkeypatch.setattr(gpu.shutil, "which", lambda name: answer and name)
        monkeypatch.setattr(gpu.subprocess, "check_output", run)
        monkeypatch.setattr(torch.version, "cuda", cuda)

    return build


@pytest.mark.parametrize(
    ("answer", "cuda", "cause", "build", "update"),
    [
        ("RTX 4060, 581.29, 8.9\n", None, "CPU build", "cu132", False),
        ("RTX 4060, 551.23, 8.9\n", None, "CPU build", "cu132", True),
        ("GTX 1060, 581.29, 6.1\n", None, "CPU build", "cu126", False),
        ("GTX 1060, 580.95.05, 6.1\n", "13.2", "compute capability 6.1", "cu126", False),
        ("RTX 5070, 581.29, 12.0\n", "12.6", "compute capability 12.0", "cu132", False),
        ("RTX 4060, 550.54.14, 8.9\nT4, 550.54.14, 7.5\n", "13.2", "version 550", None, True),
        ("RTX 4060, 581.29, 8.9\n", "13.2", "CUDA does not start", "cu132", False),
        ("GT 710, 581.29, 3.5\n", "13.2", "too old for any build", None, False),
    ],
)
def test_the_cause_and_the_remedy(machine, answer, cuda, cause, build, update):
    machine(answer, cuda)
    said = gpu.why_unused()
    assert answer.partition(",")[0] in said and cause in said
    assert said.endswith(get_torch_build_advice(build)) if build else "run `" not in said
    assert ("update NVIDIA's driver" in said) == update


@pytest.mark.parametrize(
    "answer",
    [
        subprocess.CalledProcessError(9, "nvidia-smi"),
        subprocess.TimeoutExpired("nvidia-smi", 30),
        "No devices were found\n",
        "GT 710, 470.1, [N/A]\n",
    ],
)
def test_a_driver_that_does_not_answer(machine, answer):
    machine(answer)
    assert "install NVIDIA's current driver" in gpu.why_unused()


def test_a_gpu_with_no_driver_is_found_on_the_bus(machine, tmp_path):
    machine(None)
    for vendor, kind, found in (
        ("0x8086", "0x030000", False),
        ("0x10de", "0x040300", False),  # sound
        ("0x10de", "0x030200", True),
    ):
        (device := tmp_path / f"{vendor}-{kind}").mkdir()
        (device / "vendor").write_text(f"{vendor}\n")
        (device / "class").write_text(f"{kind}\n")
        assert ("has no driver" in gpu.why_unused()) == found


def test_doctor_adds_a_note_and_no_fault(machine, monkeypatch):
    monkeypatch.setenv("COLAB_RELEASE_TAG", "test")  # so that no kernel is started
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    machine(None)
    assert "note " not in str(doctor.diagnose())
    machine("RTX 4060, 581.29, 8.9\n", cuda=None)
    report = doctor.diagnose()
    assert report.ok and "note  gpu      torch is not using your RTX 4060" in str(report)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    assert "hides the NVIDIA GPU" in gpu.why_unused()
