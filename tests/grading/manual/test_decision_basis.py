"""A decision holds only for what the grader saw. No kernel runs here."""

import itertools

import pytest

from pbtools.grading.storage.state import StateStore
from tests.grading.sample_lab import make_unanswered, read_csv

ESSAY = " ".join(f"word{index}" for index in range(60))


def make_notebook(extra_text):
    return make_unanswered("See the cell below.").add("end", extra_text, "markdown")


def test_written_changed_additions_give_review_with_new_text(workspace):
    workspace.grade_export({"a_1_1_x.ipynb": make_notebook("To do.")})
    workspace.mark_all(lambda row: 0)
    (record,) = workspace.grade_export({"a_1_2_x.ipynb": make_notebook("By Jensen's inequality.")})
    assert record.status == "review"
    assert "By Jensen's inequality." in workspace.read_written_rows()["a"]["also_added"]
    page = workspace.read_page("feedback/lab90/a_1.html")
    assert "pending" in page.lower()
    assert "0 / 3" not in page
    (record,) = workspace.mark_all(lambda row: 3)
    assert (record.status, record.total) == ("ok", 3)


def test_written_points_typed_in_outdated_sheet_give_review(workspace):
    workspace.grade_export({"a_1_1_x.ipynb": make_notebook("To do.")})
    outdated = read_csv(workspace.sheet)
    workspace.grade_export({"a_1_2_x.ipynb": make_notebook("Done.")})
    workspace.save_written_rows([row | {"points": "0"} for row in outdated])
    assert workspace.run_grade()[0].status == "review"


def test_written_replaced_attachment_gives_review(workspace):
    files = {"A/x.ipynb": make_unanswered("See the PDF."), "B/x.ipynb": make_unanswered()}
    workspace.grade_export(files | {"A/proof.pdf": b"%PDF-1"})
    workspace.mark_all(lambda row: 1)
    records = workspace.grade_export(files | {"A/proof.pdf": b"%PDF-2"})
    assert [record.status for record in records] == ["review", "ok"]


def test_written_changed_marking_guide_gives_review(workspace):
    workspace.grade_answers(A="It is convex.")
    workspace.mark_all(lambda row: 3)
    workspace.edit_solution(lambda cells: cells["90-why"].update(source="Convexity earns 1 point."))
    assert "marking guide changed" in workspace.run_grade()[0].concerns[0]
    workspace.type_cells("A", recheck="")
    assert workspace.run_grade()[0].status == "ok"


@pytest.mark.parametrize("old_points", ["", "2"])
def test_written_older_copy_with_added_column_keeps_comments(workspace, old_points):
    workspace.grade_answers(A="It is convex.")
    workspace.type_cells("A", points=old_points)
    workspace.run_grade()
    older = workspace.read_written_rows()["A"]
    workspace.type_cells("A", points="2", comment="Name the function.")
    workspace.run_grade()
    workspace.save_written_rows([older | {"Second grader": "seen"}])
    (record,) = workspace.run_grade()
    assert (record.status, record.total, record.written[0].comment) == (
        "ok",
        2,
        "Name the function.",
    )
    assert workspace.read_written_rows()["A"]["Second grader"] == "seen"
    workspace.type_cells("A", comment="-")
    assert workspace.run_grade()[0].written[0].comment == ""


def test_written_header_inside_answer_with_semicolons_is_read(workspace):
    workspace.grade_answers(A="First\npoints,comment,key\nlast")
    workspace.save_written_rows(
        [row | {"points": "2"} for row in workspace.read_written_rows().values()], delimiter=";"
    )
    assert workspace.run_grade()[0].total == 2


@pytest.mark.slow
def test_grade_killed_at_any_save_gives_no_false_review(workspace, monkeypatch):
    workspace.grade_answers(A="It is convex.")
    save = StateStore.save
    for save_count in itertools.count():
        counter = itertools.count()

        def save_or_interrupt(store, name, content, counter=counter, limit=save_count):
            if next(counter) == limit:
                raise KeyboardInterrupt
            save(store, name, content)

        points = (save_count + 1) / 10
        workspace.type_cells("A", points=str(points))
        with monkeypatch.context() as patch:
            patch.setattr(StateStore, "save", save_or_interrupt)
            try:
                workspace.run_grade()
                break
            except KeyboardInterrupt:
                pass
        (record,) = workspace.run_grade()
        assert (record.status, record.total) == ("ok", points)
    assert save_count > 3


def test_override_fixed_total_after_appeal_gives_review(workspace):
    workspace.grade_answers(A="It is convex.")
    workspace.mark_all(lambda row: 1)
    workspace.apply_overrides("A,,90,total,0.8,,Late")
    (record,) = workspace.mark_all(lambda row: 3)
    assert record.status == "review"
    assert "why was 1, and is now 3" in record.concerns[0]
    assert workspace.apply_overrides("A,,90,total,2.4,,Late")[0].status == "ok"


@pytest.mark.parametrize("line", ["a,,90,why,1,,Appeal", "a,,90,total,-1,,Late"])
def test_override_changed_additions_give_review(workspace, line):
    workspace.grade_export({"a_1_1_x.ipynb": make_notebook("To do.")})
    assert workspace.apply_overrides(line)[0].status == "ok"
    assert workspace.grade_export({"a_1_2_x.ipynb": make_notebook("Done.")})[0].status == "review"


def test_override_total_of_replaced_pdf_gives_review(workspace):
    workspace.grade_export({"a_1_1_x.pdf": b"%PDF-1"}, lab="90")
    assert workspace.apply_overrides("a,,90,total,4,,On paper")[0].status == "ok"
    assert workspace.grade_export({"a_1_2_x.pdf": b"%PDF-2"}, lab="90")[0].status == "review"


def test_override_first_read_with_resubmission_gives_review(workspace):
    workspace.grade_export({"a_1_1_x.ipynb": make_unanswered("First.")})
    workspace.write_file(
        "out/overrides.csv", "student,lab,exercise,points,reason\na,90,why,0,Wrong\n"
    )
    assert (
        workspace.grade_export({"a_1_2_x.ipynb": make_unanswered("Second.")})[0].status == "review"
    )


@pytest.mark.parametrize("same_run", [False, True])
@pytest.mark.parametrize("decision", ["review,", "why,3"])
def test_override_before_a_copy_arrives_does_not_settle_the_match(workspace, decision, same_run):
    workspace.grade_answers(A=ESSAY)
    workspace.write_file(
        "out/overrides.csv", f"student,lab,exercise,points,reason\nA,90,{decision},Read\n"
    )
    if not same_run:
        assert workspace.run_grade()[0].status == "ok"
    assert workspace.grade_answers(B=ESSAY)["A"]["status"] == "review"
    assert workspace.apply_overrides(f"A,,90,{decision},,A is the author")[0].status == "ok"
