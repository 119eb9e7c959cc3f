"""What the pages and the feedback notebook show of a row's status, penalties and sandbox."""

import json

import pytest
from bs4 import BeautifulSoup

from pbtools.grading.reports import pages
from pbtools.grading.reports.feedback_notebook import build_feedback_notebook
from pbtools.grading.schema import Adjustment, CodeAnswer, Record, Student, WrittenAnswer
from tests.grading.sample_lab import make_unanswered

PAGES = ("feedback/lab90/A.html", "answers/lab90/why.html", "report.html")


def make_record(name="A", **fields):
    return Record(
        Student(name),
        "90",
        exercises=[CodeAnswer("gap", "Gap", 20, "def gap(): ...", 11.5)],
        written=[WrittenAnswer("why", "Why", 10, text="Convex.", points=7.5, comment="Well done")],
        **fields,
    )


class MemoryDirectory(dict):
    """Stands in for the output directory, and keeps the visible text of each page."""

    def write(self, name, content):
        self[name] = " ".join(BeautifulSoup(content, "html.parser").body.get_text(" ").split())

    def refresh(self, name, basis, render):
        self.write(name, render())


def render_pages(*records):
    directory = MemoryDirectory()
    pages.Pages(records, None, directory).write()
    cells = json.loads(build_feedback_notebook(records[0]))["cells"]
    return directory | {"notebook": "".join("".join(cell["source"]) for cell in cells)}


def test_pages_row_under_review_shows_no_mark():
    record = make_record(adjustments=[Adjustment(-3.8, "Late")])
    record.flag("why: a reason for the grader")
    texts = render_pages(record)
    texts["report.html"] = texts["report.html"].partition("Everyone")[2]
    for name in (*PAGES, "notebook"):
        assert "pending" in texts[name]
        assert not any(mark in texts[name] for mark in ("11.5", "7.5", "19", "3.8", "15.2")), name
    for name in (PAGES[0], "notebook"):
        assert "Well done" not in texts[name]
        assert "for the grader" not in texts[name]
    assert "why: a reason for the grader" in texts[PAGES[1]]


def test_pages_late_penalty_is_itemized():
    texts = render_pages(make_record(late=True, adjustments=[Adjustment(-3.8, "2 days late")]))
    assert "Subtotal 19 / 30 2 days late −3.8 Total 15.2 / 30" in texts[PAGES[0]]
    assert "Subtotal: 19 / 30\n\n2 days late: -3.8\n\n**Total: 15.2 / 30**" in texts["notebook"]
    assert "ok, late 2 days late (−3.8) 11.5 7.5 15.2" in texts["report.html"]


@pytest.mark.parametrize("unsandboxed", [False, True])
def test_report_states_whether_code_ran_without_a_sandbox(unsandboxed):
    report = render_pages(make_record(unsandboxed=unsandboxed), make_record("B"))["report.html"]
    assert ("--no-sandbox ) in 1 submission." in report) == unsandboxed
    assert report.count("no sandbox") == unsandboxed


def test_report_with_roster_has_its_names_and_students_who_submitted_nothing(workspace):
    roster = workspace.write_file("class.csv", "name,id\nAda Lovelace,101\nEmmy Noether,102\n")
    workspace.grade_export({"lovelaceada_101_1_x.ipynb": make_unanswered()}, roster=roster)
    report = workspace.read_page("report.html")
    assert "Nothing handed in Emmy Noether (102) Written answers" in report
    assert "Ada Lovelace (101) ok" in report
    assert "lovelaceada" not in report


def test_pages_large_class_has_several_pages_of_answers(monkeypatch):
    monkeypatch.setattr(pages, "ANSWERS_PER_PAGE", 2)
    texts = render_pages(*(make_record(f"S{index}") for index in range(5)))
    names = [PAGES[1], "answers/lab90/why-page-2.html", "answers/lab90/why-page-3.html"]
    assert [texts[name].count("Well done") for name in names] == [2, 2, 1]
    assert "Why: S0 to S1 ; S2 to S3 ; S4 to S4" in texts["report.html"]


def test_grade_resubmitted_essay_is_pending_on_every_page(workspace):
    workspace.grade_export({"a_1_10_x.ipynb": make_unanswered("First.")})
    workspace.mark_all(lambda row: 2.5)
    paths = ("feedback/lab90/a_1.html", *PAGES[1:])
    assert all("2.5" in workspace.read_page(path) for path in paths)
    workspace.grade_export({"a_1_11_x.ipynb": make_unanswered("Second.")})
    for path in paths:
        assert "pending" in workspace.read_page(path)
        assert "2.5" not in workspace.read_page(path)
