"""The files that Moodle imports: its grading worksheet filled in, and a zip of feedback."""

import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.lms.upload import (
    UploadContext,
    describe_change,
    format_names,
    get_sheet_name,
    scale_mark,
)
from pbtools.grading.schema import Record, Student, format_number
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.storage.tables import format_upload_csv
from pbtools.grading.text import normalize_name, parse_number

_STALE_ROW_REMEDY = (
    "download the worksheet again and give it as --roster, or tick “Allow updating records that "
    "have been modified more recently in Moodle than in the spreadsheet”"
)


class GradeColumns(NamedTuple):
    grade: int
    maximum: int


def find_grade_columns(worksheet: Roster) -> GradeColumns | None:
    """Find Grade and Maximum Grade: in any language, the last constant number is the maximum."""
    if len(columns := worksheet.find_columns("grade", "maximum_grade")) == 2:
        return GradeColumns(*columns)
    rows = worksheet.rows.values()
    for column in range(len(worksheet.headings) - 1, 2, -1):
        maxima = {parse_number(cells[column]) for cells in rows}
        grades = [parse_number(cells[column - 1] or "0") for cells in rows]
        if len(maxima) == 1 and all(maxima) and None not in grades:
            return GradeColumns(column - 1, column)
    return None


def write_moodle_uploads(context: UploadContext, group_labs: Collection[str]) -> None:
    """`group_labs` are the labs whose worksheet is that of a group assignment."""
    previous = context.output.store.load("moodle-uploads") or {}
    current = {}
    for lab in context.maxima:
        upload = _LabUpload(context, lab)
        upload.write_feedback(lab in group_labs)
        for worksheet in upload.worksheets:
            key = compute_digest([lab, worksheet.table])
            grades = upload.write_worksheet(worksheet)
            current[key] = upload.warn_of_skipped_rows(grades, previous.get(key, {}))
        if upload.submissions and not upload.worksheets:
            upload.notify(
                f"For upload/moodle.csv, give lab {lab}'s own grading worksheet as --roster."
            )
    if current:
        context.output.store.save("moodle-uploads", current)


class _LabUpload:
    def __init__(self, context: UploadContext, lab: str) -> None:
        self._context = context
        self._lab = lab
        self.worksheets = [roster for roster in context.rosters if roster.lab == lab]
        self.submissions = [item for item in context.submissions if item.record.lab == lab]

    def notify(self, message: str) -> None:
        if self._lab == self._context.current_lab:
            self._context.output.notify(message)

    def write_feedback(self, is_group_assignment: bool) -> None:
        """Write the zip of the rows that are ok.

        A group assignment reads each id in the zip as a group's, so it gets no participant's id.
        """
        groups: dict[Student, Record] = {}
        participants: dict[str, tuple[str, Record]] = {}
        for entries, record, is_team in self.submissions:
            team_name = normalize_name(record.student.name) if is_team else ""
            for entry in entries:
                if entry.system != "moodle" or not entry.student.id:
                    continue
                if normalize_name(entry.student.name) == team_name:
                    groups[entry.student] = record
                else:
                    participants[entry.student.id] = entry.student.name, record
        if groups or is_group_assignment:
            if groups:
                self._write_archive("moodle-feedback-by-group.zip", groups)
            return
        for worksheet in self.worksheets:
            for member in worksheet.members:
                if member_record := self._context.get_record(worksheet, member, self._lab):
                    participants[member.id] = member.name, member_record
        pages = {Student(name, key): record for key, (name, record) in participants.items()}
        if self.submissions or self.worksheets:
            self._write_archive("moodle-feedback.zip", pages)

    def write_worksheet(self, worksheet: Roster) -> dict[Member, str]:
        """Write and return the grades. An unfinished mark is empty, so that Moodle skips it."""
        if not (columns := find_grade_columns(worksheet)):
            self.notify(
                f"{worksheet.path.name} has no Grade and Maximum Grade; "
                f"set the assignment to use points."
            )
            return {}
        grades = {}
        scales = set()
        table = [worksheet.table[0]]
        for member in worksheet.members:
            table.append(cells := list(worksheet.table[member.row]))
            old_grade, cells[columns.grade] = cells[columns.grade].strip(), ""
            record = self._context.get_record(worksheet, member, self._lab)
            if not record or not record.finished:
                continue
            if not (maximum := parse_number(cells[columns.maximum])):
                self.notify(
                    f"{worksheet.path.name}: {member.name}'s Maximum Grade is "
                    f"{cells[columns.maximum]!r:.30}, so their mark is not in upload/. "
                    f"Download the worksheet again."
                )
                continue
            cells[columns.grade] = grade = scale_mark(record, maximum)
            scales.add(format_number(maximum))
            if parse_number(old_grade) != parse_number(grade):
                grades[member] = grade
                if old_grade:
                    self.notify(describe_change(member, f"lab {self._lab}", old_grade, grade))
        lab_maximum = format_number(self._context.maxima[self._lab])
        for scale in scales - {lab_maximum}:
            self.notify(f"Lab {self._lab} is scaled from {lab_maximum} to Moodle's {scale} points.")
        for path in self._context.get_paths(self._lab, get_sheet_name(worksheet, self.worksheets)):
            self._context.output.write(path, format_upload_csv(table))
        return grades

    def warn_of_skipped_rows(
        self, grades: Mapping[Member, str], previous: Mapping[str, Any]
    ) -> dict[str, Any]:
        """Name the rows that Moodle may skip, and return the state for the next run.

        Moodle skips a row whose grade or feedback changed after the worksheet was downloaded.
        `previous` has what earlier runs wrote for the same worksheet.
        """
        previous_grades = previous.get("grades", {})
        changed = [m for m, grade in grades.items() if previous_grades.get(m.id, grade) != grade]
        changed_ids = {*previous.get("changed", ()), *(member.id for member in changed)}
        stale = [member for member in grades if member.id in changed_ids]
        if stale and (changed or self._lab == self._context.current_lab):
            self._context.output.notify(
                f"If you have uploaded an earlier moodle.csv for lab {self._lab}, Moodle will skip "
                f"the rows of {format_names(stale)}. To prevent that, {_STALE_ROW_REMEDY}."
            )
        if grades:
            self.notify(
                f"Upload moodle.csv before the feedback zip. If the zip is already there, Moodle "
                f"skips the rows of {format_names(list(grades))}; then {_STALE_ROW_REMEDY}."
            )
        if zeros := [member for member, grade in grades.items() if grade == "0"]:
            self.notify(
                f"Moodle 5.3 skips a grade of 0. Enter it in Moodle for {format_names(zeros)}."
            )
        return {
            "grades": previous_grades | {member.id: grade for member, grade in grades.items()},
            "changed": sorted(changed_ids),
        }

    def _write_archive(self, name: str, records: Mapping[Student, Record]) -> None:
        pages = {
            _get_feedback_path(student): record
            for student, record in records.items()
            if record.status == "ok"
        }
        self._context.write_archive(self._lab, name, pages, self._context.render_page)


def _get_feedback_path(participant: Student) -> str:
    """Moodle splits the path at underscores, and reads the second part as the id."""
    name = re.sub(r'[_/\\:*?"<>|]+', " ", participant.name).strip(" .") or "Participant"
    return f"{name}_{participant.id}_assignsubmission_file/feedback.html"
