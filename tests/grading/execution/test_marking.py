"""One class of edge-case submissions, marked once by real kernels."""

import sys
from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup

from pbtools.grading import Limits, grade
from pbtools.grading.execution import marking
from tests.grading.sample_lab import DOUBLE, GAP, SECRET, SEED, Work, read_csv, write_files

pytestmark = pytest.mark.slow

SWAPPED = GAP.replace("gap(q, p)", "gap(p, q)")
USES_TABLE = "def double(x):\n    return T.sum() * x"
FILLED_BY_HELPER = """def fill(a):
    a[0] = 0
T = np.ones((2, 2))
fill(T)"""
SLOW_IMPORTS = """def double(x):
    import matplotlib.pyplot
    from scipy import stats
    return 2 * x"""
FORKS_ONCE = """import os
def double(x, pids=[]):
    pids or pids.append(os.fork())
    return 2 * x"""
RANDOM = "random.random(), np.random.rand(), np.random.default_rng().random(), hash('a')"


def build_work_with_prefix(*lines):
    """A correct first answer that runs `lines` first."""
    return Work(GAP.replace("\n", "".join(f"\n    {line}" for line in lines) + "\n"))


# name: the file, then its status, its score out of 3 and a part of its notes
CLASS = {
    "correct": (Work(), "ok", "3", ""),
    "test cell duplicated": (Work().duplicate("gap-check"), "ok", "3", ""),
    "test cell deleted": (Work().delete("gap-check"), "ok", "3", ""),
    "test cell edited": (Work(SWAPPED).replace("gap-check", "pass"), "ok", "1", ""),
    "set-up deleted": (Work().delete("setup-1"), "ok", "3", ""),
    "metadata stripped": (Work().strip(), "ok", "3", ""),
    "metadata and ids stripped": (Work().strip(ids=True), "ok", "3", ""),
    "unknown kernel": (Work().kernel("conda-env-7"), "ok", "3", ""),
    "scratch": (Work().append("gap", "%pip install x\ngap(1)\nwhile 1: pass"), "ok", "3", ""),
    "warning and flood": (
        build_work_with_prefix(
            "import sys", "np.log(0)", "print('é' * 10**7, file=sys.stderr)", "%time 1"
        ),
        *("ok", "3", ""),
    ),
    "added cells": (
        Work(double="def double(x):\n    return mul(TWO, x)")
        .append("demo", "from operator import mul")
        .add("end", "TWO = 2")
        .add("gap-check", "", "markdown"),
        *("ok", "3", "double: code that was added in cells 3, 14 was used"),
    ),
    "added answer": (Work(double=None).add("end", DOUBLE), "ok", "3", "added in cell 13 was used"),
    "corrupt": (bytes(Work())[:-50], "unreadable", "", "corrupt JSON"),
    "pdf": (b"%PDF-1.7", "unreadable", "", "a PDF"),
    "html": (b"<html>", "unreadable", "", "an HTML page"),
    "endless loop": (
        build_work_with_prefix("while True:", "    try: pass", "    except BaseException: pass"),
        *("ok", "1", "gap: the code ran for more than 2 seconds"),
    ),
    "endless sleep": (
        build_work_with_prefix("time.sleep(600)"),
        "ok",
        "1",
        "ran for more than 2 seconds",
    ),
    "dead kernel": (
        build_work_with_prefix("import os", "os._exit(0)"),
        "ok",
        "1",
        "gap: the code crashed",
    ),
    "exit": (Work("def gap(q, p): exit(0)", "def double(x): raise SystemExit"), "ok", "0", ""),
    "syntax error": (Work("def gap(q, p)\n    return '<script>'"), "ok", "1", ""),
    "library": (Work("def gap(q, p): return kl_bernoulli(q, p)"), "review", "3", "kl_bernoulli"),
    "patch": (Work(SWAPPED).add("gap", "checking.compare = print"), "review", "1", "patches"),
    "visible only": (
        Work(double="def double(x):\n    return {850: 1700, 637: 1274}.get(x, 0)"),
        *("ok", "2", ""),
    ),
    "long error": (
        Work(f"def gap(q, p): raise OSError(f'{{{SEED[:-1]}}}7 ' * 10**6)"),
        "ok",
        "1",
        "",
    ),
    "changed in place": (
        Work(double=USES_TABLE).add("gap-check", "T = np.ones((2, 2))\nnp.fill_diagonal(T, 0)"),
        *("ok", "3", "double: "),
    ),
    "changed by a helper": (
        Work(double=USES_TABLE).add("gap-check", FILLED_BY_HELPER),
        *("ok", "3", "double: "),
    ),
    "corrected below": (
        Work(double="def double(x): return x").add(
            "double-check", f"{DOUBLE}\ncheck_double(double)"
        ),
        *("ok", "3", "double: it passes when the notebook's cells are run in order"),
    ),
    "pylab": (
        Work(double="def double(x): return add(x, x)").add("gap-check", "%pylab inline"),
        *("ok", "3", "double: it passes"),
    ),
    "pylab with a window": (
        Work(double="def double(x): return add(x, x)").add("gap-check", "%pylab qt"),
        *("ok", "3", "double: it passes"),
    ),
    "slow import": (Work(double=SLOW_IMPORTS), "ok", "3", ""),
    "comprehension": (
        Work(double="s = 2\ns = [s * k for k in (1, 2)]\ndef double(x): return s[0] * x"),
        *("ok", "3", ""),
    ),
    "deleted builtin": (
        Work(double="def double(x): return sum([x, x])")
        .add("gap-check", "del sum")
        .add("gap-check", "sum = 0"),
        *("ok", "3", "double: code that was added in cells 7, 8 was used"),
    ),
    "shadowed builtin": (
        Work(double="def double(x): return sum([x, x])").add("gap-check", "sum = 0"),
        *("ok", "2", "double: code that was added in cell 7 was used"),
    ),
    "deleted after the check": (
        Work(double="TWO = 2\ndef double(x): return TWO * x").add("end", "del TWO, double"),
        *("ok", "3", ""),
    ),
    "input": (Work(double="def double(x): return int(input()) * x"), "review", "", "input()"),
    "fork": (Work(double=FORKS_ONCE), "ok", "3", ""),
    "writefile": (
        Work(double="import mine\ndef double(x): return mine.TWO * x").add(
            "gap-check", "%%writefile mine.py\nTWO = 2"
        ),
        *("ok", "3", "double: it passes"),
    ),
    "library by star": (
        Work(double="def double(x): return x").add("end", "from pbtools.bounds import *"),
        *("ok", "2", ""),
    ),
    "missing package": (
        Work(double="import no_such_package as p\ndef double(x): return p.twice(x)"),
        *("review", "", "no_such_package"),
    ),
    "unused missing package": (Work(double=f"import no_such_package\n{DOUBLE}"), "ok", "3", ""),
    "wrong beside a missing package": (
        Work(SWAPPED).add("end", "import no_such_package"),
        *("ok", "1", ""),
    ),
    "newer syntax in a print": (
        Work().append("double", "print([*row for row in [[1]]])"),
        *(("review", "", "newer Python") if sys.version_info < (3, 15) else ("ok", "3", "")),
    ),
    "newer syntax in a scratch cell": (Work().add("double", 'print(t"a")'), "ok", "3", ""),
    "newer syntax in the answer": (
        Work(double='def double(x):\n    return int(t"{x}".interpolations[0].value) * 2'),
        *(("review", "", "newer Python") if sys.version_info < (3, 14) else ("ok", "3", "")),
    ),
    "random": (Work(f"import random\ndef gap(q, p): raise OSError({RANDOM})"), "ok", "1", ""),
    "random again": (
        Work(f"import random\ndef gap(q, p): raise OSError({RANDOM})", None),
        *("ok", "0", ""),
    ),
}


@pytest.fixture(scope="module")
def marked(tmp_path_factory, solutions):
    directory = tmp_path_factory.mktemp("marking")
    source = write_files(directory / "class", {f"{n}.ipynb": case[0] for n, case in CLASS.items()})
    options = {"solutions": solutions, "limits": Limits(seconds=2), "jobs": 2}
    records = grade(source, directory / "out", **options)
    return SimpleNamespace(
        out=directory / "out",
        rows={row["student"]: row for row in read_csv(directory / "out/marks.csv")},
        records={record.student.name: record for record in records},
        rerun=lambda: grade(source, directory / "out", **options),
    )


def read_page_text(path):
    return " ".join(
        BeautifulSoup(path.read_text("utf-8"), "html.parser").body.get_text(" ").split()
    )


@pytest.mark.parametrize("name", CLASS)
def test_grade_edge_case_gets_expected_result(marked, name):
    _, status, score, note = CLASS[name]
    row = marked.rows[name]
    assert (row["lab"], row["status"], row["score"], row["max_score"]) == ("90", status, score, "3")
    assert note in row["notes"] if note else not row["notes"]


def test_grade_crash_or_timeout_loses_one_exercise(marked):
    for name in ("endless loop", "dead kernel", "syntax error"):
        assert (marked.rows[name]["lab90:gap"], marked.rows[name]["lab90:double"]) == ("0", "1")
    assert marked.records["syntax error"].exercises[0].diagnosis == "Your code raised SyntaxError."
    assert marked.records["syntax error"].exercises[0].evidence == "expected ':' (line 1)"


def test_grade_random_numbers_are_equal_across_kernels(marked):
    first, second = (marked.records[n].exercises[0].evidence for n in ("random", "random again"))
    assert "0.8444" in first
    assert first == second


def test_feedback_wrong_answer_has_diagnosis_and_no_secret(marked):
    page = read_page_text(marked.out / "feedback/lab90/test_cell_edited.html")
    assert "The arguments are swapped. gap(q=" in page
    assert "Score: 0 / 2" in page
    pages = list(marked.out.glob("feedback/*/*.html"))
    assert len(pages) == len(CLASS)
    for secret in (SECRET, SEED, "Marking guide", "Jensen", "<script", "may do the exercise"):
        assert not [path.name for path in pages if secret in path.read_text("utf-8")], secret


def test_report_edge_cases_are_summarized(marked):
    report = read_page_text(marked.out / "report.html")
    assert f"Marked: {sum(bool(case[2]) for case in CLASS.values())} of {len(CLASS)}." in report
    assert "library review gap: calls the library's kl_bernoulli" in report
    assert "3 Exercise · Write gap The arguments are swapped." in report
    hardest = report.partition("Hardest exercises")[2]
    assert hardest.index("Write gap") < hardest.index("Write double")


def test_grade_rerun_executes_only_uncached_submissions(marked, monkeypatch):
    runs, execute = [], marking.execute_plan
    monkeypatch.setattr(
        marking, "execute_plan", lambda *arguments: runs.append(1) or execute(*arguments)
    )
    before = (marked.out / "marks.csv").read_bytes()
    marked.rerun()
    assert (marked.out / "marks.csv").read_bytes() == before
    assert len(runs) == sum(case[1:3] == ("review", "") for case in CLASS.values())
    assert not (marked.out / "history").exists()


def test_grade_package_installed_later_is_used(workspace, tmp_path, monkeypatch):
    files = {"A.ipynb": Work(double="from late_package import TWO\ndef double(x): return TWO * x")}
    monkeypatch.syspath_prepend(write_files(tmp_path / "site-packages", {"other.py": b""}))
    assert [(r.status, r.score) for r in workspace.grade_export(files)] == [("review", None)]
    write_files(tmp_path / "site-packages", {"late_package.py": b"TWO = 2"})
    assert [(r.status, r.score) for r in workspace.run_grade()] == [("ok", 3)]


def test_grade_crashing_check_gives_review_and_no_score(workspace):
    def break_check(cells):
        setup = cells["90-setup-1"]
        setup.source = setup.source.replace("rng.integers(1, 1000, 2)", "rng.integers(1 // 0)")

    workspace.edit_solution(break_check)
    (record,) = workspace.grade_export({"A.ipynb": Work().delete("setup-1")})
    assert (record.status, [answer.points for answer in record.exercises]) == ("review", [2, None])
    assert "the check itself raised ZeroDivisionError" in record.concerns[0]
    assert not list(workspace.out.glob(".pbtools/runs/*"))


def test_grade_changed_points_rescale_all_students(workspace):
    workspace.grade_export({"A.ipynb": Work()})
    workspace.run_grade(workspace.write_file("late/B.ipynb", Work(SWAPPED)))
    workspace.edit_solution(lambda cells: cells["90-gap-check"].metadata.nbgrader.update(points=10))
    assert [(r.score, r.max_score) for r in workspace.grade_export({"A.ipynb": Work()})] == [
        (11, 11),
        (1, 11),
    ]
    assert "A, lab 90: gap was 2 of 2, and is now 10 of 10." in workspace.messages
