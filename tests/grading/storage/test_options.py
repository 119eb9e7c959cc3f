"""An output directory remembers its options, and ignores itself in git."""

import shutil
import subprocess

import pytest

from pbtools import PBToolsError, cli
from pbtools.grading import Limits, grade
from pbtools.grading.storage.options import load_options
from pbtools.grading.storage.state import StateStore
from tests.grading.sample_lab import Work, make_unanswered, read_csv


def test_cli_second_command_reuses_solutions_and_limits(workspace, capsys):
    workspace.edit_solution(lambda cells: cells["90-why"].metadata.nbgrader.update(points=12))
    workspace.grade_export({"A.ipynb": make_unanswered()}, limits=Limits(processes=8))
    command = ["grade", "--out", str(workspace.out)]
    assert cli.main([*command, "--time-limit", "60"]) == 0
    assert cli.main(command) == 0
    assert "--time-limit 60 processes=8\n0 to mark" in capsys.readouterr().err
    assert load_options(StateStore(workspace.out)).limits == Limits(seconds=60, processes=8)
    assert workspace.read_table("marks")["A"]["written_max"] == "12"


@pytest.mark.slow
def test_grade_without_options_keeps_marks_of_stored_time_limit(workspace):
    work = Work(double="import time\ndef double(x):\n    time.sleep(2)\n    return 2 * x", gap=None)
    workspace.grade_export({"A.ipynb": work}, limits=Limits(seconds=1))
    assert grade(None, workspace.out, say=print)[0].score == 0
    assert read_csv(workspace.out / "history.csv") == []


def test_grade_stored_solutions_missing_raises(workspace):
    workspace.edit_solution(lambda cells: None)
    workspace.grade_answers(A="It is convex.")
    shutil.rmtree(workspace.solutions)
    with pytest.raises(PBToolsError, match="which is missing; name its new location"):
        grade(None, workspace.out)


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
def test_output_directory_in_repository_is_ignored(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered()})
    subprocess.run(["git", "init", "-q"], cwd=workspace.directory, check=True)
    status = subprocess.check_output(
        ["git", "status", "--short"], cwd=workspace.directory, text=True
    )
    assert status == "?? submissions.zip\n"
