"""Rosters, groups and gradebook.csv. No kernel runs here."""

import pytest

from pbtools import PBToolsError
from tests.grading.lms.importers import make_canvas_export, make_moodle_worksheet
from tests.grading.sample_lab import convert_to_second_lab, make_unanswered

GROUPS = "name,id,group\nAda Lovelace,101,Team 1\nÉ Noether,102,Team 1\nBo Absent,103,Team 2\n"


def read_cells(workspace, *columns):
    return {
        n: tuple(row[c] for c in columns) for n, row in workspace.read_table("gradebook").items()
    }


@pytest.mark.parametrize(
    "roster",
    [
        "Ada Lovelace\nBo Absent\n",
        "Name\n\nLovelace, Ada\nAbsent, Bo\n",
        "First name;Last name;E-mail\nAda;Lovelace;ada@example.org\nBo;Absent;bo@example.org\n",
        "Class list\nid\tname\n101\tAda Lovelace\n103\tBo Absent\n\t\n".encode("utf-16"),
        "# Exported today\nAda Lovelace\nBo Absent\n",
        make_canvas_export({"Lovelace, Ada": "101.0", "Absent, Bo": "103.0"}),
        make_canvas_export({"Lovelace, Ada": 101, "Absent, Bo": 103}),
        make_moodle_worksheet({"Ada Lovelace": 7, "Bo Absent": 8}),
    ],
    ids=[
        "names",
        "surnames first",
        "emails",
        "UTF-16",
        "comment",
        "ids as floats",
        "Canvas",
        "Moodle",
    ],
)
@pytest.mark.parametrize(
    "file",
    [
        "lovelaceada_101_5_x.ipynb",
        "Ada Lovelace_7_assignsubmission_file/x.ipynb",
        "ada_lovelace_90_toy (1).ipynb",
    ],
)
@pytest.mark.slow
def test_gradebook_any_roster_lists_every_student(workspace, roster, file):
    workspace.grade_export(
        {file: make_unanswered()}, roster=workspace.write_file("roster.csv", roster)
    )
    workspace.mark_all(lambda row: 2)
    assert sorted(read_cells(workspace, "lab90", "total", "total_max", "notes").values()) == [
        ("", "0", "6", "lab90: nothing handed in"),
        ("2", "2", "6", ""),
    ]


def test_gradebook_unfinished_mark_leaves_total_empty(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered(), "B.ipynb": make_unanswered()})
    workspace.mark_all(lambda row: 2)
    workspace.grade_export({"A.ipynb": convert_to_second_lab(make_unanswered())})
    assert read_cells(workspace, "lab90", "lab91", "total") == {
        "A": ("2", "", ""),
        "B": ("2", "", "2"),
    }


def test_gradebook_unmatched_file_leaves_absent_totals_empty(workspace):
    roster = workspace.write_file("roster.csv", "Ada Lovelace\nBo Absent\n")
    (record,) = workspace.grade_export({"ada.ipynb": make_unanswered(None)}, roster=roster)
    assert "not on the roster" in record.concerns[0]
    assert read_cells(workspace, "total")["Ada Lovelace"] == ("",)
    workspace.apply_overrides(f"Ada Lovelace,,,,,{workspace.get_file_code('ada.ipynb')},asked her")
    assert read_cells(workspace, "lab90", "total") == {
        "Ada Lovelace": ("0", "0"),
        "Bo Absent": ("", "0"),
    }


def test_matching_shared_name_requires_id(workspace):
    roster = workspace.write_file("roster.csv", "name,id\nWei Zhang,20261\nWei Zhang,20262\n")
    files = {"Wei Zhang.ipynb": make_unanswered(), "Wei Zhang 20262.ipynb": make_unanswered("b")}
    records = workspace.grade_export(files, roster=roster)
    assert [(r.student.id, r.status) for r in records] == [("", "review"), ("20262", "ok")]


@pytest.mark.parametrize("with_roster", [True, False])
def test_matching_renumbered_moodle_ids_keep_students(workspace, with_roster):
    for ids, lab in (((1, 2), bytes), ((2, 1), convert_to_second_lab)):
        people = dict(zip(("Ada", "Bo"), ids, strict=True))
        files = {
            f"{n}_{i}_assignsubmission_file/x.ipynb": lab(make_unanswered(n))
            for n, i in people.items()
        }
        workspace.grade_export(
            files,
            roster=[workspace.write_file("sheet.csv", make_moodle_worksheet(people))] * with_roster,
        )
    workspace.mark_all(lambda row: len(row["answer"]))
    assert read_cells(workspace, "lab90", "lab91", "total") == {
        "Ada": ("3", "3", "6"),
        "Bo": ("2", "2", "4"),
    }


@pytest.mark.parametrize(
    "file",
    [
        "team1_102_5_x.ipynb",
        "team_1_102_5_x.ipynb",
        "Lab_90_Team 1_attempt_2026-10-09-21-26-03_x.ipynb",
        "55-9 - Team 1 - Oct 9, 2026 926 PM/x.ipynb",
        "lab-submissions/lab-team-1/x.ipynb",
        "Team 1_103_assignsubmission_file/x.ipynb",  # the group's id is by chance a student's
        "Team 1/x.ipynb",
        "Ada Lovelace.ipynb",
    ],
)
def test_team_declared_mark_reaches_members(workspace, file):
    workspace.grade_export(
        {file: make_unanswered()}, roster=workspace.write_file("groups.csv", GROUPS)
    )
    workspace.mark_all(lambda row: 2)
    assert read_cells(workspace, "lab90") == {
        "Ada Lovelace": ("2",),
        "Bo Absent": ("",),
        "É Noether": ("2",),
    }
    workspace.apply_overrides("Team 1,,90,gap,1,,appeal", "É Noether,,90,total,1,,was away")
    assert read_cells(workspace, "lab90") == {
        "Ada Lovelace": ("3",),
        "Bo Absent": ("",),
        "É Noether": ("1",),
    }


def test_team_two_different_files_give_review(workspace):
    files = {
        "lovelaceada_101_5_x.ipynb": make_unanswered(),
        "noetheré_102_6_x.ipynb": make_unanswered("b"),
    }
    (record,) = workspace.grade_export(files, roster=workspace.write_file("groups.csv", GROUPS))
    assert "different members" in record.concerns[0]


def test_team_undeclared_file_gives_review(workspace):
    roster = workspace.write_file(
        "canvas.csv", make_canvas_export({"Lovelace, Ada": 101, "Noether, É": 102})
    )
    (record,) = workspace.grade_export(
        {"team1_102_5_x.ipynb": make_unanswered(None)}, roster=roster
    )
    assert "give a roster with groups" in record.concerns[0]
    workspace.run_grade(roster=workspace.write_file("groups.csv", GROUPS))
    assert [row["lab90"] for row in workspace.read_table("gradebook").values()] == ["", "0", "0"]


def test_team_regrouping_keeps_earlier_labs(workspace):
    workspace.grade_export(
        {"Team 1/x.ipynb": make_unanswered("one")},
        roster=workspace.write_file("groups.csv", GROUPS),
    )
    regrouped = GROUPS.replace("102,Team 1", "102,Team 2").replace("103,Team 2", "103,Team 1")
    files = {"Team 1/x.ipynb": convert_to_second_lab(make_unanswered("ab"))}
    workspace.grade_export(files, roster=workspace.write_file("groups.csv", regrouped))
    workspace.mark_all(lambda row: len(row["answer"]))
    assert list(read_cells(workspace, "lab90", "lab91").values()) == [
        ("3", "2"),
        ("", "2"),
        ("3", ""),
    ]


def test_registry_deleted_copy_is_forgotten(workspace):
    workspace.grade_export(
        {"A.ipynb": make_unanswered()}, roster=workspace.write_file("other.csv", "Someone Else\n")
    )
    (workspace.out / "rosters/01-other.csv").unlink()
    assert [record.status for record in workspace.run_grade()] == ["ok"]
    assert list(workspace.read_table("gradebook")) == ["A"]


@pytest.mark.parametrize(
    ("roster", "message"),
    [
        ("", "lists no students"),
        (b"PK\x03\x04", "save the roster as CSV"),
        ("Ada,101\nBo,102\n", "a first row that names its columns"),
        ("name,id\nLovelace, Ada,101\n", "row 2 has more cells"),
        ("name,id\nAda,101\nBo,101\n", "rows 2 and 3 both name 101"),
        ("Wei Zhang\nWei Zhang\n", "different ids"),
        ("name,id\nAda,1.2E+14\n", "has rounded an id"),
    ],
)
def test_read_roster_invalid_raises_before_writing(workspace, roster, message):
    with pytest.raises(PBToolsError, match=message):
        workspace.grade_export(
            {"A.ipynb": make_unanswered()}, roster=workspace.write_file("roster.csv", roster)
        )
    assert not workspace.out.exists()


@pytest.mark.parametrize("logins", [("u101", "u102"), ("wz", "weiz")], ids=["Canvas's", "others"])
def test_class_list_shared_name_is_linked_or_has_no_total(workspace, logins):
    export = make_canvas_export({"Zhang, Wei": 101, "Zhang,  Wei": 102})
    files = {f"zhangwei_{n}_5{n}_x.ipynb": make_unanswered() for n in (101, 102)}
    workspace.grade_export(files, roster=workspace.write_file("canvas.csv", export))
    worksheet = make_moodle_worksheet({"Wei Zhang": 7, "Wei  Zhang": 8})
    for login in logins:
        worksheet = worksheet.replace("wei@", f"{login}@", 1)
    files = {
        f"Wei Zhang_{n}_assignsubmission_file/x.ipynb": convert_to_second_lab(make_unanswered())
        for n in (7, 8)
    }
    workspace.grade_export(files, roster=workspace.write_file("moodle.csv", worksheet))
    workspace.mark_all(lambda row: 2 if row["id"] in ("101", "7") else 1)
    if logins[0] != "u101":
        rows = workspace.read_table("gradebook", by="id")
        assert [row["total"] for row in rows.values()] == [""] * 4
        assert "unless they are Wei Zhang (7) or Wei Zhang (8)" in rows["101"]["notes"]
        both = "name,id,email\nWei Zhang,101,wz@example.org\nWei Zhang,102,weiz@example.org\n"
        workspace.run_grade(roster=workspace.write_file("both.csv", both))
    totals = {
        number: row["total"] for number, row in workspace.read_table("gradebook", by="id").items()
    }
    assert totals == {"101": "4", "102": "2"}


def test_class_list_newer_export_keeps_names(workspace):
    groups = workspace.write_file("groups.csv", "name,id,group\nAda Lovelace,101,Team A\n")
    export = workspace.write_file("canvas.csv", make_canvas_export({"Lovelace, Ada": 101}))
    workspace.grade_export(
        {"lovelaceada_101_5_x.ipynb": make_unanswered()}, roster=[export, groups]
    )
    fresh = make_canvas_export({"Lovelace, Ada": 101}, ("Lab 90", "Lab 91"))
    workspace.run_grade(roster=workspace.write_file("canvas.csv", fresh))
    assert list(workspace.read_table("gradebook")) == ["Lovelace, Ada"]


def test_moodle_group_assignment_member_file_writes_no_zip(workspace):
    worksheet = make_moodle_worksheet({"Ada Lovelace": 7}, {"Ada Lovelace": "Team A"})
    files = {"Ada Lovelace_7_assignsubmission_file/x.ipynb": make_unanswered()}
    workspace.grade_export(files, roster=workspace.write_file("moodle.csv", worksheet))
    assert list((workspace.out / "upload").rglob("*.zip")) == []


def test_report_two_labs_has_links_and_excused_student(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered()})
    workspace.grade_export({"A.ipynb": convert_to_second_lab(make_unanswered())})
    workspace.apply_overrides("A,,90,total,excused,,Illness")
    assert "Lab 90 · Lab 91" in workspace.read_page("report.html")
    assert "excused" in workspace.read_page("report.html")


def test_team_file_assigned_to_one_member_counts_only_for_them(workspace):
    files = {"Team 1.ipynb": make_unanswered("a"), "mail.ipynb": make_unanswered("ab")}
    workspace.grade_export(files, roster=workspace.write_file("groups.csv", GROUPS))
    workspace.mark_all(lambda row: len(row["answer"]))
    workspace.apply_overrides(
        f"Ada Lovelace,,,,,{workspace.get_file_code('mail.ipynb')},Worked alone",
        "Team 1,,90,gap,2,,Appeal",
    )
    assert list(read_cells(workspace, "lab90").values()) == [("2",), ("",), ("3",)]
