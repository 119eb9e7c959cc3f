"""A class list as a table. The adapters interpret its columns."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from pbtools.errors import PBToolsError
from pbtools.grading.storage.tables import (
    Table,
    find_table,
    normalize_heading,
    read_text,
    unescape_cell,
)
from pbtools.grading.text import normalize_name, strip_decimal_zeros

NAME_HEADINGS = ("name", "student", "full_name", "student_name", "fullname", "names", "students")
FIRST_NAME_HEADINGS = ("first_name", "firstname", "given_name")
LAST_NAME_HEADINGS = ("last_name", "lastname", "surname", "family_name")
ID_HEADINGS = ("id", "canvas_user_id", "student_id", "id_number", "student_number", "user_id")
LOGIN_HEADINGS = ("sis_user_id", "sis_login_id", "login_id", "login", "username")
EMAIL_HEADINGS = ("email", "e_mail", "email_address")
MISSING_HEADER = "needs a first row that names its columns: name, id, email, group"

_IDENTITY_HEADINGS = {
    *(*NAME_HEADINGS, *LAST_NAME_HEADINGS, *ID_HEADINGS, *EMAIL_HEADINGS),
    *("identifier", "username", "orgdefinedid"),
}
_MIN_LOCALIZED_COLUMNS = 6  # of a Moodle worksheet, whose header may be in any language
_NO_GROUP = {"", "na", "none", "nogroup", "defaultgroup", "defaultteam", "standardgruppe"}


@dataclass(frozen=True)
class Member:
    """One student's row of a roster."""

    row: int  # index in `Roster.table`
    name: str
    id: str
    email: str = ""
    group: str = ""
    logins: tuple[str, ...] = ()  # other identifiers, such as a student number
    account: str = ""  # the identifier in the system's file names, if it is none of those
    aliases: tuple[str, ...] = ()  # other names in the system's file names
    anonymous: bool = False
    submitted: str = ""  # the time of submission, in ISO 8601


@dataclass(eq=False)
class Roster:
    path: Path
    table: Table  # from the header on, all rows of one length
    header_line: int = 1
    system: str = ""  # the name of its adapter
    members: list[Member] = field(default_factory=list)
    lab: str = ""  # a Moodle worksheet belongs to one assignment
    batch: int = 0  # the last input when it was given

    @cached_property
    def headings(self) -> list[str]:
        return [normalize_heading(cell) for cell in self.table[0]]

    @cached_property
    def rows(self) -> dict[int, list[str]]:
        """The normalized cells by index in `table`, without empty rows and repeated headers."""
        return {
            index: [
                unicodedata.normalize("NFC", " ".join(unescape_cell(cell).split()))
                for cell in cells
            ]
            for index, cells in enumerate(self.table)
            if "".join(cells).strip() and list(map(normalize_heading, cells)) != self.headings
        }

    def find_columns(self, *headings: str) -> list[int]:
        return [self.headings.index(heading) for heading in headings if heading in self.headings]

    def get_cell(self, row: int, *headings: str) -> str:
        """Return the cell of `row` under the first of `headings` that the roster has."""
        return next((self.rows[row][column] for column in self.find_columns(*headings)), "")

    def get_name(self, row: int) -> str:
        parts = self.get_cell(row, *FIRST_NAME_HEADINGS), self.get_cell(row, *LAST_NAME_HEADINGS)
        return self.get_cell(row, *NAME_HEADINGS) or " ".join(parts).strip()

    def get_email(self, row: int) -> str:
        cells = self.get_cell(row, *EMAIL_HEADINGS), *self.rows[row]
        return next((cell for cell in cells if re.fullmatch(r"[^@\s]+@\S+", cell)), "").casefold()

    def get_group(self, row: int, *headings: str) -> str:
        group = self.get_cell(row, *headings)
        return "" if normalize_name(group) in _NO_GROUP else group

    def get_identifiers(self, row: int, *headings: str) -> Iterator[str]:
        """Yield the non-empty cells of `row` under `headings`."""
        for column in self.find_columns(*headings):
            identifier = strip_decimal_zeros(self.rows[row][column].removeprefix("#"))
            if re.fullmatch(r"\d[.,]?\d*E\+\d+", identifier):
                raise PBToolsError(
                    f"{self.path}: a spreadsheet has rounded an id to {identifier}; "
                    f"download the list again, or save that column as text"
                )
            if identifier:
                yield identifier

    def set_members(self, members: Iterable[Member]) -> None:
        """Raises `PBToolsError` if there are no `members`, or two rows conflict."""
        unique: dict[str, Member] = {}
        for member in members:
            key = member.id or member.email or member.name
            first = unique.setdefault(key, member)
            differs = (first.name, first.group) != (member.name, member.group)
            if first is not member and (differs or not (member.id or member.email)):
                raise PBToolsError(
                    f"{self.path}, rows {self.header_line + first.row} and "
                    f"{self.header_line + member.row} both name {key}; list each student once, "
                    f"and give students of one name different ids"
                )
        if not unique:
            raise PBToolsError(f"{self.path} lists no students")
        self.members = list(unique.values())


def read_roster_table(path: Path) -> Roster:
    """Read the cells of a roster, but not yet its members."""
    if not path.is_file():
        raise PBToolsError(f"the roster {path} was not found")
    if path.read_bytes().startswith((b"PK\x03\x04", b"\xd0\xcf")):
        raise PBToolsError(f"{path} is a workbook or a zip; save the roster as CSV")
    located = find_table(path, lambda cells: len(cells) > 1 and has_identity_heading(cells))
    located = located or find_table(path, lambda cells: len(cells) >= _MIN_LOCALIZED_COLUMNS)
    if not located:
        return Roster(path, _read_single_column(path))
    width = len(located.table[0])
    for line, cells in enumerate(located.table, located.header_line):
        if any(cell.strip() for cell in cells[width:]):
            raise PBToolsError(
                f"{path}, row {line} has more cells than the header; "
                f"put quotes around a name that holds a comma"
            )
    table = [(cells + [""] * width)[:width] for cells in located.table]
    return Roster(path, table, located.header_line)


def has_identity_heading(cells: Iterable[str]) -> bool:
    return any(normalize_heading(cell) in _IDENTITY_HEADINGS for cell in cells)


def _read_single_column(path: Path) -> Table:
    """Read one name on each line, such as Ada Lovelace or Lovelace, Ada."""
    lines = [line.strip().strip(",;").strip('"') for line in read_text(path).splitlines()]
    lines = [line for line in lines if line and not line.startswith("#")]
    if any(re.search(r"[;\t|]|,(\S|.*[,\d@])", line) for line in lines):
        raise PBToolsError(f"{path} {MISSING_HEADER}")
    return [[line] for line in (lines if has_identity_heading(lines[:1]) else ["name", *lines])]
