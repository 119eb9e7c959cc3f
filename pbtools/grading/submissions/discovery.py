"""The files of an input, each with the sender that its path names."""

import io
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

from pbtools.errors import PBToolsError
from pbtools.grading.lms import ADAPTERS, parse_name
from pbtools.grading.lms.adapter import Origin
from pbtools.grading.lms.plain import strip_lab_name
from pbtools.grading.schema import Student
from pbtools.grading.submissions.files import (
    MB,
    Node,
    clean_name,
    make_node,
    open_archive,
    raise_unreadable,
    walk_directory,
)
from pbtools.grading.submissions.notebook import UnreadableError, describe_file_type

MAX_STUDENT_ZIP_SIZE = 500 * MB  # packed or unpacked
MAX_EXPORT_SIZE = 10_000 * MB  # unpacked

_MAX_ATTACHMENT_COUNT = 20  # in a student's zip, beside its notebooks
_COPY_NUMBER = re.compile(r"(?:-| ?\()(\d{1,3})\)?\.\w+$")


@dataclass(frozen=True)
class Upload:
    """One file of one sender. `read` is valid only until the next upload is requested."""

    origin: Origin
    path: str
    read: Callable[[], bytes]
    modified: float = 0
    copy: int = 0  # the 1 of "lab (1).ipynb"
    outer_modified: float = 0  # of the student's own zip, whose members' dates the student sets
    in_bundle: bool = False  # in the student's own zip or repository


def find_uploads(source: Path, lab_files: Collection[str], excluded: Path) -> Iterator[Upload]:
    """Yield every file in `source`, except hidden files and those in the directory `excluded`."""
    if source.is_dir():
        nodes = list(walk_directory(source, excluded.resolve()))
        yield from _Scanner(lab_files).scan(nodes, source.resolve().name)
        return
    if not source.is_file():
        raise PBToolsError(f"{source} was not found; name a zip, a directory or a notebook")
    single_file = [make_node(source.resolve(), (source.name,))]
    if source.suffix.lower() != ".zip":
        yield from _Scanner(lab_files).scan(single_file)
        return
    try:
        with open_archive(source, MAX_EXPORT_SIZE) as nodes:
            is_export = any(
                parse_name(part) for node in _get_files(nodes) for part in node.parts[:2]
            )
            if parse_name(source.name) and not is_export:  # one student's zip from an export
                yield from _Scanner(lab_files).scan(single_file)
            else:
                yield from _Scanner(lab_files).scan(nodes, clean_name(source.stem), is_zip=True)
    except UnreadableError as error:
        raise PBToolsError(f"{source} {error}; download it again, or unpack it") from None


@dataclass(frozen=True)
class _Scanner:
    lab_files: Collection[str]
    path_prefix: str = ""  # for an export inside the input

    def scan(
        self, nodes: list[Node], root_name: str = "", is_zip: bool = False
    ) -> Iterator[Upload]:
        nodes = sorted(nodes, key=lambda node: node.parts)
        depth = self._count_wrappers(nodes, root_name)
        top_names = {node.parts[depth] for node in _get_files(nodes)}
        if (
            is_zip
            and top_names
            and all(name.startswith(tuple(self.lab_files)) for name in top_names)
        ):
            # A zip of labs under their own names is one student's.
            nodes = [replace(n, parts=(root_name, *n.parts[depth:])) for n in _get_files(nodes)]
            depth = 0
        uploads = [
            (self._make_upload(node, depth, root_name), node)
            for node in nodes
            if len(node.parts) > depth
        ]
        systems = {upload.origin.system for upload, _ in uploads}
        index_files = {(name,) for system in systems for name in ADAPTERS[system].index_files}
        uploads = [
            (upload, node)
            for upload, node in uploads
            if node.parts[depth:] not in index_files
            if not (node.open and ADAPTERS[upload.origin.system].is_ignored(node.parts[depth:]))
        ]
        senders = {upload.origin.student for upload, node in uploads if node.open}
        parents = {n.parts[:end] for _, n in uploads if n.open for end in range(len(n.parts))}
        for upload, node in uploads:
            if not node.open:
                if upload.origin.student not in senders and node.parts not in parents:
                    senders.add(upload.origin.student)
                    cause = "is a directory with no file to mark"
                    yield replace(upload, read=partial(raise_unreadable, cause))
            elif node.parts[-1].lower().endswith(".zip"):
                yield from self._scan_inner_zip(upload, node)
            else:
                yield upload

    def _make_upload(self, node: Node, depth: int, root_name: str) -> Upload:
        parts = node.parts[depth:]
        parents = (root_name, *node.parts)[depth:]
        origins = list(map(parse_name, parts, parents))
        # Only Canvas's pattern is so general that a course's or a student's own name can match it.
        specific = (origin for origin in origins if origin and origin.system != "canvas")
        name = PurePosixPath(parts[0]).stem if node.open and len(parts) == 1 else parts[0]
        origin = next(specific, origins[0]) or Origin(Student(name), "")
        return Upload(
            origin,
            self.path_prefix + "/".join(node.parts),
            node.read,
            node.modified,
            _get_copy_number(node),
            outer_modified=node.modified,
            in_bundle=origin.system == "github",
        )

    def _scan_inner_zip(self, upload: Upload, node: Node) -> Iterator[Upload]:
        try:
            content = io.BytesIO(node.read(MAX_STUDENT_ZIP_SIZE))
            with open_archive(content, MAX_STUDENT_ZIP_SIZE) as nodes:
                members = list(_get_files(nodes))
                if not self.path_prefix and _is_export(members, upload.origin.system):
                    yield from replace(self, path_prefix=f"{upload.path}/").scan(nodes)
                    return
                notebooks = [member for member in members if _may_be_notebook(member)]
                if not notebooks:
                    names = [member.parts[-1] for member in members[:2]]
                    listing = "; ".join(f"{name} {describe_file_type(name)}" for name in names)
                    raise UnreadableError(f"holds no notebook ({listing or 'it is empty'})")
                attachments = [member for member in members if not _may_be_notebook(member)]
                for member in (*notebooks, *attachments[:_MAX_ATTACHMENT_COUNT]):
                    yield replace(
                        upload,
                        path="/".join((upload.path, *member.parts)),
                        read=member.read,
                        modified=member.modified,
                        copy=_get_copy_number(member),
                        in_bundle=True,
                    )
        except UnreadableError as error:
            yield replace(upload, read=partial(raise_unreadable, str(error)))

    def _count_wrappers(self, nodes: list[Node], root_name: str) -> int:
        """Count the directories around the class, as when an unpacked export is zipped again."""
        depth = 0
        while True:
            top_names = {node.parts[depth] for node in nodes if len(node.parts) > depth}
            files = [node.parts[depth:] for node in _get_files(nodes)]
            if not files or len(top_names) > 1 or min(map(len, files)) < 2:
                return depth
            outer = parse_name(files[0][0], root_name)
            inner = parse_name(files[0][1], files[0][0])
            stems = {PurePosixPath(parts[1]).stem for parts in files}
            named_stems = {stem for stem in stems if strip_lab_name(stem, self.lab_files)}
            is_one_student = len(named_stems) <= 1 and all(len(parts) == 2 for parts in files)
            if (outer and outer.system != "canvas") or ((outer or is_one_student) and not inner):
                return depth
            root_name = files[0][0]
            depth += 1


def _is_export(members: list[Node], outer_system: str) -> bool:
    """Whether a zip inside the input is a system's export, and not a student's own.

    The export's own name, such as STAT_521_2026_Fall.zip, can match Canvas's pattern.
    """
    index_files = {name for adapter in ADAPTERS.values() for name in adapter.index_files}
    origins = [
        parse_name(member.parts[0]) for member in members if member.parts[0] not in index_files
    ]
    systems = {origin.system if origin else "" for origin in origins}
    return bool(systems) and outer_system in ("", "canvas") and not systems & {"", outer_system}


def _may_be_notebook(node: Node) -> bool:
    """Browsers save notebooks as .ipynb.json, .ipynb.txt or .json."""
    name = node.parts[-1].lower()
    return ".ipynb" in name or name.endswith((".json", ".txt")) or "." not in name


def _get_files(nodes: Iterable[Node]) -> Iterator[Node]:
    return (node for node in nodes if node.open)


def _get_copy_number(node: Node) -> int:
    return int(match[1]) if (match := _COPY_NUMBER.search(node.parts[-1])) else 0
