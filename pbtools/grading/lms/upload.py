"""The input of an adapter's `write_uploads`, and the filling in of gradebook exports."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from pbtools.grading.lms.roster import Member, Roster
from pbtools.grading.schema import Record, format_number
from pbtools.grading.storage.ledger import Entry
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.tables import Table, format_upload_csv
from pbtools.grading.text import parse_number, strip_decimal_zeros

_MAX_LISTED_NAMES = 20


class MarkedSubmission(NamedTuple):
    entries: Sequence[Entry]  # the first one counts
    record: Record
    is_team: bool


class GradeColumn(NamedTuple):
    title: str
    maximum: float | None


@dataclass(frozen=True)
class UploadContext:
    output: OutputDirectory
    rosters: Sequence[Roster]  # of the adapter's system
    maxima: Mapping[str, float]  # by lab
    current_lab: str
    submissions: Sequence[MarkedSubmission]  # those with a file from the adapter's system
    get_record: Callable[[Roster, Member, str], Record | None]  # the last argument is the lab
    render_page: Callable[[Record], bytes]
    render_notebook: Callable[[Record], bytes]

    def get_paths(self, lab: str, name: str) -> list[str]:
        """Each lab has a directory. The current lab's files are also at the top of upload/."""
        paths = [f"upload/lab{lab}/{name}"]
        return [*paths, f"upload/{name}"] if lab == self.current_lab else paths

    def write_archive[T](
        self, lab: str, name: str, items: Mapping[str, T], render: Callable[[T], bytes]
    ) -> None:
        """Write a zip that has `render(item)` under each key of `items`."""
        for path in self.get_paths(lab, name):
            self.output.write_archive(
                path, lambda: ((member, render(item)) for member, item in items.items())
            )


class GradebookUpload:
    """A gradebook export, reduced to the students' identifiers and the columns of marked labs.

    An empty cell can delete a mark, so a cell with no finished mark keeps its value.
    """

    def __init__(
        self, context: UploadContext, roster: Roster, system_title: str, excused_value: str = ""
    ) -> None:
        self._context = context
        self._roster = roster
        self._system_title = system_title
        self._excused_value = excused_value
        self._notify = context.output.notify
        self._table = [list(cells) for cells in roster.table]
        self.filled_columns: list[int] = []

    def fill_columns(
        self, columns: Mapping[int, GradeColumn], skipped_labs: Iterable[str] = ()
    ) -> None:
        for lab in sorted(self._context.maxima.keys() - set(skipped_labs)):
            indices = find_lab_columns(lab, columns)
            if len(indices) == 1:
                self._fill_column(indices[0], columns[indices[0]], lab)
            else:
                self._notify(
                    f"{self._roster.path.name} has {len(indices) or 'no'} columns for lab {lab}, "
                    f"so its marks are not in upload/. "
                    f"Give an export in which one column is titled Lab {lab}."
                )

    def select_cells(
        self, identity_columns: Sequence[int], extra_rows: Iterable[int] = ()
    ) -> Table:
        """Return the header, `extra_rows` and the members' rows, without other assignments."""
        rows = sorted({0, *extra_rows, *(member.row for member in self._roster.members)})
        return [
            [strip_decimal_zeros(self._table[row][column]) for column in identity_columns]
            + [_use_decimal_point(self._table[row][column]) for column in self.filled_columns]
            for row in rows
        ]

    def write(self, table: Table) -> None:
        name = get_sheet_name(self._roster, self._context.rosters)
        self._context.output.write(f"upload/{name}", format_upload_csv(table))

    def _fill_column(self, index: int, column: GradeColumn, lab: str) -> None:
        lab_maximum = format_number(self._context.maxima[lab])
        maximum = column.maximum or self._context.maxima[lab]
        if not column.maximum:
            self._notify(
                f"{self._roster.path.name} has no maximum for {column.title}, "
                f"so its marks in upload/ are out of {lab_maximum}."
            )
        elif format_number(maximum) != lab_maximum:
            self._notify(
                f"Lab {lab} is scaled from {lab_maximum} to {self._system_title}'s "
                f"{format_number(maximum)} points."
            )
        get_record = partial(self._context.get_record, self._roster)
        for member in self._roster.members:
            record = get_record(member, lab)
            old_value = self._table[member.row][index].strip()
            if not record or record.status != "ok":
                continue
            if record.excused and not self._excused_value:
                self._notify(f"Excuse {member.name} from {column.title} in {self._system_title}.")
            new_value = self._excused_value if record.excused else scale_mark(record, maximum)
            if not new_value or old_value.upper() == new_value:
                continue
            if self._excused_value and old_value.upper() in (self._excused_value, "N/A"):
                self._notify(
                    f"{member.name}'s {column.title} is {old_value} in {self._system_title}, "
                    f"so the mark of {new_value} is not in upload/."
                )
                continue
            if old_value and parse_number(old_value) != parse_number(new_value):
                self._notify(describe_change(member, column.title, old_value, new_value))
            self._table[member.row][index] = new_value
        self.filled_columns.append(index)


def scale_mark(record: Record, maximum: float) -> str:
    """Return a finished mark out of `maximum`, to two decimals; otherwise an empty string."""
    if record.fraction is None:
        return ""
    return format_number(min(round(record.fraction * maximum + 1e-9, 2), maximum))


def describe_change(member: Member, title: str, old_value: str, new_value: str) -> str:
    student = f"{member.name} ({member.id})"
    return f"Uploading will change {student}'s {title} from {old_value} to {new_value}."


def format_names(members: Sequence[Member]) -> str:
    names = "; ".join(member.name for member in members[:_MAX_LISTED_NAMES])
    remaining_count = len(members) - _MAX_LISTED_NAMES
    return f"{names}; and {remaining_count} more" if remaining_count > 0 else names


def get_sheet_name(roster: Roster, sections: Sequence[Roster]) -> str:
    index = sections.index(roster)
    return f"{roster.system}-{index + 1}.csv" if index else f"{roster.system}.csv"


def _is_lab_title(title: str, lab: str, allow_suffix: bool = True) -> bool:
    """Whether `title` is "Lab 04", "lab4" or, with `allow_suffix`, "Lab 4: The kl inverse"."""
    if lab[:1].isdecimal():
        pattern = rf"lab[\W_]*0*{re.escape(lab.lstrip('0') or '0')}"
    else:  # an exam, for example
        pattern = rf"(lab[\W_]*)?{re.escape(lab)}"
    suffix = r"(?![a-z\d]|\.\d).*" if allow_suffix else r"\W*"
    return bool(re.fullmatch(rf"\W*{pattern}{suffix}", title, re.IGNORECASE))


def find_lab_columns(lab: str, columns: Mapping[int, GradeColumn]) -> list[int]:
    indices = [index for index, column in columns.items() if _is_lab_title(column.title, lab)]
    exact = [index for index in indices if _is_lab_title(columns[index].title, lab, False)]
    return exact or indices


def _use_decimal_point(cell: str) -> str:
    """Importers accept a decimal comma only in a file with semicolons."""
    return re.sub(r"^(-?\d+),(\d{1,2})$", r"\1.\2", cell)
