"""What git and the Pages workflow publish by default."""

import os
import shutil
import subprocess
import sys

import pytest
import yaml

from tests.course.helpers import ROOT

STUDENT_FILES = (
    "submissions.zip",
    "grades.csv",
    "marks/report.html",
    "marks/feedback/ada.html",
    "submissions/ada/answers.pdf",
    "2027-01-08T0900_Grades-Learning_Theory.CSV",
    "Course-Lab 3-1234.zip",
    "week3/lovelaceada_101_5001_03_seeger_bound.ipynb",
    "week3/Ada Lovelace_71_assignsubmission_file/answers.pdf",
    "solutions/submissions/ada.ipynb",
    "data/roster.xlsx",
    "my-labs/00_start.ipynb",
)


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a clone")
def test_git_add_all_stages_the_course_and_no_student_file(tmp_path):
    def run_git(*arguments, directory=tmp_path):
        return subprocess.check_output(["git", *arguments], cwd=directory, encoding="utf-8")

    tracked = set(run_git("ls-files", "-z", directory=ROOT).split("\0")) - {""}
    for name in (*tracked, *STUDENT_FILES):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    shutil.copy(ROOT / ".gitignore", tmp_path)
    run_git("init", "--quiet")
    run_git("add", "-A")
    assert set(run_git("ls-files", "-z").split("\0")) - {""} == tracked


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
@pytest.mark.parametrize("is_private", ["true", "false"])
@pytest.mark.parametrize("variable", ["", "false", "no", "ture", "true"])
def test_pages_workflow_publishes_solutions_only_when_asked(is_private, variable):
    workflow = yaml.safe_load((ROOT / ".github/workflows/pages.yml").read_text("utf-8"))
    (step,) = (step for step in workflow["jobs"]["build"]["steps"] if "run" in step)
    contexts = {
        "${{ vars.BOOK_WITH_SOLUTIONS }}": variable,
        "${{ github.event.repository.private }}": is_private,
    }
    environment = os.environ | {name: contexts[value] for name, value in step["env"].items()}
    script = f'make() {{ echo "$@"; }}\n{step["run"]}'
    arguments = subprocess.check_output(["bash", "-ec", script], env=environment, text=True)
    assert arguments.startswith("book ")
    assert ("--without-solutions" in arguments) == (variable != "true")
    assert ("--repository" in arguments) == (is_private == "false")
