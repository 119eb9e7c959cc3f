"""The declared teams of each lab. Only a team passes one student's mark to another."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator

from pbtools.grading.lms import ADAPTERS
from pbtools.grading.lms.roster import Roster
from pbtools.grading.roster.owner import ClassList, Owner
from pbtools.grading.roster.registry import RosterRegistry
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import normalize_name


class Teams:
    """A list's `group` column declares teams.

    Moodle's worksheet names the default group as it names the others, in the site's language. So
    its group is a team only if the export has a directory with that group's name and an id.
    """

    def __init__(
        self, registry: RosterRegistry, class_list: ClassList, entries: Collection[Entry]
    ) -> None:
        self._registry = registry
        self._class_list = class_list
        self._exported_names = {
            (entry.system, entry.lab, normalize_name(entry.student.name))
            for entry in entries
            if entry.student.id.strip("0")
        }
        self._by_member: dict[str, dict[Owner, Owner]] = {}  # by lab
        self._by_name: defaultdict[tuple[str, str], list[Owner]] = defaultdict(list)

    def get_team(self, student: Owner, lab: str) -> Owner | None:
        return self._load_teams(lab).get(student)

    def find_by_name(self, name: str, lab: str) -> list[Owner]:
        self._load_teams(lab)
        return self._by_name.get((lab, normalize_name(name) or name), [])

    def get_undeclared_group(self, student: Owner, lab: str) -> str:
        """Return the group that the lab's worksheet gives `student`, unless it is a team."""
        groups = (member.group for roster, member in student.rows if roster.lab == lab)
        return "" if self.get_team(student, lab) else next(groups, "")

    def _load_teams(self, lab: str) -> dict[Owner, Owner]:
        if lab not in self._by_member:
            by_member = self._by_member[lab] = {}
            for roster in self._registry.get_team_rosters(lab):
                teams: dict[str, Owner] = {}  # two sections may each have a "Team 1"
                for student, name in self._read_memberships(roster, lab):
                    key = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
                    by_member[student] = teams.setdefault(key, Owner(Student(name)))
            for student, team in by_member.items():
                if not team.members:
                    name = team.student.name
                    self._by_name[lab, normalize_name(name) or name].append(team)
                team.members.append(student)
        return self._by_member[lab]

    def _read_memberships(self, roster: Roster, lab: str) -> Iterator[tuple[Owner, str]]:
        needs_export = ADAPTERS[roster.system].roster_per_lab
        if not any(member.group for member in roster.members):
            return
        for member, student in zip(
            roster.members, self._class_list.find_owners(roster), strict=True
        ):
            is_exported = (roster.system, lab, normalize_name(member.group)) in self._exported_names
            if student and member.group and (is_exported or not needs_export):
                yield student, member.group
