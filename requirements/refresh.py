"""Rewrite the pins in this directory with the latest releases that pyproject.toml allows.

Run it with `make pins`. Nothing is written unless the labs' pins have wheels on every platform.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

DIRECTORY = Path(__file__).resolve().parent
ROOT = DIRECTORY.parent
HEADER = "# Written by `make pins`. Do not edit."
TORCH_PACKAGES = ("torch", "torchvision")
# The labs need none of the packages with which `pbtools grade` draws formulas.
GRADING_PACKAGES = ("quickjs-ng", "sphinx-mathjax-offline")
CUDA_PREFIXES = ("cuda-", "nvidia-", "triton")
# uv's name for each platform, and its values of sys_platform and platform_machine.
PLATFORMS = {
    "x86_64-manylinux_2_28": ("linux", "x86_64"),
    "aarch64-manylinux_2_28": ("linux", "aarch64"),
    "aarch64-apple-darwin": ("darwin", "arm64"),
    "x86_64-apple-darwin": ("darwin", "x86_64"),
    "x86_64-pc-windows-msvc": ("win32", "AMD64"),
    "aarch64-pc-windows-msvc": ("win32", "ARM64"),
}
OLDEST_PYTHON_VERSION = "3.12"
PYTHON_VERSION = (ROOT / ".python-version").read_text("utf-8").strip()
COLAB_PYTHON_VERSION = "3.13"


def resolve_pins(requirements: Iterable[str], *options: str) -> list[str]:
    """Return one `name==version ; marker` line for each package that `requirements` need."""
    command = [sys.executable, "-m", "uv", "pip", "compile", "-", "--quiet", "--no-header"]
    command += ["--no-annotate", "--prerelease=disallow", "--only-binary=:all:", *options]
    return subprocess.check_output(command, input="\n".join(requirements), text=True).splitlines()


def resolve_platform_pins(
    requirements: Iterable[str], platform: str, python_version: str, *options: str
) -> list[str]:
    target = (f"--python-platform={platform}", f"--python-version={python_version}")
    return resolve_pins(requirements, *target, *options)


def override_pins(pins: list[str], platform_pins: list[str], platform: str) -> list[str]:
    """Add a pin for `platform` alone wherever `platform_pins` differs from `pins`."""
    system, machine = PLATFORMS[platform]
    on_platform = f"sys_platform == '{system}' and platform_machine == '{machine}'"
    elsewhere = f"(sys_platform != '{system}' or platform_machine != '{machine}')"
    environment = {
        "sys_platform": system,
        "platform_machine": machine,
        "os_name": "nt" if system == "win32" else "posix",
        "python_full_version": f"{PYTHON_VERSION}.0",
    }
    overrides = {Requirement(pin).name: pin for pin in platform_pins}
    result = []
    for pin in pins:
        requirement = Requirement(pin)
        version, _, marker = pin.partition(" ; ")
        if requirement.name not in overrides or not (
            requirement.marker is None or requirement.marker.evaluate(environment)
        ):
            result.append(pin)
        elif overrides[requirement.name] == version:
            del overrides[requirement.name]
            result.append(pin)
        else:
            condition = f"({marker}) and {elsewhere}" if marker else elsewhere
            result.append(f"{version} ; {condition}")
    return sorted([*result, *(f"{pin} ; {on_platform}" for pin in overrides.values())])


def main() -> None:
    pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
    extras = pyproject["project"]["optional-dependencies"]
    base = [*pyproject["build-system"]["requires"], *pyproject["project"]["dependencies"]]
    labs = [
        line
        for line in (*base, *extras["course"])
        if Requirement(line).name not in (*TORCH_PACKAGES, *GRADING_PACKAGES)
    ]
    everything = [*base, *(line for extra in extras.values() for line in extra)]
    all_pins = resolve_pins(everything, "--universal", f"--python-version={OLDEST_PYTHON_VERSION}")
    torch_pins = [
        pin
        for pin in all_pins
        if Requirement(pin).name in TORCH_PACKAGES or pin.startswith(CUDA_PREFIXES)
    ]
    pins = [pin for pin in all_pins if pin not in torch_pins]

    with tempfile.TemporaryDirectory() as temporary_directory:
        scratch = Path(temporary_directory, "pins.txt")
        for platform in PLATFORMS:
            # uv keeps the versions that its output file already has, wherever they have wheels.
            scratch.write_text("\n".join(all_pins), "utf-8")
            resolve_platform_pins(labs, platform, PYTHON_VERSION, f"--output-file={scratch}")
            pins = override_pins(pins, scratch.read_text("utf-8").splitlines(), platform)
        scratch.write_text("\n".join(pins), "utf-8")
        for platform in PLATFORMS:
            resolve_platform_pins(labs, platform, OLDEST_PYTHON_VERSION, f"--constraints={scratch}")

    colab = (ROOT / "tests/colab/requirements.txt").read_text("utf-8").splitlines()
    files = {
        "constraints.txt": ["# Every package but torch and its CUDA libraries.", *pins],
        "labs.txt": ["# The labs without torch.", "-c constraints.txt", *labs],
        "torch.txt": ["# PyPI's build of torch.", "-c constraints.txt", *torch_pins],
        "colab.txt": [
            "# tests/colab/requirements.txt, with its dependencies.",
            *resolve_pins(colab, "--universal", f"--python-version={COLAB_PYTHON_VERSION}"),
        ],
    }
    for name, lines in files.items():
        (DIRECTORY / name).write_text("\n".join([HEADER, *lines, ""]), "utf-8", newline="\n")


if __name__ == "__main__":
    main()
