"""Which of an owner's files counts for a lab. An uncertain choice gives a review reason."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import NamedTuple

from pbtools.grading.analysis.additions import fence_code
from pbtools.grading.reports.images import format_image
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.owner import Owner
from pbtools.grading.schema import Record, Student
from pbtools.grading.storage.ledger import Entry

_CHOOSE = "name the one that counts in overrides.csv"
_DIFFERENT_SENDERS = "they may not be all one student's"
_DIFFERENT_MEMBERS = "they are from different members of the group"
_TIME_TOLERANCE = 60  # seconds; files that are zipped or downloaded together differ by less


class FileAssignment(NamedTuple):
    """A grader's decision on the owner of a file, which then counts."""

    owner: Owner | None  # None if the file is ignored
    lab: str
    batch: int  # the last input at the time of the decision


@dataclass
class Submission:
    """All files of one student or team for one lab."""

    owner: Owner
    lab: str
    entries: list[Entry] = field(default_factory=list)  # after selection, the first one counts
    student: Student = Student("")  # the name and id in marks.csv  # noqa: RUF009
    identities: list[Student] = field(default_factory=list)  # for the keys of written.csv
    notes: list[str] = field(default_factory=list)
    review_reasons: list[str] = field(default_factory=list)

    @property
    def counted(self) -> Entry:
        return self.entries[0]

    def complete_record(self, record: Record) -> Record:
        """Add the owner, the notes and the other files to the counted file's `record`."""
        entry = self.counted
        record.student = self.student
        record.lab = self.lab
        record.file = entry.file
        record.late = entry.late
        if not entry.work:
            record.status = "failed" if entry.failed else "unreadable"
        record.notes[:0] = [note for note in self.notes if note not in record.notes]
        for reason in self.review_reasons:
            record.flag(reason)
        other_files = [
            f"**Another file**\n\n{fence_code(other.file)}\n\n"
            + (format_image(other.picture) if other.picture else "Open it in the export.")
            for other in self.attachments
        ]
        record.additions = "\n\n".join(filter(None, [record.additions, *other_files]))
        return record

    @property
    def attachments(self) -> list[Entry]:
        """The other files that are no notebooks, such as a scanned proof."""
        return [entry for entry in self.entries[1:] if not entry.work and not _is_notebook(entry)]


def select_submissions(
    entries: Collection[Entry], owners: Owners, assignments: Mapping[str, FileAssignment]
) -> list[Submission]:
    """Group `entries` by owner and lab. `assignments` are by the entries' codes."""
    by_owner: defaultdict[Owner, dict[str, Submission]] = defaultdict(dict)
    codes_by_batch: defaultdict[int, set[str]] = defaultdict(set)
    for entry in sorted(entries, key=lambda entry: not entry.lab):
        for batch in entry.batches:
            codes_by_batch[batch].add(entry.code)
        owner, reason = owners.get_match(entry)
        labs = [entry.lab]
        if assignment := assignments.get(entry.code):
            if not assignment.owner:
                continue
            owner = assignment.owner
            reason = ""
            labs = [assignment.lab]
        own = by_owner[owner]
        if labs == [""]:  # a file of no known lab joins the files that came with it
            labs = [lab for lab in own if _share_batch(entry, own[lab].counted)] or labs
        for lab in labs:
            submission = own.setdefault(lab, Submission(owner, lab))
            submission.entries.append(entry)
            if reason:
                submission.review_reasons.append(f"{entry}: {reason}")
    submissions = [submission for own in by_owner.values() for submission in own.values()]
    for submission in submissions:
        _select_file(submission, assignments, codes_by_batch)
        submission.student = _get_row_name(submission, owners)
    _set_identities(submissions, assignments, owners)
    return sorted(submissions, key=lambda s: (s.lab, s.student.name.casefold(), s.student))


def _select_file(
    submission: Submission,
    assignments: Mapping[str, FileAssignment],
    codes_by_batch: Mapping[int, set[str]],
) -> None:
    entries = submission.entries
    reasons = submission.review_reasons
    readable = [entry for entry in entries if entry.work]
    assigned = [entry for entry in readable if entry.code in assignments]
    answered = [entry for entry in readable if not entry.untouched]
    counted = _get_latest(assigned or answered or readable or entries)
    entries.sort(key=lambda entry: (entry is not counted, entry.batches[0]))
    decision_batch = assignments[counted.code].batch if assigned else 0
    if counted.doubt and not assigned:
        reasons.append(f"{counted}: {counted.doubt}")
    others = list({entry.work: entry for entry in readable if entry.work != counted.work}.values())
    if others:
        choice = "the one that the grader chose" if assigned else "the latest"
        names = ", ".join(entry.name for entry in others)
        submission.notes.append(f"{len(others) + 1} uploads: {choice} counts, and not {names}")
    for other in others:
        if assigned:
            is_unseen = other.batches[0] > decision_batch or other in assigned
            conflict = "it was not considered when the grader chose" if is_unseen else ""
        else:
            conflict = _describe_conflict(counted, other, submission.owner, codes_by_batch)
        if conflict:
            reasons.append(f"{counted} is marked, and not {other}, but {conflict}; {_CHOOSE}")
    for other in (entry for entry in entries if not entry.work):
        together = _share_batch(counted, other)
        if together and not other.file_id and not assigned:
            superseded = other.modified < counted.modified - _TIME_TOLERANCE
        else:
            superseded = (
                other.batches[0] <= decision_batch or _get_latest([counted, other]) is counted
            )
        may_count = _is_notebook(other) or other.failed or not together
        if counted.work and may_count and not superseded and other.code not in assignments:
            reasons.append(f"{other} may be meant to count, but {other.cause}")
        else:
            submission.notes.append(other.cause)


def _get_latest(entries: list[Entry]) -> Entry:
    """Order by the system's file id, then by the run that added the file, then by its date."""
    newest_id = max(entry.file_id for entry in entries)
    return max(
        (entry for entry in entries if entry.file_id in (0, newest_id)),
        key=lambda e: (e.batches[0], bool(e.work), e.file_id and e.copy, e.modified, e.copy),
    )


def _describe_conflict(
    counted: Entry, other: Entry, owner: Owner, codes_by_batch: Mapping[int, set[str]]
) -> str:
    """Return why `other` may be the file that should count, or an empty string."""
    together = _share_batch(counted, other)
    if other.untouched:
        is_later = _get_latest([counted, other]) is other and (other.file_id or not together)
        return "the latest upload is blank" if is_later else ""
    same_sender = counted.student == other.student
    if counted.system == other.system and counted.prefix != other.prefix:
        return _DIFFERENT_SENDERS
    if other.file_id and (counted.file_id, counted.copy) > (other.file_id, other.copy):
        if owner.members and counted.student.name != other.student.name:
            return _DIFFERENT_MEMBERS
        is_resubmission = counted.submitted > other.submitted or (
            _strip_copy_number(counted.original) == _strip_copy_number(other.original)
        )
        return "" if is_resubmission or not together else "they were handed in together"
    if together:
        if (
            not same_sender
            or PurePosixPath(counted.file).parent != PurePosixPath(other.file).parent
        ):
            return _DIFFERENT_SENDERS
        if counted.file_id and counted.original != other.original:
            return "they were handed in together" if counted.submitted else _DIFFERENT_SENDERS
        margin = 0 if counted.batches[0] > other.batches[0] else _TIME_TOLERANCE
        return "" if counted.modified >= other.modified + margin else "their dates do not decide"
    if owner.members and not same_sender:
        return _DIFFERENT_MEMBERS
    if counted.system and not other.system:
        return "the export may be older than the file that came by itself"
    if counted.system and other.batches[-1] > counted.batches[-1]:
        return "a later export has the earlier one"
    if not (owner.listed or owner.system):
        batches = codes_by_batch[counted.batches[0]], codes_by_batch[other.batches[-1]]
        if not same_sender or batches[0].isdisjoint(batches[1]):
            return "they may be by two students of one name"
    return "it has the earlier date" if counted.modified < other.modified - _TIME_TOLERANCE else ""


def _get_row_name(submission: Submission, owners: Owners) -> Student:
    """Return the roster's name, with the id that the lab's export has."""
    owner = submission.owner
    senders = [
        (entry.system, owners.get_sender(entry))
        for entry in submission.entries
        if owners.get_sender(entry) in owner.known_as
    ]
    exported = [sender for system, sender in senders if system]
    if owner.listed:
        identifiers = (sender.id for sender in exported if sender.id)
        return Student(owner.student.name, next(identifiers, owner.student.id))
    plain = [] if owner.system else [sender for _, sender in senders]
    return [*exported, *plain, owner.student][0]


def _set_identities(
    submissions: list[Submission], assignments: Mapping[str, FileAssignment], owners: Owners
) -> None:
    """Set the names under which written marks are stored. Two owners never share one."""

    def get_names(submission: Submission) -> list[Student]:
        return [entry.student for entry in submission.entries]

    users: defaultdict[tuple[Student, str], set[Owner]] = defaultdict(set)
    for submission in submissions:
        for name in get_names(submission):
            users[name, submission.lab].add(submission.owner)
    # A shared name stays with the one owner whose file no override assigned.
    claims: defaultdict[tuple[Student, str], set[Owner]] = defaultdict(set)
    for submission in submissions:
        if submission.counted.code not in assignments:
            claims[submission.counted.student, submission.lab].add(submission.owner)
    for submission in submissions:
        lab = submission.lab
        names = [
            name
            for name in get_names(submission)
            if {submission.owner} in (users[name, lab], claims[name, lab])
        ]
        coded_names = [Student(entry.student.name, entry.code) for entry in submission.entries]
        is_nameless = owners.get_sender(submission.counted) != submission.counted.student
        ordered = [*coded_names, *names] if is_nameless else [*names, *coded_names]
        submission.identities = list(dict.fromkeys(ordered))


def _share_batch(first: Entry, second: Entry) -> bool:
    return not set(first.batches).isdisjoint(second.batches)


def _is_notebook(entry: Entry) -> bool:
    return ".ipynb" in entry.name.lower() or entry.name.lower().endswith(".zip")


def _strip_copy_number(name: str) -> str:
    return re.sub(r"(-\d{1,3}| ?\(\d{1,3}\))+(?=\.\w+$)", "", name)
