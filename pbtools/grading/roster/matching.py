"""The owner of each file: an exact match with a student or a declared team, or a review reason."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

from pbtools.grading.lms import ADAPTERS
from pbtools.grading.lms.adapter import Identity, Key, make_key, make_keys
from pbtools.grading.lms.plain import strip_lab_name
from pbtools.grading.roster.owner import ClassList, Owner, OwnerIndex, format_owners
from pbtools.grading.roster.registry import RosterRegistry
from pbtools.grading.roster.teams import Teams
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import get_name_forms, normalize_name

_ASSIGN = "say whose it is in overrides.csv"
_TYPED_ID = "typed"  # the namespace of every identifier that a grader may copy


class Match(NamedTuple):
    owner: Owner
    review_reason: str = ""


class Owners:
    """The students of the rosters, and the senders of files who are on none."""

    def __init__(
        self, registry: RosterRegistry, entries: Collection[Entry], lab_files: Collection[str]
    ) -> None:
        self.class_list = ClassList(registry.get_current())
        self.students = list(self.class_list.students)
        self.has_roster = bool(self.students)
        self.teams = Teams(registry, self.class_list, entries)
        self._lab_files = lab_files
        self._unlisted: dict[Key, Owner] = {}
        self._unlisted_index = OwnerIndex()  # of those whom a system named
        self._typed_index = OwnerIndex()
        for owner in self.students:
            for _, member in owner.rows:
                identifiers = member.id, member.email, member.account, *member.logins
                keys = make_keys(_TYPED_ID, *identifiers)
                self._typed_index.add(owner, keys, get_name_forms(member.name))

        identities = {entry.code: self._get_identity(entry) for entry in entries}
        self._accounts: defaultdict[tuple[str, ...], set[Key]] = defaultdict(set)
        for entry in entries:
            identity = identities[entry.code]
            self._accounts[_get_name_scope(entry, identity)].add(identity.account)
        self._matches: dict[str, Match] = {}
        for entry in sorted(entries, key=lambda entry: not entry.system):  # systems name people
            if not identities[entry.code].anonymous:
                self._add_match(entry, self._identify(entry, identities[entry.code]))
        self._match_anonymous(entries, identities)

    def get_match(self, entry: Entry) -> Match:
        return self._matches[entry.code]

    def get_sender(self, entry: Entry) -> Student:
        """Return the name and id in the file's name. With only a lab's name, the id is its code."""
        if entry.system or not entry.has_notebook or self._strip_lab_name(entry.student.name):
            return entry.student
        return Student(entry.student.name, entry.code)

    def find(self, typed: Student, lab: str) -> list[Owner]:
        """Return the students and teams that match the name and the id that a grader typed."""
        by_id = self._typed_index.find(make_keys(_TYPED_ID, typed.id))
        by_name = [
            *self._typed_index.find_by_name(typed.name),
            *self._typed_index.find(make_keys(_TYPED_ID, typed.name)),
            *self.teams.find_by_name(typed.name, lab),
        ]
        if typed.name and typed.id:
            matches = [owner for owner in by_name if owner in by_id]
        else:
            matches = by_id or by_name
        matches = [
            owner
            for owner in dict.fromkeys(matches)
            if not owner.members or self.teams.get_team(owner.members[0], lab) is owner
        ]
        # A team's id in an export may equal a student's, and a file may lack a student's id.
        students = [owner for owner in matches if not owner.members]
        if not typed.name:
            return students or matches
        identical = [owner for owner in matches if typed in {owner.student, *owner.known_as}]
        is_listed_name = any(
            owner.listed and owner.student.name == typed.name for owner in students
        )
        return identical if identical and (typed.id or not is_listed_name) else matches

    def add_student(self, student: Student) -> Owner:
        owner = Owner(student, listed=False)
        self.students.append(owner)
        self._index_alias(owner, student)
        return owner

    def _get_identity(self, entry: Entry) -> Identity:
        if not entry.system:
            sender = entry.migrated_owner or entry.student
            entry = replace(entry, student=Student(self._strip_lab_name(sender.name)))
        return ADAPTERS[entry.system].get_identity(entry)

    def _add_match(self, entry: Entry, match: Match) -> None:
        owner = match.owner
        self._index_alias(owner, self.get_sender(entry))
        team = self.teams.get_team(owner, entry.lab)
        self._matches[entry.code] = match._replace(owner=team or owner)

    def _index_alias(self, owner: Owner, alias: Student) -> None:
        if alias not in owner.known_as:
            owner.known_as.add(alias)
            self._typed_index.add(owner, make_keys(_TYPED_ID, alias.id), get_name_forms(alias.name))

    def _match_anonymous(self, entries: Collection[Entry], identities: dict[str, Identity]) -> None:
        """A later export with names has the same file ids, which identify the senders."""
        named = {
            (entry.system, entry.file_id): self._matches[entry.code]
            for entry in entries
            if entry.file_id and entry.code in self._matches
        }
        anonymous = [entry for entry in entries if identities[entry.code].anonymous]
        revealed = {
            identities[entry.code].account: named[entry.system, entry.file_id]
            for entry in anonymous
            if (entry.system, entry.file_id) in named
        }
        for entry in anonymous:
            identity = identities[entry.code]
            match = revealed.get(identity.account) or Match(self._get_unlisted(entry, identity))
            self._add_match(entry, match)

    def _identify(self, entry: Entry, identity: Identity) -> Match:
        sender = self.get_sender(entry)
        if sender != entry.student:
            identity = Identity(make_key("code", entry.code), review_reason="its name names nobody")
        if identity.review_reason:
            return Match(
                self._get_unlisted(entry, identity), f"{identity.review_reason}; {_ASSIGN}"
            )
        if entry.migrated_owner and not entry.system:
            listed = [owner for owner in self.find(entry.migrated_owner, entry.lab) if owner.listed]
            if len(listed) == 1:
                return Match(listed[0])
        by_id = self.class_list.index.find(identity.keys)
        if match := self._identify_team(entry, identity, by_id):
            return match
        by_name = [
            owner
            for owner in self.class_list.index.find_by_name(identity.name)
            if owner in by_id or not (identity.keys and _has_system_id(owner, entry))
        ]
        if not entry.system and not by_name:
            by_name = self._unlisted_index.find_by_name(identity.name)
        candidates = [owner for owner in by_id if owner in by_name] or [*by_id, *by_name]
        name_is_shared = len(self._accounts[_get_name_scope(entry, identity)]) > 1
        if len(candidates) > 1 or (candidates and not by_id and name_is_shared):
            reason = f"it may be by {format_owners(candidates)}"
            if len(candidates) == 1:
                reason += ", but several senders have that name"
            return Match(self._get_unlisted(entry, identity), f"{reason}; {_ASSIGN}")
        owner = candidates[0] if candidates else self._get_unlisted(entry, identity)
        if self.has_roster and not owner.listed:
            return Match(owner, f"{sender} is not on the roster; give a newer roster, or {_ASSIGN}")
        if by_id and not by_name and self._has_other_name(entry, identity, owner):
            return Match(
                owner,
                f"it has the id of {owner.student} but another name; "
                f"if it is a group's, give a roster with groups",
            )
        return Match(owner)

    def _identify_team(self, entry: Entry, identity: Identity, by_id: list[Owner]) -> Match | None:
        teams = [
            team
            for name in identity.team_names
            for team in self.teams.find_by_name(name, entry.lab)
        ]
        if not teams:
            return None
        if ADAPTERS[entry.system].roster_per_lab:
            by_id = []  # the id is the group's, and equals a participant's only by chance
        own_teams = [team for team in teams if any(owner in team.members for owner in by_id)]
        if len(set(own_teams or teams)) > 1:
            reason = f"several teams are named {teams[0].student}; {_ASSIGN}"
            return Match(self._get_unlisted(entry, identity), reason)
        if by_id and not own_teams:
            return Match(
                teams[0], f"it has the id of {format_owners(by_id)}, who is not in this team"
            )
        return Match((own_teams or teams)[0])

    def _has_other_name(self, entry: Entry, identity: Identity, owner: Owner) -> bool:
        if not (entry.system and identity.name) or entry.migrated_owner or owner.anonymous:
            return False
        if not ADAPTERS[entry.system].roster_per_lab and self.teams.get_team(owner, entry.lab):
            return False  # Canvas gives a group's name with one member's id
        return normalize_name(identity.name) not in _get_aliases(owner)

    def _get_unlisted(self, entry: Entry, identity: Identity) -> Owner:
        key = identity.account
        has_unique_name = len(self._accounts[_get_name_scope(entry, identity)]) == 1
        if ADAPTERS[entry.system].roster_per_lab and identity.name and has_unique_name:
            key = entry.system, identity.name  # the id differs between labs
        if key not in self._unlisted:
            owner = self._unlisted[key] = self.add_student(self.get_sender(entry))
            owner.system = entry.system
            owner.anonymous = identity.anonymous
            if entry.system and not identity.anonymous:
                self._unlisted_index.add(owner, (), get_name_forms(entry.student.name))
        return self._unlisted[key]

    def _strip_lab_name(self, name: str) -> str:
        return strip_lab_name(name, self._lab_files)


def _get_name_scope(entry: Entry, identity: Identity) -> tuple[str, ...]:
    """Two accounts with equal scopes are different senders of one name."""
    lab = entry.lab if ADAPTERS[entry.system].roster_per_lab else ""
    return entry.system, lab, normalize_name(identity.name)


def _has_system_id(owner: Owner, entry: Entry) -> bool:
    """Whether a roster gives the id that `owner` has in the system and the lab of `entry`."""
    return bool(entry.system) and any(
        roster.system == entry.system and roster.lab in ("", entry.lab) for roster, _ in owner.rows
    )


def _get_aliases(owner: Owner) -> Iterator[str]:
    return (normalize_name(alias) for _, member in owner.rows for alias in member.aliases)
