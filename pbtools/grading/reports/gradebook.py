"""The tables of marks: marks.csv, gradebook.csv and submissions.csv."""

from collections.abc import Collection, Sequence

from pbtools.grading.lms import ADAPTERS
from pbtools.grading.lms.roster import Roster
from pbtools.grading.manual.mark_table import MarkTable
from pbtools.grading.manual.weights import Weights
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.owner import Owner, format_owners
from pbtools.grading.schema import Record, Student, format_number
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.storage.tables import format_csv
from pbtools.grading.submissions.selection import Submission

_TOTALS = ("score", "max_score", "written_score", "written_max", "total", "total_max")


class Gradebook:
    """Each student's marks over the term, including those of their teams."""

    def __init__(
        self, table: MarkTable, owners: Owners, rosters: Sequence[Roster], weights: Weights
    ) -> None:
        self._table = table
        self._has_roster = owners.has_roster
        marked_owners = {row.owner for row in table}
        self._students = sorted(
            (owner for owner in owners.students if owner.listed or owner in marked_owners),
            key=lambda owner: (not owner.listed, owner.student.name.casefold()),
        )
        self.maxima = {
            lab: _get_maximum([row.record for row in table if row.record.lab == lab], weights)
            for lab in sorted({row.record.lab for row in table} - {""})
        }
        self._unassigned = {
            (owners.class_list.get_owner(roster, member), lab)
            for roster in rosters
            for lab in self.maxima
            for member in ADAPTERS[roster.system].find_unassigned_members(roster, lab)
        }
        self._anonymous_labs = {row.record.lab for row in table if row.owner.anonymous}
        self._unowned_labs = {
            row.record.lab
            for row in table
            if self._has_roster and not row.owner.listed and row.record.status != "ok"
        }

    def find_missing_students(self, lab: str) -> list[Student]:
        """Return the roster's students who have no row for `lab`, though it was assigned."""
        return [
            student.student
            for student in self._students
            if student.listed and not self._table.get_record(student, lab)
            if self._is_assigned(student, lab) and not self._is_hidden(student, lab)
        ]

    def format_csv(self) -> str:
        labs = [f"lab{lab}" for lab in self.maxima]
        header = ["student", "id", *labs, "total", "total_max", "notes"]
        return format_csv([header, *map(self._format_row, self._students)])

    def _is_assigned(self, student: Owner, lab: str) -> bool:
        if student.anonymous:  # an anonymous id belongs to one lab
            return any(roster.lab == lab for roster, _ in student.rows)
        return (student, lab) not in self._unassigned

    def _is_hidden(self, student: Owner, lab: str) -> bool:
        return lab in self._anonymous_labs and not student.anonymous

    def _format_row(self, student: Owner) -> list[str]:
        cells = []
        notes = []
        total = 0.0
        total_max = 0.0
        finished = not self._table.get_own_row(student, "")
        if self._has_roster and not (student.listed or student.anonymous):
            notes.append("not on the roster")
        if not finished:
            notes.append("a file could not be read, and its lab is unknown")
        for lab, maximum in self.maxima.items():
            record = self._table.get_record(student, lab)
            cell = ""
            if not record and not self._is_assigned(student, lab):
                remarks = [] if student.anonymous else ["not assigned"]
            elif not record:
                total_max += maximum
                uncertainty = self._describe_possible_marks(student, lab)
                finished = finished and not uncertainty
                remarks = ["nothing handed in", *uncertainty]
                if self._is_hidden(student, lab):
                    remarks = uncertainty
            else:
                remarks = _get_remarks(record, maximum)
                if record.excused and record.status == "ok":
                    cell = "excused"
                elif record.fraction is None:
                    total_max += maximum
                    finished = False
                else:
                    total_max += maximum
                    total += record.fraction * maximum
                    cell = format_number(record.fraction * maximum)
            cells.append(cell)
            if remarks:
                notes.append(f"lab{lab}: {', '.join(remarks)}")
        sums = format_number(total if finished else None), format_number(total_max)
        return [*student.student, *cells, *sums, "; ".join(notes)]

    def _describe_possible_marks(self, student: Owner, lab: str) -> list[str]:
        """Return the reasons why another row of `lab` may belong to `student`."""
        if self._is_hidden(student, lab):
            return ["marked anonymously"]
        reasons = []
        if student.listed and lab in self._unowned_labs:
            reasons.append("a file without an owner may be theirs")
        if others := [o for o in student.same_name_students if self._table.get_record(o, lab)]:
            reasons.append(
                f"unless they are {format_owners(others)}: give a roster with ids and emails"
            )
        return reasons


def format_marks_csv(records: Sequence[Record]) -> str:
    points_by_record = [
        {
            f"lab{record.lab}:{answer.name}": format_number(
                answer.points if record.marked else None
            )
            for answer in record.answers
        }
        for record in records
    ]
    exercises = list(dict.fromkeys(name for points in points_by_record for name in points))
    rows = [["student", "id", "lab", "status", *_TOTALS, *exercises, "late", "notes", "file"]]
    for record, points in zip(records, points_by_record, strict=True):
        reasons = [f"{answer.name}: {answer.reason}" for answer in record.answers if answer.reason]
        if record.reason:
            reasons.append(f"{'excused' if record.excused else 'total'}: {record.reason}")
        reasons += [
            f"{reason}: {format_number(change)} points" for change, reason in record.adjustments
        ]
        rows.append(
            [
                *(*record.student, record.lab, record.status),
                *(format_number(getattr(record, name)) for name in _TOTALS),
                *(points.get(name, "") for name in exercises),
                "yes" if record.late else "no",
                "; ".join([*record.concerns, *record.notes, *reasons]),
                record.file,
            ]
        )
    return format_csv(rows)


def format_submissions_csv(submissions: Sequence[Submission], entries: Collection[Entry]) -> str:
    rows = [["submission", "student", "id", "lab", "counts", "input", "file", "notes"]]
    for submission in submissions:
        for entry in submission.entries:
            counts = "yes" if entry is submission.counted and entry.work else "no"
            owner = (*submission.student, submission.lab)
            rows.append(
                [entry.code, *owner, counts, str(entry.batches[0]), entry.file, entry.cause]
            )
    listed_codes = {row[0] for row in rows}
    rows += [
        [e.code, "nobody", "", e.lab, "no", str(e.batches[0]), e.file, "ignored by overrides.csv"]
        for e in entries
        if e.code not in listed_codes
    ]
    return format_csv(rows)


def _get_maximum(records: Sequence[Record], weights: Weights) -> float:
    """Return the present edition's maximum, unless the whole class had earlier editions."""
    itemised = [record for record in records if record.itemised]
    maxima = [record.total_max or 0 for record in itemised or records]
    present = weights.compute_maximum(records[0].lab) or 0
    return present if format_number(present) in map(format_number, maxima) else max(maxima)


def _get_remarks(record: Record, maximum: float) -> list[str]:
    remarks = ["late"] if record.late else []
    if record.status != "ok":
        remarks.append(record.status)
    elif record.total is None:
        if not record.excused:
            remarks.append("not fully marked")
    elif format_number(record.total_max) != format_number(maximum):
        original = f"{format_number(record.total)} of {format_number(record.total_max)}"
        remarks.append(f"scaled from {original}")
    return remarks
