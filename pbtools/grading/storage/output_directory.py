"""The files of an output directory. A file is backed up in history/ before it is replaced."""

import contextlib
import hashlib
import re
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from pbtools._files import write_atomically
from pbtools.errors import PBToolsError
from pbtools.grading.storage.state import StateStore, compute_digest

_REMOVABLE = re.compile(r"(feedback|answers|matches|upload)(/[\w-]+)+\.\w+")


class _Digests(NamedTuple):
    inputs: str = ""
    content: str = ""


class OutputDirectory:
    """Writes generated files by their paths relative to `path`. `notify` receives messages."""

    def __init__(self, path: Path, store: StateStore, notify: Callable[[str], None]) -> None:
        self.path = path
        self.store = store
        self.notify = notify
        self.date = datetime.now().strftime("%Y-%m-%d %H:%M")
        runs = [int(run.name) for run in path.glob("history/*") if run.name.isdecimal()]
        self.backup_directory = f"history/{max(runs, default=0) + 1:03}"
        saved = store.load_cache("files") or {}
        self._digests = {name: _Digests(*pair) for name, pair in saved.items()}
        self._written: set[str] = set()
        self._backed_up: set[str] = set()

    def ignore_in_git(self) -> None:
        gitignore = self.path / ".gitignore"
        if not gitignore.exists():
            write_atomically(gitignore, "# Marks and students' work are private.\n*\n")
        elif b"*" not in gitignore.read_bytes().splitlines():
            self.notify(
                f"{gitignore} has no line `*`, so git can stage these marks; add that line."
            )

    def write(
        self, name: str, content: str | bytes, inputs_digest: str = "", backup: bool = True
    ) -> None:
        """Replace the file `name`. A file with manual edits is backed up despite `backup`."""
        path = self.path / name
        content = content.encode() if isinstance(content, str) else content
        with _explain_permission_error(path):
            previous = path.read_bytes() if path.exists() else None
            if previous is not None and previous != content:
                recorded_digest = self._digests.get(name, _Digests()).content
                edited = recorded_digest not in ("", compute_digest(previous))
                if backup or edited:
                    self.back_up(name, previous)
                if edited:
                    self.notify(
                        f"{name} was changed by hand, and has been made again. Your version is in "
                        f"{self.backup_directory}/. To change a mark, use overrides.csv."
                    )
            if previous != content:
                write_atomically(path, content)
        self._digests[name] = _Digests(inputs_digest, compute_digest(content))
        self._written.add(name)

    def refresh(self, name: str, inputs_digest: str, render: Callable[[], str | bytes]) -> None:
        """Write `render()` to the file `name`, unless `inputs_digest` is unchanged."""
        recorded_digest = self._digests.get(name, _Digests()).inputs
        if recorded_digest == inputs_digest and (self.path / name).exists():
            self._written.add(name)
        else:
            self.write(name, render(), inputs_digest)

    def write_archive(self, name: str, members: Callable[[], Iterable[tuple[str, bytes]]]) -> None:
        """Write a zip of `members()`, holding one at a time in memory, unless it is unchanged."""
        path = self.path / name
        hasher = hashlib.sha256()
        for member_name, content in members():
            hasher.update(f"{member_name}{compute_digest(content)}".encode())
        digests = _Digests(inputs=hasher.hexdigest())
        if self._digests.get(name) != digests or not path.exists():
            temporary_path = self.store.directory / "archive.tmp"
            with zipfile.ZipFile(temporary_path, "w") as archive:
                for member_name, content in members():
                    archive.writestr(zipfile.ZipInfo(member_name), content, zipfile.ZIP_DEFLATED)
            path.parent.mkdir(parents=True, exist_ok=True)
            with _explain_permission_error(path):
                temporary_path.replace(path)
        self._digests[name] = digests
        self._written.add(name)

    def back_up(self, name: str, content: bytes) -> None:
        write_atomically(self.path / self.backup_directory / name, content)
        self._backed_up.add(name)

    def remove_stale_files(self) -> None:
        """Move the generated files that this run did not write to history/."""
        for name in sorted(self._digests.keys() - self._written):
            path = self.path / name
            if _REMOVABLE.fullmatch(name) and path.exists():
                backup_path = self.path / self.backup_directory / name
                backup_path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, backup_path)
                self._backed_up.add(name)
                with contextlib.suppress(OSError):  # the directory is not empty
                    path.parent.rmdir()
            del self._digests[name]

    def close(self) -> None:
        self.store.save("files", self._digests)
        if self._backed_up:
            names = ", ".join(sorted({PurePosixPath(name).parts[0] for name in self._backed_up}))
            self.notify(f"The earlier versions of {names} are kept in {self.backup_directory}/.")


@contextlib.contextmanager
def _explain_permission_error(path: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise PBToolsError(f"{path} is open in another program; close it and run again") from None
