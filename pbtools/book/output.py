"""Replacing the book in its output directory, which may also hold files such as .git and CNAME."""

import json
import shutil
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pbtools._files import write_atomically
from pbtools.errors import PBToolsError

MANIFEST = ".pbtools-book"  # a JSON list of the files that the book wrote

# pbtools 0.2 wrote this sentence in place of the list, and files that match these patterns.
_VERSION_0_2_MANIFEST = "The next build of the book replaces this folder.\n"
_VERSION_0_2_PATTERNS = (
    *(".buildinfo", "index.html", "objects.inv", "search.html", "searchindex.js"),
    *("data/README.html", "docs/*.html", "reference/*.html"),
    *("notebooks/*.html", "notebooks/*.ipynb"),
    *(f"{name}/**/*" for name in ("_downloads", "_figures", "_images", "_sources", "_static")),
)


def validate_directory(output_directory: Path) -> None:
    """Accept a new directory, an earlier book, or one that has only hidden files and CNAME."""
    if not output_directory.exists() or (output_directory / MANIFEST).exists():
        return
    if output_directory.is_file() or any(
        not path.name.startswith(".") and path.name != "CNAME"
        for path in output_directory.iterdir()
    ):
        raise PBToolsError(f"{output_directory} is not a book and has files; choose another --out")


def replace_book(site: Path, output_directory: Path) -> None:
    """Copy `site` into `output_directory`, and delete the files that only an earlier book had."""
    output_directory = output_directory.resolve()
    old_files = _read_manifest(output_directory)
    new_files = _get_relative_files(site, site.rglob("*"))
    for name in sorted(new_files - old_files):
        if (output_directory / name).exists():
            raise PBToolsError(
                f"the book would overwrite {output_directory / name}, which it did not write; "
                f"move that file"
            )
    # After an interruption, the next build must know the files of both books.
    _write_manifest(output_directory, old_files | new_files)
    for name in old_files:
        (output_directory / name).unlink()
    for directory in sorted({p for name in old_files for p in Path(name).parents[:-1]})[::-1]:
        with suppress(OSError):  # it is not empty
            (output_directory / directory).rmdir()
    for name in new_files:
        (output_directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(site / name, output_directory / name)
    _write_manifest(output_directory, new_files)


def _get_relative_files(directory: Path, paths: Iterable[Path]) -> set[str]:
    return {path.relative_to(directory).as_posix() for path in paths if path.is_file()}


def _read_manifest(directory: Path) -> set[str]:
    """The files of the earlier book that still exist, relative to `directory`."""
    manifest = directory / MANIFEST
    if not manifest.exists():
        return set()
    text = manifest.read_text("utf-8")
    if text == _VERSION_0_2_MANIFEST:
        paths = [path for pattern in _VERSION_0_2_PATTERNS for path in directory.glob(pattern)]
    else:
        try:
            paths = [directory / name for name in json.loads(text)]
        except (ValueError, TypeError) as error:
            raise PBToolsError(
                f"{manifest} is not a list of files ({error}); restore it, or choose another --out"
            ) from None
    inside = (path for path in paths if path.resolve().is_relative_to(directory))
    return _get_relative_files(directory, inside)


def _write_manifest(directory: Path, names: set[str]) -> None:
    write_atomically(directory / MANIFEST, json.dumps(sorted(names), indent=0) + "\n")
