"""deadlines.csv: each lab's deadline and late penalty, and extensions for single students."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from pbtools.grading.assignment import Lab
from pbtools.grading.manual.decision_sheet import DecisionSheet, RowError, find_owner, parse_lab
from pbtools.grading.manual.mark_table import (
    Amount,
    MarkRow,
    MarkTable,
    RelativeChange,
    parse_amount,
)
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.owner import Owner
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.storage.tables import Row
from pbtools.grading.text import parse_time

COLUMNS = ("lab", "student", "id", "deadline", "penalty", "submitted", "reason")

_PER_DAY = re.compile(r"\s*(per|/|a)\s*day$", re.IGNORECASE)


@dataclass(frozen=True)
class _Penalty:
    amount: Amount  # not positive
    per_day: bool


@dataclass(frozen=True)
class _Rule:
    """One row. An empty cell of a student's row has the value of the lab's row."""

    deadline: datetime | None = None
    penalty: _Penalty | None = None
    submitted: datetime | None = None
    batch: int = 0  # `submitted` does not apply to files of later inputs


class Deadlines:
    def __init__(
        self,
        owners: Owners,
        entries: Collection[Entry],
        labs: Mapping[str, Lab],
        output: OutputDirectory,
    ) -> None:
        """Raises `PBToolsError` for an invalid sheet."""
        self.sheet = DecisionSheet("deadlines", COLUMNS, ("lab", "deadline"), output)
        self._owners = owners
        self._labs = labs
        ordered = sorted(entries, key=lambda entry: entry.batches[0])
        self._last_batches = {entry.lab: entry.batches[0] for entry in ordered}
        self._store = output.store
        self._previous_batches: dict[str, int] = self._store.load("deadlines-seen") or {}
        self._batches: dict[str, int] = {}
        self._rules: dict[tuple[Owner | None, str], _Rule] = {}  # None for the whole class
        rows = self.sheet.rows
        student_lines = [line for line, row in rows.items() if row["student"] or row["id"]]
        self.sheet.process_rows(self._parse_row, sorted(rows.keys() - set(student_lines)))
        self.sheet.process_rows(self._parse_row, student_lines)

    def separate_members(self, table: MarkTable) -> None:
        for owner, lab in self._rules:
            if owner:
                table.separate_member(owner, lab)

    def apply(self, table: MarkTable) -> None:
        """Add each late row's penalty to its changes, or a review reason if its time is unknown."""
        for row in table:
            if row.submission and (None, row.record.lab) in self._rules:
                self._apply_to_row(row, row.submission.counted)

    def save(self) -> None:
        self.sheet.save()
        self._store.save("deadlines-seen", self._batches)

    def _parse_row(self, line: int, row: Row) -> None:
        lab = parse_lab(row["lab"], self._labs)
        owner = find_owner(row, lab, self._owners) if row["student"] or row["id"] else None
        deadline = _parse_time_cell(row, "deadline")
        submitted = _parse_time_cell(row, "submitted")
        penalty = _parse_penalty(row["penalty"])
        if not owner and not (deadline and penalty):
            raise RowError(f"the row for all of lab {lab} needs a deadline and a penalty")
        if owner and (None, lab) not in self._rules:
            raise RowError(f"lab {lab} has no deadline; add a row with no student")
        if not (deadline or penalty or submitted):
            raise RowError("it needs a deadline, a penalty or the time of submission")
        key = compute_digest([lab, owner and owner.student, str(submitted)])
        batch = self._batches[key] = self._previous_batches.get(key) or self._last_batches.get(
            lab, 0
        )
        rule = _Rule(deadline, penalty, submitted, batch)
        if self._rules.setdefault((owner, lab), rule) != rule:
            subject = owner.student if owner else "the whole class"
            raise RowError(f"an earlier row is also about lab {lab} and {subject}; merge them")

    def _apply_to_row(self, row: MarkRow, entry: Entry) -> None:
        record = row.record
        class_rule = self._rules[None, record.lab]
        team = self._owners.teams.get_team(row.owner, record.lab)
        own_rules = [
            self._rules[owner, record.lab]
            for owner in (row.owner, team)
            if owner and (owner, record.lab) in self._rules
        ]
        deadline = next(rule.deadline for rule in (*own_rules, class_rule) if rule.deadline)
        penalty = next(rule.penalty for rule in (*own_rules, class_rule) if rule.penalty)
        assert class_rule.deadline
        is_extended = deadline > class_rule.deadline
        if is_extended:
            record.notes.append(f"the deadline was extended to {deadline:%Y-%m-%d %H:%M}")

        submitted = _get_typed_time(own_rules, entry) or _get_system_time(row, entry)
        is_flagged_late = entry.late and not is_extended
        if not submitted and not entry.late:
            submitted = _get_typed_time([class_rule], entry)
        if submitted:
            record.late = submitted > deadline
        elif is_flagged_late and not (penalty.per_day and penalty.amount.value):
            record.late = True
        elif not is_flagged_late and _is_on_time(entry, deadline, class_rule.deadline):
            record.late = False
        else:
            if penalty.amount.value:
                record.flag(
                    f"{entry} {'is' if is_flagged_late else 'may be'} late, and its time of "
                    f"submission is unknown; enter it under submitted in deadlines.csv"
                )
            return
        if record.late and penalty.amount.value:
            row.changes.append(_make_change(penalty, submitted - deadline if submitted else None))


def _get_typed_time(rules: list[_Rule], entry: Entry) -> datetime | None:
    times = (rule.submitted for rule in rules if entry.batches[0] <= rule.batch)
    return next(filter(None, times), None)


def _get_system_time(row: MarkRow, entry: Entry) -> datetime | None:
    """Return the time in the file's name, or in a worksheet that is no older than the file."""
    times = [entry.submitted] + [
        member.submitted
        for student in (row.owner, *row.owner.members)
        for roster, member in student.rows
        if (roster.system, roster.lab) == (entry.system, row.record.lab)
        if roster.batch >= entry.batches[0]
    ]
    return parse_time(max(times))


def _is_on_time(entry: Entry, deadline: datetime, class_deadline: datetime) -> bool:
    """Whether a file with no known time of submission is certainly not late."""
    if entry.system == "canvas" and not entry.late and deadline >= class_deadline:
        return True
    received = datetime.fromtimestamp(entry.received).replace(second=0, microsecond=0)
    return bool(entry.received) and received <= deadline


def _make_change(penalty: _Penalty, delay: timedelta | None) -> RelativeChange:
    if not penalty.per_day or delay is None:
        return RelativeChange(penalty.amount, "Handed in late")
    day_count = math.ceil(delay / timedelta(days=1))
    value = penalty.amount.value * day_count
    amount = penalty.amount._replace(
        value=max(value, -100) if penalty.amount.is_percentage else value
    )
    return RelativeChange(
        amount, f"Handed in {day_count} {'day' if day_count == 1 else 'days'} late"
    )


def _parse_time_cell(row: Row, column: str) -> datetime | None:
    time = parse_time(row[column])
    if row[column] and not time:
        raise RowError(
            f"{column} is {row[column]!r:.40}, which is no unambiguous local time; "
            f"write it as 2026-10-09T23:59, which spreadsheets leave unchanged"
        )
    return time


def _parse_penalty(text: str) -> _Penalty | None:
    if not text:
        return None
    amount = parse_amount(_PER_DAY.sub("", text))
    if not amount or (amount.is_percentage and abs(amount.value) > 100):
        raise RowError(f"the penalty {text!r:.40} is not of the form 3, 20% or 10% per day")
    return _Penalty(Amount(-abs(amount.value), amount.is_percentage), bool(_PER_DAY.search(text)))
