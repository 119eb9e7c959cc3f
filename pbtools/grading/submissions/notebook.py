"""Reading the cells of an untrusted file, or the reason why it is no notebook.

nbformat is not used here: it rejects what other editors save, and only text and images matter.
"""

import json
import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from pbtools.course.editions import Edition
from pbtools.grading.reports.images import extract_images
from pbtools.grading.text import decode_text, sanitize_text

MAX_TEXT_LENGTH = 2_000_000  # characters in the cells, outputs apart
MAX_CELL_COUNT = 5000

_FILE_TYPES = {
    (".pdf",): "a PDF",
    (".html", ".htm"): "an HTML page",
    (".py",): "a Python script",
    (".doc", ".docx", ".odt", ".pages", ".rtf"): "a word-processor document",
    (".png", ".jpg", ".jpeg", ".heic"): "an image",
    (".rar", ".7z", ".tar", ".gz", ".tgz", ".xz", ".bz2"): "an archive of another kind than zip",
}
_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
_DATA_URL = re.compile(r"data:image/[\w+]{1,20};base64,([\w+/=]+)")


class UnreadableError(Exception):
    """The message completes a sentence that starts with the file's name."""


@dataclass(frozen=True)
class Cell:
    kind: str
    source: str
    id: str = ""
    grade_id: str = ""
    pictures: tuple[str, ...] = ()  # encoded images; in the ledger, their names in the store


@dataclass(frozen=True)
class Notebook:
    cells: tuple[Cell, ...]
    lab: str = ""  # what its metadata claims
    stamp: dict[str, str] = field(default_factory=dict)  # of its edition
    python: str = ""  # the version that last ran it


def parse_notebook(content: bytes, name: str) -> Notebook:
    """Raises `UnreadableError` if `content`, of the file `name`, is no notebook."""
    text = decode_text(content).text.strip()
    if not text:
        raise UnreadableError("is empty")
    if not text.startswith("{"):
        if text.startswith("%PDF"):
            name = "a.pdf"
        elif re.match(r"<(!doctype|html|head|meta|\?xml)", text, re.IGNORECASE):
            name = "a.html"
        raise UnreadableError(describe_file_type(name))
    try:
        data = json.loads(text, strict=False)
    except json.JSONDecodeError as error:
        conflict = "\n<<<<<<< " in text
        cause = "it holds a git merge conflict" if conflict else f"at line {error.lineno}"
        raise UnreadableError(f"is corrupt JSON ({cause})") from None
    except (ValueError, RecursionError):
        raise UnreadableError("is corrupt JSON") from None
    if not isinstance(data.get("cells"), list):
        raise UnreadableError("is JSON, but not a notebook of format 4")
    if len(data["cells"]) > MAX_CELL_COUNT:
        raise UnreadableError(f"has more cells than the limit of {MAX_CELL_COUNT:,}")
    cells = tuple(_parse_cell(cell) for cell in data["cells"] if isinstance(cell, dict))
    if sum(len(cell.source) for cell in cells) > MAX_TEXT_LENGTH:
        raise UnreadableError(
            f"has more code and text than the limit of {MAX_TEXT_LENGTH:,} characters"
        )
    metadata = _get_nested(data, "metadata", "pbtools")
    stamp = {key: _get_text(metadata, "edition", key) for key in (*Edition._fields, "checksum")}
    python = _get_text(data, "metadata", "language_info", "version")
    return Notebook(cells, _get_text(metadata, "lab"), stamp, python)


def describe_file_type(name: str) -> str:
    suffix = PurePosixPath(name).suffix.lower()
    for suffixes, kind in _FILE_TYPES.items():
        if suffix in suffixes:
            return f"is {kind}, not a notebook"
    return "is corrupt: it is not JSON" if suffix == ".ipynb" else "is not a notebook"


def _parse_cell(cell: dict[str, Any]) -> Cell:
    kind = _get_text(cell, "cell_type")
    text = _join_lines(cell.get("source"))
    attachments = cell.get("attachments")
    outputs = cell.get("outputs")
    bundles = attachments if isinstance(attachments, dict) else {}
    attached = {name: image for name, bundle in bundles.items() for image in _read_images(bundle)}
    pictures = list(attached.values())
    if kind == "markdown":
        text, pictures = extract_images(text, attached)
    for output in outputs if isinstance(outputs, list) else ():
        pictures += _read_images(_get_nested(output, "data"))
    return Cell(
        kind,
        sanitize_text(text),
        _get_text(cell, "id") or _get_text(cell, "metadata", "id"),  # Colab keeps it there
        _get_text(cell, "metadata", "nbgrader", "grade_id"),
        tuple(pictures),
    )


def _read_images(bundle: Any) -> list[str]:
    """Return the image of a MIME bundle, or else the images inside its HTML."""
    image = next(
        filter(None, (_join_lines(_get_nested(bundle, kind)) for kind in _IMAGE_TYPES)), ""
    )
    return [image] if image else _DATA_URL.findall(_join_lines(_get_nested(bundle, "text/html")))


def _join_lines(lines: Any) -> str:
    lines = lines if isinstance(lines, list) else [lines]
    return "".join(line for line in lines if isinstance(line, str))


def _get_nested(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _get_text(value: Any, *keys: str) -> str:
    value = _get_nested(value, *keys)
    return sanitize_text(value) if isinstance(value, str) else ""
