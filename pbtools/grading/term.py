"""The stages before and after automatic marking: owners, the grader's sheets, and the output."""

from collections import Counter
from collections.abc import Mapping, Sequence

from pbtools.grading.assignment import Lab
from pbtools.grading.execution.marking import create_blank_record, flag_rare_editions
from pbtools.grading.lms import ADAPTERS
from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.lms.upload import MarkedSubmission, UploadContext
from pbtools.grading.manual.deadlines import Deadlines
from pbtools.grading.manual.mark_table import MarkRow, MarkTable
from pbtools.grading.manual.overrides import Overrides
from pbtools.grading.manual.weights import Weights
from pbtools.grading.manual.written import WrittenMarks
from pbtools.grading.reports.feedback_notebook import build_feedback_notebook
from pbtools.grading.reports.gradebook import Gradebook, format_marks_csv, format_submissions_csv
from pbtools.grading.reports.pages import Pages
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.registry import RosterRegistry
from pbtools.grading.schema import Record
from pbtools.grading.similarity import Match, flag_matches
from pbtools.grading.storage.history import record_changes
from pbtools.grading.storage.ledger import Ledger
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.submissions.selection import Submission, select_submissions


class Term:
    """All submissions of an output directory, with the grader's decisions on them.

    The constructor raises `PBToolsError` for an invalid sheet, before any student code runs.
    """

    def __init__(
        self,
        ledger: Ledger,
        labs: Mapping[str, Lab],
        rosters: Sequence[Roster],
        only_lab: str | None,
        output: OutputDirectory,
    ) -> None:
        self._ledger = ledger
        self._labs = labs
        self._output = output
        entries = ledger.entries.values()
        counts = Counter(
            ledger.entries[code].lab for code in ledger.latest if code in ledger.entries
        )
        # The labs of the last input, the main one first.
        self._current_labs = (
            [only_lab] if only_lab else [lab for lab, _ in counts.most_common() if lab]
        )
        registry = RosterRegistry(output)
        registry.add(rosters, entries, self._current_labs)
        self._owners = Owners(registry, entries, [lab.file_name for lab in labs.values()])
        self._rosters = registry.get_current()
        registry.save()
        self._weights = Weights(labs, output)
        self._overrides = Overrides(self._owners, ledger, labs, output)
        self._deadlines = Deadlines(self._owners, entries, labs, output)
        self.submissions = select_submissions(entries, self._owners, self._overrides.assignments)
        self._written = WrittenMarks(self.submissions, labs, output)

    def report_superseded_files(self) -> None:
        latest_codes = set(self._ledger.latest)
        for submission in self.submissions:
            counted = submission.counted
            if counted.code not in latest_codes and any(
                entry.code in latest_codes and entry.work not in ("", counted.work)
                for entry in submission.entries
            ):
                self._output.notify(
                    f"{submission.student}, lab {submission.lab}: {counted} still counts, "
                    f"and not the file in this input."
                )

    def publish(self, automatic_marks: Mapping[str, Record]) -> list[Record]:
        """Add the grader's marks to `automatic_marks`, by file code, and write every file."""
        records = [self._make_record(item, automatic_marks) for item in self.submissions]
        flag_rare_editions(records)
        self._written.merge(records)
        matches = flag_matches(records, self._labs)
        for record in records:
            self._weights.apply(record)
        rows = zip(self.submissions, records, strict=True)
        table = MarkTable(
            (MarkRow(submission.owner, record, submission) for submission, record in rows),
            self._owners.teams,
        )
        self._overrides.add_rows(table, self._weights)
        self._deadlines.separate_members(table)
        self._deadlines.apply(table)
        self._overrides.apply(table)
        for row in table:
            row.apply_changes()
        self._weights.sheet.save()
        self._overrides.save()
        self._deadlines.save()
        try:
            return self._write_files(table, matches)
        finally:
            self._output.close()

    def _make_record(self, submission: Submission, automatic_marks: Mapping[str, Record]) -> Record:
        record = automatic_marks.get(submission.counted.code) or create_blank_record(
            submission.student, self._labs.get(submission.lab)
        )
        group = self._owners.teams.get_undeclared_group(submission.owner, submission.lab)
        if group and submission.lab in self._current_labs:
            self._output.notify(
                f"{submission.student}'s lab {submission.lab} counts for them alone: Moodle's "
                f"export has no directory of the group {group}. To declare a team, give a plain "
                f"list with a group column."
            )
        return submission.complete_record(record)

    def _write_files(self, table: MarkTable, matches: Sequence[Match]) -> list[Record]:
        output = self._output
        records = [row.record for row in table]
        records.sort(
            key=lambda record: (record.lab, record.student.name.casefold(), record.student)
        )
        gradebook = Gradebook(table, self._owners, self._rosters, self._weights)
        missing = {lab: gradebook.find_missing_students(lab) for lab in gradebook.maxima}
        pages = Pages(records, self._ledger.pictures, output, matches, missing)
        record_changes(records, output)
        output.write("marks.csv", format_marks_csv(records))
        output.write("gradebook.csv", gradebook.format_csv())
        listing = format_submissions_csv(self.submissions, self._ledger.entries.values())
        output.write("submissions.csv", listing, backup=False)
        pages.write()
        self._overrides.bases.save_shown()
        self._write_uploads(table, gradebook.maxima, pages)
        output.remove_stale_files()
        return records

    def _write_uploads(self, table: MarkTable, maxima: Mapping[str, float], pages: Pages) -> None:
        def get_record(roster: Roster, member: Member, lab: str) -> Record | None:
            return table.get_record(self._owners.class_list.get_owner(roster, member), lab)

        marked = [
            MarkedSubmission(row.submission.entries, row.record, bool(row.owner.members))
            for row in table
            if row.submission and row.submission.owner is row.owner
        ]
        for system, adapter in ADAPTERS.items():
            context = UploadContext(
                self._output,
                rosters=[roster for roster in self._rosters if roster.system == system],
                maxima=maxima,
                current_lab=next(iter(self._current_labs), max(maxima, default="")),
                submissions=[
                    submission
                    for submission in marked
                    if any(entry.system == system for entry in submission.entries)
                ],
                get_record=get_record,
                render_page=pages.read_feedback,
                render_notebook=build_feedback_notebook,
            )
            adapter.write_uploads(context)
