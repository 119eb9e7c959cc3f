"""Marks directories of format-2 keep every mark, comment, override, roster and group.

In the archive, canvas/ marks a toy lab with groups, weights, a resubmission and four kinds of
override. moodle/ marks lab 00 with a grading worksheet. Each holds its inputs beside marks/.
"""

import csv
from pathlib import Path

import pytest

from pbtools.grading import grade
from tests.released.samples import extract_archive

pytestmark = pytest.mark.slow

COURSE_SOLUTIONS = Path(__file__).parents[2] / "solutions"
EXPORTS = {"canvas": "second.zip", "moodle": "submissions.zip"}
UPLOADED_COLUMNS = {"canvas": ("ID", "Lab 90 (501)"), "moodle": ("Identifier", "Grade")}
DESCRIPTIVE_COLUMNS = {"student", "notes"}


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def read_columns(path, columns):
    return sorted(tuple(row[column] for column in columns) for row in read_rows(path))


def run_grade(directory, submissions=None):
    solutions = directory / "solutions" if directory.name == "canvas" else COURSE_SOLUTIONS
    return grade(submissions, directory / "marks", solutions=solutions)


@pytest.mark.parametrize("repeat_export", [False, True])
@pytest.mark.parametrize("system", EXPORTS)
def test_grade_released_directory_keeps_all_marks(tmp_path, system, repeat_export):
    directory = extract_archive("format-2/marks.tar.xz", tmp_path) / system
    marks = directory / "marks"
    tables = {
        name: [column for column in read_rows(marks / name)[0] if column not in DESCRIPTIVE_COLUMNS]
        for name in ("marks.csv", "gradebook.csv", "overrides.csv")
    }
    tables["written.csv"] = ("answer", "points", "comment")
    tables[f"upload/{system}.csv"] = UPLOADED_COLUMNS[system]
    expected = {name: read_columns(marks / name, columns) for name, columns in tables.items()}
    run_grade(directory, directory / EXPORTS[system] if repeat_export else None)
    for name, columns in tables.items():
        rows = read_columns(marks / name, columns)
        assert [row for row in rows if row in expected[name]] == expected[name], name


def test_grade_released_directory_without_sheets_restores_typed_marks(tmp_path):
    directory = extract_archive("format-2/marks.tar.xz", tmp_path) / "canvas"
    marks = directory / "marks"
    expected = read_columns(marks / "gradebook.csv", ("id", "lab90"))
    for name in ("written.csv", "overrides.csv"):
        (marks / name).unlink()
    run_grade(directory)
    assert read_columns(marks / "gradebook.csv", ("id", "lab90")) == expected
    feedback = "".join(page.read_text("utf-8") for page in (marks / "feedback").rglob("*.html"))
    for text in ("Comment für studenta", "Appeal: one term is right", "data:image/png"):
        assert text in feedback
