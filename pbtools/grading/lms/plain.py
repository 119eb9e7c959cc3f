"""Files and class lists that no system wrote."""

import re
from collections.abc import Collection, Iterator

from pbtools.errors import PBToolsError
from pbtools.grading.lms.adapter import LOGIN, Adapter, Identity, Key, Origin, make_key, make_keys
from pbtools.grading.lms.roster import (
    ID_HEADINGS,
    LOGIN_HEADINGS,
    MISSING_HEADER,
    Member,
    Roster,
    has_identity_heading,
)
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import normalize_name

# Not "groups": in Moodle's participant list, that column has tutorial sections.
_TEAM_HEADINGS = ("group", "team", "group_name")
_NAMESPACES = (LOGIN, "canvas", "github")


class PlainAdapter(Adapter):
    name = ""
    title = "a plain list"

    def parse_name(self, name: str, parent: str) -> Origin | None:
        return None

    def get_identity(self, entry: Entry) -> Identity:
        """The whole name of the file or directory is a student's name, id, login or email."""
        name = entry.student.name
        keys = tuple(make_key(namespace, name) for namespace in _NAMESPACES)
        return Identity(("plain", normalize_name(name) or name), keys, name, team_names=(name,))

    def recognizes_roster(self, roster: Roster) -> bool:
        return True

    def read_members(self, roster: Roster) -> Iterator[Member]:
        if not has_identity_heading(roster.table[0]):
            raise PBToolsError(f"{roster.path} {MISSING_HEADER}")
        for row in roster.rows:
            identifiers = tuple(
                roster.get_identifiers(row, *ID_HEADINGS, "identifier", *LOGIN_HEADINGS)
            )
            identifier = next(roster.get_identifiers(row, *ID_HEADINGS, "identifier"), "")
            email = roster.get_email(row)
            if name := roster.get_name(row) or email or next(iter(identifiers), ""):
                yield Member(
                    row,
                    name,
                    identifier,
                    email,
                    roster.get_group(row, *_TEAM_HEADINGS),
                    identifiers,
                    account=roster.get_cell(row, "github_username"),
                )

    def get_member_keys(self, member: Member, roster: Roster) -> set[Key]:
        """The id may be a student number or Canvas's id."""
        keys = make_keys("canvas", member.id) | make_keys("github", member.account)
        return keys | super().get_member_keys(member, roster)


def strip_lab_name(name: str, lab_files: Collection[str]) -> str:
    """Remove the file name of a lab and a copy number from `name`, as in "Ada_04_kl (1)"."""
    name = re.sub(r"( ?\(\d+\)|-Copy\d+|\.ipynb)+$", "", name)
    for file_name in lab_files:
        if (stem := file_name.removesuffix(".ipynb")) in name:
            name = re.sub(rf"(?<![^\W_]){re.escape(stem)}(-\d{{1,2}}$)?(?![^\W_])", " ", name)
    return name.strip(" _-")
