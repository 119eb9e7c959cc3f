"""The upload/ directory, tested against the importers' rules, with no server and no kernel."""

import io
import zipfile

import nbformat
import pytest

from tests.grading.lms import importers
from tests.grading.sample_lab import convert_to_second_lab, make_unanswered, make_zip

PEOPLE = {"Lovelace, Ada": 101, "Noether, É": 102, "Absent, Bo": 103, "Review, Cy": 104}
TEAMS = "name,id,team\nAda Lovelace,101,\nÉ Noether,102,\nStudent E,105,team_1\n"
FILES = {
    "lovelaceada_LATE_101_11_my_2_lab.ipynb": make_unanswered("![x](https://example.org/x) <b>```"),
    "noetheré_102_12_work.zip": make_zip({"a.ipynb": make_unanswered()}),
    "reviewcy_104_14_x.ipynb": make_unanswered().delete("gap"),
}


def test_canvas_upload_has_only_own_columns_and_finished_marks(workspace):
    export = importers.make_canvas_export(
        PEOPLE, ["Quiz 90", "Lab 90: A toy", "Lab 9"], "12,00", {103: ["1", "1,5", "EX"]}, ";"
    )
    workspace.grade_export(FILES, roster=workspace.write_file("canvas.csv", export))
    assert importers.import_canvas_marks(workspace.out / "upload/canvas.csv")[501][101] == ""
    workspace.mark_all(lambda row: 2.5)
    assert importers.import_canvas_marks(workspace.out / "upload/canvas.csv") == {
        501: {101: "5", 102: "5", 103: "1.5", 104: ""},
    }


def test_canvas_old_export_keeps_earlier_labs(workspace):
    export = importers.make_canvas_export(PEOPLE, ["Lab 90", "lab91"], "6", {102: ["1", ""]})
    workspace.grade_export(FILES, roster=workspace.write_file("canvas.csv", export))
    workspace.grade_export({"lovelaceada_101_21_x.ipynb": convert_to_second_lab(make_unanswered())})
    workspace.mark_all(lambda row: 2)
    assert "Uploading will change Noether, É (102)'s Lab 90 from 1 to 2." in workspace.messages
    workspace.apply_overrides(",103,91,total,excused,,ill")
    marks = importers.import_canvas_marks(workspace.out / "upload/canvas.csv")
    assert (marks[500][101], marks[501][101], marks[501][103]) == ("2", "2", "EX")
    assert list(importers.import_canvas_feedback(workspace.out / "upload/canvas-feedback.zip")) == [
        (101, 21)
    ]
    assert (
        len(importers.import_canvas_feedback(workspace.out / "upload/lab90/canvas-feedback.zip"))
        == 2
    )


@pytest.mark.parametrize("titles", [["Lab 90 part A", "Lab 90 part B"], ["Lab 91"]])
def test_canvas_ambiguous_or_missing_column_is_reported(workspace, titles):
    roster = workspace.write_file("canvas.csv", importers.make_canvas_export(PEOPLE, titles))
    workspace.grade_export({"lovelaceada_101_1_x.ipynb": make_unanswered(None)}, roster=roster)
    assert any("columns for lab 90" in line for line in workspace.messages)
    assert importers.import_canvas_marks(workspace.out / "upload/canvas.csv") == {}


def test_canvas_feedback_has_type_of_submitted_file(workspace):
    workspace.grade_export(
        FILES | {"team_1_105_15_x.ipynb": make_unanswered()},
        roster=workspace.write_file("teams.csv", TEAMS),
    )
    found = importers.import_canvas_feedback(workspace.out / "upload/canvas-feedback.zip")
    assert set(found) == {(101, 11), (102, 12), (105, 15)}
    assert zipfile.ZipFile(io.BytesIO(found[102, 12])).namelist() == ["feedback.html"]
    notebook = nbformat.reads(found[101, 11].decode(), 4)
    nbformat.validate(notebook)
    assert {cell.cell_type for cell in notebook.cells} == {"markdown"}
    assert "````\n![x](https://example.org/x) <b>```\n````" in notebook.cells[-1].source
    assert b"Jensen" not in found[101, 11]


@pytest.mark.parametrize("language", importers.MOODLE_HEADERS)
def test_moodle_upload_any_language_has_grades_and_feedback(workspace, language):
    people = {"Ada Love_lace": 71, "Bo Absent": 72, "Cy Unmarked": 73}
    files = {
        "Ada Love lace_71_assignsubmission_file/x.ipynb": make_unanswered("a"),
        "Cy Unmarked_73_assignsubmission_file/x.ipynb": make_unanswered("b"),
    }
    workspace.grade_export(
        files,
        roster=workspace.write_file(
            "sheet.csv", importers.make_moodle_worksheet(people, None, language)
        ),
    )
    workspace.mark_all(lambda row: {"a": 2, "b": ""}[row["answer"]])
    assert importers.import_moodle_marks(workspace.out / "upload/moodle.csv", language) == {
        71: 33.33
    }
    pages = importers.import_moodle_feedback(workspace.out / "upload/moodle-feedback.zip")
    assert set(pages) == {71, 73}
    assert b"Score: 2 / 3" in pages[71]


def test_moodle_group_assignment_writes_only_group_zip(workspace):
    groups = {"Ada": "Red", "Bo": "Red", "Cy": "Blue"}
    sheet = workspace.write_file(
        "sheet.csv", importers.make_moodle_worksheet({"Ada": 1, "Bo": 2, "Cy": 3}, groups)
    )
    workspace.grade_export({"Red_3_assignsubmission_file/x.ipynb": make_unanswered()}, roster=sheet)
    workspace.mark_all(lambda row: 3)
    assert importers.import_moodle_marks(workspace.out / "upload/moodle.csv") == {1: 50, 2: 50}
    assert not list(workspace.out.glob("upload/**/moodle-feedback.zip"))
    assert set(
        importers.import_moodle_feedback(workspace.out / "upload/moodle-feedback-by-group.zip")
    ) == {3}


def test_moodle_worksheet_of_other_lab_is_not_filled(workspace):
    sheet = workspace.write_file("sheet.csv", importers.make_moodle_worksheet({"Ada": 1}))
    workspace.grade_export({"Ada_1_assignsubmission_file/x.ipynb": make_unanswered()}, roster=sheet)
    workspace.mark_all(lambda row: 3)
    workspace.grade_export(
        {"Ada_9_assignsubmission_file/x.ipynb": convert_to_second_lab(make_unanswered(None))},
        roster=sheet,
    )
    assert not (workspace.out / "upload/moodle.csv").exists()
    assert importers.import_moodle_marks(workspace.out / "upload/lab90/moodle.csv") == {1: 50}
    assert any("lab 91's own grading worksheet" in line for line in workspace.messages)
