"""deadlines.csv and relative overrides. No kernel runs here."""

import os
from datetime import datetime

import pytest

from pbtools import PBToolsError
from pbtools.grading.text import parse_time
from tests.grading.lms.importers import make_moodle_worksheet
from tests.grading.sample_lab import make_unanswered, write_files

HEADER = "lab,student,id,deadline,penalty,submitted,reason"
DEADLINE = "2020-10-09T23:59"


def apply_deadlines(workspace, *lines):
    workspace.write_file("out/deadlines.csv", "\n".join([HEADER, *lines]))
    return workspace.run_grade()


def summarize(records):
    return [(record.status, record.late, record.total) for record in records]


def make_blackboard_name(user, time):
    return f"Lab 90_{user}_attempt_2020-10-{time}_x.ipynb"


@pytest.fixture
def canvas_workspace(workspace):
    workspace.grade_export(
        {"a_1_1_x.ipynb": make_unanswered(), "b_LATE_2_2_x.ipynb": make_unanswered()}
    )
    workspace.mark_all(lambda row: 3)
    return workspace


def test_penalty_after_appeal_applies_to_new_subtotal(workspace):
    workspace.grade_export(
        {"a_1_1_x.ipynb": make_unanswered(), "b_LATE_2_2_x.ipynb": make_unanswered()}
    )
    workspace.write_file("out/weights.csv", "lab,exercise,max_points\n90,gap,14\n90,why,9\n")
    workspace.mark_all(lambda row: 1)
    workspace.apply_overrides("b,,90,gap,14,,Read on paper")
    assert apply_deadlines(workspace, f"90,,,{DEADLINE},20%,,")[1].total == pytest.approx(13.6)
    on_time, late = workspace.mark_all(lambda row: 3)
    assert (on_time.total, late.status, late.total) == (9, "ok", pytest.approx(18.4))
    assert workspace.read_table("gradebook")["b"]["lab90"] == "18.4"
    assert "Handed in late (-20%)" in workspace.read_page("feedback/lab90/b_2.html")


@pytest.mark.parametrize(
    ("penalty", "expected"),
    [("10% per day", [3, 2.7, 2.4, 0]), ("-1/day", [3, 2, 1, 0]), ("0.5", [3, 2.5, 2.5, 2.5])],
)
def test_penalty_with_known_times_counts_started_days(workspace, penalty, expected):
    times = ["09-23-59-59", "10-00-00-00", "11-00-01-00", "30-12-00-00"]
    workspace.grade_export(
        {make_blackboard_name(i, t): make_unanswered() for i, t in enumerate(times)}
    )
    workspace.mark_all(lambda row: 3)
    records = apply_deadlines(workspace, f"90,,,2020-10-09,{penalty},,")
    assert [record.total for record in records] == pytest.approx(expected)
    assert [record.late for record in records] == [False, True, True, True]


def test_extension_for_one_member_leaves_team_late(workspace):
    roster = workspace.write_file("teams.csv", "name,id,team\nAda,a,Red\nBo,b,Red\n")
    workspace.grade_export(
        {make_blackboard_name("Red", "11-09-00-00"): make_unanswered()}, roster=roster
    )
    workspace.mark_all(lambda row: 2)
    workspace.apply_overrides("Red,,90,gap,2,,Appeal")
    apply_deadlines(workspace, "90,Ada,,2020-10-12,,,Ill", f"90,,,{DEADLINE},50%,,")
    assert [row["lab90"] for row in workspace.read_table("gradebook").values()] == ["4", "2"]


@pytest.mark.parametrize(
    ("lines", "reply", "expected"),
    [
        (["90,,,2020-10-09,1 per day,,"], "90,b,,,,2020-10-11T08:00,", ("ok", True, 1)),
        (
            ["90,,,2020-10-09,1,,", "90,b,,2020-10-12,,,"],
            "90,b,,2020-10-12,,2020-10-11,",
            ("ok", False, 3),
        ),
        (["90,,,2020-10-09,1 per day,,"], "90,b,,,0,,Waived", ("ok", True, 3)),
    ],
)
def test_canvas_late_flag_without_needed_time_gives_review(
    canvas_workspace, lines, reply, expected
):
    records = apply_deadlines(canvas_workspace, *lines)
    assert [record.status for record in records] == ["ok", "review"]
    assert "enter it under submitted" in records[1].concerns[0]
    assert summarize(apply_deadlines(canvas_workspace, lines[0], reply))[1] == expected


def test_extension_not_yet_over_clears_late_flag(canvas_workspace):
    records = apply_deadlines(canvas_workspace, "90,,,2020-10-09,1,,", "90,b,,2999-01-01,,,")
    assert summarize(records) == [("ok", False, 3)] * 2


def test_plain_file_is_on_time_only_by_earlier_date_or_typed_time(workspace):
    write_files(
        workspace.source, {"A.ipynb": make_unanswered(None), "B.ipynb": make_unanswered(None)}
    )
    os.utime(workspace.source / "A.ipynb", (10**9, 10**9))
    workspace.run_grade(workspace.source)
    records = apply_deadlines(workspace, f"90,,,{DEADLINE},1,,")
    assert [record.status for record in records] == ["ok", "review"]
    records = apply_deadlines(workspace, f"90,,,{DEADLINE},1,{DEADLINE},Collected in class")
    assert [record.status for record in records] == ["ok", "ok"]
    assert workspace.grade_answers(B="A later answer.")["B"]["status"] == "review"


def test_moodle_worksheet_time_applies_only_to_files_before_it(workspace):
    submitted = '"Saturday, 10 October 2020, 9:26 AM"'
    worksheet = make_moodle_worksheet({"Ada": 1}).replace("Yes,-", f"Yes,{submitted}")
    file = "Ada_1_assignsubmission_file/x.ipynb"
    workspace.grade_export(
        {file: make_unanswered()}, roster=workspace.write_file("sheet.csv", worksheet)
    )
    workspace.mark_all(lambda row: 3)
    assert summarize(apply_deadlines(workspace, f"90,,,{DEADLINE},1 per day,,")) == [
        ("ok", True, 2)
    ]
    (record,) = workspace.grade_export({file: make_unanswered("Resubmitted.")})
    assert any("time of submission is unknown" in reason for reason in record.concerns)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["b,,90,total,-20%,,Late"], 4),
        (["b,,90,total,−20.00 %,,Late"], 4),
        (["b,,90,total,-3,,Late"], 2),
        (["b,,90,total,-30,,Late"], 0),
        (["b,,90,total,'+3,,Bonus"], 6),
        (["b,,90,why,-50%,,Too long", "b,,90,gap,-3,,Style"], 1.5),
        (["b,,90,total,-20%,,Late", "b,,90,total,-1,,Format", "b,,90,total,6,,Appeal"], 3.8),
    ],
)
def test_relative_override_applies_after_appeals(canvas_workspace, lines, expected):
    record = canvas_workspace.apply_overrides(*lines, "b,,90,gap,2,,Appeal")[1]
    assert (record.status, record.total) == ("ok", pytest.approx(expected))


def test_relative_override_follows_changed_written_points(canvas_workspace):
    canvas_workspace.apply_overrides("b,,90,total,-50%,,Late")
    assert summarize(canvas_workspace.mark_all(lambda row: 2))[1] == ("ok", True, 1)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["90,,,10/9/2020 23:59,1,,"], "row 2: deadline is '10/9/2020 23:59'.*2026-10-09T23:59"),
        (["90,,,2020-10-09,,,"], "needs a deadline and a penalty"),
        (["90,,,2020-10-09,half,,"], "not of the form"),
        (["90,b,,2020-10-12,,,"], "lab 90 has no deadline"),
        (["90,,,2020-10-09,1,,", "90,c,,2020-10-12,,,"], "row 3: there is no student c"),
        (["90,,,2020-10-09,1,,", "90,,,2020-10-10,1,,"], "row 3: an earlier row"),
    ],
)
def test_deadlines_invalid_row_raises_with_line(workspace, lines, message):
    workspace.grade_export({"b_2_2_x.ipynb": make_unanswered()})
    with pytest.raises(PBToolsError, match=message):
        apply_deadlines(workspace, *lines)


@pytest.mark.parametrize(
    "text",
    [
        "2026-10-09T13:05",
        "2026/10/09 13:05:59",
        "09.10.2026 13:05",
        "9 Oct 2026 1:05 pm",
        "Oct 9, 2026 105 PM",
        "Friday, 9 October 2026, 1:05\u202fPM",
    ],
)
def test_parse_time_unambiguous_notation_gives_same_minute(text):
    assert parse_time(text) == datetime(2026, 10, 9, 13, 5)


@pytest.mark.parametrize("text", ["10/9/2026", "2026-13-01", "2026-10-09T13:05+02:00", "46304"])
def test_parse_time_ambiguous_or_invalid_gives_none(text):
    assert parse_time(text) is None
