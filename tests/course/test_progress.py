"""`lesson.progress()` judges the saved notebook, as `pbtools check` does."""

import nbformat
import numpy as np
import pytest

from pbtools.course.checking import CODE_BELOW_STUB
from pbtools.course.lab00 import checks
from pbtools.course.lesson import Lesson
from pbtools.course.release import CODE_STUB
from pbtools.grading import check_notebook
from tests.course.helpers import ROOT

BLANK = ROOT / "notebooks/00_start.ipynb"
HEADER = "def empirical_risk(p, y):\n    "
CORRECT = HEADER + "return sum(p != y) / len(y)"
STUB = HEADER + CODE_STUB.replace("\n", "\n    ")
HELPER = "def count_errors(p, y):\n    return sum(p != y)"
USES_HELPER = HEADER + "return count_errors(p, y) / len(y)"
DRAW = "def draw_risks(losses, n, trials, rng):\n    return rng.choice(losses, (trials, n)).mean(1)"

# The saved answer cell (None if deleted), a cell added after it, and the expected state.
CASES = {
    "unchanged": (CORRECT, "", "passes its check"),
    "syntax error": (CORRECT + ")", "", "has a syntax error in the saved file, at line 2"),
    "stray return": (CORRECT.replace("    ", "    pass\n"), "", "has a syntax error"),
    "edited and not run": (HEADER + "return 0.5", "", "but not as it is saved"),
    "edited constant": (f"SCALE = 2\n{CORRECT} * SCALE", "", "but not as it is saved"),
    "renamed": (CORRECT.replace("empirical_risk", "risk"), "", "but not as it is saved"),
    "below the stub": (f"{STUB}\n    return sum(p != y) / len(y)", "", "but not as it is saved"),
    "deleted": (None, "", "is missing from the saved file"),
    "in another cell": (STUB, CORRECT, "passes its check"),
    "with a helper": (f"{HELPER}\n{USES_HELPER}", "", "passes its check"),
    "helper in another cell": (USES_HELPER, HELPER, "passes its check"),
    "helper deleted": (USES_HELPER, "", "but not as it is saved"),
    "with a magic and a crash": (f"{CORRECT}\n%time empirical_risk()", "", "passes its check"),
}


@pytest.fixture
def lesson(tmp_path, monkeypatch):
    """A lesson whose kernel holds correct answers."""
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__", "checks": checks, "np": np, "SCALE": 1}
    exec("\n".join([HELPER, CORRECT, DRAW]), namespace)
    return Lesson("00", namespace)


def save_notebook(path, answer, added_source=""):
    notebook = nbformat.read(BLANK, 4)
    cells = {cell.id: cell for cell in notebook.cells}
    cells["00-draw-risks"].source, cells["00-two-risks"].source = DRAW, "My own text."
    index = notebook.cells.index(cells["00-empirical-risk"])
    notebook.cells.insert(index + 1, nbformat.v4.new_code_cell(added_source))
    if answer is None:
        del notebook.cells[index]
    else:
        notebook.cells[index].source = answer
    nbformat.write(notebook, path)
    return path


@pytest.mark.parametrize("case", CASES)
def test_progress_with_saved_edit_reports_the_saved_answer(lesson, tmp_path, capsys, case):
    *sources, expected = CASES[case]
    save_notebook(tmp_path / "work.ipynb", *sources)
    lesson.progress()
    output = capsys.readouterr().out
    assert expected in output.splitlines()[0]
    assert f"Left to do: {int(expected != 'passes its check')} on the core path" in output


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_check_notebook_with_saved_edit_agrees_with_progress(tmp_path, case):
    *sources, expected = CASES[case]
    record = check_notebook(save_notebook(tmp_path / "work.ipynb", *sources))
    assert (record.score == record.max_score) == (expected == "passes its check"), str(record)
    assert (CODE_BELOW_STUB in str(record)) == (case == "below the stub")


def test_progress_with_experiment_in_answer_cell_does_not_run_it(lesson, tmp_path):
    save_notebook(tmp_path / "work.ipynb", f"{CORRECT}\nopen('experiment', 'w').close()")
    lesson.progress()
    assert not (tmp_path / "experiment").exists()


def test_progress_without_saved_file_checks_the_kernel(lesson, capsys):
    lesson.progress()
    first, second, written, *_ = capsys.readouterr().out.splitlines()
    assert first.startswith("✓ Exercise 1") and second.startswith("✓ Exercise 2")
    assert "cannot be seen" in written


def test_progress_with_several_files_reads_the_open_one(lesson, tmp_path, monkeypatch, capsys):
    save_notebook(tmp_path / "renamed.ipynb", CORRECT)
    (tmp_path / "broken.ipynb").write_text("{")
    lesson.progress()
    assert "Left to do: 0 on the core path" in capsys.readouterr().out
    monkeypatch.setenv("JPY_SESSION_NAME", str(BLANK))
    lesson.progress()
    assert "Left to do: 3 on the core path" in capsys.readouterr().out
