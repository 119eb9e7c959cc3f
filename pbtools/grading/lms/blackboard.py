"""Blackboard Learn: its assignment file download, and its Grade Center download and upload."""

import re
from collections.abc import Iterator

from pbtools.grading.lms.adapter import LOGIN, Adapter, Identity, Origin, make_key
from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.lms.upload import GradebookUpload, GradeColumn, UploadContext
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import parse_number

_FILE_NAME = re.compile(
    r"(?P<prefix>.+?)_(?P<username>[^_]+)_attempt_"
    r"(?P<date>\d{4}-\d\d-\d\d)-(?P<time>\d\d-\d\d-\d\d)(?:_(?P<original>.+)|(?P<receipt>\.txt))"
)
_GRADE_COLUMN = re.compile(r"(?P<title>.+?) *\[Total Pts: (?P<maximum>[\d.,]+)(?: Score)?\] *\|\d+")


class BlackboardAdapter(Adapter):
    name = "blackboard"
    title = "Blackboard"

    def parse_name(self, name: str, parent: str) -> Origin | None:
        if not (match := _FILE_NAME.fullmatch(name)):
            return None
        return Origin(
            Student(match["username"]),
            self.name,
            file_id=int((match["date"] + match["time"]).replace("-", "")),
            original=match["original"] or "",
            prefix=match["prefix"],
            submitted=f"{match['date']}T{match['time'].replace('-', ':')}",
        )

    def is_ignored(self, path: tuple[str, ...]) -> bool:
        match = _FILE_NAME.fullmatch(path[0])
        return bool(match and match["receipt"])

    def get_identity(self, entry: Entry) -> Identity:
        """The assignment's title and the username may both contain underscores."""
        parts = [*entry.prefix.split("_"), entry.student.name]
        usernames = tuple("_".join(parts[start:]) for start in range(1, len(parts)))
        keys = tuple(make_key(LOGIN, username) for username in usernames)
        return Identity(keys[-1], keys, team_names=usernames)

    def recognizes_roster(self, roster: Roster) -> bool:
        has_columns = _find_grade_columns(roster) or roster.find_columns("last_access")
        return "username" in roster.headings and bool(has_columns)

    def read_members(self, roster: Roster) -> Iterator[Member]:
        for row in roster.rows:
            identifiers = tuple(roster.get_identifiers(row, "username", "student_id"))
            if identifiers and not identifiers[0].endswith("_previewuser"):
                name = roster.get_name(row) or identifiers[0]
                yield Member(row, name, identifiers[0], roster.get_email(row), "", identifiers[1:])

    def write_uploads(self, context: UploadContext) -> None:
        for roster in context.rosters:
            upload = GradebookUpload(context, roster, self.title)
            upload.fill_columns(_find_grade_columns(roster))
            identity_columns = roster.find_columns("last_name", "first_name", "username")
            upload.write(upload.select_cells(identity_columns))


def _find_grade_columns(roster: Roster) -> dict[int, GradeColumn]:
    return {
        index: GradeColumn(match["title"], parse_number(match["maximum"]))
        for index, heading in enumerate(roster.table[0])
        if (match := _GRADE_COLUMN.fullmatch(heading.strip()))
    }
