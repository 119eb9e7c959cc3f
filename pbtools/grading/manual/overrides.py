"""overrides.csv: the grader's decisions on a mark, on a review, or on the owner of a file."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import partial

from pbtools.grading.assignment import Lab, normalize_lab_number, resolve_task_name
from pbtools.grading.execution.marking import create_blank_record
from pbtools.grading.manual.decision_basis import Basis, DecisionBases, compute_basis
from pbtools.grading.manual.decision_sheet import DecisionSheet, RowError, find_owner, parse_lab
from pbtools.grading.manual.mark_table import (
    Amount,
    MarkRow,
    MarkTable,
    RelativeChange,
    parse_amount,
)
from pbtools.grading.manual.weights import Weights
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.owner import Owner
from pbtools.grading.schema import CodeAnswer, Record, Student, WrittenAnswer, format_number
from pbtools.grading.storage.ledger import Ledger
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.storage.tables import Row
from pbtools.grading.submissions.selection import FileAssignment

COLUMNS = ("student", "id", "lab", "exercise", "points", "submission", "reason")

_TOTAL = "total"
_REVIEW = "review"


class _Kind(IntEnum):
    """In the order of application."""

    EXERCISE = 1
    TOTAL = 2
    EXCUSE = 3
    RELATIVE = 4
    REVIEW = 5


@dataclass(frozen=True)
class _Decision:
    key: str
    kind: _Kind
    owner: Owner
    lab: str
    target: str  # an exercise, "total" or "review"
    amount: Amount | None
    reason: str


class Overrides:
    def __init__(
        self, owners: Owners, ledger: Ledger, labs: Mapping[str, Lab], output: OutputDirectory
    ) -> None:
        """Raises `PBToolsError` for an invalid sheet."""
        self.sheet = DecisionSheet("overrides", COLUMNS, ("lab", "reason"), output)
        self.bases = DecisionBases(output.store, ledger.last_batch)
        self.assignments: dict[str, FileAssignment] = {}  # by file code
        self._owners = owners
        self._ledger = ledger
        self._labs = labs
        self._notify = output.notify
        self._decisions: dict[int, _Decision] = {}  # by line
        self._lines: dict[tuple[object, ...], int] = {}  # by what the line decides
        rows = self.sheet.rows
        # An assignment can add the student whom another row names.
        lines = sorted(rows, key=lambda line: not rows[line]["submission"])
        self.sheet.process_rows(self._parse_row, lines)

    def add_rows(self, table: MarkTable, weights: Weights) -> None:
        """Add a row for each owner with a decision: a copy of their team's row, or a blank."""
        for decision in sorted(self._decisions.values(), key=lambda d: not d.owner.members):
            owner = decision.owner
            table.separate_member(owner, decision.lab)
            sets_total = decision.kind in (_Kind.TOTAL, _Kind.EXCUSE)
            if sets_total and not table.get_own_row(owner, decision.lab):
                record = create_blank_record(owner.student, self._labs[decision.lab])
                weights.apply(record)
                record.notes.append("nothing was handed in")
                table.add_row(MarkRow(owner, record))

    def apply(self, table: MarkTable) -> None:
        """Apply the decisions. A team's also apply to its members' own rows, before theirs."""

        def get_order(line: int) -> tuple[int, bool]:
            decision = self._decisions[line]
            kind = _Kind.TOTAL if decision.kind is _Kind.EXCUSE else decision.kind
            return kind, not decision.owner.members

        self.bases.note_reasons(table)
        lines = sorted(self._decisions, key=get_order)
        self.sheet.process_rows(partial(self._apply_line, table), lines)
        self.bases.note_reasons(table)

    def save(self) -> None:
        self.sheet.save()
        self.bases.save_decisions()

    def _parse_row(self, line: int, row: Row) -> None:
        if not row["reason"]:
            raise RowError("it needs a reason")
        lab = row["lab"]
        if row["submission"]:
            lab = self._parse_assignment(row)
            if not (row["exercise"] or row["points"]):
                return
        lab = parse_lab(lab, self._labs)
        targets = [*(task.name for task in self._labs[lab].tasks), _TOTAL, _REVIEW]
        if (target := resolve_task_name(row["exercise"], lab, targets)) not in targets:
            raise RowError(f"the exercise {target!r} is none of {', '.join(targets)}")
        amount = parse_amount(row["points"])
        kind = _get_kind(target, row["points"], amount)
        owner = self._find_owner(row, lab)
        decision = _Decision(compute_row_key(row), kind, owner, lab, target, amount, row["reason"])
        # A mark can have one fixed value, and any number of different relative changes.
        subject = owner, lab, target, decision.key if kind is _Kind.RELATIVE else ""
        first_line = self._lines.setdefault(subject, line)
        if self._decisions.setdefault(first_line, decision).key != decision.key:
            raise RowError(f"row {first_line} decides the same mark; keep one of them")

    def _parse_assignment(self, row: Row) -> str:
        """Add the row to `assignments`, and return the lab of its file."""
        entry = self._ledger.entries.get(row["submission"].strip("[]").lower())
        if not entry:
            raise RowError(f"no file has the code {row['submission']!r}; see submissions.csv")
        if entry.code in self.assignments:
            raise RowError(f"an earlier row also decides on {entry}")
        lab = parse_lab(row["lab"], self._labs) if row["lab"] else entry.lab
        if entry.work and lab != entry.lab:
            raise RowError(f"{entry} is lab {entry.lab}, not lab {lab}")
        student = Student(row["student"], row["id"])
        if student.name.lower() == "nobody":
            owner = None
        elif student.name and not (self._owners.has_roster or self._owners.find(student, lab)):
            owner = self._owners.add_student(student)
        else:
            owner = self._find_owner(row, lab)
        batch = self.bases.recall_batch(compute_row_key(row))
        self.assignments[entry.code] = FileAssignment(owner, lab, batch)
        return lab

    def _find_owner(self, row: Row, lab: str) -> Owner:
        if not (row["student"] or row["id"]):
            raise RowError("it names no student; to change the whole class, use weights.csv")
        return find_owner(row, lab, self._owners)

    def _apply_line(self, table: MarkTable, line: int, _: Row) -> None:
        decision = self._decisions[line]
        if not table.get_own_row(decision.owner, decision.lab):
            raise RowError(
                f"{decision.owner.student} handed in no lab {decision.lab}; only a total can be set"
            )
        for row in table.get_affected_rows(decision.owner, decision.lab):
            self._apply_decision(decision, row)
            if decision.kind is _Kind.REVIEW and row.record.status == "review":
                self._notify(
                    f"{row.record.student}, lab {decision.lab} has changed since row {line} of "
                    f"overrides.csv was typed. Read the report, and edit that row's reason."
                )

    def _apply_decision(self, decision: _Decision, row: MarkRow) -> None:
        record = row.record
        kind, target = decision.kind, decision.target
        answers = [answer for answer in record.answers if target in (answer.name, _TOTAL, _REVIEW)]
        if not answers and target != _TOTAL:
            raise RowError(f"this student's edition of the lab has no {target}")
        current = compute_basis(row, answers)
        seen = self.bases.recall_basis(decision.key, row, current)
        if decision.amount and kind is not _Kind.RELATIVE:
            _check_range(decision.amount.value, max(current.maximum, seen.maximum), target, answers)
        has_notebook = row.submission and row.submission.counted.work
        work_changed = seen.context != current.context or (
            has_notebook and seen.work != current.work
        )
        if kind is _Kind.REVIEW:
            if not work_changed:
                _settle_seen_reasons(record, seen, ("",))
            return
        if target != _TOTAL and not current.maximum:
            return  # the exercise has been dropped
        if kind is _Kind.RELATIVE:
            assert decision.amount
            exercise = "" if target == _TOTAL else target
            row.changes.append(RelativeChange(decision.amount, decision.reason, exercise))
        else:
            _settle_seen_reasons(record, seen, tuple(f"{answer.name}: " for answer in answers))
            _set_points(decision, record, answers)
        if change := "other work" if work_changed else _describe_change(kind, seen, current):
            record.flag(
                f"the override of {target} was made for {change}; "
                f"edit its points or reason to confirm it, or delete it"
            )


def compute_row_key(row: Row) -> str:
    """Return a digest of `row` that is independent of a spreadsheet's formatting."""
    columns = ("student", "exercise", "submission", "reason")
    texts = ["".join(row[column].casefold().split()) for column in columns]
    amount = parse_amount(row["points"])
    points = str(amount) if amount and amount.is_signed else amount and amount.value
    return compute_digest([texts, row["id"].lstrip("0"), normalize_lab_number(row["lab"]), points])


def _get_kind(target: str, points: str, amount: Amount | None) -> _Kind:
    if target == _REVIEW:
        if points:
            raise RowError(
                "a review has no points; put them in a row for the exercise or the total"
            )
        return _Kind.REVIEW
    if target == _TOTAL and points.lower() in ("excused", "ex"):
        return _Kind.EXCUSE
    if not amount:
        raise RowError(f"the points {points!r:.30} are not a number")
    if amount.is_percentage and not (amount.is_signed and abs(amount.value) <= 100):
        raise RowError(
            f"a percentage is a change between -100% and +100% with its sign, not {points}"
        )
    if amount.is_signed:
        return _Kind.RELATIVE
    return _Kind.TOTAL if target == _TOTAL else _Kind.EXERCISE


def _check_range(
    points: float, maximum: float, target: str, answers: list[CodeAnswer | WrittenAnswer]
) -> None:
    if points <= maximum:
        return
    if target != _TOTAL and answers[0].optional:
        raise RowError(f"{target} is optional; to count it, give it a row in weights.csv")
    raise RowError(f"{format_number(points)} points is outside 0 to {format_number(maximum)}")


def _settle_seen_reasons(record: Record, seen: Basis, prefixes: tuple[str, ...]) -> None:
    record.concerns = [
        reason
        for reason in record.concerns
        if not (reason.startswith(prefixes) and compute_digest(reason) in seen.concerns)
    ]
    if record.status == "review" and not record.concerns:
        record.status = "ok"


def _set_points(
    decision: _Decision, record: Record, answers: list[CodeAnswer | WrittenAnswer]
) -> None:
    points = decision.amount.value if decision.amount else None
    if not record.marked and (decision.target == _TOTAL or record.status == "unreadable"):
        record.status = "review" if record.concerns else "ok"
    if decision.target == _TOTAL:
        record.decided_total = points
        record.excused = decision.kind is _Kind.EXCUSE
        record.reason = decision.reason
        return
    (answer,) = answers
    previous = "" if answer.points is None else f" from {format_number(answer.points)}"
    change = f"The grader changed this mark{previous} to {format_number(points)}: {decision.reason}"
    answer.points = points
    answer.reason = f"{answer.reason} {change}".strip()


def _describe_change(kind: _Kind, seen: Basis, current: Basis) -> str:
    """Describe the marks for which fixed points were decided, if they have changed since."""
    if kind not in (_Kind.EXERCISE, _Kind.TOTAL):
        return ""
    if seen.maximum != current.maximum:
        return f"a maximum of {format_number(seen.maximum)}"
    changes = [
        f"{name} was {seen.points.get(name, 'unmarked')}, and is now {points}"
        for name, points in current.points.items()
        if seen.points.get(name) != points
    ]
    return f"other marks ({'; '.join(changes)})" if changes else ""
