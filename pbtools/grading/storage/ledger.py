"""Every file that was ever handed in. Entries are added, and never removed.

An entry is identified by its student and its content. The ledger stores each notebook's text and
images, so a later run can mark it again without the export that contained it.
"""

from dataclasses import asdict, dataclass, field
from pathlib import PurePosixPath
from typing import Any

from pbtools.errors import PBToolsError
from pbtools.grading.reports.images import ImageStore
from pbtools.grading.schema import Record, Student
from pbtools.grading.storage.state import StateStore, compute_digest
from pbtools.grading.submissions.notebook import Cell, Notebook


@dataclass
class Entry:
    """One file. The field names are the keys of .pbtools/records.json."""

    code: str  # its identifier in overrides.csv
    student: Student  # as in the file's name
    lab: str
    file: str
    work: str = ""  # the digest of its cells; empty if it is no readable notebook
    system: str = ""  # the adapter that parsed its name; empty for a plain file
    file_id: int = 0  # from the system; a later upload has a larger one
    original: str = ""  # the file name that the student chose
    prefix: str = ""  # Blackboard's text before the username, which may contain a part of it
    submitted: str = ""  # the system's time of submission, in ISO 8601
    received: float = 0  # a timestamp at which the file is known to have existed
    modified: float = 0
    copy: int = 0  # the 1 of "lab (1).ipynb"
    late: bool = False  # Canvas's flag
    batches: list[int] = field(default_factory=list)  # the inputs that contained it, oldest first
    untouched: bool = False  # it is the blank handout
    cause: str = ""  # why it cannot be marked
    failed: bool = False  # because of the machine
    picture: str = ""  # its name in the image store, if the file is an image
    doubt: str = ""  # a review reason
    migrated: bool = False  # an earlier format's marks stand until the file is imported again
    has_notebook: bool = True  # format 1 stored only the marks
    migrated_owner: Student | None = None  # the owner that an earlier format had established

    @property
    def name(self) -> str:
        return PurePosixPath(self.file).name

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Entry":
        entry = cls(**fields)
        entry.student = Student(*entry.student)
        if entry.migrated_owner:
            entry.migrated_owner = Student(*entry.migrated_owner)
        return entry

    def __str__(self) -> str:
        return f"{self.file} [{self.code}]"


class Ledger:
    def __init__(self, store: StateStore) -> None:
        self._store = store
        self.pictures = ImageStore(store.directory / "pictures")
        saved = store.load("records") or {"entries": [], "latest": []}
        self.entries = {fields["code"]: Entry.from_json(fields) for fields in saved["entries"]}
        self.latest: list[str] = saved["latest"]  # the codes of the last input

    @property
    def last_batch(self) -> int:
        return max((entry.batches[-1] for entry in self.entries.values()), default=0)

    def add_batch(self, entries: list[Entry]) -> None:
        """Add one input. A file that was added before keeps its position in the order."""
        has_new_files = any(entry.code not in self.entries for entry in entries)
        new_batches = [self.last_batch + 1] if has_new_files else []
        for entry in entries:
            previous = self.entries.get(entry.code)
            entry.batches = sorted({*(previous.batches if previous else []), *new_batches})
            if previous and (previous.file_id > entry.file_id or (entry.failed and previous.work)):
                previous.batches = entry.batches
                continue
            if previous and previous.work:
                entry.modified = previous.modified
                entry.doubt = previous.doubt
                entry.migrated_owner = previous.migrated_owner
                if previous.received and previous.file_id == entry.file_id:
                    entry.received = min(previous.received, entry.received)
            self.entries[entry.code] = entry
        self.latest = [entry.code for entry in entries]
        entries_json = [asdict(entry) for entry in self.entries.values()]
        self._store.save("records", {"entries": entries_json, "latest": self.latest})

    def save_notebook(self, notebook: Notebook) -> str:
        """Store `notebook`, and return a digest of its text and images."""
        cells = compute_digest([(cell.kind, cell.source, cell.pictures) for cell in notebook.cells])
        work = compute_digest([cells, notebook.stamp])
        if not self._store.get_path(f"notebooks/{work}").exists():
            self._store.save(f"notebooks/{work}", asdict(notebook))
        return work

    def load_notebook(self, entry: Entry) -> Notebook:
        saved = self._store.load(f"notebooks/{entry.work}")
        if saved is None:
            raise PBToolsError(f"the ledger's copy of {entry.file} is missing; mark it again")
        cells = (Cell(**cell | {"pictures": tuple(cell["pictures"])}) for cell in saved["cells"])
        return Notebook(**saved | {"cells": tuple(cells)})

    def load_marks(self, entry: Entry) -> tuple[str, Record | None]:
        """Return a digest of the inputs of the last automatic marks, and those marks."""
        load = self._store.load_cache if entry.has_notebook else self._store.load
        saved = load(f"marks/{entry.code}")
        return (saved["basis"], Record.from_json(saved["record"])) if saved else ("", None)

    def save_marks(self, entry: Entry, basis: str, record: Record) -> None:
        self._store.save(f"marks/{entry.code}", {"basis": basis, "record": asdict(record)})


def compute_entry_code(student: Student, content_digest: str) -> str:
    return f"s{compute_digest([student, content_digest])[:10]}"  # never a number in a spreadsheet
