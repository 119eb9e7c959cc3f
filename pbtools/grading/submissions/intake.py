"""From uploads to entries of the ledger. No sender is dropped, and one file at a time is read."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import PurePosixPath

from pbtools.course.editions import text_digest
from pbtools.grading.assignment import Lab, identify_lab
from pbtools.grading.migrations import replace_format_1_entry
from pbtools.grading.reports.images import ImageStore
from pbtools.grading.schema import Student
from pbtools.grading.storage.ledger import Entry, Ledger, compute_entry_code
from pbtools.grading.storage.state import compute_digest
from pbtools.grading.submissions.discovery import Upload
from pbtools.grading.submissions.notebook import Notebook, UnreadableError, parse_notebook

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp")


def import_uploads(
    uploads: Iterable[Upload], labs: Mapping[str, Lab], only_lab: str | None, ledger: Ledger
) -> None:
    """Add `uploads` to `ledger` as one batch. With `only_lab`, other labs are left out."""
    by_sender: defaultdict[Student, list[tuple[Entry, bool]]] = defaultdict(list)
    for upload in uploads:
        by_sender[upload.origin.student].append(
            (_read_entry(upload, labs, ledger), upload.in_bundle)
        )
    entries = [entry for files in by_sender.values() for entry in _filter_files(files, only_lab)]
    main_lab = only_lab or _find_main_lab(entries, ledger)
    main_lab_senders = {entry.student for entry in entries if entry.lab == main_lab and entry.work}
    previous: defaultdict[tuple[Student, str], list[Entry]] = defaultdict(list)
    for entry in ledger.entries.values():
        if entry.work:
            previous[entry.student, entry.lab].append(entry)
    for entry in entries:
        earlier = previous[entry.student, entry.lab]
        is_other_lab = entry.work and entry.system and main_lab not in ("", entry.lab)
        if not entry.lab:
            entry.lab = main_lab
        elif is_other_lab and (earlier or entry.student not in main_lab_senders):
            entry.doubt = f"this is lab {entry.lab}, but it came in an export of lab {main_lab}"
        if entry.work:
            replace_format_1_entry(entry, earlier, labs[entry.lab], ledger)
    ledger.add_batch(entries)


def read_notebook(content: bytes, path: str, labs: Mapping[str, Lab]) -> tuple[Notebook, Lab]:
    notebook = parse_notebook(content, path)
    if not (lab := identify_lab(notebook, labs)):
        raise UnreadableError("is a notebook, but none of this course's labs")
    return notebook, lab


def store_student_images(notebook: Notebook, lab: Lab, pictures: ImageStore) -> Notebook:
    """Replace the student's images by their names in `pictures`, and drop the lab's figures."""
    given = lab.get_provided_digests(notebook)
    answer_indices = {question.cell_index for question in lab.questions}
    cells = []
    for cell in notebook.cells:
        is_lab_cell = (
            cell.source.strip()
            and text_digest(cell.source) in given
            and lab.locate_cell(cell) not in answer_indices
        )
        names = () if is_lab_cell else tuple(map(pictures.add, cell.pictures))
        cells.append(replace(cell, pictures=names))
    return replace(notebook, cells=tuple(cells))


def _read_entry(upload: Upload, labs: Mapping[str, Lab], ledger: Ledger) -> Entry:
    entry = Entry(code="", lab="", file=upload.path, **upload.origin._asdict())
    entry.modified = upload.modified
    entry.copy = upload.copy
    # The dates in a system's zip are in the server's time zone.
    has_local_date = entry.system in ("", "github") and upload.outer_modified
    entry.received = upload.outer_modified if has_local_date else time.time()
    content = b""
    try:
        content = upload.read()
        notebook, lab = read_notebook(content, upload.path, labs)
        notebook = store_student_images(notebook, lab, ledger.pictures)
        given = lab.get_provided_digests(notebook)
        entry.untouched = not any(
            cell.pictures or (cell.source.strip() and text_digest(cell.source) not in given)
            for cell in notebook.cells
        )
        entry.lab = lab.number
        entry.work = ledger.save_notebook(notebook)
    except UnreadableError as error:
        entry.cause = f"{entry.name} {error}"
    except MemoryError:
        entry.cause = f"this machine lacked the memory to read {entry.name}"
        entry.failed = True
    if not entry.work:
        entry.lab = _find_lab_of_unreadable(content, upload.path, labs)
        if content and PurePosixPath(upload.path).suffix.lower() in _IMAGE_SUFFIXES:
            entry.picture = ledger.pictures.add(content)
    content_digest = compute_digest(content or [entry.file, entry.cause])
    if entry.prefix:  # it may hold the part of a username that tells two students apart
        content_digest += entry.prefix
    entry.code = compute_entry_code(entry.student, content_digest)
    return entry


def _filter_files(files: list[tuple[Entry, bool]], only_lab: str | None) -> list[Entry]:
    """Return one sender's entries, without other labs and the blank handouts in a bundle."""
    entries = [entry for entry, _ in files]
    if any(entry.work and not entry.untouched for entry in entries):
        has_one_file = [entry.lab for entry in entries].count(only_lab or "") == 1
        entries = [
            entry
            for entry, in_bundle in files
            if not (entry.untouched and in_bundle) or (entry.lab == only_lab and has_one_file)
        ]
    if selected := [entry for entry in entries if only_lab in (None, entry.lab) or not entry.lab]:
        return selected
    cause = "; ".join(f"{entry.name} is lab {entry.lab}, not lab {only_lab}" for entry in entries)
    code = compute_entry_code(entries[-1].student, f"{entries[-1].code} {only_lab}")
    return [replace(entries[-1], code=code, lab=only_lab or "", work="", cause=cause)]


def _find_main_lab(entries: list[Entry], ledger: Ledger) -> str:
    """Return the lab with at least twice the senders of any other, among all or the new files."""
    readable = [entry for entry in entries if entry.work]
    new = [entry for entry in readable if entry.code not in ledger.entries]
    for subset in (readable, new):
        pairs = {(entry.lab, entry.student) for entry in subset}
        counts = Counter(lab for lab, _ in pairs).most_common(2)
        if len(counts) == 1 or (counts and counts[0][1] >= 2 * counts[1][1]):
            return counts[0][0]
    return ""


def _find_lab_of_unreadable(content: bytes, path: str, labs: Mapping[str, Lab]) -> str:
    """Return the lab that the first cell id or the path names, or an empty string."""
    if (match := re.search(rb'"id": *"([a-z0-9]+)-', content)) and match[1].decode() in labs:
        return match[1].decode()
    stems = {number: lab.file_name.removesuffix(".ipynb") for number, lab in labs.items()}
    return next((number for number, stem in stems.items() if stem in path), "")
