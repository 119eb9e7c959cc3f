"""The rows of marks.csv by owner and lab, and the relative changes that apply to them last."""

import copy
import math
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pbtools.grading.roster.owner import Owner
from pbtools.grading.roster.teams import Teams
from pbtools.grading.schema import Adjustment, Record
from pbtools.grading.submissions.selection import Submission
from pbtools.grading.text import parse_number


class Amount(NamedTuple):
    """A number of points, or a percentage of the points earned."""

    value: float
    is_percentage: bool
    is_signed: bool = True

    def __str__(self) -> str:
        return f"{self.value:+g}{'%' if self.is_percentage else ''}"


class RelativeChange(NamedTuple):
    amount: Amount
    reason: str
    exercise: str = ""  # empty for the total


@dataclass
class MarkRow:
    owner: Owner
    record: Record
    submission: Submission | None = None  # a member's own row has the team's
    changes: list[RelativeChange] = field(default_factory=list)

    def apply_changes(self) -> None:
        """Set the record's adjustments. No mark goes below 0 or above its maximum."""
        record = self.record
        if (subtotal := record.subtotal) is None:
            return
        answers = {answer.name: answer for answer in record.answers}
        running = {name: answer.points or 0 for name, answer in answers.items()}
        total = subtotal
        for amount, reason, exercise in sorted(self.changes, key=lambda c: -c.amount.value):
            base = (answers[exercise].points or 0) if exercise else subtotal
            points = base * amount.value / 100 if amount.is_percentage else amount.value
            if exercise:
                points = _clip(points, running[exercise], answers[exercise].max_points)
                running[exercise] += points
            points = _clip(points, total, max(record.total_max or 0, subtotal))
            total += points
            target = f" of {answers[exercise].title}" if exercise else ""
            record.adjustments.append(
                Adjustment(round(points, 10) or 0, f"{reason} ({amount}{target})")
            )


class MarkTable:
    def __init__(self, rows: Iterable[MarkRow], teams: Teams) -> None:
        self._rows = {(row.owner, row.record.lab): row for row in rows}
        self._teams = teams

    def __iter__(self) -> Iterator[MarkRow]:
        return iter(self._rows.values())

    def get_own_row(self, owner: Owner, lab: str) -> MarkRow | None:
        return self._rows.get((owner, lab))

    def get_record(self, student: Owner, lab: str) -> Record | None:
        """Return the student's own record, or else that of their team."""
        team = self._teams.get_team(student, lab)
        row = self._rows.get((student, lab)) or (self._rows.get((team, lab)) if team else None)
        return row.record if row else None

    def get_affected_rows(self, owner: Owner, lab: str) -> list[MarkRow]:
        """Return the row of `owner`, and then its members' copies of that row."""
        row = self._rows[owner, lab]
        member_rows = (self._rows.get((member, lab)) for member in owner.members)
        return [
            row,
            *(other for other in member_rows if other and other.submission is row.submission),
        ]

    def add_row(self, row: MarkRow) -> None:
        self._rows[row.owner, row.record.lab] = row

    def separate_member(self, student: Owner, lab: str) -> None:
        """Give `student` a copy of their team's row, for decisions on them alone."""
        team = self._teams.get_team(student, lab)
        if team and (team, lab) in self._rows and (student, lab) not in self._rows:
            team_row = self._rows[team, lab]
            record = copy.deepcopy(team_row.record)
            record.student = student.student
            record.notes.append(f"this is the work of {team.student.name}")
            self.add_row(MarkRow(student, record, team_row.submission))


def parse_amount(text: str) -> Amount | None:
    """Parse 3, -3, +3, 20% or -20%."""
    text = re.sub("[−–]", "-", unicodedata.normalize("NFKC", text)).lstrip("' ")
    text = re.sub(r"(?<=^[+-]) +", "", text)
    value = parse_number(text.removesuffix("%"))
    if value is None or math.isinf(value):
        return None
    return Amount(value, text.endswith("%"), text.startswith(("+", "-")))


def _clip(change: float, points: float, maximum: float) -> float:
    return max(-points, min(change, maximum - points))
