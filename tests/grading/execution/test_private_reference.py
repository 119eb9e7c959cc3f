"""An instructor's own exercise, whose reference answer is only in the hidden tests."""

import copy

import nbformat
import pytest

from pbtools.course import checking, release
from tests.grading import sample_lab
from tests.grading.sample_lab import Work

CHECK = """\
checking.examples(double, {1: 2, 4: 8})
### BEGIN HIDDEN TESTS
checking.compare(double, [{"x": 7}], lambda x: (x * 6) / 3, {})
### END HIDDEN TESTS"""


def test_student_copy_private_reference_keeps_only_examples():
    solution = copy.deepcopy(sample_lab.make_solution())
    next(cell for cell in solution.cells if cell.id == "90-double-check").source = CHECK
    text = nbformat.writes(release.student_copy(solution))
    assert "{1: 2, 4: 8}" in text and "x * 6" not in text


@pytest.mark.slow
def test_grade_private_reference_is_used_and_not_shown(workspace):
    workspace.edit_solution(lambda cells: cells["90-double-check"].update(source=CHECK))
    lookup = "def double(x):\n    return {1: 2, 4: 8}.get(x, 0)"
    workspace.grade_export({"ada.ipynb": Work(), "bo.ipynb": Work(double=lookup)})
    assert [row["lab90:double"] for row in workspace.read_table("marks").values()] == ["1", "0"]
    assert "x * 6" not in workspace.read_page("feedback/lab90/bo.html")


def test_examples_wrong_result_names_the_input():
    with pytest.raises(checking.CheckFailed, match=r"min\(1, 2\) gave 1"):
        checking.examples(min, {(2, 2): 2, (1, 2): 2})
