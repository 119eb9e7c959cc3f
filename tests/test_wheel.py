"""The built wheel and sdist: what they hold, what stops their build, and their use elsewhere."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

from pbtools.course import colab, outline
from pbtools.course.release import read_notebook
from tests.course.helpers import ROOT

BUILD_FILES = ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore")
LAB = "00_start.ipynb"
PRIVATE_FILES = (
    "notebooks/exam.ipynb",
    "notebooks/18_exam.ipynb",
    "notebooks/00_start-Copy1.ipynb",
    "notebooks/.ipynb_checkpoints/00_start-checkpoint.ipynb",
    "notebooks/answers.py",
    "solutions/exam.ipynb",
    "pbtools/course/lab18/reference.py",
    "pbtools/course/labexam/checks.py",
    "pbtools/course/lab00/answers.ipynb",
    "pbtools/course/lab00/.ipynb_checkpoints/checks-checkpoint.py",
    "pbtools/course/exam.json",
    "data/exam/labels.npy",
    "data/results/class.csv",
    "exam.pdf",
)
each_builder = pytest.mark.parametrize("builder", [WheelBuilder, SdistBuilder])


@pytest.fixture
def checkout(tmp_path):
    """A checkout with every lab's student copy, and no data."""
    root = tmp_path / "checkout"
    shutil.copytree(ROOT / "notebooks", root / "notebooks")
    (root / "pbtools").mkdir()
    for name in (*BUILD_FILES, "pbtools/__init__.py"):
        shutil.copy(ROOT / name, root / name)
    return root


def build_archive(builder, root, output_directory, version="standard"):
    (path,) = builder(str(root)).build(directory=str(output_directory), versions=[version])
    return Path(path)


def list_archive(path):
    """The archive's files, by their paths in the checkout."""
    if path.suffix == ".whl":
        with zipfile.ZipFile(path) as wheel:
            return {name.removeprefix("pbtools/_shipped/") for name in wheel.namelist()}
    with tarfile.open(path) as sdist:
        return {name.partition("/")[2] for name in sdist.getnames()}


def edit_notebook(kind):
    notebook = read_notebook(ROOT / "notebooks" / LAB)
    answers = {cell.cell_type: cell for cell in notebook.cells if outline.is_answer(cell)}
    match kind:
        case "solved":
            return read_notebook(ROOT / "solutions" / LAB)
        case "code answer":
            answers["code"].source += "\n    return 0.5"
        case "written answer":
            answers["markdown"].source = "Because the sample is finite."
        case "added cell":
            notebook.cells.append({"cell_type": "markdown", "metadata": {}, "source": "It is 3."})
        case "output":
            answers["code"].outputs = [{"output_type": "stream", "name": "stdout", "text": "0.5"}]
        case "widget state":
            notebook.metadata["widgets"] = {"state": "0.5"}
        case "not a notebook":
            return []
    return notebook


@each_builder
@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("solved", "may be a solution"),
        ("code answer", "answered or edited"),
        ("written answer", "answered or edited"),
        ("added cell", "answered or edited"),
        ("output", "has been run"),
        ("widget state", "widget state"),
        ("not a notebook", "cannot be handed out"),
    ],
)
def test_build_changed_student_copy_fails(checkout, tmp_path, builder, kind, cause):
    (checkout / "notebooks" / LAB).write_text(json.dumps(edit_notebook(kind)))
    with pytest.raises(SystemExit, match=f"{LAB}.*{cause}"):
        build_archive(builder, checkout, tmp_path / "dist")
    assert not list(tmp_path.glob("dist/*"))


def test_editable_build_answered_notebook_succeeds(checkout, tmp_path):
    (checkout / "notebooks" / LAB).write_text(json.dumps(edit_notebook("code answer")))
    names = list_archive(build_archive(WheelBuilder, checkout, tmp_path, "editable"))
    assert [Path(name).suffix for name in names if "dist-info" not in name] == [".pth"]


@each_builder
def test_build_private_files_stay_out(checkout, tmp_path, builder):
    expected = list_archive(build_archive(builder, checkout, tmp_path))
    for name in PRIVATE_FILES:
        (checkout / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / "notebooks" / LAB, checkout / name)
    assert list_archive(build_archive(builder, checkout, tmp_path)) == expected


def test_build_named_notebook_with_colab_cells_is_included(checkout, tmp_path):
    exam = colab.with_setup(read_notebook(ROOT / "notebooks" / LAB), "https://github.com/a/b")
    del exam.metadata.pbtools["lab"]  # a lecturer's own notebook has no lab number
    (checkout / "notebooks/exam.ipynb").write_text(json.dumps(exam))
    pyproject = checkout / "pyproject.toml"
    pyproject.write_text(pyproject.read_text().replace("\nlabs = [", '\nlabs = ["exam",'))
    assert "notebooks/exam.ipynb" in list_archive(build_archive(WheelBuilder, checkout, tmp_path))


@pytest.fixture(scope="module")
def wheel_path(tmp_path_factory):
    return build_archive(WheelBuilder, ROOT, tmp_path_factory.mktemp("dist"))


@pytest.mark.slow
@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a clone")
def test_wheel_of_checkout_has_every_tracked_resource(wheel_path):
    """A lab or a kind of file that is to be handed out must be named in pyproject.toml."""
    listing = subprocess.check_output(["git", "ls-files", "pbtools", "data"], cwd=ROOT, text=True)
    labs = WheelBuilder(str(ROOT)).config.hook_config["custom"]["labs"]
    lab_packages = tuple(f"pbtools/course/lab{name.partition('_')[0]}/" for name in labs)
    expected = {
        name
        for name in listing.splitlines()
        if name.startswith(lab_packages) or not name.startswith("pbtools/course/lab")
    }
    names = list_archive(wheel_path)
    assert expected - names == set()
    assert {n for n in names if n.endswith(".ipynb")} == {f"notebooks/{n}.ipynb" for n in labs}


@pytest.mark.slow
def test_sdist_of_checkout_builds_the_same_wheel(wheel_path, tmp_path):
    sdist_path = build_archive(SdistBuilder, ROOT, tmp_path)
    assert not [n for n in list_archive(sdist_path) if n.startswith(("solutions/", "tests/"))]
    with tarfile.open(sdist_path) as sdist:
        sdist.extractall(tmp_path / "source", filter="data")
    (root,) = (tmp_path / "source").iterdir()
    assert list_archive(build_archive(WheelBuilder, root, tmp_path)) == list_archive(wheel_path)


@pytest.mark.slow
def test_wheel_away_from_checkout_passes_doctor(wheel_path, tmp_path):
    with zipfile.ZipFile(wheel_path) as wheel:
        wheel.extractall(tmp_path / "site")

    def run_python(*args):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        command = [sys.executable, *args]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True)

    code = "from pbtools._files import shipped; print(shipped('data'))"
    assert run_python("-c", code).strip() == str(tmp_path.resolve() / "site/pbtools/_shipped/data")
    assert "Ready for the labs" in run_python("-m", "pbtools", "doctor")
