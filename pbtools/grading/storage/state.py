"""The state of an output directory between runs, as versioned JSON files under .pbtools/."""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from pbtools._files import write_atomically
from pbtools.errors import PBToolsError

_FORMATS = {"records": 3, "written": 2}  # every other file has format 1


class StateStore:
    def __init__(self, output_directory: Path) -> None:
        self.directory = output_directory / ".pbtools"

    @contextlib.contextmanager
    def acquire_lock(self) -> Iterator[None]:
        self.directory.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.directory / "lock").acquire(blocking=False)
        except filelock.Timeout:
            raise PBToolsError(
                f"another run is writing {self.directory.parent}; wait for it"
            ) from None
        with lock:
            yield

    def get_path(self, name: str) -> Path:
        return self.directory / f"{name}.json"

    def load(self, name: str) -> Any:
        """Return the content of the file `name`, or None if it does not exist."""
        return self.load_versioned(name)[1]

    def load_versioned(self, name: str) -> tuple[int, Any]:
        """Return the format and the content of the file `name`, or (0, None)."""
        path = self.get_path(name)
        try:
            saved = json.loads(path.read_text("utf-8"))
            version, content = saved["format"], saved["content"]
        except FileNotFoundError:
            return 0, None
        except (ValueError, KeyError, TypeError):
            raise PBToolsError(
                f"{path} is damaged; restore it from a backup, or move it away and mark again"
            ) from None
        if version not in range(1, _FORMATS.get(name, 1) + 1):
            raise PBToolsError(f"{path} is from another version of pbtools; use that version")
        return version, content

    def load_cache(self, name: str) -> Any:
        """Return recomputable content, or None if the file is missing or damaged."""
        with contextlib.suppress(PBToolsError):
            return self.load(name)

    def save(self, name: str, content: Any) -> None:
        text = json.dumps({"format": _FORMATS.get(name, 1), "content": content})
        write_atomically(self.get_path(name), text)


def compute_digest(value: Any) -> str:
    """Return 32 hexadecimal digits of the SHA-256 of bytes, or of a value's JSON."""
    content = value if isinstance(value, bytes) else json.dumps(value, default=sorted).encode()
    return hashlib.sha256(content).hexdigest()[:32]
