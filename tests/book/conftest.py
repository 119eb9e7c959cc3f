"""The two books, each built once by the real command, from a copy of the checkout."""

import shutil
import subprocess
import sys

import nbformat
import pytest

from pbtools.course.release import read_notebook
from tests.book.hidden import REPOSITORY, plant
from tests.course.helpers import ROOT


@pytest.fixture(scope="session")
def checkout(tmp_path_factory):
    root = tmp_path_factory.mktemp("book") / "a course"
    unneeded = (".git", ".venv*", ".*_cache", "build", "my-labs", "runs", "*.safetensors")
    shutil.copytree(ROOT, root, ignore=shutil.ignore_patterns(*unneeded))
    lab = root / "solutions/00_start.ipynb"
    nbformat.write(plant(read_notebook(lab)), lab)
    return root


def build(checkout, *options):
    subprocess.run([sys.executable, "-m", "pbtools.book", *options], cwd=checkout, check=True)


@pytest.fixture(scope="session")
def book(checkout):
    build(checkout)
    return checkout / "build/book"


@pytest.fixture(scope="session")
def class_book(checkout, book):
    """Without solutions, with Colab links, and written over a book that had the solutions."""
    out = shutil.copytree(book, checkout / "build/class")
    (out / "CNAME").write_text("labs.example.org")
    build(checkout, "--out", out, "--without-solutions", "--repository", REPOSITORY)
    return out
