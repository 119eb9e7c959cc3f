"""Moodle, after mod/assign/{classes/downloader.php,gradingtable.php,feedback/} of its source.

Moodle numbers the participants anew for each assignment. In a group assignment, a directory has
the name and the id of the group, and the directory of the default group has no id.
"""

import re
from collections.abc import Iterator, Sequence

from pbtools.errors import PBToolsError
from pbtools.grading.lms.adapter import LOGIN, Adapter, Identity, Key, Origin, make_key, make_keys
from pbtools.grading.lms.moodle_upload import find_grade_columns, write_moodle_uploads
from pbtools.grading.lms.roster import ID_HEADINGS, LOGIN_HEADINGS, Member, Roster
from pbtools.grading.lms.upload import UploadContext
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import parse_time

_FILE_NAME = re.compile(r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_[a-z]+(_.*)?")
_PARTICIPANT = re.compile(r"(?P<label>\D+)(?P<id>\d+)")
_GROUP_HEADINGS = (
    *("group", "gruppe", "groupe", "grupo", "gruppo", "groep", "grupa"),
    *("группа", "グループ", "小组"),
)
_STATUS_HEADINGS = (
    "status",
    "statut",
    "estado",
    "estatus",
    "stato",
    "статус",
    "ステータス",
    "状态",
)


class MoodleAdapter(Adapter):
    name = "moodle"
    title = "Moodle"
    roster_per_lab = True

    def parse_name(self, name: str, parent: str) -> Origin | None:
        match = _FILE_NAME.fullmatch(name)
        return Origin(Student(match["name"], match["id"] or ""), self.name) if match else None

    def get_identity(self, entry: Entry) -> Identity:
        name, identifier = entry.student
        if not identifier.strip("0"):
            return Identity(
                make_key(f"default group {entry.lab}", name),
                review_reason="it is from Moodle's default group, which is no team",
            )
        key = make_key(f"{self.name} {entry.lab}", identifier)
        return Identity(key, (key,), name, team_names=(name,))

    def recognizes_roster(self, roster: Roster) -> bool:
        if roster.find_columns("identifier") and roster.find_columns("grade", "maximum_grade"):
            return True
        # In another language, the first column has one label before each participant's id.
        matches = [_PARTICIPANT.fullmatch(cells[0]) for cells in roster.rows.values()]
        labels = {match and match["label"] for match in matches}
        return len(labels) == 1 and None not in labels and bool(find_grade_columns(roster))

    def read_members(self, roster: Roster) -> Iterator[Member]:
        identifier_column = next(iter(roster.find_columns("identifier")), 0)
        name_columns = _find_name_columns(roster)
        for row, cells in roster.rows.items():
            participant = cells[identifier_column]
            if not (match := _PARTICIPANT.fullmatch(participant)):
                raise PBToolsError(
                    f"{roster.path}, row {roster.header_line + row}: "
                    f"{participant!r} is not one of Moodle's identifiers"
                )
            name = " ".join(cells[column] for column in name_columns).strip()
            # A grader who may see anonymous participants gets "Participant 11 (Name)".
            if revealed := re.fullmatch(rf"\D+{match['id']} \((.+)\)", name):
                name = revealed[1]
            headings = (*ID_HEADINGS[1:], *LOGIN_HEADINGS)  # "ID" is the German "Identifier"
            submitted = parse_time(roster.get_cell(row, "last_modified_(submission)"))
            yield Member(
                row,
                name or participant,
                match["id"],
                roster.get_email(row),
                roster.get_group(row, *_GROUP_HEADINGS),
                tuple(roster.get_identifiers(row, *headings)),
                aliases=(match["label"],),
                anonymous=not name,
                submitted=submitted.isoformat() if submitted else "",
            )

    def get_member_keys(self, member: Member, roster: Roster) -> set[Key]:
        participant_keys = make_keys(f"{self.name} {roster.lab}", member.id)
        return participant_keys | make_keys(LOGIN, member.email, *member.logins)

    def write_uploads(self, context: UploadContext) -> None:
        group_labs = {
            worksheet.lab
            for worksheet in context.rosters
            if any(worksheet.get_cell(row, *_GROUP_HEADINGS) for row in worksheet.rows)
        }
        write_moodle_uploads(context, group_labs)


def _find_name_columns(worksheet: Roster) -> Sequence[int]:
    """The name follows the identifier. In an anonymous worksheet, the status does."""
    if "identifier" in worksheet.headings:
        return worksheet.find_columns("full_name") or worksheet.find_columns(
            "first_name", "last_name", "surname"
        )
    grade_columns = find_grade_columns(worksheet)
    follows_status = grade_columns is not None and grade_columns.grade == 2
    return [] if worksheet.headings[1] in _STATUS_HEADINGS or follows_status else [1]
