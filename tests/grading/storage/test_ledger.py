"""An output directory over a term: nothing is lost, and nothing is replaced unannounced."""

import copy
import json

import nbformat
import pytest
from nbformat import v4

from pbtools import PBToolsError
from tests.grading import sample_lab
from tests.grading.sample_lab import convert_to_second_lab, make_unanswered, make_zip, read_csv


def summarize(records):
    return [(r.student.name, r.lab, r.status, r.written[0].text) for r in records]


def test_ledger_second_export_keeps_first(workspace):
    workspace.grade_export({"a_1_11_x.ipynb": make_unanswered("one")})
    workspace.mark_all(lambda row: 2)
    records = workspace.grade_export(
        {"a_1_21_x.ipynb": convert_to_second_lab(make_unanswered("two"))}
    )
    assert summarize(records) == [("a", "90", "ok", "one"), ("a", "91", "ok", "two")]
    assert records[0].total == 2
    assert "Score: 2 / 3" in workspace.read_page("feedback/lab90/a_1.html")


def test_ledger_one_input_per_lab_gives_both_labs(workspace):
    files = {
        "A/x.ipynb": make_unanswered("one"),
        "A/91_toy.ipynb": convert_to_second_lab(make_unanswered("two")),
    }
    workspace.grade_export(files, lab="90")
    assert summarize(workspace.grade_export(files, lab="91")) == [
        ("A", "90", "ok", "one"),
        ("A", "91", "ok", "two"),
    ]


@pytest.mark.parametrize(
    ("first", "again"),
    [
        ("lovelaceada_1_11_x.ipynb", "lovelaceada_1_31_x-1.ipynb"),
        ("lovelaceada_1_11_x.ipynb", "Ada Lovelace.ipynb"),
        ("Ada_1_assignsubmission_file/x.ipynb", "Ada_1_assignsubmission_file_x.ipynb"),
    ],
)
def test_ledger_old_export_again_keeps_resubmission(workspace, first, again):
    export = workspace.write_file("export.zip", make_zip({first: make_unanswered("old")}))
    workspace.run_grade(export)
    workspace.run_grade(workspace.write_file(again, make_unanswered("new")))
    (record,) = workspace.run_grade(export)
    assert (record.status, record.written[0].text) == ("ok", "new")
    assert any("still counts" in line for line in workspace.messages)
    (old_page,) = workspace.out.glob("history/*/feedback/lab90/*.html")
    assert ">old<" in old_page.read_text("utf-8")


def test_ledger_two_files_with_lab_name_give_two_rows(workspace):
    for text in ("one", "two"):
        records = workspace.run_grade(
            workspace.write_file("mail/90_toy.ipynb", make_unanswered(text))
        )
    assert sorted(summarize(records)) == [
        ("90_toy", "90", "review", text) for text in ("one", "two")
    ]
    workspace.mark_all(lambda row: {"one": 1, "two": 2}[row["answer"]])
    codes = {record.written[0].text: record.student.id for record in records}
    records = workspace.apply_overrides(
        f"Ada,,,,,{codes['one']},her email", f"Bo,,,,,{codes['two']},his email"
    )
    assert [(r.student.name, r.status, r.total) for r in records] == [
        ("Ada", "ok", 1),
        ("Bo", "ok", 2),
    ]


def test_selection_same_name_in_two_inputs_gives_review_until_assigned(workspace):
    workspace.grade_export(
        {"Wei Zhang/a.ipynb": make_unanswered("one"), "Al/a.ipynb": make_unanswered()}
    )
    workspace.mark_all(lambda row: 1)
    records = workspace.grade_export(
        {"Wei Zhang/b.ipynb": make_unanswered("two"), "Bo/a.ipynb": make_unanswered()}
    )
    assert "two students of one name" in records[-1].concerns[0]
    records = workspace.apply_overrides(
        f"Wei Zhang,B,,,,{workspace.get_file_code('Wei Zhang/b.ipynb')},section B"
    )
    found = [(r.student.id, r.status, r.written[0].text, r.total) for r in records[2:]]
    assert found == [("", "review", "one", 1), ("B", "ok", "two", None)]
    assert "see recheck" in records[2].concerns[0]


def test_selection_new_file_after_assignment_gives_review(workspace):
    files = {"A/draft.ipynb": make_unanswered("draft"), "A/FINAL.ipynb": make_unanswered("final")}
    assert workspace.grade_export(files | {"B/a.ipynb": make_unanswered()})[0].status == "review"
    record, _ = workspace.apply_overrides(
        f"A,,90,,,{workspace.get_file_code('A/FINAL.ipynb')},by its name"
    )
    assert (record.status, record.written[0].text) == ("ok", "final")
    record, _ = workspace.grade_export(
        {"A/new.ipynb": make_unanswered("new"), "B/a.ipynb": make_unanswered()}
    )
    assert (record.status, record.written[0].text) == ("review", "final")


def test_intake_other_lab_in_export_gives_review(workspace):
    workspace.grade_export(
        {f"{name}_x.ipynb": make_unanswered() for name in ("a_1_11", "b_2_12", "c_3_13")}
    )
    week = {
        f"{name}_x.ipynb": convert_to_second_lab(make_unanswered()) for name in ("b_2_22", "c_3_23")
    }
    records = workspace.grade_export(week | {"a_1_21_x.ipynb": make_unanswered("improved")})
    assert "came in an export of lab 91" in records[0].concerns[0]


def test_override_nobody_removes_row(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered(), "notes.txt": b"hello"})
    assert (
        len(workspace.apply_overrides(f"nobody,,,,,{workspace.get_file_code('notes.txt')},mine"))
        == 1
    )
    assert list(workspace.read_table("gradebook")) == ["A"]
    assert list(workspace.out.glob("history/*/feedback/lab90/notes.html"))


def test_output_edited_table_is_backed_up(workspace):
    workspace.grade_answers(A="text")
    edited = (workspace.out / "gradebook.csv").read_bytes() + b"my remark\r\n"
    (workspace.out / "gradebook.csv").write_bytes(edited)
    workspace.run_grade()
    assert (workspace.out / "history/001/gradebook.csv").read_bytes() == edited
    assert any("gradebook.csv was changed by hand" in line for line in workspace.messages)


def test_history_changed_mark_is_listed(workspace):
    workspace.grade_answers(A="text")
    for points in (1, 3):
        workspace.mark_all(lambda row, points=points: points)
    changes = [
        (r["what"], r["before"], r["after"]) for r in read_csv(workspace.out / "history.csv")
    ]
    assert changes == [("why", "1 of 3", "3 of 3"), ("total", "1 of 6", "3 of 6")]
    assert "A, lab 90: total was 1 of 6, and is now 3 of 6." in workspace.messages


def test_grade_empty_directory_without_input_raises(workspace):
    with pytest.raises(PBToolsError, match="holds no marks yet"):
        workspace.run_grade()


@pytest.fixture
def newer_edition(workspace):
    """The lab has gained an exercise of 4 points. Returns a blank copy of that edition."""
    notebook = copy.deepcopy(sample_lab.make_solution())
    notebook.cells[-1:-1] = sample_lab.make_exercise("triple", "x", "3 * x", 4)
    notebook.cells.append(v4.new_markdown_cell("A new ending.", id="90-new"))
    workspace.solutions = workspace.write_file(
        "newer/90_toy.ipynb", nbformat.writes(notebook)
    ).parent
    return json.loads(nbformat.writes(sample_lab.release.student_copy(notebook)))


def test_gradebook_earlier_edition_is_scaled(workspace, newer_edition):
    old, new = workspace.grade_export(
        {"A.ipynb": make_unanswered(), "B.ipynb": json.dumps(newer_edition).encode()}
    )
    assert [(r.status, r.total_max) for r in (old, new)] == [("ok", 6), ("ok", 10)]
    assert "earlier edition of the lab, and is marked without triple" in old.notes[0]
    workspace.mark_all(lambda row: 3)
    row = workspace.read_table("gradebook")["A"]
    assert (row["lab90"], row["notes"]) == ("5", "lab90: scaled from 3 of 6")


@pytest.mark.parametrize("stamp", ["kept", "edited", "removed"])
def test_edition_deleted_exercise_keeps_maximum(workspace, newer_edition, stamp):
    newer_edition["cells"] = [c for c in newer_edition["cells"] if "triple" not in c["id"]]
    if stamp == "edited":
        newer_edition["metadata"]["pbtools"]["edition"]["exercises"] = "gap double why"
    elif stamp == "removed":
        newer_edition["metadata"] = {}
    (record,) = workspace.grade_export({"A.ipynb": json.dumps(newer_edition).encode()})
    assert record.total_max == 10


def test_edition_in_minority_gives_review(workspace, newer_edition):
    newer = json.dumps(newer_edition).encode()
    records = workspace.grade_export(
        {"A.ipynb": make_unanswered(), "B.ipynb": newer, "C.ipynb": newer}
    )
    assert [record.status for record in records] == ["review", "ok", "ok"]
