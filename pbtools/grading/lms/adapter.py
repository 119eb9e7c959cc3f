"""The interface between marking and a system that collects submissions and publishes marks."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.lms.upload import UploadContext
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.text import normalize_identifier

Key = tuple[str, str]  # a namespace and a normalized identifier
LOGIN = "login"  # the namespace of an institution's student numbers, logins and emails


class Origin(NamedTuple):
    """What a system states in a file's name. The fields are those of `Entry`."""

    student: Student
    system: str
    late: bool = False
    file_id: int = 0
    original: str = ""
    prefix: str = ""
    submitted: str = ""


class Identity(NamedTuple):
    """The keys by which a file's owner is looked up. Each must match exactly."""

    account: Key  # equal for all files of one sender
    keys: tuple[Key, ...] = ()
    name: str = ""
    team_names: tuple[str, ...] = ()  # the sender is a declared team if it has one of these
    anonymous: bool = False  # then no roster can list the sender
    review_reason: str = ""


class Adapter(ABC):
    name: ClassVar[str]  # stored in the ledger
    title: ClassVar[str]
    roster_per_lab: ClassVar[bool] = False  # its ids hold for one assignment only
    index_files: ClassVar[tuple[str, ...]] = ()  # what it adds to the top of an export

    @abstractmethod
    def parse_name(self, name: str, parent: str) -> Origin | None:
        """Parse a file or directory `name`, or return None if this system did not write it."""

    @abstractmethod
    def get_identity(self, entry: Entry) -> Identity: ...

    @abstractmethod
    def recognizes_roster(self, roster: Roster) -> bool: ...

    @abstractmethod
    def read_members(self, roster: Roster) -> Iterator[Member]: ...

    def is_ignored(self, path: tuple[str, ...]) -> bool:
        """Whether the file at `path` in this system's export is no student's submission."""
        return False

    def get_member_keys(self, member: Member, roster: Roster) -> set[Key]:
        """Return the keys under which files and other rosters find `member`."""
        return make_keys(LOGIN, member.id, member.email, *member.logins)

    def find_unassigned_members(self, roster: Roster, lab: str) -> list[Member]:
        """Return the members of `roster` to whom the system did not assign `lab`."""
        return []

    def write_uploads(self, context: UploadContext) -> None:  # noqa: B027
        """Write the files that the system imports, if it imports any."""


def make_key(namespace: str, identifier: str) -> Key:
    return namespace, normalize_identifier(identifier)


def make_keys(namespace: str, *identifiers: str) -> set[Key]:
    return {make_key(namespace, identifier) for identifier in identifiers if identifier}
