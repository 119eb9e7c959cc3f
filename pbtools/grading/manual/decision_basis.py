"""What the grader saw when making each decision in overrides.csv.

A decision holds while its basis is unchanged. Otherwise the row is under review again.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from pbtools.grading.manual.mark_table import MarkRow, MarkTable
from pbtools.grading.schema import CodeAnswer, WrittenAnswer, format_number
from pbtools.grading.storage.state import StateStore, compute_digest

_MATCH_REASON = ": matches "  # in each review reason for copied work
_UNSEEN = "unseen"


@dataclass(frozen=True)
class Basis:
    """The field names are the keys of .pbtools/overrides-seen.json."""

    work: str  # a digest of the answers
    context: str  # a digest of the student's additions and of the files that are no notebooks
    maximum: float
    points: dict[str, str]  # of each answer that counts, before the decision
    concerns: list[str]  # digests of the review reasons


class DecisionBases:
    def __init__(self, store: StateStore, last_batch: int) -> None:
        self._store = store
        self._last_batch = last_batch
        self._previous: dict[str, Any] = store.load("overrides-seen") or {}
        self._current: dict[str, Any] = {}
        # The last input and the review reasons, by file code, that the previous report showed.
        shown = store.load("shown") or {"batch": last_batch, "reasons": None}
        self._shown_batch: int = shown["batch"]
        self._shown_reasons: dict[str, list[str]] | None = shown["reasons"]
        self._reasons: defaultdict[str, set[str]] = defaultdict(set)

    def recall_batch(self, key: str) -> int:
        """Return the last input that the grader had seen when making the decision `key`."""
        key = f"{key} file"
        return int(self._current.setdefault(key, self._previous.get(key, self._shown_batch)))

    def recall_basis(self, key: str, row: MarkRow, current: Basis) -> Basis:
        """Return the basis of the decision `key`, and store it if the decision is new."""
        key = f"{key} mark"
        if key not in self._current:
            stored = self._previous.get(key, {})
            if row.record.status == "failed":  # the work is unread, so the comparison waits
                self._current[key] = stored
                return replace(current, concerns=[])
            self._current[key] = asdict(self._restrict_to_shown(row, current)) | stored
        return replace(current, **self._current[key]) if row.record.status != "failed" else current

    def note_reasons(self, table: MarkTable) -> None:
        for row in table:
            self._reasons[_get_row_key(row)].update(map(compute_digest, row.record.concerns))

    def save_decisions(self) -> None:
        self._store.save("overrides-seen", self._current)

    def save_shown(self) -> None:
        """Call once the report is written."""
        reasons = {key: sorted(digests) for key, digests in self._reasons.items() if digests}
        self._store.save("shown", {"batch": self._last_batch, "reasons": reasons})

    def _restrict_to_shown(self, row: MarkRow, current: Basis) -> Basis:
        """A decision was typed before this run, so it covers no file or reason that is new."""
        entries = row.submission.entries if row.submission else []
        if self._shown_reasons is None:
            reasons = [reason for reason in row.record.concerns if _MATCH_REASON not in reason]
            shown = set(map(compute_digest, reasons))
        else:
            keys = {_get_row_key(row), *(entry.code for entry in entries)}
            shown = {digest for key in keys for digest in self._shown_reasons.get(key, ())}
        basis = replace(
            current, concerns=[digest for digest in current.concerns if digest in shown]
        )
        shown_work = {
            entry.work or entry.code for entry in entries if entry.batches[0] <= self._shown_batch
        }
        if shown_work and (entries[0].work or entries[0].code) not in shown_work:
            return replace(basis, context=_UNSEEN)
        return basis


def compute_basis(row: MarkRow, answers: Sequence[CodeAnswer | WrittenAnswer]) -> Basis:
    """Return the present basis of a decision on `answers`."""
    record = row.record
    context: list[Any] = []
    if submission := row.submission:
        context.append("notebook" if submission.counted.work else submission.counted.code)
        if answers == record.answers or any(answer in record.written for answer in answers):
            context += [record.additions.split(), [entry.code for entry in submission.attachments]]
    return Basis(
        compute_digest([a.code if isinstance(a, CodeAnswer) else a.text for a in answers]),
        compute_digest(context),
        sum(answer.max_points for answer in answers),
        {a.name: format_number(a.points) for a in answers if a.points is not None and a.max_points},
        list(map(compute_digest, record.concerns)),
    )


def _get_row_key(row: MarkRow) -> str:
    if row.submission:
        return row.submission.counted.code
    return compute_digest([row.owner.student, row.record.lab])
