"""Reading CSV files as graders save them, and writing ones that are safe in a spreadsheet."""

import csv
import io
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from pbtools.errors import PBToolsError
from pbtools.grading.text import decode_text, parse_number, sanitize_text

Row = dict[str, str]
Table = list[list[str]]

_DELIMITERS = ",;\t|"
_MAX_PREAMBLE_LINES = 20
_MAX_CELL_LENGTH = 30_000  # Excel's limit is 32,767
_FORMULA = "[=+\\-@＝＋－＠]"
_WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


class LocatedTable(NamedTuple):
    table: Table  # from the header on
    header_line: int  # the header's row number in a spreadsheet
    delimiter: str


@dataclass
class Sheet:
    columns: Sequence[str]
    rows: dict[int, Row] = field(default_factory=dict)  # by row number in a spreadsheet
    delimiter: str = ","


def read_text(path: Path) -> str:
    try:
        text = sanitize_text(decode_text(path.read_bytes()).text.rstrip("\x1a\0"))
    except OSError as error:
        raise PBToolsError(f"{path} cannot be read ({error.strerror})") from None
    return re.sub(r'\A"?sep=."?\n', "", text)


def find_table(path: Path, is_header: Callable[[list[str]], bool]) -> LocatedTable | None:
    """Parse `path` from its first line that is a header, with that line's delimiter."""
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text) + 2))
    lines = io.StringIO(f"{text}\n\n").readlines()  # the last row is empty unless a quote is open
    for start in range(min(len(lines), _MAX_PREAMBLE_LINES)):
        for delimiter in _DELIMITERS:
            reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True)
            if not is_header(header := next(reader)):
                continue
            table = [header, *reader]
            if table[-1]:
                raise PBToolsError(
                    f"{path}, row {start + len(table)} is not valid CSV "
                    f"(a quotation mark is never closed)"
                )
            while not table[-1]:
                table.pop()
            return LocatedTable(table, start + 1, delimiter)
    return None


def read_sheet(path: Path, columns: Sequence[str], required: Collection[str]) -> Sheet:
    """Read rows with all of `columns` and the grader's own. A missing file has no rows."""
    if not path.exists() or not read_text(path).strip():
        return Sheet(columns)

    def get_column_names(cells: list[str]) -> list[str]:
        return [
            normalize_heading(cell)
            if normalize_heading(cell) in columns
            else unescape_cell(cell) or f"column {index}"
            for index, cell in enumerate(cells, 1)
        ]

    def is_header(cells: list[str]) -> bool:
        return set(required) <= {normalize_heading(cell[:100]) for cell in cells}

    if not (located := find_table(path, is_header)):
        raise PBToolsError(
            f"{path} is not a CSV file with the columns {', '.join(required)}; "
            f"save it as CSV with those columns"
        )
    header = get_column_names(located.table[0])
    if duplicates := [column for column in header if header.count(column) > 1]:
        raise PBToolsError(f"{path} has two columns named {duplicates[0]!r}; rename one")
    rows = {}
    for line, cells in enumerate(located.table[1:], located.header_line + 1):
        if any(cell.strip() for cell in cells[len(header) :]):
            raise PBToolsError(
                f"{path}, row {line} has more cells than the header; name the extra column, "
                f"or put quotes around a value that holds {located.delimiter!r}"
            )
        row = dict.fromkeys([*columns, *header], "")
        row.update(zip(header, map(unescape_cell, cells), strict=False))
        if any(row.values()) and not is_header(cells):
            rows[line] = row
    return Sheet(header, rows, located.delimiter)


def get_encoding_warnings(path: Path) -> list[str]:
    content = path.read_bytes() if path.exists() else b""
    if not content or (encoding := decode_text(content).encoding).startswith("utf"):
        return []
    outcome = f"was read as {encoding}" if encoding else "has bytes that could not be read"
    return [
        f"{path} is not UTF-8, and {outcome}. If its accents or its other scripts are wrong in "
        f"the pages, save it as CSV UTF-8 and run again."
    ]


def get_sheet_warnings(path: Path) -> list[str]:
    """Warn of a legacy encoding, and of workbooks that may have been saved instead of `path`."""
    workbooks = filter(Path.exists, map(path.with_suffix, _WORKBOOK_SUFFIXES))
    unread = [f"{workbook} is not read: save it as CSV, in {path.name}" for workbook in workbooks]
    return [*get_encoding_warnings(path), *unread]


def raise_row_errors(path: Path, errors: Sequence[str]) -> None:
    if errors:
        remainder = f"; and {len(errors) - 3} more" if len(errors) > 3 else ""
        raise PBToolsError(f"{path}, {'; '.join(errors[:3])}{remainder}. Correct it and run again")


def normalize_heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `format_csv` puts before a formula."""
    return re.sub(f"^'(?={_FORMULA})", "", cell.strip())


def format_csv(rows: Iterable[Sequence[str]], delimiter: str = ",") -> str:
    """Format `rows` for a spreadsheet, with no cell that it would evaluate."""
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(map(_escape_cell, row) for row in rows)
    return f"\ufeff{text.getvalue()}"  # without the byte-order mark, Excel misreads accents


def format_upload_csv(table: Table) -> str:
    """Format `table` for an importer, which needs its headers, numbers and dashes unchanged."""

    def escape_formula(cell: str) -> str:
        is_formula = re.match(rf"\s*{_FORMULA}.", cell) and parse_number(cell) is None
        return f"'{cell}" if is_formula else cell

    text = io.StringIO()
    csv.writer(text).writerows([table[0], *(map(escape_formula, row) for row in table[1:])])
    return text.getvalue()


def _escape_cell(cell: str) -> str:
    if len(cell) > _MAX_CELL_LENGTH:
        cell = f"{cell[:_MAX_CELL_LENGTH]} [cut here; the rest is on the pages in answers/]"
    # A spreadsheet that expects another delimiter starts a new cell after each of these.
    cell = re.sub(f'([;,\t\n])(?="*{_FORMULA})', r"\1 ", cell)[: _MAX_CELL_LENGTH + 2000]
    return f"'{cell.lstrip()}" if re.match(rf"\s*{_FORMULA}", cell) else cell
