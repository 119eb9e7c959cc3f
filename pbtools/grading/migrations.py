"""Conversion of output directories of earlier formats.

Format 1 stored each input's marks, but no notebooks. Format 2 stored the ledger, but not the
options of its runs. Each step is safe to repeat, and records.json is converted last.
"""

import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import PurePosixPath
from typing import Any

from pbtools.errors import PBToolsError
from pbtools.grading.assignment import Lab, normalize_lab_number
from pbtools.grading.execution.marking import prepare_submission
from pbtools.grading.lms import parse_name
from pbtools.grading.manual import overrides
from pbtools.grading.manual.written_state import RowState
from pbtools.grading.schema import Record, Student
from pbtools.grading.storage.ledger import Entry, Ledger, compute_entry_code
from pbtools.grading.storage.state import StateStore, compute_digest
from pbtools.grading.text import normalize_identifier, normalize_name, parse_number, split_name

# The words that format 2 ignored in the name of a plain file.
_FORMAT_2_FILLER = re.compile(
    r"\b((lab|hw|homework|week) ?\d+|(lab|hw|copy|untitled|v)\d*|ipynb|of|final|draft|notebook"
    r"|(re)?submission)\b"
)

_History = list[tuple[Student, str, dict[str, str]]]  # each row's student, lab and last values


def migrate(store: StateStore) -> bool:
    """Convert the files of `store` to the current format, and return whether any were older."""
    _migrate_written(store)
    version, saved = store.load_versioned("records")
    if version not in (1, 2):
        return False
    shutil.copy(store.get_path("records"), store.get_path(f"records-format-{version}"))
    if version == 1:
        entries = _read_format_1(saved, store)
        latest = []
    else:
        history = [
            (Student(name, identifier), lab, values)
            for (name, identifier, lab), values in (store.load("history") or {}).get("marks", ())
        ]
        entries = _read_format_2(saved["entries"], history, store)
        latest = saved["latest"]
        _migrate_overrides(history, store)
    last_batch = max((entry.batches[-1] for entry in entries), default=0)
    store.save("shown", {"batch": last_batch, "reasons": None})
    store.save("records", {"entries": list(map(asdict, entries)), "latest": latest})
    return True


def check_default_solutions(ledger: Ledger, labs: Mapping[str, Lab]) -> None:
    """Raise `PBToolsError` if migrated marks were not made with `labs`, the default solutions."""
    for entry in ledger.entries.values():
        if entry.migrated and (record := ledger.load_marks(entry)[1]):
            tasks = labs[entry.lab].tasks if entry.lab in labs else ()
            points = {task.name: task.points for task in tasks}
            if any(points.get(answer.name) != answer.max_points for answer in record.answers):
                raise PBToolsError(
                    f"an earlier version of pbtools marked lab {entry.lab} with other solutions, "
                    f"and did not store its options; give --solutions DIR once"
                )


def replace_format_1_entry(
    entry: Entry, earlier: Sequence[Entry], lab: Lab, ledger: Ledger
) -> None:
    """Replace the one of `earlier` that has no notebook, if `entry` has the same answers."""
    for old in earlier:
        if old.has_notebook or old.code not in ledger.entries:
            continue
        if not (marks := ledger.load_marks(old)[1]):
            continue
        record = prepare_submission(ledger.load_notebook(entry), lab).record
        code = {answer.name: answer.code for answer in record.exercises}
        words = {answer.name: answer.text.split() for answer in record.written}
        if all(code.get(answer.name) == answer.code for answer in marks.exercises) and all(
            words.get(answer.name, []) == answer.text.split() for answer in marks.written
        ):
            del ledger.entries[old.code]  # its marks stay in records-format-1.json
            ledger.entries[entry.code] = replace(entry, batches=old.batches)


def _read_format_1(inputs: Mapping[str, list[dict[str, Any]]], store: StateStore) -> list[Entry]:
    entries = {}
    for batch, rows in enumerate(inputs.values(), 1):
        for row in rows:
            record = Record.from_json(row)
            code = compute_entry_code(record.student, compute_digest(row))
            entry = Entry(code, record.student, record.lab, record.file, batches=[batch])
            for origin in filter(None, map(parse_name, PurePosixPath(record.file).parts)):
                if origin.student == record.student:
                    entry = replace(entry, **origin._asdict())
            entry = replace(entry, late=record.late, migrated=True, has_notebook=False)
            if record.status == "unreadable":
                entry.cause = "; ".join(record.notes)
            else:
                entry.work = compute_digest(row)
                store.save(f"marks/{code}", {"basis": "", "record": asdict(record)})
            entries[code] = entry
    pages = store.load_cache("pages") or ()
    store.save("files", {name: ["", ""] for name in pages})
    return list(entries.values())


def _read_format_2(rows: list[dict[str, Any]], history: _History, store: StateStore) -> list[Entry]:
    entries = []
    for fields in rows:
        del fields["lab_is_known"]
        entry = Entry.from_json(fields | {"has_notebook": not fields["migrated"]})
        marks = store.load_cache(f"marks/{entry.code}")
        # The limits of these marks are unknown, so marking again could lower them.
        entry.migrated = entry.migrated or bool(marks and marks["basis"])
        entries.append(entry)
    _record_owners(entries, history, store)
    return entries


def _record_owners(entries: list[Entry], history: _History, store: StateStore) -> None:
    """Keep the owners that format 2 found by inexact names."""
    column = overrides.COLUMNS.index("submission")
    assigned_codes = {cells[column].strip("[]").lower() for cells in store.load("overrides") or ()}
    by_file = {(entry.file, entry.lab): entry for entry in entries}
    owners: dict[tuple[Student, str], Student] = {}  # by sender and lab
    for student, lab, values in history:
        entry = by_file.get((values["file"], lab))
        if not entry or entry.code in assigned_codes:
            continue
        if values["status"] == "ok" if entry.system else student != entry.student:
            owners.setdefault((entry.student, lab), student)
    first_names: dict[str, Student] = {}  # without a roster, "Ada lab 1" and "Ada lab 2" were one
    for entry in entries:
        entry.migrated_owner = owners.get((entry.student, entry.lab))
        if entry.system:
            continue
        if entry.migrated_owner and entry.migrated_owner.id == entry.code:
            entry.migrated_owner = None  # the file's name named nobody
        name = normalize_name(_FORMAT_2_FILLER.sub("", " ".join(split_name(entry.student.name))))
        first = first_names.setdefault(name, entry.student)
        if name and not entry.migrated_owner and first != entry.student:
            entry.migrated_owner = first


def _migrate_overrides(history: _History, store: StateStore) -> None:
    """Tie each fixed total to the marks of the last run. Review reasons have been reworded."""
    bases = store.load("overrides-seen") or {}
    values_by_student = defaultdict(list)
    for student, lab, values in history:
        for key in {normalize_identifier(student.id), normalize_name(student.name)} - {""}:
            values_by_student[key, lab].append(values)
    for cells in store.load("overrides") or ():
        row = dict(zip(overrides.COLUMNS, cells, strict=True))
        if not (basis := bases.get(f"{overrides.compute_row_key(row)} mark")):
            continue
        basis.pop("concerns", None)
        key = normalize_identifier(row["id"]) or normalize_name(row["student"])
        matches = values_by_student[key, normalize_lab_number(row["lab"])]
        if row["exercise"].lower() == "total" and len(matches) == 1:
            marks = {name: value.partition(" of ") for name, value in matches[0].items()}
            basis["points"] = {
                name: points
                for name, (points, _, maximum) in marks.items()
                if name != "total" and parse_number(maximum)
            }
    store.save("overrides-seen", bases)


def _migrate_written(store: StateStore) -> None:
    """Merge written.json and written-past.json, so that one atomic write saves both."""
    version, typed = store.load_versioned("written")
    if version != 1:
        return
    shutil.copy(store.get_path("written"), store.get_path("written-format-1"))
    states = {name: RowState(**past) for name, past in (store.load("written-past") or {}).items()}
    for name, cells in typed.items():
        state = states.setdefault(name, RowState())
        state.cells = cells
        points = parse_number(cells["points"])
        if points is not None and not state.marks:
            state.marks.append([points, cells["comment"]])
    store.save("written", {name: asdict(state) for name, state in states.items()})
