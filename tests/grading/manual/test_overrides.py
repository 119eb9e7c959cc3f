"""overrides.csv and weights.csv. No kernel runs here."""

import pytest

from pbtools import PBToolsError
from tests.grading.sample_lab import make_unanswered


@pytest.fixture
def workspace(workspace):
    files = {
        "lovelaceada_101_1_x.ipynb": make_unanswered(),
        "zhangwei_102_2_x.ipynb": make_unanswered().delete("double"),
        "zhangwei_103_3_x.pdf": b"%PDF",
    }
    roster = "name,id\nAda Lovelace,101\nWei Zhang,102\nWei Zhang,103\nBo Absent,104\n"
    workspace.grade_export(files, roster=workspace.write_file("roster.csv", roster))
    workspace.mark_all(lambda row: 3)
    return workspace


@pytest.mark.parametrize(
    "row",
    [
        "Ada Lovelace,,90,gap,1.5,,On <appeal>",
        "lovelaceada,101,lab90,lab90:gap,1.5,,On <appeal>",
        ',0101,90.0,GAP,"1,5",,On <appeal>',
        '"lovelace, ada",,90,gap,1.5,,On <appeal>',
    ],
)
def test_override_any_notation_persists_and_is_in_feedback(workspace, row):
    workspace.apply_overrides(row)
    record = workspace.run_grade(workspace.directory / "submissions.zip")[0]
    assert (record.status, record.score, record.total) == ("ok", 1.5, 4.5)
    assert "from 0 to 1.5: On <appeal>" in workspace.read_page(
        "feedback/lab90/Ada_Lovelace_101.html"
    )


def test_override_total_without_notebook_reaches_gradebook(workspace):
    workspace.apply_overrides(",103,90,total,5,,read on paper", "Bo Absent,,90,total,excused,,ill")
    rows = workspace.read_table("gradebook", by="id")
    assert [rows["103"][c] for c in ("lab90", "total", "total_max")] == ["5", "5", "6"]
    assert [rows["104"][c] for c in ("lab90", "total", "total_max")] == ["excused", "0", "0"]
    assert "read on paper" in workspace.read_page("feedback/lab90/Wei_Zhang_103.html")


@pytest.mark.parametrize("row", [",102,90,review,,,looked", ",102,90,double,0,,not there"])
def test_override_review_reopens_on_changed_work(workspace, row):
    assert workspace.read_table("gradebook", by="id")["102"]["lab90"] == ""
    assert workspace.apply_overrides(row)[1].status == "ok"
    assert workspace.read_table("gradebook", by="id")["102"]["lab90"] == "3"
    again = make_unanswered("Other.").delete("double").delete("gap")
    assert workspace.grade_export({"zhangwei_102_9_x.ipynb": again})[1].status == "review"


def test_override_total_changed_work_needs_confirmation(workspace):
    workspace.apply_overrides(",101,90,total,6,,appeal")
    record = workspace.grade_export({"lovelaceada_101_9_x.ipynb": make_unanswered("Other.")})[0]
    assert (record.status, record.total) == ("review", 6)
    assert (
        workspace.apply_overrides(",101,90,total,6,,appeal; also the second upload")[0].status
        == "ok"
    )


def test_decision_sheet_deleted_file_is_restored_and_deleted_row_reported(workspace):
    workspace.apply_overrides(",101,90,gap,2,,appeal")
    (workspace.out / "overrides.csv").unlink()
    assert workspace.run_grade()[0].total == 5
    assert workspace.apply_overrides()[0].total == 3
    assert "overrides.csv no longer has: 101, 90, gap, 2, appeal" in workspace.messages
    assert list(workspace.out.glob("history/*/overrides.csv"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([",101,90,gap,1,,"], "row 2: it needs a reason"),
        ([",101,90,gap,2.5,,r"], "outside 0 to 2"),
        ([",101,90,total,7,,r"], "outside 0 to 6"),
        ([",101,90,total,80%,,r"], "with its sign, not 80%"),
        ([",101,90,total,-120%,,r"], "between -100% and"),
        ([",101,90,gap,full,,r"], "not a number"),
        ([",101,90,gap,,,r"], "not a number"),
        ([",101,90,gaps,1,,r"], "none of gap, double, why, total, review"),
        ([",101,7,gap,1,,r"], "there is no lab '7'"),
        (["Ada Lovelace,102,90,gap,1,,r"], "there is no student"),
        (["Wei Zhang,,90,gap,1,,r"], "give both the name and the id"),
        ([",,90,gap,1,,r"], "use weights.csv"),
        ([",104,90,gap,1,,r"], "only a total can be set"),
        ([",101,90,gap,1,,r", "Ada Lovelace,,90,gap,2,,r"], "row 3: row 2 decides the same"),
        ([",101,90,,,s123,r"], "no file has the code"),
    ],
)
@pytest.mark.slow
def test_override_invalid_row_raises_and_keeps_marks(workspace, rows, message):
    before = (workspace.out / "marks.csv").read_bytes()
    with pytest.raises(PBToolsError, match=message):
        workspace.apply_overrides(*rows)
    assert (workspace.out / "marks.csv").read_bytes() == before


def test_weights_rows_drop_and_scale_exercises(workspace):
    workspace.write_file(
        "out/weights.csv", "lab;exercise;max_points;reason\n90;double;0;A typo.\n90;why;4,5;\n"
    )
    ada, wei, _ = workspace.run_grade()
    assert [(r.status, r.total, r.total_max) for r in (ada, wei)] == [("ok", 4.5, 6.5)] * 2
    assert "is dropped. A typo." in workspace.read_page("feedback/lab90/Ada_Lovelace_101.html")
    assert workspace.read_table("gradebook")["Bo Absent"]["total_max"] == "6.5"


def test_weights_change_after_override_gives_review(workspace):
    workspace.apply_overrides(",101,90,gap,2,,appeal")
    workspace.write_file("out/weights.csv", "lab,exercise,max_points\n90,gap,4\n")
    assert "made for a maximum of 2" in workspace.run_grade()[0].concerns[0]


@pytest.mark.parametrize(
    ("row", "message"),
    [("7,gap,1", "no lab"), ("90,x,1", "has no 'x'"), ("90,gap,-1", "must be a number")],
)
def test_weights_invalid_row_raises_with_line(workspace, row, message):
    workspace.write_file("out/weights.csv", f"lab,exercise,max_points\n{row}\n")
    with pytest.raises(PBToolsError, match=f"row 2: .*{message}"):
        workspace.run_grade()
