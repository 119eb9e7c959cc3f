"""Each system's file names and rosters, from the download to the upload. No kernel runs here."""

import pytest

from tests.grading.lms import importers
from tests.grading.sample_lab import convert_to_second_lab, make_unanswered, read_csv, write_files

PEOPLE = {"Lovelace, Ada": 101, "Absent, Bo": 103}
GITHUB_ROSTER = (
    "identifier,github_username,github_id,name\n2026001,ada-l,77,Ada Lovelace\n2026002,,,\n"
)


def read_marks(workspace, column="lab90"):
    return {name: row[column] for name, row in workspace.read_table("gradebook").items()}


def mark_export(workspace, files, roster):
    workspace.grade_export(files, roster=workspace.write_file("roster.csv", roster))
    return workspace.mark_all(lambda row: 2)


def test_canvas_roster_gives_names_and_lists_missing_students(workspace):
    files = {"lovelaceada_101_5_x.ipynb": make_unanswered()}
    (record,) = mark_export(workspace, files, importers.make_canvas_export(PEOPLE))
    assert record.student == ("Lovelace, Ada", "101")
    report = workspace.read_page("report.html")
    assert "Absent, Bo" in report
    assert "lovelaceada" not in report


def test_canvas_test_student_and_unassigned_lab_are_left_out(workspace):
    roster = importers.make_canvas_export(PEOPLE | {"Student, Test": 9}, marks={103: ["N/A"]})
    files = {
        "lovelaceada_101_5_x.ipynb": make_unanswered(),
        "studenttest_9_6_x.ipynb": make_unanswered(),
    }
    assert len(mark_export(workspace, files, roster)) == 1
    assert read_marks(workspace, "total_max") == {"Absent, Bo": "0", "Lovelace, Ada": "6"}
    assert "Absent, Bo" not in workspace.read_page("report.html")
    uploaded = {
        row["ID"]: row["Lab 90 (500)"] for row in read_csv(workspace.out / "upload/canvas.csv")
    }
    assert uploaded == {"": "12.00", "101": "4", "103": "N/A"}


def test_canvas_anonymous_export_is_marked_and_linked_once_named(workspace):
    files = {"anon_x7Kq_5_x.ipynb": make_unanswered(), "anon_X7kq_6_x.ipynb": make_unanswered("b")}
    records = mark_export(workspace, files, importers.make_canvas_export(PEOPLE))
    assert [(record.status, record.total) for record in records] == [("ok", 2)] * 2
    feedback = importers.import_canvas_feedback(workspace.out / "upload/canvas-feedback.zip")
    assert set(feedback) == {(5,), (6,)}
    assert importers.import_canvas_marks(workspace.out / "upload/canvas.csv") == {}
    assert read_marks(workspace, "total")["Lovelace, Ada"] == ""
    assert "Absent, Bo" not in workspace.read_page("report.html")
    workspace.grade_export(
        {
            "lovelaceada_101_5_x.ipynb": make_unanswered(),
            "absentbo_103_6_x.ipynb": make_unanswered("b"),
        }
    )
    assert read_marks(workspace, "total") == {"Absent, Bo": "2", "Lovelace, Ada": "2"}


@pytest.mark.parametrize(
    ("language", "label", "revealed"),
    [("en", "Participant", False), ("de", "Teilnehmerin", False), ("en", "Participant", True)],
)
def test_moodle_anonymous_worksheet_gets_marks_and_feedback(workspace, language, label, revealed):
    people = {
        f"Participant {key} (Student {name})": key
        for name, key in zip("ABC", (11, 12, 13), strict=True)
    }
    worksheet = importers.drop_columns(
        importers.make_moodle_worksheet(people, language=language), 2, 4, *([] if revealed else [1])
    )
    files = {f"{label}_{key}_assignsubmission_file/x.ipynb": make_unanswered() for key in (11, 12)}
    records = mark_export(workspace, files, worksheet)
    assert [record.status for record in records] == ["ok", "ok"]
    assert (records[0].student.name == "Student A") == revealed
    grade_heading = "Grade" if language == "en" else "Bewertung"
    rows = read_csv(workspace.out / "upload/moodle.csv")
    assert [row[grade_heading] for row in rows] == ["33.33", "33.33", ""]
    assert set(importers.import_moodle_feedback(workspace.out / "upload/moodle-feedback.zip")) == {
        11,
        12,
    }


@pytest.mark.parametrize("group", ["Standard-Gruppe", "Default group", "Группа по умолчанию"])
def test_moodle_default_group_mark_reaches_only_its_author(workspace, group):
    worksheet = importers.make_moodle_worksheet(
        {"Ada": 1, "Bo": 2}, {"Ada": group, "Bo": group}, "de"
    )
    mark_export(workspace, {"Ada_1_assignsubmission_file/x.ipynb": make_unanswered()}, worksheet)
    assert read_marks(workspace) == {"Ada": "2", "Bo": ""}
    assert importers.import_moodle_marks(workspace.out / "upload/moodle.csv", "de") == {1: 33.33}


def test_moodle_default_group_directory_needs_an_author(workspace):
    groups = {"Ada": "Grupo predefinido", "Bo": "Grupo predefinido", "Cy": "Red", "Di": "Red"}
    worksheet = importers.make_moodle_worksheet({"Ada": 1, "Bo": 2, "Cy": 3, "Di": 4}, groups)
    file = "Grupo predefinido_assignsubmission_file/x.ipynb"
    files = {file: make_unanswered(), "Red_1_assignsubmission_file/x.ipynb": make_unanswered("b")}
    assert [r.status for r in mark_export(workspace, files, worksheet)] == ["review", "ok"]
    workspace.apply_overrides(f"Bo,,,,,{workspace.get_file_code(file)},Asked")
    assert read_marks(workspace) == {"Ada": "", "Bo": "2", "Cy": "2", "Di": "2"}


def test_moodle_participant_list_sections_are_no_teams(workspace):
    roster = (
        "First name,Last name,Email address,Groups\n"
        "Ada,Lovelace,ada@example.org,Tutorial 1\nBo,Absent,bo@example.org,Tutorial 1\n"
    )
    mark_export(
        workspace, {"Ada Lovelace_7_assignsubmission_file/x.ipynb": make_unanswered()}, roster
    )
    assert read_marks(workspace) == {"Ada Lovelace": "2", "Bo Absent": ""}


def test_moodle_changed_grade_names_the_row_until_a_new_worksheet(workspace):
    def get_warnings():
        return [message for message in workspace.messages if "will skip the rows of" in message]

    worksheet = importers.make_moodle_worksheet({"Ada": 1, "Bo": 2})
    files = {
        f"{name}_assignsubmission_file/x.ipynb": make_unanswered(None) for name in ("Ada_1", "Bo_2")
    }
    workspace.grade_export(files, roster=workspace.write_file("roster.csv", worksheet))
    messages = " ".join(workspace.messages)
    assert "Upload moodle.csv before the feedback zip" in messages
    assert "skips a grade of 0. Enter it in Moodle for Ada; Bo." in messages
    assert get_warnings() == []
    for _ in range(2):
        workspace.apply_overrides("Ada,,90,gap,2,,Appeal")
        (warning,) = get_warnings()
        assert "rows of Ada. To prevent that, download the worksheet again" in warning
    workspace.run_grade(
        roster=workspace.write_file("roster.csv", worksheet.replace(",,100", ",0.00,100"))
    )
    assert get_warnings() == []
    assert importers.import_moodle_marks(workspace.out / "upload/moodle.csv") == {1: 33.33, 2: 0}


def test_moodle_new_grade_warns_of_upload_order(workspace):
    files = {"Ada_1_assignsubmission_file/x.ipynb": make_unanswered()}
    mark_export(workspace, files, importers.make_moodle_worksheet({"Ada": 1}))
    assert any(
        "already there, Moodle skips the rows of Ada; then" in message
        for message in workspace.messages
    )


def test_blackboard_export_gives_one_row_each_and_an_upload(workspace):
    students = {"20260011": ("Ada", "Lovelace"), "bo_l": ("Bo", "Long"), "cy_l": ("Cy", "Lee")}
    files = {}
    for user in students:
        prefix = f"Homework_1_{user}_attempt_2026-10-09-21-26-03"
        files |= {f"{prefix}_00_start.ipynb": make_unanswered(), f"{prefix}.txt": b"Name: ..."}
    files["Homework_1_bo_l_attempt_2026-10-08-09-00-00_zzz.ipynb"] = make_unanswered("Earlier.")
    records = mark_export(workspace, files, importers.make_blackboard_export(students))
    assert [(r.student.name, r.status, r.written[0].text, r.additions) for r in records] == [
        (name, "ok", "It is convex.", "") for name in ("Ada Lovelace", "Bo Long", "Cy Lee")
    ]
    assert read_csv(workspace.out / "upload/blackboard.csv")[1] == {
        "Last Name": "Long",
        "First Name": "Bo",
        "Username": "bo_l",
        "Lab 90 [Total Pts: 12 Score] |8": "4",
    }


def test_blackboard_usernames_with_one_ending_and_no_roster_give_review(workspace):
    files = {
        f"Lab_{user}_attempt_2026-10-09-21-2{index}-03_x.ipynb": make_unanswered(user)
        for index, user in enumerate(("bo_l", "cy_l"))
    }
    (record,) = workspace.grade_export(files)
    assert "may not be all one student's" in record.concerns[0]


def test_brightspace_export_matches_unique_names_and_gives_an_upload(workspace):
    students = {"0071": ("Ada", "Lovelace"), "0072": ("Wei", "Zhang")}
    files = {
        "5-9 - Ada Lovelace - Oct 9, 2026 120 PM/x.ipynb": make_unanswered("Later."),
        "5-9 - Ada Lovelace - Oct 9, 2026 1250 PM/y.ipynb": make_unanswered("Earlier."),
        "6-9 - Wei Zhang - Oct 9, 2026 926 PM/x.ipynb": make_unanswered(),
        "7-9 - Wei Zhang - Oct 9, 2026 927 PM/x.ipynb": make_unanswered(),
        "index.html": b"<html>",
    }
    records = mark_export(workspace, files, importers.make_brightspace_export(students))
    assert [record.status for record in records] == ["ok", "review", "review"]
    assert records[0].written[0].text == "Later."
    assert [list(row.values()) for row in read_csv(workspace.out / "upload/brightspace.csv")] == [
        ["#0071", "4", "#"],
        ["#0072", "", "#"],
    ]


@pytest.mark.parametrize(
    "path", ["lab-90-ada-l/90_toy.ipynb", "ada-l/90_toy.ipynb", "2026001.ipynb"]
)
def test_github_roster_matches_username_and_identifier(workspace, path):
    files = {path: make_unanswered()}
    if path.startswith("lab"):
        files |= {
            "lab-90-ada-l/README.md": b"#",
            "lab-90-ada-l/91.ipynb": convert_to_second_lab(make_unanswered(None)),
        }
    source = write_files(workspace.directory / "lab-90-submissions", files)
    workspace.run_grade(source, roster=workspace.write_file("classroom_roster.csv", GITHUB_ROSTER))
    (record,) = workspace.mark_all(lambda row: 2)
    assert (record.student, record.status) == (("Ada Lovelace", "2026001"), "ok")
    assert read_marks(workspace) == {"2026002": "", "Ada Lovelace": "2"}
    assert not (workspace.out / "upload").exists()


@pytest.mark.parametrize(
    "file",
    [
        "ada_lovelace_final.ipynb",
        "ada.ipynb",
        "Ada Lovelace and Bo Absent.ipynb",
        "lab_2026001.ipynb",
        "absentbo_2026001_5_x.ipynb",
    ],
)
def test_plain_roster_inexact_name_gives_review(workspace, file):
    roster = "name,id,email\nAda Lovelace,2026001,ada@example.org\nBo Absent,2026002,\n"
    (record,) = mark_export(workspace, {file: make_unanswered()}, roster)
    assert record.status == "review"
    assert set(read_marks(workspace).values()) == {""}


def test_team_same_name_in_two_sections_stays_separate(workspace):
    rosters = [
        workspace.write_file(f"{first}.csv", f"name,team\n{first},Team 1\n{second},Team 1\n")
        for first, second in (("Ada", "Bo"), ("Cy", "Di"))
    ]
    workspace.grade_export({"Ada.ipynb": make_unanswered()}, roster=rosters)
    workspace.mark_all(lambda row: 2)
    assert read_marks(workspace) == {"Ada": "2", "Bo": "2", "Cy": "", "Di": ""}
    records = workspace.grade_export({"Team 1.ipynb": make_unanswered("b")})
    assert any("several teams are named Team 1" in "".join(r.concerns) for r in records)
