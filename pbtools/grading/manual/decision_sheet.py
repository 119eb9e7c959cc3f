"""A CSV file of decisions, which only the grader edits."""

from collections.abc import Callable, Mapping, Sequence

from pbtools._files import write_atomically
from pbtools.grading.assignment import Lab, normalize_lab_number
from pbtools.grading.roster.matching import Owners
from pbtools.grading.roster.owner import Owner, format_owners
from pbtools.grading.schema import Student
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.tables import (
    Row,
    format_csv,
    get_sheet_warnings,
    raise_row_errors,
    read_sheet,
)


class RowError(Exception):
    """One row of a sheet is invalid."""


class DecisionSheet:
    """A missing file is restored, and a deleted row is backed up and reported."""

    def __init__(
        self, name: str, columns: Sequence[str], required: Sequence[str], output: OutputDirectory
    ) -> None:
        self.path = output.path / f"{name}.csv"
        self._columns = columns
        self._output = output
        self._previous_rows: list[list[str]] = output.store.load(name) or []
        if not self.path.exists():
            write_atomically(self.path, format_csv([columns, *self._previous_rows]))
            if self._previous_rows:
                output.notify(
                    f"{self.path} was missing, and is restored. Delete rows to undo them."
                )
        rows = read_sheet(self.path, columns, required).rows
        self.rows = {line: row for line, row in rows.items() if any(self._get_cells(row))}

    def process_rows(
        self, process: Callable[[int, Row], None], lines: Sequence[int] | None = None
    ) -> None:
        """Call `process` on each of `lines`, or on all rows, and raise their `RowError`s as one."""
        errors = []
        for line in self.rows if lines is None else lines:
            try:
                process(line, self.rows[line])
            except RowError as error:
                errors.append(f"row {line}: {error}")
        raise_row_errors(self.path, errors)

    def save(self) -> None:
        rows = [self._get_cells(row) for row in self.rows.values()]
        current = set(map(tuple, rows))
        if deleted := [cells for cells in self._previous_rows if tuple(cells) not in current]:
            previous = format_csv([self._columns, *self._previous_rows])
            self._output.back_up(self.path.name, previous.encode())
        for cells in deleted:
            summary = ", ".join(filter(None, cells))
            self._output.notify(f"{self.path.name} no longer has: {summary:.200}")
        for message in get_sheet_warnings(self.path):
            self._output.notify(message)
        self._output.store.save(self.path.stem, rows)

    def _get_cells(self, row: Row) -> list[str]:
        return [row[column] for column in self._columns]


def parse_lab(text: str, labs: Mapping[str, Lab]) -> str:
    if not text or (lab := normalize_lab_number(text)) not in labs:
        raise RowError(f"there is no lab {text!r}; the labs are {', '.join(labs)}")
    return lab


def find_owner(row: Row, lab: str, owners: Owners) -> Owner:
    """Return the one student or team that the cells `student` and `id` name."""
    typed = Student(row["student"], row["id"])
    if not (matches := owners.find(typed, lab)):
        raise RowError(f"there is no student {typed}; copy the name and id from gradebook.csv")
    if len(matches) > 1:
        raise RowError(f"{typed} may be {format_owners(matches)}; give both the name and the id")
    return matches[0]
