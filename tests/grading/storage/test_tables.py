"""Rosters and decisions that have been through a spreadsheet or an editor."""

import csv
import io

import pytest

from pbtools.errors import PBToolsError
from tests.grading.lms.importers import (
    import_canvas_marks,
    import_moodle_marks,
    make_canvas_export,
    make_moodle_worksheet,
)
from tests.grading.sample_lab import make_unanswered

EXPORT = make_canvas_export({"Lovelace, Ada": 101})


def edit_rows(text, edit):
    saved = io.StringIO()
    csv.writer(saved).writerows(map(edit, csv.reader(io.StringIO(text.lstrip("\ufeff")))))
    return saved.getvalue()


def mark_lab(workspace, roster, file="lovelaceada_101_5_x.ipynb"):
    workspace.grade_export(
        {file: make_unanswered()}, roster=workspace.write_file("roster.csv", roster)
    )
    workspace.mark_all(lambda row: 2)


@pytest.mark.parametrize(
    "edit",
    [
        lambda cells: cells[::-1],
        lambda cells: [*cells, ""],
        lambda cells: [*cells, "Remarks" * (cells[0] == "Student")],
        lambda cells: ["101.0" if cell == "101" else cell for cell in cells],
    ],
    ids=["reordered", "trailing comma", "added column", "id as a float"],
)
def test_canvas_resaved_export_gives_importable_sheet(workspace, edit):
    mark_lab(workspace, edit_rows(EXPORT, edit))
    assert import_canvas_marks(workspace.out / "upload/canvas.csv") == {500: {101: "4"}}


def test_canvas_missing_maximum_is_reported(workspace):
    mark_lab(workspace, make_canvas_export({"Lovelace, Ada": 101}, points=""))
    assert any("no maximum for Lab 90" in line for line in workspace.messages)


def test_moodle_missing_maximum_uploads_no_grade(workspace):
    worksheet = make_moodle_worksheet({"Ada Lovelace": 7}).replace("100.00", "")
    mark_lab(workspace, worksheet, "Ada Lovelace_7_assignsubmission_file/x.ipynb")
    assert import_moodle_marks(workspace.out / "upload/moodle.csv") == {}
    assert any("Maximum Grade is ''" in line for line in workspace.messages)


def test_find_table_unclosed_quote_raises(workspace):
    mark_lab(workspace, EXPORT)
    with pytest.raises(PBToolsError, match=r"row 2 .*never closed"):
        workspace.apply_overrides(',101,90,gap,1,,"Appeal', ",101,90,double,1,,Appeal")


@pytest.mark.parametrize("row", [",101.0,90.0,total,5,,Appeal", ",101,９０,ｔｏｔａｌ,５,,Appeal"])
def test_override_reformatted_numbers_are_applied(workspace, row):
    mark_lab(workspace, EXPORT)
    workspace.apply_overrides(row)
    assert workspace.read_table("gradebook", by="id")["101"]["total"] == "5"


@pytest.mark.parametrize(
    ("encoding", "warns"), [("utf-8", False), ("utf-16", False), ("cp1251", True)]
)
def test_sheet_legacy_encoding_is_reported(workspace, encoding, warns):
    workspace.grade_answers(A="It is convex.")
    workspace.save_written_rows(
        [workspace.read_written_rows()["A"] | {"comment": "Верно"}], encoding=encoding
    )
    (record,) = workspace.run_grade()
    assert any("written.csv is not UTF-8" in message for message in workspace.messages) == warns
    assert (record.written[0].comment == "Верно") != warns
