"""Listing and reading the files of a directory or a zip, within size limits.

Nothing is extracted. Members are read into memory one at a time, so a path inside an archive is
only a label.
"""

import contextlib
import os
import re
import time
import unicodedata
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, NoReturn

from pbtools.errors import PBToolsError
from pbtools.grading.submissions.notebook import UnreadableError
from pbtools.grading.text import decode_text, sanitize_text

MB = 10**6
MAX_FILE_SIZE = 50 * MB
MAX_MEMBER_COUNT = 100_000

_MAX_DEPTH = 50
_IGNORED_NAMES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "site-packages"}
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, NotImplementedError)
_ENCRYPTED_FLAG = 0x1
_UTF8_FLAG = 0x800


@dataclass(frozen=True)
class Node:
    """A file or a directory, on disk or in a zip."""

    parts: tuple[str, ...]
    size: int = 0
    modified: float = 0
    open: Callable[[], IO[bytes]] | None = None  # None for a directory

    def read(self, max_size: int = MAX_FILE_SIZE) -> bytes:
        assert self.open
        if self.size > max_size:
            raise UnreadableError(f"is larger than the limit of {max_size // MB} MB")
        try:
            with self.open() as file:
                return file.read(self.size + 1)  # bounded even if a zip's header is false
        except _ZIP_ERRORS as error:
            raise UnreadableError(f"could not be read ({error!s:.80})") from None


def read_file(path: Path) -> bytes:
    return make_node(path.resolve(), (path.name,)).read()


def walk_directory(root: Path, excluded: Path) -> Iterator[Node]:
    """Yield everything under `root`, except hidden files and the directory `excluded`."""

    def raise_error(error: OSError) -> None:
        raise PBToolsError(f"{error.filename} cannot be listed ({error.strerror})")

    for parent_name, directories, files in os.walk(root, onerror=raise_error):
        parent = Path(parent_name)
        directories[:] = [
            name
            for name in directories
            if not _is_ignored(name) and (parent / name).resolve() != excluded
        ]
        for name in (*directories, *(name for name in files if not _is_ignored(name))):
            yield make_node(parent / name, (parent / name).relative_to(root).parts)


def make_node(path: Path, parts: tuple[str, ...]) -> Node:
    parts = tuple(map(clean_name, parts))
    if path.is_symlink() or not (path.is_file() or path.is_dir()):  # it may point at solutions/
        cause = "is a link or a special file, and was not read"
        return Node(parts, open=partial(raise_unreadable, cause))
    if path.is_dir():
        return Node(parts)
    status = path.stat()
    return Node(parts, status.st_size, status.st_mtime, lambda: path.open("rb"))


@contextlib.contextmanager
def open_archive(file: Path | IO[bytes], max_size: int) -> Iterator[list[Node]]:
    """Yield the members of a zip that unpacks to at most `max_size` bytes."""
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS:
        raise UnreadableError("is a damaged zip") from None
    with archive:
        members = archive.infolist()
        if len(members) > MAX_MEMBER_COUNT:
            raise UnreadableError(f"has more files than the limit of {MAX_MEMBER_COUNT:,}")
        if sum(member.file_size for member in members) > max_size:
            raise UnreadableError(f"unpacks to more than the limit of {max_size // MB:,} MB")
        yield [node for member in members if (node := _make_member_node(archive, member)).parts]


def clean_name(name: str) -> str:
    """Escape bytes that are not UTF-8, so that different names stay different."""
    name = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", " ".join(sanitize_text(name).split()))


def raise_unreadable(cause: str) -> NoReturn:
    raise UnreadableError(cause)


def _make_member_node(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> Node:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG and name == member.orig_filename:
        name = decode_text(name.encode("cp437"), "cp437").text  # macOS omits the UTF-8 flag
    parts = tuple(clean_name(part) for part in re.split(r"[/\\]", name) if part.strip("."))
    parts = parts[-_MAX_DEPTH:]
    for index, part in enumerate(parts):
        if _is_ignored(part):
            return Node(parts[:index])  # its directory may be all that a student handed in
    if name.endswith(("/", "\\")):
        return Node(parts)

    def open_member() -> IO[bytes]:
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise UnreadableError("is protected by a password")
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise UnreadableError("is packed by an unusual method")  # with unbounded output
        return archive.open(member)

    return Node(parts, member.file_size, time.mktime((*member.date_time, 0, 0, -1)), open_member)


def _is_ignored(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _IGNORED_NAMES
