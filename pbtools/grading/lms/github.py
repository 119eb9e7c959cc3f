"""GitHub Classroom: the clones of `gh classroom clone student-repos`, and classroom_roster.csv."""

from collections.abc import Iterator
from pathlib import PurePosixPath

from pbtools.grading.lms.adapter import LOGIN, Adapter, Identity, Key, Origin, make_key, make_keys
from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry

_PARENT_SUFFIX = "-submissions"
_SUBMITTED_SUFFIXES = (".ipynb", ".zip", ".pdf", ".png", ".jpg", ".jpeg")


class GitHubAdapter(Adapter):
    name = "github"
    title = "GitHub Classroom"

    def parse_name(self, name: str, parent: str) -> Origin | None:
        """A repository is cloned to <assignment>-submissions/<assignment>-<username or team>."""
        prefix = f"{parent.removesuffix(_PARENT_SUFFIX)}-"
        if parent.endswith(_PARENT_SUFFIX) and name.startswith(prefix) and "." not in name:
            return Origin(Student(name.removeprefix(prefix)), self.name)
        return None

    def is_ignored(self, path: tuple[str, ...]) -> bool:
        return PurePosixPath(path[-1]).suffix.lower() not in _SUBMITTED_SUFFIXES

    def get_identity(self, entry: Entry) -> Identity:
        username = entry.student.name
        key = make_key(self.name, username)
        return Identity(key, (key,), team_names=(username,))

    def recognizes_roster(self, roster: Roster) -> bool:
        return len(roster.find_columns("identifier", "github_username")) == 2

    def read_members(self, roster: Roster) -> Iterator[Member]:
        """The teacher chose `identifier`: a name, an id or an email. `name` is the profile's."""
        for row in roster.rows:
            username = roster.get_cell(row, "github_username")
            identifier = next(roster.get_identifiers(row, "identifier"), username)
            is_name = " " in identifier or "," in identifier
            yield Member(
                row,
                identifier if is_name else roster.get_cell(row, "name") or identifier,
                username if is_name else identifier,
                roster.get_email(row),
                roster.get_group(row, "group_name"),
                account=username,
            )

    def get_member_keys(self, member: Member, roster: Roster) -> set[Key]:
        identifier = "" if member.id == member.account else member.id
        return make_keys(self.name, member.account) | make_keys(LOGIN, identifier, member.email)
