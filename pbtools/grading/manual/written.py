"""written.csv: it lists the written answers, and the grader types points and comments in it.

Typed cells are stored, in one atomic write, before the sheet is rewritten. So they survive a
deleted row, an older copy of the sheet, and a run that is killed.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict

from pbtools._files import write_atomically
from pbtools.grading.assignment import Lab
from pbtools.grading.manual.written_state import (
    COLUMNS,
    KEY,
    LABEL_COLUMNS,
    RowState,
    compute_labels,
    compute_row_name,
)
from pbtools.grading.reports.images import IMAGE_REFERENCE
from pbtools.grading.schema import Record, WrittenAnswer, format_number
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.storage.tables import (
    Row,
    Sheet,
    format_csv,
    get_sheet_warnings,
    raise_row_errors,
    read_sheet,
)
from pbtools.grading.submissions.selection import Submission
from pbtools.grading.text import parse_number

NO_ANSWER = "(no answer)"
NO_COMMENT = "-"

_OPTIONAL = "(Optional: its points count only if it has a row in weights.csv.) "
_ANSWER_CHANGED = "the answer changed after it was marked"
_ADDITIONS_CHANGED = "also_added changed after the answer was marked"
_RUBRIC_CHANGED = "the question or its marking guide changed after the answer was marked"


class WrittenMarks:
    def __init__(
        self, submissions: Sequence[Submission], labs: Mapping[str, Lab], output: OutputDirectory
    ) -> None:
        """Raises `PBToolsError` for an invalid sheet."""
        self._path = output.path / "written.csv"
        self._output = output
        self._submissions = submissions
        saved = output.store.load("written") or {}
        self._states = {name: RowState(**fields) for name, fields in saved.items()}
        self._maxima: dict[str, float] = {}  # by row name
        for submission in submissions:
            for question in labs[submission.lab].questions if submission.lab in labs else ():
                name = self._find_row_name(submission, question.name)
                self._maxima[name] = question.points
                cells = (*submission.student, submission.lab, question.name, "")
                state = self._states.setdefault(name, RowState())
                state.add_labels(dict(zip(LABEL_COLUMNS, cells, strict=True)))
        self._parse_typed_rows(self._read_sheet())

    def merge(self, records: Sequence[Record]) -> None:
        """Put the typed marks into `records`, one for each submission, and update the sheet."""
        sheet = self._read_sheet()  # again, since the grader may have saved it during the marking
        for name, row in self._parse_typed_rows(sheet).items():
            self._states.setdefault(name, RowState()).update_cells(row)
        rows = {}
        for submission, record, answer in _order_by_question(self._submissions, records):
            name = self._find_row_name(submission, answer.name)
            rows[name] = self._merge_answer(name, submission, record, answer)
        self._output.store.save("written", {name: asdict(s) for name, s in self._states.items()})
        orphans = [s.cells for name, s in self._states.items() if s.cells and name not in rows]
        self._write_sheet(sheet, [*rows.values(), *orphans])

    def _find_row_name(self, submission: Submission, exercise: str) -> str:
        """Prefer a row with typed cells, then one that a sheet has shown."""
        names = [compute_row_name(s, submission.lab, exercise) for s in submission.identities]
        existing = [name for name in names if name in self._states]
        return next((name for name in existing if self._states[name].cells), [*existing, *names][0])

    def _read_sheet(self) -> Sheet:
        sheet = read_sheet(self._path, COLUMNS, required=("points", "comment", "key"))
        for row in sheet.rows.values():
            row["key"] = row["key"].lower()
        return sheet

    def _merge_answer(
        self, name: str, submission: Submission, record: Record, answer: WrittenAnswer
    ) -> Row:
        """Enter the typed mark in `answer`, and return its row of the sheet."""
        state = self._states.setdefault(name, RowState())
        typed = state.cells
        comment = typed.get("comment", "")
        answer.points = parse_number(typed.get("points", ""))
        answer.comment = "" if comment == NO_COMMENT else comment
        image_note = f"see answers/lab{record.lab}/"
        row = {
            "student": record.student.name,
            "id": record.student.id,
            "lab": record.lab,
            "exercise": answer.name,
            "question": _OPTIONAL + answer.question if answer.optional else answer.question,
            "answer": IMAGE_REFERENCE.sub(image_note, answer.text) or NO_ANSWER,
            "also_added": IMAGE_REFERENCE.sub(image_note, record.additions),
            "marking_guide": answer.guide,
            "max_points": format_number(answer.max_points),
            "points": typed.get("points", ""),
            "comment": comment,
            "recheck": "",
        }
        _track_context(state, submission, record, answer, row["also_added"])
        words = (answer.text or record.additions).split()
        version = compute_digest([words, state.rechecks] if state.rechecks else words)
        row["key"] = f"w1-{name}-{version[:8]}"
        if answer.points is None:
            answer.points = None if words else 0
        elif typed.get("recheck") or typed["key"] != row["key"]:
            cause = state.cause or _ANSWER_CHANGED
            record.flag(f"{answer.name}: {cause}; see recheck in written.csv")
            row["recheck"] = f"Change the points, or clear this cell to keep them: {cause}."
        elif answer.points > answer.max_points:
            record.flag(f"{answer.name}: its points are above the exercise's maximum")
        else:
            state.cause = ""
        state.add_labels(row)
        return typed | row

    def _parse_typed_rows(self, sheet: Sheet) -> dict[str, Row]:
        """Return the rows in which the grader typed something, by row name."""
        all_labels = {label for state in self._states.values() for label in state.labels}
        typed: dict[str, Row] = {}
        errors = []
        for line, row in sheet.rows.items():
            typed_columns = ["points", "comment", *(c for c in row if c not in COLUMNS)]
            if not any(row[column] for column in typed_columns):
                continue
            if not (row["key"] or row["exercise"] or row["answer"]):
                continue  # the grader's own sum or remark, under the table
            subject = " ".join(", ".join(filter(None, (row["student"], row["exercise"]))).split())
            location = f"row {line} ({subject:.80})"
            if not (key := KEY.fullmatch(row["key"])):
                errors.append(f"{location}: its key is missing, changed, or from a newer pbtools")
                continue
            name = key["row"]
            error = self._check_labels(name, row, all_labels) or self._check_points(name, row)
            if name in typed and any(
                typed[name][column] != row[column] for column in typed_columns
            ):
                error = error or "an earlier row marks the same answer differently"
            if error:
                errors.append(f"{location}: {error}")
            typed[name] = row
        raise_row_errors(self._path, errors)
        return typed

    def _check_labels(self, name: str, row: Row, all_labels: set[str]) -> str:
        own_labels = self._states.get(name, RowState()).labels
        for column, label in compute_labels(row).items() if own_labels else ():
            if label in all_labels and label not in own_labels:
                return (
                    f"its key belongs to another {column}, "
                    f"as after sorting only some of the columns; undo the sort"
                )
        return ""

    def _check_points(self, name: str, row: Row) -> str:
        if (points := parse_number(row["points"])) is None:
            return f"the points {row['points']!r:.30} are not a number" if row["points"] else ""
        state = self._states.get(name, RowState())
        maximum = self._maxima.get(name, parse_number(row["max_points"]))
        if maximum is None or points == parse_number(state.cells.get("points", "")):
            return ""
        if 0 <= points <= max(maximum, state.maximum or 0):  # the sheet may show an older maximum
            return ""
        return f"{row['points']} points is outside 0 to {format_number(maximum)}"

    def _write_sheet(self, sheet: Sheet, rows: list[Row]) -> None:
        """Leave the grader's file unchanged unless it lacks a row, a mark or a recheck."""

        def summarize(row: Row) -> tuple[str | bool, ...]:
            return row["key"], row["points"], row["comment"], bool(row.get("recheck"))

        for message in get_sheet_warnings(self._path):
            self._output.notify(message)
        actual = {summarize(row) for row in sheet.rows.values() if row["key"]}
        if self._path.exists() and actual == set(map(summarize, rows)):
            return
        columns = list(dict.fromkeys([*sheet.columns, *COLUMNS, *(c for row in rows for c in row)]))
        table = [columns, *([row.get(column, "") for column in columns] for row in rows)]
        try:
            if self._path.exists():
                self._output.back_up(self._path.name, self._path.read_bytes())
            write_atomically(self._path, format_csv(table, sheet.delimiter))
        except PermissionError:
            self._output.notify(
                f"{self._path} is open in another program. Its marks were read; "
                f"close it and run again to add the new answers"
            )


def _track_context(
    state: RowState, submission: Submission, record: Record, answer: WrittenAnswer, also_added: str
) -> None:
    """Request a recheck if anything that the grader sees beside the answer has changed."""
    attachment_codes = [entry.code for entry in submission.attachments]
    additions = compute_digest([record.additions.split(), attachment_codes])
    rubric = compute_digest([answer.question.split(), answer.guide.split()])
    if state.additions is None:  # the stored cell shows what the grader saw
        seen = state.cells.get("also_added", "") if state.cells else also_added
        additions_changed = _get_ascii_prefix(seen) != _get_ascii_prefix(also_added)
    else:
        additions_changed = state.additions != additions
    if state.maximum not in (None, answer.max_points):
        state.request_recheck(
            f"it was marked out of {state.maximum:g}, and is now out of {answer.max_points:g}"
        )
    elif additions_changed:
        state.request_recheck(_ADDITIONS_CHANGED)
    elif state.rubric not in (None, rubric):
        state.request_recheck(_RUBRIC_CHANGED)
    if answer.points is None:
        state.cause = ""
    state.maximum = answer.max_points
    state.additions = additions
    state.rubric = rubric


def _get_ascii_prefix(cell: str) -> str:
    """Return the part of `cell` that survives any spreadsheet's encoding and length limit."""
    return re.sub("[^A-Za-z0-9]", "", cell)[:5000]


def _order_by_question(
    submissions: Sequence[Submission], records: Sequence[Record]
) -> Iterator[tuple[Submission, Record, WrittenAnswer]]:
    groups = defaultdict(list)
    for submission, record in zip(submissions, records, strict=True):
        for answer in record.written if record.marked else ():
            groups[record.lab, answer.name].append((submission, record, answer))
    for record in sorted(records, key=lambda record: (record.lab, -len(record.written))):
        for answer in record.written:
            yield from groups.pop((record.lab, answer.name), ())
