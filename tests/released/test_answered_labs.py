"""The student copies of each release, correctly answered, still run and still earn their marks."""

import ast
import functools
import inspect
import json
from types import ModuleType

import nbformat
import pytest

from pbtools.grading import grade
from tests.course.helpers import ROOT
from tests.released.samples import FORMATS, extract_archive, read_archive, read_json

ANSWERED = {release: read_archive(f"{release}/answered-labs.tar.xz") for release in FORMATS}


def read_cells(release, name):
    return nbformat.reads(ANSWERED[release][name].decode(), 4).cells


def find(node, modules):
    """What `module.a.b` refers to, or None if it does not start at one of `modules`."""
    first, *rest = ast.unparse(node).split(".")
    if first in modules and all(map(str.isidentifier, rest)):
        return functools.reduce(getattr, rest, modules[first])
    return None


@pytest.mark.parametrize(("release", "name"), [(r, n) for r in FORMATS for n in ANSWERED[r]])
def test_answered_lab_of_a_release_calls_only_existing_signatures(release, name):
    code = "\n".join(cell.source for cell in read_cells(release, name) if cell.cell_type == "code")
    nodes, imported = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom) and "pbtools" in ast.unparse(node):
            exec(ast.unparse(node), {}, imported)
    assert isinstance(imported["checks"], ModuleType)
    for node in nodes:
        if isinstance(node, ast.Attribute):
            find(node, imported)
        elif isinstance(node, ast.Call) and (function := find(node.func, imported)):
            named = {keyword.arg: None for keyword in node.keywords}
            unpacks = None in named or any(isinstance(a, ast.Starred) for a in node.args)
            if not unpacks and not inspect.isbuiltin(function):
                cached = hasattr(function, "cache_info")
                inspect.signature(function, follow_wrapped=cached).bind(*node.args, **named)


@pytest.mark.slow
@pytest.mark.parametrize("release", FORMATS)
def test_grade_answered_labs_of_a_release_awards_the_stated_points(tmp_path, release):
    extract_archive(f"{release}/answered-labs.tar.xz", tmp_path / "class/A")
    records = grade(tmp_path / "class", tmp_path / "out", solutions=ROOT / "solutions")
    for record, name in zip(records, ANSWERED[release], strict=True):
        points = {"code": 0, "markdown": 0}
        edition = json.loads(ANSWERED[release][name])["metadata"]["pbtools"].get("edition", {})
        for cell in read_cells(release, name):
            about = cell.metadata.get("nbgrader", {})
            exercise = about.get("grade_id", "").removesuffix("-check")
            if exercise not in edition.get("optional", "").split():
                points[cell.cell_type] += about.get("points", 0)
        assert [answer.diagnosis for answer in record.exercises if answer.diagnosis] == []
        assert record.score == points["code"], str(record)
        # The answers are the solutions, which is the only reason for a review.
        assert all(": matches " in reason for reason in record.concerns), str(record)
        assert (record.max_score, record.total_max) == (points["code"], sum(points.values()))


@pytest.mark.parametrize("release", FORMATS)
def test_solutions_keep_every_answer_cell_of_a_release(release):
    for name, released in read_json(f"{release}/answer-cells.json").items():
        cells = nbformat.read(ROOT / "solutions" / name, 4).cells
        about = [cell.metadata.get("nbgrader", {}) for cell in cells]
        assert set(released.split()) <= {a["grade_id"] for a in about if a.get("solution")}, name
