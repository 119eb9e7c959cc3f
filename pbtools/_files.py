"""Where the shipped files are, and how files are written so that a kill cannot tear them."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pbtools.errors import PBToolsError

_PACKAGE = Path(__file__).resolve().parent


def shipped(name: str) -> Path:
    """The shipped folder `data` or `notebooks`: inside an installed wheel, or in the checkout."""
    installed = _PACKAGE / "_shipped"
    return (installed if installed.is_dir() else _PACKAGE.parent) / name


def write_atomically(path: Path, content: bytes | str) -> None:
    """Replace `path` in one step: a reader finds the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{path.name}.{os.getpid()}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content.encode("utf-8") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


@contextmanager
def locked(out: Path, command: str) -> Iterator[None]:
    """Make the folder `out`, and keep a second `command` from writing there meanwhile."""
    import filelock  # not at the top, so that `pbtools doctor` can report it missing

    if out.exists() and not out.is_dir():
        raise PBToolsError(f"{out} is a file; name a folder")
    out.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(out / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise PBToolsError(f"another {command} is running in {out}; wait for it") from None
    with held:
        yield
