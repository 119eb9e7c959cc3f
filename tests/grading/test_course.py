"""Marking the course's labs, and the students' `pbtools check`."""

import pytest

from pbtools import cli
from pbtools.grading import grade, pipeline
from tests.course.helpers import ROOT, SOLUTIONS, lab_of
from tests.grading.sample_lab import Work, write_files

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("path", SOLUTIONS, ids=lambda path: path.stem)
def test_grade_solution_earns_full_marks_and_blank_copy_none(path, tmp_path):
    blank = ROOT / "notebooks" / path.name
    files = {"blank.ipynb": blank.read_bytes(), "solved.ipynb": path.read_bytes()}
    source = write_files(tmp_path / "class", files)
    empty, solved = grade(source, tmp_path / "out", solutions=path.parent)
    for record in (empty, solved):
        assert (record.lab, record.notes) == (lab_of(path), []), str(record)
    assert empty.status == "ok"
    assert all(": matches " in reason for reason in solved.concerns), str(solved)
    assert solved.score == solved.max_score > 0, str(solved)
    assert all(answer.text and answer.question for answer in solved.written)
    assert empty.total == 0


def test_grade_lab_option_marks_only_that_lab(tmp_path):
    first, second = ((ROOT / "notebooks" / path.name).read_bytes() for path in SOLUTIONS[:2])
    files = {"A/x.ipynb": first, "A/y.ipynb": second, "B/x.ipynb": first}
    source = write_files(tmp_path / "class", files)
    a, b = grade(source, tmp_path / "out", lab="1", solutions=ROOT / "solutions")
    assert (a.file, a.status, b.status, b.score) == ("A/y.ipynb", "ok", "unreadable", None)
    assert b.notes == ["x.ipynb is lab 00, not lab 01"]


def test_check_without_solutions_reports_and_changes_no_file(tmp_path, monkeypatch, capsys):
    lookup_answer = "def double(x):\n    return {850: 1700, 637: 1274}.get(x, 0)"
    files = {
        "shipped/90_toy.ipynb": Work(None, None, None),
        "done.ipynb": Work(double=lookup_answer),
        "started.ipynb": Work(double=None, why=None),
        "export.pdf": b"%PDF",
    }
    write_files(tmp_path, files)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pipeline, "shipped", lambda name: tmp_path / "shipped")
    assert [cli.main(["check", name]) for name in list(files)[1:]] == [0, 1, 1]
    out, error = capsys.readouterr()
    for line in ("3 of 3 points", "2 of 3 points", "Not answered.", "BLANK   Written exercise A"):
        assert line in out
    assert error == "pbtools: export.pdf is a PDF, not a notebook\n"
    actual = {p.relative_to(tmp_path).as_posix(): p.read_bytes() for p in tmp_path.rglob("*.*")}
    assert actual == {name: bytes(content) for name, content in files.items()}
