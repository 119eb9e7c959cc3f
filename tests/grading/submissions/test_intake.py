"""The sender of a file, the file that counts, and the answers read from it. No kernel runs here."""

import os
import sys
import unicodedata
import zipfile

import pytest

from pbtools import PBToolsError
from pbtools.grading.execution import marking
from pbtools.grading.execution.sandbox import Backend, Sandbox
from pbtools.grading.submissions import discovery
from pbtools.grading.submissions.files import MAX_FILE_SIZE
from pbtools.grading.submissions.intake import read_notebook
from pbtools.grading.submissions.notebook import parse_notebook
from tests.grading.sample_lab import DOUBLE, GAP, Work, make_unanswered, make_zip, write_files

MOODLE = "Student Á_71_assignsubmission_file"


@pytest.fixture(autouse=True)
def stub_kernel(monkeypatch):
    def pass_all(lab, *_):
        return [marking.Outcome(True)] * len(lab.exercises)

    monkeypatch.setattr(marking, "execute_plan", pass_all)
    monkeypatch.setattr(Sandbox, "require_backend", lambda self: Backend.BUBBLEWRAP)


@pytest.fixture(params=["directory", "zip"])
def intake(request, workspace):
    if request.param == "zip":
        return workspace.grade_export
    return lambda files: workspace.run_grade(write_files(workspace.source, files))


@pytest.fixture
def prepare(labs):
    return lambda work: marking.prepare_submission(*read_notebook(bytes(work), "a.ipynb", labs))


@pytest.mark.parametrize(
    ("path", "name", "number", "late"),
    [
        ("studentá_101_5001_90_toy.ipynb", "studentá", "101", False),
        ("student á_LATE_101_5001_my_2_3_lab-1.ipynb", "student á", "101", True),
        ("team1_105_9005_10_lab.ipynb", "team1", "105", False),
        ("Homework_1_20260011_attempt_2026-10-09-21-26-03_00_start.ipynb", "20260011", "", False),
        ("71-9 - Student Á - Oct 9, 2026 926 PM - a - b.ipynb", "Student Á", "71", False),
        ("71-9 - Student Á - 9. Oktober 2026 2126/a.ipynb", "Student Á", "71", False),
        ("lab-90-submissions/lab-90-student-a/work/a.ipynb", "student-a", "", False),
        ("anon_x7Kq_5001_lab.ipynb", "anon", "x7Kq", False),
        ("LATE_anon_31_5001_lab.ipynb", "anon", "31", True),
        ("submissions/studentá_101_5001_lab.ipynb", "studentá", "101", False),
        (f"{MOODLE}/lab.ipynb", "Student Á", "71", False),
        (f"{MOODLE}_/lab.ipynb", "Student Á", "71", False),
        (f"{MOODLE}_lab_4_12_final.ipynb", "Student Á", "71", False),
        (unicodedata.normalize("NFD", f"export/{MOODLE}/a.ipynb"), "Student Á", "71", False),
        ("Student Á/90_toy.ipynb", "Student Á", "", False),
        ("Student Á.ipynb", "Student Á", "", False),
        ("Student Á.ipynb.txt", "Student Á.ipynb", "", False),
    ],
)
def test_discovery_each_layout_gives_sender_and_lab(intake, path, name, number, late):
    (record,) = intake({path: Work()})
    assert (record.student, record.lab, record.late) == ((name, number), "90", late)
    assert (record.status, record.notes) == ("ok", [])


@pytest.mark.parametrize("layout", ["class/{}.ipynb", "class/{}/work/lab.ipynb", "{}/90_toy.ipynb"])
def test_discovery_wrapper_directory_is_no_student(intake, layout):
    records = intake({layout.format(name): Work() for name in "AB"})
    assert [record.student.name for record in records] == ["A", "B"]


def test_matching_same_name_with_other_id_gives_two_rows(intake):
    records = intake({"student_1_11_a.ipynb": Work(), "student_2_12_a.ipynb": Work()})
    assert [record.student.id for record in records] == ["1", "2"]


def test_discovery_only_hidden_files_gives_unreadable_row(intake):
    clutter = ["__MACOSX/A/._a.ipynb", "A/.ipynb_checkpoints/a-checkpoint.ipynb", ".DS_Store"]
    files = dict.fromkeys([*clutter, "B/.ipynb_checkpoints/b.ipynb"], b"junk")
    a, b = intake(files | {"A/a.ipynb": Work()})
    assert (a.status, a.notes) == ("ok", [])
    assert (b.student.name, b.status) == ("B", "unreadable")


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").replace("\\n", "\\r\\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("cp1252", errors="replace"),
    ],
    ids=["BOM", "CRLF", "UTF-16", "Windows-1252"],
)
def test_parse_notebook_each_encoding_gives_same_answers(prepare, save):
    submission = prepare(save(bytes(Work(why="Évident,\nnon?")).decode()))
    assert [a.program for a in submission.plan.attempts.values()] == [(GAP,), (DOUBLE,)]
    assert submission.record.written[0].text == "Évident,\nnon?"


def test_discovery_student_zip_is_unpacked(intake):
    own = {
        "labs/mine.ipynb": Work(),
        "labs/spare.ipynb": make_unanswered(None),
        "__MACOSX/._a": b"x",
    }
    (record,) = intake({"studenta_1_11_work.zip": make_zip(own)})
    assert (record.status, record.file) == ("ok", "studenta_1_11_work.zip/labs/mine.ipynb")


def test_selection_json_beside_blank_handout_counts(intake):
    own = make_zip({"90_toy.ipynb": make_unanswered(None), "90_toy.ipynb.json": Work()})
    (record,) = intake({"studenta_1_11_work.zip": own})
    assert (record.status, record.written[0].text) == ("ok", "It is convex.")


def test_canvas_link_page_keeps_id_and_late_flag(intake):
    link, _ = intake({"kim_LATE_12_link.html": b"<html>", "lee_13_5_a.ipynb": Work()})
    assert (link.student, link.late, link.status) == (("kim", "12"), True, "unreadable")


def test_discovery_course_name_with_numbers_is_no_student(workspace):
    files = {f"{name}_assignsubmission_file/a.ipynb": Work() for name in ("A_1", "B_2")}
    records = workspace.run_grade(
        workspace.write_file("STAT_521_2026_Fall-Lab 0-55.zip", make_zip(files))
    )
    assert [record.student for record in records] == [("A", "1"), ("B", "2")]


@pytest.mark.parametrize("packed", [True, False])
def test_discovery_shift_jis_names_stay_distinct(workspace, packed):
    if not packed and sys.platform != "linux":
        pytest.skip("only Linux has file names that are not Unicode")
    files = {"AAAA/a.ipynb": Work(), "BBBB/a.ipynb": Work(why="b")}
    names = {"AAAA": "田中".encode("shift_jis"), "BBBB": "山本".encode("shift_jis")}
    if packed:
        content = make_zip(files).replace(b"AAAA", names["AAAA"]).replace(b"BBBB", names["BBBB"])
        source = workspace.write_file("class.zip", content)
    else:
        files = {os.fsdecode(names[path[:4]]) + path[4:]: work for path, work in files.items()}
        source = write_files(workspace.source, files)
    assert [record.status for record in workspace.run_grade(source)] == ["ok", "ok"]


def test_intake_memory_error_fails_one_row_and_is_retried(workspace, monkeypatch):
    def parse(content, name):
        if name == "A.ipynb":
            raise MemoryError
        return parse_notebook(content, name)

    files = {"A.ipynb": Work(), "B.ipynb": Work()}
    with monkeypatch.context() as patch:
        patch.setattr("pbtools.grading.submissions.intake.parse_notebook", parse)
        assert [(r.status, r.score) for r in workspace.grade_export(files)] == [
            ("failed", None),
            ("ok", 3),
        ]
    assert [record.status for record in workspace.grade_export(files)] == ["ok", "ok"]


def test_discovery_other_name_in_student_zip_is_ignored(intake):
    (record,) = intake({"studenta_1_11_a.zip": make_zip({"studentb_2_99_a.ipynb": Work()})})
    assert record.student == ("studenta", "1")


def test_discovery_nested_export_is_unpacked(intake):
    export = make_zip({"studenta_1_11_a.ipynb": Work(), "studentb_2_12_a.ipynb": Work()})
    assert [r.student.name for r in intake({"submissions.zip": export})] == ["studenta", "studentb"]


@pytest.mark.parametrize(
    ("later", "earlier"),
    [("a_LATE_1_100_lab.ipynb", "a_1_99_lab.ipynb"), ("a_1_99_lab-1.ipynb", "a_1_99_lab.ipynb")],
)
def test_selection_higher_file_id_counts(intake, later, earlier):
    (record,) = intake({later: Work(why="new"), earlier: Work(why="old")})
    assert (record.written[0].text, record.status, record.late) == ("new", "ok", "LATE" in later)
    assert record.notes == [f"2 uploads: the latest counts, and not {earlier}"]


def test_selection_without_file_ids_newer_file_counts(workspace):
    write_files(
        workspace.source, {f"{MOODLE}/a.ipynb": Work(why="new"), f"{MOODLE}/b.ipynb": Work()}
    )
    os.utime(workspace.source / MOODLE / "b.ipynb", (10**9, 10**9))
    (record,) = workspace.run_grade(workspace.source)
    assert (record.written[0].text, record.status) == ("new", "ok")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        ({"a_1_1_x.ipynb": Work(), "a_1_2_x.ipynb": bytes(Work())[:900]}, "corrupt JSON"),
        (
            {"a_1_1_x.ipynb": Work(), "a_1_2_x.ipynb": make_unanswered(None)},
            "latest upload is blank",
        ),
        ({"hw_4_2030_a.ipynb": Work(), "hw_4_2030_b.ipynb": Work(why="b")}, "all one student's"),
        (
            {"x/a/a.ipynb": Work(), "x/b/b.ipynb": Work(why="b"), "y.ipynb": Work()},
            "all one student's",
        ),
        ({"A/90_toy.ipynb": Work(), "A/FINAL.ipynb": Work(why="b")}, "dates do not"),
        ({"a_90_toy.ipynb": Work(), "a (1).ipynb": Work(why="b")}, "one student's"),
        ({"a_1_1_draft.ipynb": Work(), "a_1_2_FINAL.ipynb": Work(why="b")}, "handed in together"),
        ({"Default group_assignsubmission_file/a.ipynb": Work()}, "default group"),
        ({"A.ipynb": Work(), "90_toy.ipynb": Work()}, "names nobody"),
    ],
)
def test_selection_ambiguous_files_give_review(intake, files, reason):
    record = intake(files)[0]
    assert record.status == "review"
    assert reason in record.concerns[0]


def test_selection_pdf_beside_notebook_gives_note(intake):
    (record,) = intake({"A/a.ipynb": Work(), "A/a.pdf": b"%PDF-1.7"})
    assert (record.status, record.notes) == ("ok", ["a.pdf is a PDF, not a notebook"])


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.ipynb", b'{"cells": [', "corrupt JSON"),
        ("a.ipynb", b'{"a":' * 10**5, "corrupt JSON"),
        ("a.ipynb", b"{\n<<<<<<< HEAD", "merge conflict"),
        ("a.ipynb", b"%PDF-1.7", "a PDF"),
        ("a.ipynb", b"", "empty"),
        ("a.ipynb", b'{"cells": 3}', "not a notebook"),
        ("a.ipynb", b'{"cells": [1, {"source": 2, "metadata": []}]}', "none of this course's"),
        ("a.html", b"<!DOCTYPE html>", "an HTML page"),
        ("a.zip", b"PK", "damaged zip"),
        ("a.zip", make_zip({"a.pdf": b"%PDF"}), "a.pdf is a PDF"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_intake_unreadable_file_gives_cause_and_no_score(intake, name, content, cause):
    bad, good = intake({name: content, "b.ipynb": Work()})
    assert (bad.status, bad.lab, bad.score, bad.total) == ("unreadable", "90", None, None)
    assert cause in bad.notes[0]
    assert good.status == "ok"


def test_intake_oversized_file_names_limit(intake, monkeypatch):
    monkeypatch.setattr(discovery, "MAX_STUDENT_ZIP_SIZE", discovery.MB)
    files = {"a.ipynb": bytes(MAX_FILE_SIZE + 1), "b.zip": make_zip({"b": bytes(10**6 + 1)})}
    assert [record.notes for record in intake(files)] == [
        ["a.ipynb is larger than the limit of 50 MB"],
        ["b.zip unpacks to more than the limit of 1 MB"],
    ]


def test_discovery_oversized_export_raises_before_reading(tmp_path, monkeypatch):
    (tmp_path / "class.zip").write_bytes(make_zip({"a.ipynb": bytes(discovery.MB + 1)}))
    monkeypatch.setattr(discovery, "MAX_EXPORT_SIZE", discovery.MB)
    monkeypatch.delattr(zipfile.ZipFile, "open")
    with pytest.raises(PBToolsError, match="limit of 1 MB"):
        next(discovery.find_uploads(tmp_path / "class.zip", (), tmp_path / "out"))


@pytest.mark.skipif(sys.platform == "win32", reason="making a link needs special rights")
def test_discovery_symlink_is_not_followed(workspace):
    workspace.source.mkdir()
    (workspace.source / "a.ipynb").symlink_to(workspace.solutions / "90_toy.ipynb")
    assert "is a link" in workspace.run_grade(workspace.source)[0].notes[0]


USES_HELPER = "def double(x):\n    return helper(x)"
HELPER = "def helper(x):\n    return 2 * x"
USES_TABLE = "def double(x):\n    return T[x]"
FILL = "def fill():\n    T.update({1: 2})"


@pytest.mark.parametrize(
    ("work", "program"),
    [
        (Work().append("double", "print(double(3))\n%pip install x\n!ls\ndouble?"), [DOUBLE]),
        (Work(double=f"%%time\n{DOUBLE}"), [DOUBLE]),
        (Work().add("double", "import torch\nmodel = train(double)\nnot python"), [DOUBLE]),
        (Work(double=USES_HELPER).add("end", HELPER), [USES_HELPER, HELPER]),
        (Work(double=USES_HELPER).add("gap", HELPER).add("end", "helper=0"), [HELPER, USES_HELPER]),
        (Work().add("double-check", "from pbtools import kl_inverse as double"), [DOUBLE]),
        (Work(double="def double(x): return 0").add("double", DOUBLE), [DOUBLE]),
        (Work(double=None).append("double", "    pass").add("end", DOUBLE), [DOUBLE]),
        (
            Work(double=USES_TABLE).add(
                "gap", f"T = 0\nT = {{}}\nT[0] = 0\n{FILL}\nfill()\nlen(T)"
            ),
            ["T = {}", "T[0] = 0", FILL, "fill()", USES_TABLE],
        ),
        (
            Work(double="double = partial(mul, 2)")
            .append("setup-1", "from operator import add, mul")
            .add("end", "from functools import partial"),
            [
                "from functools import partial",
                "from operator import mul",
                "double = partial(mul, 2)",
            ],
        ),
    ],
)
def test_plan_unrelated_statements_are_excluded(prepare, work, program):
    submission = prepare(work)
    assert list(submission.plan.attempts["double"].program) == program
    assert submission.record.status == "ok"


@pytest.mark.parametrize(
    ("work", "text"),
    [
        (Work().strip(ids=True), "It is convex."),
        (Work(why=None).strip(ids=True), ""),
        (Work(why=None).append("why", "Convex."), "Convex."),
        (Work(why=None).add("why", "Convex.", "markdown"), "Convex."),
        (Work(why="One.").add("why", "Two.", "raw").add("end", "No.", "markdown"), "One.\n\nTwo."),
        (Work(why=None).append("question", "Convex."), "Convex."),
        (Work().duplicate("why"), "It is convex."),
    ],
)
def test_written_answer_in_any_nearby_cell_is_found(prepare, work, text):
    record = prepare(work).record
    assert (record.written[0].text, record.status) == (text, "ok")


@pytest.mark.parametrize(
    ("work", "reason"),
    [
        (Work().delete("why"), "why: the cell for the written answer was not found"),
        (Work(double="def twice(x): return 2 * x"), "double: no definition of double"),
        (Work().delete("double").add("gap", DOUBLE, "markdown"), "double: the answer is in a text"),
    ],
)
def test_answer_missing_gives_review(prepare, work, reason):
    record = prepare(work).record
    assert record.status == "review"
    assert record.concerns[0].startswith(reason)


def test_written_answer_earlier_edition_text_is_excluded(prepare):
    work = make_unanswered()
    work.cell("end").update(id="90-old-end", source="## An older ending")
    submission = prepare(work)
    assert (submission.record.written[0].text, submission.record.notes) == ("It is convex.", [])
