"""The files in requirements/ agree with pyproject.toml. If not, run `make pins`."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from requirements.refresh import GRADING_PACKAGES, TORCH_PACKAGES
from tests.course.helpers import ROOT

PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
EXTRAS = PYPROJECT["project"]["optional-dependencies"]
BASE = [*PYPROJECT["build-system"]["requires"], *PYPROJECT["project"]["dependencies"]]


def read_requirements(name):
    lines = (ROOT / name).read_text("utf-8").splitlines()
    return [Requirement(line) for line in lines if not line.startswith(("#", "-c "))]


def get_version(pin):
    (specifier,) = pin.specifier
    assert specifier.operator == "==", pin
    return specifier.version


def assert_pinned(requirements, *pin_files):
    pins = [pin for name in pin_files for pin in read_requirements(f"requirements/{name}")]
    for requirement in requirements:
        versions = [get_version(p) for p in pins if p.name == canonicalize_name(requirement.name)]
        assert versions and all(v in requirement.specifier for v in versions), requirement


@pytest.mark.parametrize("torch_file", ["torch.txt", "torch-cu126.txt"])
def test_pins_every_requirement_is_pinned_within_its_range(torch_file):
    lines = [*BASE, *(line for extra in EXTRAS.values() for line in extra)]
    assert_pinned(map(Requirement, lines), "constraints.txt", torch_file)


def test_pins_colab_file_has_colabs_versions():
    assert_pinned(read_requirements("tests/colab/requirements.txt"), "colab.txt")


def test_pins_labs_file_is_the_course_without_torch():
    course = {Requirement(line) for line in (*BASE, *EXTRAS["course"])}
    labs = set(read_requirements("requirements/labs.txt"))
    assert labs < course
    assert {requirement.name for requirement in course - labs} == {
        *TORCH_PACKAGES,
        *GRADING_PACKAGES,
    }


@pytest.mark.parametrize("path", sorted(ROOT.glob("requirements/*.txt")), ids=lambda p: p.name)
def test_pins_file_names_no_host_or_path(path):
    assert not re.search(r"://| @ |--\w| /", path.read_text("utf-8"))
