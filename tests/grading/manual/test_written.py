"""written.csv, and the other files of an output directory. No kernel runs here."""

import json
import re
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from pbtools import PBToolsError, cli
from pbtools.grading.storage.state import StateStore
from tests.grading.sample_lab import make_unanswered, make_zip, read_csv, write_files


@pytest.fixture
def workspace(workspace):
    workspace.grade_answers(A="It is convex.", É="Jensen ≥", C=None)
    return workspace


def test_written_first_run_lists_answers_without_points(workspace):
    row = workspace.read_written_rows()["A"]
    assert (row["answer"], row["points"], row["comment"]) == ("It is convex.", "", "")
    assert "**Marking guide.**" in row["marking_guide"]
    marks = workspace.grade_answers()
    assert [marks["A"][c] for c in ("score", "written_score", "total")] == ["0", "", ""]
    assert [marks["C"][c] for c in ("lab90:why", "total", "total_max")] == ["0", "0", "6"]


@pytest.mark.parametrize(
    ("points", "saved"),
    [
        ("2.5", {}),
        ("2.5E+00", {}),
        ("２．５", {}),
        ("2,5", {"delimiter": ";", "encoding": "cp1252"}),
        ("2,50", {"encoding": "utf-8-sig", "order": sorted}),
        (" 2.5", {"delimiter": "\t", "encoding": "utf-16"}),
        ("2,5", {"delimiter": ";", "above": "sep=;\r\nMy marks\r\n\r\n"}),
    ],
)
def test_written_any_csv_dialect_is_merged(workspace, points, saved):
    rows = workspace.read_written_rows()
    rows["É"] |= {"points": points, "comment": "Très bien; “yes”", "lab": "90,0"}
    workspace.save_written_rows(reversed(rows.values()), **saved)
    before = workspace.sheet.read_bytes()
    marks = workspace.grade_answers()["É"]
    assert (marks["written_score"], marks["total"], marks["status"]) == ("2.5", "2.5", "ok")
    assert "Très bien; “yes”" in (workspace.out / "feedback/lab90/É.html").read_text("utf-8")
    assert workspace.sheet.read_bytes() == before


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ({"points": "3.5"}, "3.5 points is outside 0 to 3"),
        ({"points": "-1"}, "-1 points is outside 0 to 3"),
        ({"points": "9", "max_points": "9"}, "9 points is outside 0 to 3"),
        ({"points": "nan"}, "not a number"),
        ({"points": "01. Mai"}, "not a number"),
        ({"points": "1", "key": "w2-1"}, "newer pbtools"),
    ],
)
def test_written_invalid_points_raise_and_keep_sheet(workspace, cells, message):
    workspace.type_cells("C", **cells)
    before = workspace.sheet.read_bytes()
    with pytest.raises(PBToolsError, match=rf"row 4 \(C, why\): .*{message}"):
        workspace.grade_answers(D="New.")
    assert workspace.sheet.read_bytes() == before


def test_written_sum_row_is_ignored(workspace):
    total = {"student": "Total", "max_points": "9", "points": "20"}
    workspace.save_written_rows(
        [*(row | {"points": "1"} for row in workspace.read_written_rows().values()), total]
    )
    assert [row["total"] for row in workspace.grade_answers().values()] == ["1", "1", "1"]


def test_written_conflicting_rows_raise(workspace):
    workspace.save_written_rows(
        [workspace.read_written_rows()["A"] | {"points": points} for points in "12"]
    )
    with pytest.raises(PBToolsError, match=r"row 4 .* differently"):
        workspace.grade_answers()


def test_written_new_student_keeps_marks_and_custom_columns(workspace):
    workspace.save_written_rows(
        [row | {"points": "1,5", "By": "GA"} for row in workspace.read_written_rows().values()], ";"
    )
    assert workspace.grade_answers(D="New.")["A"]["total"] == "1.5"
    rows = [(r["student"], r["points"], r["By"]) for r in read_csv(workspace.sheet, ";")]
    assert rows == [("A", "1,5", "GA"), ("C", "1,5", "GA"), ("D", "", ""), ("É", "1,5", "GA")]


@pytest.mark.parametrize("accident", ["row deleted", "sheet deleted", "old copy", "student absent"])
def test_written_lost_cells_are_restored(workspace, accident):
    old = workspace.sheet.read_bytes()
    workspace.type_cells("A", points="2", comment="- good")
    workspace.grade_answers()
    if accident == "row deleted":
        workspace.save_written_rows([workspace.read_written_rows()["C"]])
    elif accident == "sheet deleted":
        workspace.sheet.unlink()
    elif accident == "old copy":
        workspace.sheet.write_bytes(old)
    else:
        (workspace.source / "A.ipynb").unlink()
        assert workspace.grade_answers()["A"]["total"] == "2"
    assert workspace.grade_answers(A="It is convex.")["A"]["total"] == "2"
    row = workspace.read_written_rows()["A"]
    assert (row["points"], row["comment"].lstrip("'")) == ("2", "- good")


@pytest.mark.parametrize(("reply", "total"), [({"recheck": ""}, "2"), ({"points": "3"}, "3")])
def test_written_changed_answer_gives_review_until_confirmed(workspace, reply, total):
    workspace.type_cells("A", points="2")
    for _ in range(2):
        marks = workspace.grade_answers(A="Something else.")["A"]
        assert (marks["total"], marks["status"]) == ("2", "review")
    assert workspace.read_written_rows()["A"]["answer"] == "Something else."
    workspace.type_cells("A", **reply)
    for _ in range(2):
        marks = workspace.grade_answers()["A"]
        assert (marks["total"], marks["status"]) == (total, "ok")


@pytest.mark.parametrize("error_type", [PermissionError, KeyboardInterrupt])
def test_written_failed_save_keeps_marks(workspace, monkeypatch, error_type):
    replace = Path.replace

    def fail_replace(path, target):
        if target == workspace.sheet:
            raise error_type
        return replace(path, target)

    workspace.type_cells("A", points="2")
    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", fail_replace)
        if error_type is PermissionError:
            assert workspace.grade_answers(D="New.")["A"]["total"] == "2"
            assert "open in another program" in " ".join(workspace.messages)
        else:
            with pytest.raises(error_type):
                workspace.grade_answers(D="New.")
    assert workspace.grade_answers()["A"]["total"] == "2"
    assert "D" in workspace.read_written_rows()


def test_grade_single_notebook_is_added_to_class(workspace, tmp_path):
    write_files(tmp_path, {"D.ipynb": make_unanswered()})
    assert list(workspace.grade_answers(tmp_path / "D.ipynb")) == ["A", "C", "D", "É"]


@pytest.mark.parametrize("moved", [("key",), ("key", "student"), ("student", "points")])
def test_written_partial_sort_raises(workspace, moved):
    a, _, b = workspace.read_written_rows().values()
    a["points"], b["points"] = "1", "3"
    workspace.save_written_rows([a | {c: b[c] for c in moved}, b | {c: a[c] for c in moved}])
    with pytest.raises(PBToolsError, match="its key belongs to another"):
        workspace.grade_answers()


def test_written_older_copy_after_appeal_gives_review(workspace):
    workspace.type_cells("A", points="1")
    workspace.grade_answers()
    older = workspace.sheet.read_bytes()
    workspace.type_cells("A", points="3", comment="On appeal.")
    assert workspace.grade_answers()["A"]["status"] == "ok"
    for _ in range(2):
        workspace.sheet.write_bytes(older)
        row = workspace.grade_answers()["A"]
        assert row["status"] == "review"
        assert "went back from 3 to 1" in row["notes"]
        assert workspace.read_table("gradebook")["A"]["lab90"] == ""
    assert workspace.read_written_rows()["A"]["comment"] == "On appeal."
    workspace.type_cells("A", recheck="")
    assert [workspace.grade_answers()["A"][column] for column in ("total", "status")] == ["1", "ok"]


def test_written_changed_maximum_gives_review(workspace):
    workspace.type_cells("A", points="3")
    workspace.grade_answers()
    workspace.edit_solution(lambda cells: cells["90-why"].metadata.nbgrader.update(points=2))
    row = workspace.grade_answers()["A"]
    assert (row["status"], row["written_max"]) == ("review", "2")
    workspace.type_cells("A", points="2")
    assert workspace.grade_answers()["A"]["status"] == "ok"


def test_output_formulas_and_html_are_escaped(workspace, tmp_path):
    script = "</pre></div><script>alert(1)</script><img src=x onerror=alert(1)>"
    files = {
        "=1+1.ipynb": make_unanswered("\t=SUM(1);=2\n@x"),
        "<img src=x onerror=a>.ipynb": bytes(make_unanswered(script + "§")).replace(
            b"\xc2\xa7", rb"\ud800"
        ),
        "../../outside.ipynb": make_unanswered(),
        "<script>.pdf": b"%PDF",
    }
    (tmp_path / "class.zip").write_bytes(make_zip(files))
    assert {"'=1+1", "outside"} <= set(workspace.grade_answers(tmp_path / "class.zip"))
    assert list(tmp_path.parent.rglob("outside*")) == [
        workspace.out / "feedback/lab90/outside.html"
    ]
    for name in ("marks.csv", "written.csv"):
        assert not re.search(r'[,;\t\n]"*[=+@]', (workspace.out / name).read_text("utf-8"))
    pages = [
        BeautifulSoup(p.read_text("utf-8"), "html.parser") for p in workspace.out.rglob("*.html")
    ]
    assert not any(page.select("script, img, link, [src], [href^=http]") for page in pages)
    assert any(script in page.get_text() for page in pages)


def test_state_newer_format_raises(workspace):
    (workspace.out / ".pbtools/written.json").write_text(json.dumps({"format": 99, "content": {}}))
    with pytest.raises(PBToolsError, match="another version"):
        workspace.grade_answers()


def test_state_locked_directory_raises(workspace):
    with StateStore(workspace.out).acquire_lock(), pytest.raises(PBToolsError, match="another run"):
        workspace.grade_answers()


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("nowhere", [], "was not found"),
        ("empty", [], "holds no submissions"),
        ("bad.zip", [], "damaged zip"),
        ("a.ipynb", ["--lab", "7"], "there is no lab 7"),
        ("a.ipynb", ["--jobs", "0"], "at least 1"),
        ("a.ipynb", ["--time-limit", "0"], "positive"),
        ("a.ipynb", ["--solutions", "empty"], "no labs were found"),
        ("a.ipynb", ["--solutions", "."], "is a student copy"),
        ("empty", ["--out", "empty"], "a directory of its own"),
    ],
)
def test_cli_invalid_argument_prints_one_line(
    tmp_path, solutions, monkeypatch, capsys, source, flags, message
):
    monkeypatch.chdir(tmp_path)
    write_files(tmp_path, {"bad.zip": b"PK", "a.ipynb": make_unanswered(), "empty/.DS_Store": b""})
    assert cli.main(["grade", source, "--out", "out", "--solutions", str(solutions), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
