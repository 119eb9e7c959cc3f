"""The grade record of one student and lab, from which all tables and pages are generated."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

Status = Literal["ok", "review", "unreadable", "failed"]
UNANSWERED = "Not answered."


class Student(NamedTuple):
    name: str
    id: str = ""  # from the export or the roster; it distinguishes students of one name

    def __str__(self) -> str:
        return f"{self.name} ({self.id})" if self.id else self.name


@dataclass
class CodeAnswer:
    name: str
    title: str
    max_points: float
    code: str = ""
    points: float | None = None
    diagnosis: str = ""
    evidence: str = ""
    reason: str = ""  # why the grader changed or reweighted this mark
    optional: bool = False  # then it counts only if weights.csv gives it points


@dataclass
class WrittenAnswer:
    name: str
    title: str
    max_points: float
    question: str = ""
    guide: str = ""
    text: str = ""
    points: float | None = None
    comment: str = ""
    reason: str = ""
    optional: bool = False


class Adjustment(NamedTuple):
    """A late penalty or a relative override."""

    points: float  # added to the subtotal, so a penalty is negative
    reason: str  # shown to the student


@dataclass
class Record:
    """One row of marks.csv. A score that is not known is None, never 0.

    Attributes:
        student, lab, file, late: Whose notebook it is, its lab, its name, and whether it was late.
        status: "ok" or "review" if it was marked; otherwise "unreadable" or "failed".
        notes, concerns: Remarks on the submission. The concerns are the review reasons.
        exercises, written: The code answers and the written answers, each with its points.
        score, written_score, total: The points for the code, for the written answers, and for both.
        max_score, written_max, total_max: The maximum of each of those.
        additions: What the student added to the notebook outside the answers, as Markdown.
        decided_total, reason: A total from overrides.csv, which replaces the sum, and its reason.
        excused: Whether overrides.csv excuses the student from the lab, which then has no total.
        adjustments, subtotal: The late penalty and the relative overrides, and the sum before them.
        unsandboxed: Whether the student's code ran outside a sandbox.

    >>> record = Record(Student("Ada"), "01", exercises=[CodeAnswer("kl", "The kl", 2, points=2)])
    >>> record.flag("The answer calls the library.")
    >>> record.score, record.max_score, record.status
    (2, 2, 'review')
    """

    student: Student
    lab: str = ""
    file: str = ""
    late: bool = False
    status: Status = "ok"
    notes: list[str] = field(default_factory=list)
    concerns: list[str] = field(default_factory=list)  # for the grader; not on the feedback page
    exercises: list[CodeAnswer] = field(default_factory=list)
    written: list[WrittenAnswer] = field(default_factory=list)
    additions: str = ""
    decided_total: float | None = None
    reason: str = ""
    excused: bool = False
    adjustments: list[Adjustment] = field(default_factory=list)
    unsandboxed: bool = False

    @property
    def marked(self) -> bool:
        return self.status in ("ok", "review")

    @property
    def itemised(self) -> bool:
        """Whether there are answers or marks to show, and not only a total that was typed."""
        graded = (a.points is not None and a.max_points for a in self.answers)
        contents = [a.code or a.diagnosis for a in self.exercises] + [a.text for a in self.written]
        return self.marked and (any(graded) or any(contents))

    @property
    def answers(self) -> list[CodeAnswer | WrittenAnswer]:
        return [*self.exercises, *self.written]

    @property
    def score(self) -> float | None:
        return _sum_known([answer.points for answer in self.exercises]) if self.marked else None

    @property
    def max_score(self) -> float | None:
        return sum(answer.max_points for answer in self.exercises) if self.answers else None

    @property
    def written_score(self) -> float | None:
        return _sum_known([answer.points for answer in self.written]) if self.marked else None

    @property
    def written_max(self) -> float | None:
        return sum(answer.max_points for answer in self.written) if self.answers else None

    @property
    def subtotal(self) -> float | None:
        """The total before `adjustments`."""
        if self.decided_total is not None or self.excused:
            return self.decided_total
        return _sum_known([self.score, self.written_score])

    @property
    def total(self) -> float | None:
        return _sum_known([self.subtotal, *(adjustment.points for adjustment in self.adjustments)])

    @property
    def finished(self) -> bool:
        """Whether the mark may go to the gradebook: it is complete, and needs no review."""
        return self.status == "ok" and self.total is not None

    @property
    def fraction(self) -> float | None:
        """The total as a fraction of its maximum, if the mark is finished."""
        if not self.finished or self.total is None:
            return None
        return self.total / self.total_max if self.total_max else 0

    @property
    def waiting(self) -> list[WrittenAnswer]:
        """The written answers that the total still needs."""
        needed = self.marked and self.decided_total is None and not self.excused
        return [answer for answer in self.written if needed and answer.points is None]

    @property
    def total_max(self) -> float | None:
        return _sum_known([self.max_score, self.written_max])

    def flag(self, concern: str) -> None:
        """Add `concern` to `concerns`, which puts the row under review. No points change."""
        if concern not in self.concerns:
            self.concerns.append(concern)
        if self.status == "ok":
            self.status = "review"

    def settle(self, opening: str) -> None:
        """Drop the concerns that start with `opening`, which the grader has decided."""
        self.concerns = [concern for concern in self.concerns if not concern.startswith(opening)]
        if self.status == "review" and not self.concerns:
            self.status = "ok"

    def drop(self, answer: CodeAnswer | WrittenAnswer) -> None:
        """Leave `answer` out of the mark. Its diagnosis and comment stay."""
        answer.points = answer.max_points = 0
        self.settle(f"{answer.name}: ")

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> "Record":
        """Return the record that `data` describes, in the form that `dataclasses.asdict` gives."""
        parts: dict[str, Any] = {
            "student": Student(*data["student"]),
            "exercises": [CodeAnswer(**answer) for answer in data["exercises"]],
            "written": [WrittenAnswer(**answer) for answer in data["written"]],
            "adjustments": [Adjustment(*pair) for pair in data.get("adjustments", ())],
        }
        return cls(**(data | parts))

    def __str__(self) -> str:
        lines = []
        for answer in self.answers if self.marked else []:
            suffix = " (optional)" if answer.optional else ""
            lines.append(f"{_get_verdict(answer):7} {answer.title}{suffix}")
            if isinstance(answer, CodeAnswer):
                details = f"{answer.diagnosis}\n{answer.evidence}".strip().splitlines()
                lines += [f"{'':9} {line}" for line in details]
        lines += [f"{'note':7} {note}" for note in (*self.concerns, *self.notes)]
        if not self.marked:
            return "\n".join([*lines, f"{self.file} could not be marked."])
        earned = sum(answer.points or 0 for answer in self.exercises)
        score = f"{format_number(earned)} of {format_number(self.max_score or 0)}"
        scope = " of the core path" if any(answer.optional for answer in self.answers) else ""
        return "\n".join([*lines, f"Lab {self.lab}: {score} points on the visible checks{scope}."])


def format_number(value: float | None) -> str:
    return "" if value is None else f"{round(value, 4):g}"


def _get_verdict(answer: CodeAnswer | WrittenAnswer) -> str:
    if isinstance(answer, WrittenAnswer):
        return "found" if answer.text else "BLANK"
    if answer.points is None:
        return "UNKNOWN"
    return {"": "pass", UNANSWERED: "BLANK"}.get(answer.diagnosis, "FAIL")


def _sum_known(values: list[float | None]) -> float | None:
    return None if None in values else sum(value or 0 for value in values)
