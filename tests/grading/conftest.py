import nbformat
import pytest

from pbtools.grading.assignment import read_labs
from tests.grading import sample_lab
from tests.grading.workspace import GradingWorkspace


@pytest.fixture(scope="session")
def solutions(tmp_path_factory):
    directory = tmp_path_factory.mktemp("solutions")
    nbformat.write(sample_lab.make_solution(), directory / "90_toy.ipynb")
    (directory / "91_toy.ipynb").write_bytes(
        sample_lab.convert_to_second_lab(nbformat.writes(sample_lab.make_solution()).encode())
    )
    return directory


@pytest.fixture
def workspace(tmp_path, solutions):
    return GradingWorkspace(tmp_path, solutions)


@pytest.fixture(scope="session")
def labs(solutions):
    return read_labs(solutions)
