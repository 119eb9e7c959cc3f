"""The students of a class, linked across its rosters by exact identifiers and names."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pbtools.errors import PBToolsError
from pbtools.grading.lms import ADAPTERS
from pbtools.grading.lms.adapter import Key
from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.schema import Student
from pbtools.grading.text import get_name_forms, normalize_identifier, normalize_name

# The first roster to list a student gives their name and id. Moodle's ids last for one lab.
_LINK_ORDER = ("canvas", "blackboard", "brightspace", "", "github", "moodle")
_NAME = "name"  # the namespace of normalized names


@dataclass(eq=False)
class Owner:
    """A student or a team."""

    student: Student
    listed: bool = True  # on a roster
    anonymous: bool = False
    rows: list[tuple[Roster, Member]] = field(default_factory=list)
    members: list["Owner"] = field(default_factory=list)  # of a team
    known_as: set[Student] = field(default_factory=set)  # in the names of files
    system: str = ""  # the one that named a student who is on no roster
    same_name_students: list["Owner"] = field(default_factory=list)  # perhaps the same person


class OwnerIndex:
    """Looks up owners by identifier and by name."""

    def __init__(self) -> None:
        self._owners: defaultdict[Key, list[Owner]] = defaultdict(list)

    def add(self, owner: Owner, keys: Iterable[Key], names: Iterable[str]) -> None:
        for key in (*keys, *((_NAME, name) for name in names)):
            self._owners[key].append(owner)

    def find(self, keys: Iterable[Key]) -> list[Owner]:
        owners = (owner for key in sorted(keys) for owner in self._owners.get(key, ()))
        return list(dict.fromkeys(owners))

    def find_by_name(self, name: str) -> list[Owner]:
        return self.find((_NAME, form) for form in get_name_forms(name))


class ClassList:
    """One `Owner` for each student of `rosters`."""

    def __init__(self, rosters: Sequence[Roster]) -> None:
        self.students: list[Owner] = []
        self.index = OwnerIndex()
        self._by_row: dict[tuple[Roster, int], Owner] = {}
        for roster in sorted(rosters, key=lambda roster: _LINK_ORDER.index(roster.system)):
            for member, owner in zip(roster.members, self._link(roster, add=True), strict=True):
                assert owner
                owner.rows.append((roster, member))
                self._by_row[roster, member.row] = owner
                keys = ADAPTERS[roster.system].get_member_keys(member, roster)
                self.index.add(owner, keys, _get_names(member))

    def get_owner(self, roster: Roster, member: Member) -> Owner:
        return self._by_row[roster, member.row]

    def find_owners(self, roster: Roster) -> list[Owner | None]:
        """Return the student of each member of `roster`, which may since have been replaced."""
        if (roster, roster.members[0].row) in self._by_row:
            return [self.get_owner(roster, member) for member in roster.members]
        return self._link(roster, add=False)

    def _link(self, roster: Roster, add: bool) -> list[Owner | None]:
        """Match each member with an indexed student. With `add`, the others become new students."""
        name_counts = Counter(normalize_name(member.name) for member in roster.members)
        owners: list[Owner | None] = []
        for member in roster.members:
            name_is_shared = name_counts[normalize_name(member.name)] > 1
            owner, candidates = self._match(roster, member, name_is_shared)
            if add and not owner:
                if candidates and not roster.system:
                    raise PBToolsError(
                        f"{roster.path}, row {roster.header_line + member.row}: {member.name} may "
                        f"be {format_owners(candidates)}; give the name and the id or email that "
                        f"the other roster has"
                    )
                owner = Owner(Student(member.name, member.id), anonymous=member.anonymous)
                self.students.append(owner)
                for candidate in candidates:
                    owner.same_name_students.append(candidate)
                    candidate.same_name_students.append(owner)
            owners.append(owner)
        return owners

    def _match(
        self, roster: Roster, member: Member, name_is_shared: bool
    ) -> tuple[Owner | None, list[Owner]]:
        """Return the student that `member` is, if that is certain, and those that it may be."""
        by_id = self.index.find(ADAPTERS[roster.system].get_member_keys(member, roster))
        by_name = [
            owner
            for owner in self.index.find_by_name("" if member.anonymous else member.name)
            if owner in by_id or not _is_distinct(owner, roster, member)
        ]
        logins = _get_logins(member)
        confirmed = [owner for owner in by_name if owner in by_id] or [
            owner for owner in by_name if any(logins & _get_logins(row) for _, row in owner.rows)
        ]
        candidates = confirmed or [*by_id, *by_name]
        is_certain = len(candidates) == 1 and (confirmed or by_id or not name_is_shared)
        return candidates[0] if is_certain else None, candidates


def format_owners(owners: Iterable[Owner]) -> str:
    return " or ".join(str(owner.student) for owner in owners)


def _get_logins(member: Member) -> set[str]:
    return {normalize_name(login) for login in (member.email.partition("@")[0], *member.logins)} - {
        ""
    }


def _get_names(member: Member) -> set[str]:
    """Return the forms of the name alone, and with an identifier before or after it."""
    forms = set() if member.anonymous else get_name_forms(member.name)
    identifiers = {"", normalize_name(member.id), *_get_logins(member)}
    return {
        name
        for form in forms
        for identifier in identifiers
        for name in (form + identifier, identifier + form)
    }


def _is_distinct(owner: Owner, roster: Roster, member: Member) -> bool:
    """Whether the two have different emails, or different ids in one system."""
    emails = {row.email for _, row in owner.rows if row.email}
    ids = {
        normalize_identifier(row.id)
        for other, row in owner.rows
        if row.id and (other.system, other.lab) == (roster.system, roster.lab)
    }
    return bool(emails and member.email and member.email not in emails) or bool(
        ids and member.id and normalize_identifier(member.id) not in ids
    )
