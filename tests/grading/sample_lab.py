"""A tiny lab without torch, and builders of students' notebooks."""

import base64
import copy
import csv
import io
import json
import zipfile
from functools import cache

import nbformat
from nbformat import v4
from PIL import Image

from pbtools.course import release

SEED = "91357"
SETUP = """\
import math

import numpy as np

from pbtools import bounds, kl_bernoulli, kl_inverse
from pbtools.course import checking

@checking.exercise
def check_gap(answer, rng):
    cases = [{"q": q, "p": p} for q, p in rng.uniform(0.1, 0.9, (3, 2)).round(2).tolist()]
    swapped = {"The arguments are swapped.": lambda q, p: kl_bernoulli(p, q)}
    checking.compare(answer, cases, kl_bernoulli, swapped)

@checking.exercise
def check_double(answer, rng):
    cases = [{"x": x} for x in rng.integers(1, 1000, 2).tolist()]
    checking.compare(answer, cases, lambda x: 2 * x, {})
"""
GAP = "def gap(q, p):\n    return q * np.log(q / p) + (1 - q) * np.log((1 - q) / (1 - p))"
DOUBLE = "def double(x):\n    return x + x"
SECRET = "model_answer"


def _add_grading_metadata(cell, name, **settings):
    flags = {"grade": False, "solution": False, "locked": False, "task": False, "schema_version": 3}
    cell.metadata.nbgrader = nbformat.from_dict(flags | settings | {"grade_id": name})
    cell.id = f"90-{name}"
    return cell


def make_exercise(name, arguments, formula, points):
    body = f"{SECRET} = {formula}\n    return {SECRET}"
    answer = f"def {name}({arguments}):\n    ### BEGIN SOLUTION\n    {body}\n    ### END SOLUTION"
    call = f"check_{name}({name}"
    check = f"{call})\n### BEGIN HIDDEN TESTS\n{call}, seed={SEED})\n### END HIDDEN TESTS"
    return [
        v4.new_markdown_cell(f"### Exercise · Write {name}\nDo it.", id=f"90-{name}-text"),
        _add_grading_metadata(v4.new_code_cell(answer), name, solution=True),
        _add_grading_metadata(
            v4.new_code_cell(check), f"{name}-check", grade=True, locked=True, points=points
        ),
    ]


@cache
def make_solution():
    setup = _add_grading_metadata(
        v4.new_code_cell(SETUP, metadata={"tags": ["setup"]}), "setup-1", locked=True
    )
    guide = v4.new_markdown_cell("Because of Jensen.\n\n**Marking guide.** 3 points: convexity.")
    cells = [
        v4.new_markdown_cell("# Lab 90 · A toy for the tests", id="90-title"),
        setup,
        v4.new_code_cell("import time\nweights = time.sleep(600)  # training", id="90-demo"),
        *make_exercise(
            "gap", "q, p", "q * math.log(q / p) + (1 - q) * math.log((1 - q) / (1 - p))", 2
        ),
        *make_exercise("double", "x", "2 * x", 1),
        v4.new_markdown_cell("### Written exercise A · Why?\nWhy is kl ≥ 0?", id="90-question"),
        _add_grading_metadata(guide, "why", grade=True, solution=True, points=3),
        v4.new_markdown_cell("## What to take away from this\nNothing.", id="90-end"),
    ]
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    about = {"kernelspec": kernel, "pbtools": {"format": 1, "lab": "90"}}
    return v4.new_notebook(cells=cells, metadata=about)


@cache
def _make_blank_copy():
    return json.loads(nbformat.writes(release.student_copy(make_solution())))


class Work:
    """A student's notebook: correct unless told otherwise. None leaves an answer blank."""

    def __init__(self, gap=GAP, double=DOUBLE, why="It is convex."):
        self.data = copy.deepcopy(_make_blank_copy())
        self.cells = self.data["cells"]
        for cell in self.cells:
            cell["source"] = "".join(cell["source"])
        for name, source in {"gap": gap, "double": double, "why": why}.items():
            if source is not None:
                self.cell(name)["source"] = source

    def cell(self, name):
        return next(cell for cell in self.cells if cell.get("id") == f"90-{name}")

    def add(self, after, source, kind="code"):
        cell = {"cell_type": kind, "metadata": {}, "source": source}
        self.cells.insert(self.cells.index(self.cell(after)) + 1, cell)
        return self

    def append(self, name, source):
        self.cell(name)["source"] += f"\n{source}"
        return self

    def replace(self, name, source):
        self.cell(name)["source"] = source
        return self

    def delete(self, name):
        self.cells.remove(self.cell(name))
        return self

    def duplicate(self, name):
        self.cells.insert(self.cells.index(self.cell(name)), copy.deepcopy(self.cell(name)))
        return self

    def strip(self, ids=False):
        self.data["metadata"] = {}
        for cell in self.cells:
            cell["metadata"] = {}
            if ids:
                cell.pop("id", None)
        return self

    def kernel(self, name):
        self.data["metadata"]["kernelspec"]["name"] = name
        return self

    def __bytes__(self):
        return json.dumps(self.data, indent=1, ensure_ascii=False).encode()


def make_unanswered(why="It is convex."):
    """Needs no kernel to mark."""
    return Work(None, None, why)


def convert_to_second_lab(work):
    """The same notebook as lab 91, with no stamp of its edition that can be read."""
    text = bytes(work).replace(b'"90', b'"91').replace(b"Lab 90", b"Lab 91")
    return text.replace(b"gap", b"rift").replace(b"double", b"twice")


def make_image():
    """A small PNG, as a notebook holds it."""
    buffer = io.BytesIO()
    Image.new("RGB", (40, 20), "red").save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


def write_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(bytes(content))
    return directory


def make_zip(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, bytes(content))
    return buffer.getvalue()


def read_csv(path, delimiter=","):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file, delimiter=delimiter))
