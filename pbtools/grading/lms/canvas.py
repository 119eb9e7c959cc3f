"""Canvas, after lib/content_zipper.rb and lib/gradebook_importer.rb of its source."""

import io
import re
import zipfile
from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath

from pbtools.grading.lms.adapter import LOGIN, Adapter, Identity, Key, Origin, make_key, make_keys
from pbtools.grading.lms.roster import LOGIN_HEADINGS, Member, Roster
from pbtools.grading.lms.upload import (
    GradebookUpload,
    GradeColumn,
    MarkedSubmission,
    UploadContext,
    find_lab_columns,
)
from pbtools.grading.schema import Record, Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import normalize_name, parse_number

_ANONYMOUS_NAME = "anon"
_UPLOAD = r"(?:(?P<file_id>[1-9]\d{0,30})_(?P<original>.+)|(?P<page>link\.html|text\.html))"
# As in Canvas's own parser, the first two numbers of a name are the user's id and the file's id.
_FILE_NAMES = (
    re.compile(rf"(?P<late>LATE_)?(?P<name>{_ANONYMOUS_NAME})_(?P<id>[^_]+)_{_UPLOAD}"),
    re.compile(rf"(?P<name>.+?)_(?P<late>LATE_|late_)?(?P<id>[1-9]\d{{0,30}})_{_UPLOAD}"),
)
_ASSIGNMENT = re.compile(r"(.*)\(\d+\)\s*")
_IDENTITY_HEADINGS = (
    *("student", "lastname", "firstname", "id", "sis_user_id", "sis_login_id"),
    *("integration_id", "root_account", "section"),
)
_TEST_STUDENT_NAMES = ("studenttest", "teststudent")
_TEST_STUDENT_LOGIN = re.compile(r"[0-9a-f]{40}")  # in every language
_FEEDBACK_SUFFIXES = (".ipynb", ".json", ".zip", ".html")


class CanvasAdapter(Adapter):
    name = "canvas"
    title = "Canvas"

    def parse_name(self, name: str, parent: str) -> Origin | None:
        if not (match := next(filter(None, (form.fullmatch(name) for form in _FILE_NAMES)), None)):
            return None
        student = Student(match["name"], match["id"])
        original = match["original"] or match["page"]
        return Origin(student, self.name, bool(match["late"]), int(match["file_id"] or 0), original)

    def is_ignored(self, path: tuple[str, ...]) -> bool:
        origin = self.parse_name(path[0], "")
        return origin is not None and origin.student.name in _TEST_STUDENT_NAMES

    def get_identity(self, entry: Entry) -> Identity:
        name, identifier = entry.student
        if name == _ANONYMOUS_NAME:  # the id differs between assignments, and is case-sensitive
            return Identity(("canvas anonymous", identifier), anonymous=True)
        key = make_key(self.name, identifier)
        return Identity(key, (key,), name, team_names=(name, name + identifier))

    def recognizes_roster(self, roster: Roster) -> bool:
        has_identity = "id" in roster.headings and bool(roster.find_columns("student", "lastname"))
        return has_identity and ("section" in roster.headings or bool(_find_assignments(roster)))

    def read_members(self, roster: Roster) -> Iterator[Member]:
        for row in roster.rows:
            identifier = next(roster.get_identifiers(row, "id"), "")
            name = roster.get_name(row)
            logins = tuple(roster.get_identifiers(row, *LOGIN_HEADINGS))
            is_test_student = normalize_name(name) in _TEST_STUDENT_NAMES or (
                len(logins) == 1 and _TEST_STUDENT_LOGIN.fullmatch(logins[0])
            )
            if identifier and not is_test_student:  # Points Possible has no id
                yield Member(row, name or identifier, identifier, roster.get_email(row), "", logins)

    def get_member_keys(self, member: Member, roster: Roster) -> set[Key]:
        return make_keys(self.name, member.id) | make_keys(LOGIN, member.email, *member.logins)

    def find_unassigned_members(self, roster: Roster, lab: str) -> list[Member]:
        columns = find_lab_columns(lab, _find_assignments(roster))
        return [
            member
            for member in roster.members
            if {roster.rows[member.row][column].upper() for column in columns} == {"N/A"}
        ]

    def write_uploads(self, context: UploadContext) -> None:
        anonymous_labs = {
            submission.record.lab
            for submission in context.submissions
            if submission.record.student.name == _ANONYMOUS_NAME
        }
        if context.rosters and context.current_lab in anonymous_labs:
            context.output.notify(
                f"Lab {context.current_lab} is anonymous, and Canvas's export lacks those ids, "
                f"so its marks are not in upload/canvas.csv. Enter them from marks.csv, or mark "
                f"the download again once Canvas shows the names."
            )
        for roster in context.rosters:
            upload = GradebookUpload(context, roster, self.title, excused_value="EX")
            upload.fill_columns(_find_assignments(roster), skipped_labs=anonymous_labs)
            # Canvas finds these columns by position.
            identity_columns = roster.find_columns(*_IDENTITY_HEADINGS)
            # Points Possible and Manual Posting
            extra_rows = [row for row in roster.rows if not roster.get_cell(row, "id")]
            upload.write(upload.select_cells(identity_columns, extra_rows))
        for lab in {submission.record.lab for submission in context.submissions} - {""}:
            self._write_feedback(context, lab)

    def _write_feedback(self, context: UploadContext, lab: str) -> None:
        items = {}
        for submission in context.submissions:
            record = submission.record
            if record.lab != lab or record.status != "ok":
                continue
            if name := self._get_feedback_name(submission):
                items[name] = PurePosixPath(name).suffix.lower(), record
            elif lab == context.current_lab:
                context.output.notify(
                    f"{record.student} has no notebook in Canvas; hand back their page yourself."
                )
        context.write_archive(lab, "canvas-feedback.zip", items, partial(_render_feedback, context))

    def _get_feedback_name(self, submission: MarkedSubmission) -> str:
        """Return a name under which Canvas attaches a file to `submission`, if there is one."""
        entries = [
            entry
            for entry in submission.entries
            if entry.system == self.name and entry.file_id
            if PurePosixPath(entry.original).suffix.lower() in _FEEDBACK_SUFFIXES
        ]
        if not entries:
            return ""
        entry = max(entries, key=lambda entry: (entry is submission.entries[0], entry.file_id))
        name, identifier = entry.student
        late = "LATE_" if entry.late else ""
        upload = f"{entry.file_id}_{entry.original}"
        if name == _ANONYMOUS_NAME:
            return f"{late}{name}_{identifier}_{upload}"
        team_name = normalize_name(submission.record.student.name) if submission.is_team else ""
        if team_name == normalize_name(name + identifier):  # team_1: the number is no user's id
            return f"{name}{identifier}_{upload}"
        name = re.sub(r"(^|_)(?=\d+(_|$))", "-", name)
        return f"{name}_{late}{identifier}_{upload}"


def _find_assignments(roster: Roster) -> dict[int, GradeColumn]:
    maxima = next((cells for cells in roster.rows.values() if "Points Possible" in cells), None)
    return {
        index: GradeColumn(match[1].strip(), parse_number(maxima[index]) if maxima else None)
        for index, heading in enumerate(roster.table[0])
        if (match := _ASSIGNMENT.fullmatch(heading))
    }


def _render_feedback(context: UploadContext, item: tuple[str, Record]) -> bytes:
    """Canvas shows feedback under the name of the student's file, so it has that file's type."""
    suffix, record = item
    if suffix == ".html":
        return context.render_page(record)
    if suffix != ".zip":
        return context.render_notebook(record)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        page = context.render_page(record)
        archive.writestr(zipfile.ZipInfo("feedback.html"), page, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()
