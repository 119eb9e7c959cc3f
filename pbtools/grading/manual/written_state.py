"""The stored state of one row of written.csv: what the grader typed, and what they saw."""

import re
from dataclasses import dataclass, field

from pbtools.grading.assignment import normalize_lab_number
from pbtools.grading.schema import Student
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.storage.tables import Row
from pbtools.grading.text import parse_number

COLUMNS = (
    *("student", "id", "lab", "exercise", "question", "answer", "also_added", "marking_guide"),
    *("max_points", "points", "comment", "recheck", "key"),
)
LABEL_COLUMNS = ("student", "id", "lab", "exercise", "answer")
KEY = re.compile(r"w1-(?P<row>[0-9a-f]{16})-(?P<version>[0-9a-f]{8})")  # w1 is the format


@dataclass
class RowState:
    """The field names are keys of .pbtools/written.json."""

    cells: Row = field(default_factory=dict)  # as last typed; empty if nothing ever was
    labels: list[str] = field(default_factory=list)  # digests of the cells beside its key
    marks: list[list[float | str]] = field(default_factory=list)  # points and comment, in order
    maximum: float | None = None
    additions: str | None = None  # a digest; None until it is first recorded
    rubric: str | None = None  # a digest of the question and the marking guide
    rechecks: int = 0  # part of the key, so that an older sheet cannot confirm a recheck
    cause: str = ""  # of the last recheck

    def update_cells(self, row: Row) -> None:
        """Store a typed `row`. Empty cells, as in an older sheet, keep their stored values."""
        previous = self.cells
        row = dict(row)
        points = parse_number(row["points"])
        if previous.get("points") and points is None:
            restored = [column for column in row if not row[column] and column not in COLUMNS]
            restored += ["points", "recheck", "key"]
            if any(row["comment"] == comment for _, comment in self.marks):
                restored.append("comment")
            row |= {column: previous.get(column, "") for column in restored}
        elif points is not None:
            if previous and points != parse_number(previous["points"]):
                row["recheck"] = ""  # new points answer a recheck
            self._detect_reversion(points, row["comment"])
        row["comment"] = row["comment"] or previous.get("comment", "")
        self.cells = previous | row
        if (points := parse_number(row["points"])) is not None:
            mark: list[float | str] = [points, row["comment"]]
            if self.marks[-1:] != [mark]:
                self.marks.append(mark)
        if self.maximum is None:
            self.maximum = parse_number((previous or row).get("max_points", ""))

    def request_recheck(self, cause: str) -> None:
        self.rechecks += 1
        self.cause = cause

    def add_labels(self, row: Row) -> None:
        self.labels = sorted({*self.labels, *compute_labels(row).values()})

    def _detect_reversion(self, points: float, comment: str) -> None:
        if [points, comment] not in self.marks:
            return
        last_points, last_comment = self.marks[-1]
        if points != last_points:
            change = f"the points went back from {last_points:g} to {points:g}"
        elif comment and comment != last_comment:
            change = "the comment went back to an earlier one"
        else:
            return
        self.request_recheck(
            f"{change}, as when an older copy of written.csv is saved over a newer one"
        )


def compute_row_name(student: Student, lab: str, exercise: str) -> str:
    return compute_digest([student, lab, exercise])[:16]


def compute_labels(row: Row) -> dict[str, str]:
    """Return a short digest of each cell that identifies `row`.

    A spreadsheet may reformat a cell, so a changed one is an error only if it is another row's.
    """
    cells = {column: row[column] for column in LABEL_COLUMNS}
    cells |= {"lab": normalize_lab_number(row["lab"]), "id": row["id"].lstrip("0")}
    return {
        column: compute_digest([column, cell.split()])[:10]
        for column, cell in cells.items()
        if row[column] and cell
    }
