"""Lab identification and editions: each student is marked on the lab that they received."""

import json
from copy import deepcopy

import nbformat
import pytest

from pbtools import PBToolsError
from pbtools.course import outline, release
from pbtools.grading import check_notebook, pipeline
from pbtools.grading.assignment import normalize_lab_number, read_labs
from tests.grading import sample_lab
from tests.grading.sample_lab import Work, make_unanswered

KERNEL_SPEC = {"name": "python3", "display_name": "Python 3", "language": "python"}
EXAM_CHECK = """\
from pbtools.course import checking

checking.examples(double, {1: 2, 4: 8})
### BEGIN HIDDEN TESTS
checking.compare(double, [{"x": 7}], lambda x: 2 * x, {})
### END HIDDEN TESTS"""


def release_edition(workspace, edit, **answers):
    """Edits the lab, and returns a student's copy of the result."""
    workspace.edit_solution(edit)
    copy = release.student_copy(release.read_notebook(workspace.solutions / "90_toy.ipynb"))
    for cell in copy.cells:
        cell.source = answers.get(outline.grade_id(cell), cell.source)
    return nbformat.writes(copy).encode()


def make_optional(cells):
    cells["90-double-text"].source = "### Exercise 2 · Write double (optional)\nDo it."
    cells["90-question"].source = "### Written exercise A · Why? (optional)\nWhy is kl ≥ 0?"


def retire_exercise(cells):
    for name in ("double-text", "double", "double-check"):
        cells[f"90-{name}"].metadata["tags"] = ["retired"]


def test_optional_exercise_counts_only_if_required_or_weighted(workspace):
    new = release_edition(workspace, make_optional, why="It is convex.")
    records = workspace.grade_export({"A.ipynb": make_unanswered(), "B.ipynb": new})
    assert [(r.total, r.total_max, len(r.waiting)) for r in records] == [(None, 6, 1), (0, 2, 0)]
    assert "Write double optional, not counted" in workspace.read_page("feedback/lab90/B.html")
    assert "not counted" not in workspace.read_page("feedback/lab90/A.html")
    assert workspace.read_written_rows()["B"]["question"].startswith("(Optional")
    with pytest.raises(PBToolsError, match="why is optional; to count it"):
        workspace.apply_overrides("B,,90,why,2,,Good")
    workspace.apply_overrides()
    (workspace.out / "weights.csv").write_text("lab,exercise,max_points\n90,why,3\n")
    assert [(r.total, r.total_max) for r in workspace.mark_all(lambda row: 2)] == [(2, 6), (2, 5)]


def test_edition_stamp_edited_optional_list_is_ignored(workspace):
    work = make_unanswered()
    work.data["metadata"]["pbtools"]["edition"]["optional"] = "gap double"
    assert workspace.grade_export({"A.ipynb": work})[0].total_max == 6


def test_gradebook_class_on_earlier_edition_is_unchanged(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered()})
    workspace.mark_all(lambda row: 2)
    before = workspace.read_table("gradebook")
    for edit in (make_optional, retire_exercise):
        workspace.edit_solution(edit)
        workspace.run_grade()
        assert workspace.read_table("gradebook") == before


@pytest.mark.slow
def test_retired_exercise_is_marked_only_in_earlier_editions(workspace, monkeypatch):
    new = release_edition(
        workspace,
        retire_exercise,
        gap=f"{sample_lab.GAP}\n\ndef double(x):\n    return 'my helper'",
    )
    assert "double" not in [outline.grade_id(cell) for cell in json.loads(new)["cells"]]
    assert sample_lab.SECRET not in new.decode() and sample_lab.SEED not in new.decode()
    old, current = workspace.grade_export({"A.ipynb": Work(), "B.ipynb": new})
    assert [(r.status, r.score, r.max_score) for r in (old, current)] == [
        ("ok", 3, 3),
        ("ok", 2, 2),
    ]
    assert old.notes == current.notes == []
    assert workspace.grade_export({"C.ipynb": Work(why="So.").strip(ids=True)})[-1].score == 3

    shipped = workspace.write_file(
        "shipped/90_toy.ipynb", release_edition(workspace, retire_exercise)
    ).parent
    monkeypatch.setattr(pipeline, "shipped", lambda name: shipped)
    assert check_notebook(workspace.write_file("old.ipynb", bytes(Work()))).score == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [("3b", "03b"), ("Lab 3B", "03b"), ("lab03b", "03b"), ("4.0", "04"), (" Exam", "exam")],
)
def test_normalize_lab_number_variant_gives_canonical_form(text, expected):
    assert normalize_lab_number(text) == expected


def build_exam(written_only=False):
    """A new notebook as docs/teaching.md describes it: nbgrader cells, and no pbtools metadata."""
    cells = {cell.id: deepcopy(cell) for cell in sample_lab.make_solution().cells}
    cells["90-double-check"].source = EXAM_CHECK
    names = ["question", "why"] if written_only else ["double-text", "double", "double-check"]
    notebook = nbformat.v4.new_notebook(metadata={"kernelspec": KERNEL_SPEC})
    for index, name in enumerate(names):
        notebook.cells.append(cells[f"90-{name}"])
        notebook.cells[-1].id = f"jupyter-{index}"
    return notebook


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("exam", "exam"),
        ("Final Exam_2", "final-exam-2"),
        ("18_exam", "18"),
        ("2027_exam", "2027-exam"),
    ],
)
def test_read_labs_notebook_without_metadata_is_named_by_its_file(tmp_path, file_name, expected):
    nbformat.write(build_exam(), tmp_path / f"{file_name}.ipynb")
    nbformat.write(nbformat.v4.new_notebook(), tmp_path / "Untitled.ipynb")
    assert list(read_labs(tmp_path)) == [expected]


@pytest.mark.slow
@pytest.mark.parametrize("written_only", [False, True])
def test_grade_lecturers_exam_is_marked(workspace, tmp_path, written_only):
    workspace.solutions = tmp_path / "solutions"
    workspace.solutions.mkdir()
    nbformat.write(build_exam(written_only), workspace.solutions / "exam.ipynb")
    nbformat.write(sample_lab.make_solution(), workspace.solutions / "90_toy.ipynb")
    release.write_student_copies(tmp_path)
    notebook = release.read_notebook(tmp_path / "notebooks/exam.ipynb")
    notebook.cells[1].source = "It is convex." if written_only else sample_lab.DOUBLE
    (record,) = workspace.grade_export({"A.ipynb": nbformat.writes(notebook).encode()}, lab="Exam")
    assert (record.lab, record.status, record.score) == ("exam", "ok", 0 if written_only else 1)
    assert [answer.text for answer in record.written] == (["It is convex."] if written_only else [])
    (record,) = workspace.apply_overrides("A,,Exam,total,0.5,,Appeal")
    assert record.total == 0.5
