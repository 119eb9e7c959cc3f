"""weights.csv: exercises that are dropped, or worth other points, for the whole class.

An optional exercise is dropped unless it has a row.
"""

from collections.abc import Mapping
from typing import NamedTuple

from pbtools.grading.assignment import Lab, resolve_task_name
from pbtools.grading.manual.decision_sheet import DecisionSheet, RowError, parse_lab
from pbtools.grading.schema import CodeAnswer, Record, WrittenAnswer, format_number
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.tables import Row
from pbtools.grading.text import parse_number

COLUMNS = ("lab", "exercise", "max_points", "reason")

_MAX_POINTS = 1e6


class _Weight(NamedTuple):
    points: float
    reason: str


class Weights:
    def __init__(self, labs: Mapping[str, Lab], output: OutputDirectory) -> None:
        self.sheet = DecisionSheet("weights", COLUMNS, COLUMNS[:3], output)
        self._labs = labs
        self._weights: dict[tuple[str, str], _Weight] = {}  # by lab and exercise
        self.sheet.process_rows(self._parse_row)

    def compute_maximum(self, lab: str) -> float | None:
        """Return the maximum of the lab's present edition."""
        if lab not in self._labs:
            return None
        maximum = 0.0
        for task in self._labs[lab].current_edition.tasks:
            default = _Weight(0 if task.optional else task.points, "")
            maximum += self._weights.get((lab, task.name), default).points
        return maximum

    def apply(self, record: Record) -> None:
        for answer in record.answers:
            if weight := self._weights.get((record.lab, answer.name)):
                _reweight(record, answer, weight)
            elif answer.optional:
                record.drop(answer)

    def _parse_row(self, line: int, row: Row) -> None:
        lab = parse_lab(row["lab"], self._labs)
        names = [task.name for task in self._labs[lab].tasks]
        if (name := resolve_task_name(row["exercise"], lab, names)) not in names:
            raise RowError(f"lab {lab} has no {name!r}, but {', '.join(names)}")
        points = parse_number(row["max_points"])
        if points is None or not 0 <= points < _MAX_POINTS:
            raise RowError(
                f"max_points must be a number, not {row['max_points']!r:.30}; 0 drops the exercise"
            )
        if self._weights.setdefault((lab, name), _Weight(points, row["reason"])).points != points:
            raise RowError(f"an earlier row gives {name} other points")


def _reweight(record: Record, answer: CodeAnswer | WrittenAnswer, weight: _Weight) -> None:
    points, reason = weight
    if not points:
        change = "is dropped"
    elif points == answer.max_points:
        change = "counts"
    else:
        change = f"is worth {format_number(points)} points, not {format_number(answer.max_points)}"
    answer.optional = False
    answer.reason = f"For the whole class, this exercise {change}."
    if reason:
        answer.reason += f" {reason}" if reason[-1] in ".!?。" else f" {reason}."
    if not points:
        record.drop(answer)
    elif not answer.max_points:  # an ungraded exercise has no fraction to scale
        answer.points = None
        record.flag(f"{answer.name}: it had no points; give them in overrides.csv")
    elif answer.points is not None:
        answer.points *= points / answer.max_points
    answer.max_points = points
