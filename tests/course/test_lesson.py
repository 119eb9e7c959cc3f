"""The lesson's choice of function, its list of what is left, and its short messages."""

import json
import time

import numpy as np
import pytest
from jupyter_client.manager import start_new_kernel

from pbtools.course import checking, messages
from pbtools.course.checking import CheckFailed
from pbtools.course.lab00 import checks, reference
from pbtools.course.lesson import Lesson
from tests.course.helpers import ROOT

BLANK = ROOT / "notebooks/00_start.ipynb"


def blank(*args):
    raise NotImplementedError


def mine(predictions, labels):
    return sum(predictions != labels) / len(labels)


def endless(predictions, labels):
    while True:
        pass


def stubborn(predictions, labels):
    try:
        endless(predictions, labels)
    except KeyboardInterrupt:
        endless(predictions, labels)


@pytest.mark.parametrize(
    ("answer", "said"),
    [
        (mine, "Using your empirical_risk."),
        (blank, "because yours is not answered yet."),
        (lambda p, y: 0.5, "because yours does not pass its check."),
        (lambda p, y: np.mean(p != y, axis=3), "because yours does not pass its check."),
        (None, "because yours has not been run."),
    ],
)
def test_the_students_function_is_used_only_once_it_passes(answer, said, capsys):
    lesson = Lesson("00", {"empirical_risk": answer} if answer else {})
    used = lesson.use("empirical_risk")
    assert used.__wrapped__ is (mine if answer is mine else reference.empirical_risk)
    assert lesson.is_yours("empirical_risk") == (answer is mine)
    (line,) = capsys.readouterr().out.splitlines()
    assert line.endswith(said)


def test_use_with_bug_in_check_reports_the_bug(monkeypatch, capsys):
    monkeypatch.setattr(checks, "compare", lambda *args: {}["missing"])
    Lesson("00", {"empirical_risk": mine}).use("empirical_risk")
    assert capsys.readouterr().out.endswith(
        "yours could not be checked: the check itself raised KeyError: 'missing'.\n"
    )


def test_the_courses_version_cannot_pass_for_an_answer():
    lesson = Lesson("00", {})
    courses = lesson.use("empirical_risk")
    for answer in (
        courses,
        lambda p, y: courses(p, y),
        lambda p, y: lesson.use("empirical_risk")(p, y),
    ):
        with pytest.raises(CheckFailed, match="course's version of this same exercise"):
            checks.empirical_risk(answer)

    def another_exercise(losses, n, trials, rng):
        return [courses(rng.choice(losses, n), 0) for _ in range(trials)]

    checks.draw_risks(another_exercise)


@pytest.mark.parametrize("answer", [endless, stubborn])
def test_a_check_stops_an_endless_loop(answer, monkeypatch):
    monkeypatch.setattr(checking, "time_limit", 0.1)
    with pytest.raises(CheckFailed, match=r"(?s)does not stop.*at the call \w+\(\[.*\]\)"):
        checks.empirical_risk(answer)
    checks.empirical_risk(mine)


def test_only_names_that_a_cell_defines_get_the_short_message():
    cells = json.loads(BLANK.read_bytes())["cells"]
    for name in ("losses", "draw_risks", "plots", "np"):
        assert f"`{name}` does not exist yet" in messages.where_defined(name, cells)
    for name in ("loses", "labels", "sizes", ""):
        assert messages.where_defined(name, cells) == ""


@pytest.mark.slow
def test_interrupts_and_skipped_cells_take_one_line(tmp_path):
    manager, client = start_new_kernel(cwd=str(tmp_path))

    def traceback(code):
        """Interrupts the code as soon as it prints."""
        shown = []

        def hook(message):
            if message["msg_type"] == "stream":
                time.sleep(0.2)
                manager.interrupt_kernel()
            shown.extend(message["content"].get("traceback", []))

        client.execute_interactive(code, timeout=120, output_hook=hook, stop_on_error=False)
        return shown

    try:
        assert not traceback(
            "from pbtools.course.lab00 import checks\n"
            "from pbtools.course.lesson import Lesson\n"
            "lesson = Lesson('00', globals())\n"
            "def empirical_risk(*args):\n    print(1, file=out, flush=True)\n    while True: pass\n"
            "from sys import stdout as out"
        )
        assert traceback("empirical_risk()") == [messages.INTERRUPTED]
        assert traceback("lesson.use('empirical_risk')") == [messages.INTERRUPTED]
        diagnosis, evidence = traceback("checks.empirical_risk(empirical_risk)")
        assert "Your function does not stop" in diagnosis and "was interrupted" in evidence
        (line,) = traceback("losses.mean()")
        assert "Run the cell with `losses = " in line
        assert "name 'typo' is not defined" in traceback("typo")[-1]
        (line,) = traceback("raise ModuleNotFoundError('No module', name='torch')")
        assert "needs torch" in line
        assert "No module named 'absent'" in traceback("import absent")[-1]
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
