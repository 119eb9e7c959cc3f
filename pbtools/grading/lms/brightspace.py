"""D2L Brightspace: its submissions download, and its grades export and import."""

import re
from collections.abc import Iterator

from pbtools.grading.lms.adapter import Adapter, Identity, Origin, make_key
from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.lms.upload import GradebookUpload, GradeColumn, UploadContext
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import parse_number, parse_time

# <user id>-<assignment id> - <name> - <time>, as a directory or before " - <file name>"
_FILE_NAME = re.compile(
    r"(?P<id>\d+)-\d+ - (?P<name>.+?) - (?P<time>(?:(?! - ).)*\d{4}(?:(?! - ).)*)"
    r"(?: - (?P<original>.+))?"
)
_GRADE_COLUMN = re.compile(r"(?P<title>.+) Points Grade(?: <.*?MaxPoints:(?P<maximum>[\d.,]+).*>)?")
_END_OF_LINE = "End-of-Line Indicator"


class BrightspaceAdapter(Adapter):
    name = "brightspace"
    title = "Brightspace"
    index_files = ("index.html",)

    def parse_name(self, name: str, parent: str) -> Origin | None:
        if not (match := _FILE_NAME.fullmatch(name)):
            return None
        submitted = parse_time(match["time"])
        return Origin(
            Student(match["name"], match["id"]),
            self.name,
            file_id=int(f"{submitted:%Y%m%d%H%M%S}") if submitted else 0,
            original=match["original"] or "",
            submitted=submitted.isoformat() if submitted else "",
        )

    def get_identity(self, entry: Entry) -> Identity:
        """The user id in a file's name is in no export, so only the name links the two."""
        name, identifier = entry.student
        return Identity(make_key(self.name, identifier), name=name, team_names=(name,))

    def recognizes_roster(self, roster: Roster) -> bool:
        return bool(roster.find_columns("orgdefinedid", "end_of_line_indicator"))

    def read_members(self, roster: Roster) -> Iterator[Member]:
        for row in roster.rows:
            if identifiers := tuple(roster.get_identifiers(row, "orgdefinedid", "username")):
                name = roster.get_name(row) or identifiers[0]
                yield Member(row, name, identifiers[0], roster.get_email(row), "", identifiers[1:])

    def write_uploads(self, context: UploadContext) -> None:
        for roster in context.rosters:
            upload = GradebookUpload(context, roster, self.title)
            upload.fill_columns(
                {
                    index: GradeColumn(match["title"], parse_number(match["maximum"] or ""))
                    for index, heading in enumerate(roster.table[0])
                    if (match := _GRADE_COLUMN.fullmatch(heading.strip()))
                }
            )
            header, *rows = upload.select_cells(roster.find_columns("orgdefinedid", "username"))
            upload.write([[*header, _END_OF_LINE], *([*cells, "#"] for cells in rows)])
