"""A lab's gradable structure, and identifying the lab of a student's notebook."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from nbformat import NotebookNode
from nbgrader import utils
from nbgrader.nbgraderformat import ValidationError

from pbtools.course import colab, outline, release
from pbtools.course.editions import Edition, first_edition, read_stamp, text_digest
from pbtools.course.outline import TEXT_STUBS, grade_id, is_retired
from pbtools.course.structure import (
    checked_function,
    defined_names,
    may_call,
    structure_faults,
)
from pbtools.errors import PBToolsError
from pbtools.grading.analysis.statements import Statement, parse_cell
from pbtools.grading.submissions.notebook import Cell, Notebook

_HEADING = re.compile(r"^#+ +(.*)", re.MULTILINE)
_MIN_FIRST_LINE_LENGTH = 21  # characters; a shorter first line does not identify a text cell
_STRONG_MATCH_WEIGHT = 3  # of an answer cell or the lab's metadata; any other cell has weight 1


@dataclass(frozen=True)
class Exercise:
    """An automatically marked task."""

    name: str
    title: str
    cell_index: int  # of its answer cell
    function: str
    may_call: frozenset[str]  # names in pbtools
    stub_key: str  # the `Statement.key` of the unanswered definition
    solution: tuple[Statement, ...]  # empty in a student copy
    check: str
    points: float
    optional: bool = False  # off the core path
    retired: bool = False  # only earlier editions have it


@dataclass(frozen=True)
class Question:
    """A manually marked task."""

    name: str
    title: str
    cell_index: int  # of its answer cell
    text: str
    guide: str  # with the model answer
    points: float
    optional: bool = False
    retired: bool = False


@dataclass(frozen=True)
class Lab:
    number: str  # such as "04", "03b" or "exam"
    file_name: str
    cells: tuple[Cell, ...]  # of the student copy, followed by the retired ones
    setup: tuple[str, ...]  # the sources of the cells tagged `setup`
    exercises: tuple[Exercise, ...]
    questions: tuple[Question, ...]

    @cached_property
    def setup_statements(self) -> tuple[Statement, ...]:
        return _parse_sources(self.setup)

    @cached_property
    def setup_modules(self) -> tuple[str, ...]:
        """The dotted names that the setup imports. Not every name need be a module."""
        names = []
        for statement in self.setup_statements:
            match statement.node:
                case ast.Import(names=[alias]):
                    names.append(alias.name)
                case ast.ImportFrom(module=str(module), names=[alias]):
                    names.append(f"{module}.{alias.name}")
        return tuple(names)

    @cached_property
    def statement_keys(self) -> frozenset[str]:
        sources = (cell.source for cell in self.cells if cell.kind == "code")
        return frozenset(statement.key for statement in _parse_sources(sources))

    @cached_property
    def cell_digests(self) -> frozenset[str]:
        return frozenset(text_digest(cell.source) for cell in self.cells)

    @property
    def tasks(self) -> tuple[Exercise | Question, ...]:
        return (*self.exercises, *self.questions)

    @cached_property
    def current_edition(self) -> "Lab":
        """The lab without its retired tasks."""
        return self._select_tasks(
            {task.name for task in self.tasks if not task.retired},
            {task.name for task in self.tasks if task.optional},
        )

    def get_provided_digests(self, notebook: Notebook) -> frozenset[str]:
        """The digests of the cells that the course provided, in this edition or the student's."""
        editions = read_stamp(notebook.stamp), first_edition(self.number)
        colab_cells = (cell for cell in notebook.cells if colab.is_setup_text(cell.source))
        return self.cell_digests.union(
            (text_digest(cell.source) for cell in colab_cells),
            *(edition.cells for edition in editions if edition),
        )

    def select_edition(self, notebook: Notebook) -> "Lab":
        """The lab with the tasks that `notebook` had when the student received it."""
        cell_indices = {self.locate_cell(cell) for cell in notebook.cells}
        matched = [task for task in self.tasks if task.cell_index in cell_indices]
        if edition := read_stamp(notebook.stamp) or self._infer_unstamped_edition(notebook):
            pasted = [t for t in matched if not t.retired and t.name not in edition.exercises]
            return self._select_tasks(
                edition.exercises | {task.name for task in pasted},
                edition.optional | {task.name for task in pasted if task.optional},
            )
        tasks = (*self.current_edition.tasks, *matched)
        return self._select_tasks({t.name for t in tasks}, {t.name for t in tasks if t.optional})

    def locate_cell(self, cell: Cell) -> int | None:
        """The index of the lab's cell that `cell` corresponds to: by its ids, else by its text."""
        indices = self._cell_indices
        return next((indices[key] for key in _list_cell_keys(cell) if key in indices), None)

    def _select_tasks(self, names: Collection[str], optional_names: Collection[str]) -> "Lab":
        def select[Task: (Exercise, Question)](tasks: Iterable[Task]) -> tuple[Task, ...]:
            selected = (task for task in tasks if task.name in names)
            return tuple(replace(task, optional=task.name in optional_names) for task in selected)

        return replace(self, exercises=select(self.exercises), questions=select(self.questions))

    def _infer_unstamped_edition(self, notebook: Notebook) -> Edition | None:
        """The first edition, if `notebook` has more of its cells than of the current edition's."""
        first = first_edition(self.number)
        if not first or any(notebook.stamp.values()):
            return None
        digests = {text_digest(cell.source) for cell in notebook.cells}
        first_only = (digests & first.cells) - self.cell_digests
        current_only = (digests & self.cell_digests) - first.cells
        is_first = len(first_only) > len(current_only) or (notebook.lab and not current_only)
        return first if is_first else None

    @cached_property
    def _cell_indices(self) -> dict[tuple[str, str], int]:
        """By each key that identifies exactly one cell."""
        pairs = [(key, i) for i, cell in enumerate(self.cells) for key in _list_cell_keys(cell)]
        key_counts = Counter(key for key, _ in pairs)
        indices = {key: index for key, index in pairs if key_counts[key] == 1}
        for exercise in self.exercises:
            indices["defines", exercise.function] = exercise.cell_index
        return indices


def read_labs(directory: Path, solved: bool = True) -> dict[str, Lab]:
    """Read the labs of solutions/ by number, or with `solved=False` those of the student copies.

    A notebook is a lab if it has pbtools metadata or an nbgrader answer cell.
    """
    labs: dict[str, Lab] = {}
    for path in sorted(directory.glob("*.ipynb")):
        notebook = release.read_notebook(path)
        metadata = notebook.metadata.get("pbtools")
        if not metadata and not any(map(utils.is_solution, notebook.cells)):
            continue
        if metadata and metadata.get("format") != 1:
            raise PBToolsError(f"{path} is a lab of another format; use the pbtools it came with")
        if solved and any(release.CODE_STUB.split("\n")[1] in c.source for c in notebook.cells):
            raise PBToolsError(f"{path} is a student copy; give --solutions the solved labs")
        if error_message := next(structure_faults(notebook), None):
            raise PBToolsError(f"{path}: {error_message}")
        try:
            lab = _build_lab(path, notebook, solved)
        except (LookupError, ValueError, AttributeError, RuntimeError, ValidationError) as error:
            raise PBToolsError(f"{path} is not a well-formed lab ({error!r:.100})") from None
        if (other := labs.setdefault(lab.number, lab)) is not lab:
            raise PBToolsError(
                f"{directory} holds lab {lab.number} twice, in {other.file_name} and {path.name}; "
                f"remove one, or change pbtools.lab in its notebook metadata"
            )
    if not labs:
        raise PBToolsError(f"no labs were found in {directory}")
    return labs


def identify_lab(notebook: Notebook, labs: Mapping[str, Lab]) -> Lab | None:
    """The lab that has the most cells in common with `notebook`. The file name is not used."""

    def score_lab(lab: Lab) -> int:
        matched = {lab.locate_cell(cell) for cell in notebook.cells} - {None}
        strong_match_count = len(matched & {exercise.cell_index for exercise in lab.exercises})
        # A lab of written questions alone may have too few cells to pass the threshold otherwise.
        if notebook.lab == lab.number or len(matched) == len(lab.cells):
            strong_match_count += 1
        return len(matched) + _STRONG_MATCH_WEIGHT * strong_match_count

    best = max(labs.values(), key=score_lab)
    return best if score_lab(best) > _STRONG_MATCH_WEIGHT else None


def normalize_lab_number(text: str) -> str:
    """The number "04" from 4, 04, lab04 or a spreadsheet's 4.0; "03b" from 3b; "exam" from Exam."""
    text = unicodedata.normalize("NFKC", text).strip().lower()
    text = re.sub(r"^lab[ _-]?(?=[0-9])|(?<=[0-9])[.,]0+$", "", text)
    if re.fullmatch(r"\d\d?[a-z]", text):
        return text.zfill(3)
    return text if text.isalpha() else f"{text:0>2}"


def resolve_task_name(text: str, lab_number: str, names: Iterable[str]) -> str:
    """The one of `names` that `text` spells, also as a column of marks.csv; otherwise `text`."""
    normalized = unicodedata.normalize("NFKC", text).casefold().removeprefix(f"lab{lab_number}:")
    normalized = normalized.replace("_", "-")
    return next((name for name in names if name.casefold().replace("_", "-") == normalized), text)


def _list_cell_keys(cell: Cell) -> list[tuple[str, str]]:
    """The keys that may identify `cell`, the most reliable first."""
    keys = [("id", cell.id), ("grade_id", cell.grade_id)]
    if cell.source.strip() not in TEXT_STUBS:
        keys.append(("text", "".join(cell.source.split())))
    first_line = cell.source.strip().partition("\n")[0]
    if cell.kind == "code":
        keys += [("defines", name) for name in defined_names(cell.source)]
    elif len(first_line) >= _MIN_FIRST_LINE_LENGTH and first_line not in TEXT_STUBS:
        keys.append(("first_line", first_line))
    return [(kind, value) for kind, value in keys if value]


def _get_lab_number(path: Path, notebook: NotebookNode) -> str:
    """From the metadata, else from the file name: "18" for 18_exam.ipynb, "exam" for Exam.ipynb."""
    if number := notebook.metadata.get("pbtools", {}).get("lab"):
        return str(number)
    stem = path.stem.lower()
    prefix = re.match(r"\d\d?[a-z]?(?=[_ -]|$)", stem)
    return normalize_lab_number(prefix[0] if prefix else re.sub(r"[\W_]+", "-", stem))


def _build_lab(path: Path, notebook: NotebookNode, solved: bool) -> Lab:
    blank = release.with_retired_cells(release.student_copy(notebook) if solved else notebook)
    cells = tuple(Cell(c.cell_type, c.source, c.get("id", ""), grade_id(c)) for c in blank)
    originals = sorted(notebook.cells, key=is_retired) if solved else blank
    cells_by_grade_id = {grade_id(cell): cell for cell in originals}
    optional_names = {task.name for task in outline.tasks(originals) if task.optional}
    exercises = []
    questions = []
    for index, cell in enumerate(originals):
        if not utils.is_solution(cell):
            continue
        name = grade_id(cell)
        title, text = _find_task_text(originals[:index], name)
        status = {"optional": name in optional_names, "retired": is_retired(cell)}
        if cell.cell_type == "markdown":
            points = float(cell.metadata.nbgrader.points)
            questions.append(Question(name, title, index, text, cell.source, points, **status))
            continue
        check = cells_by_grade_id[f"{name}-check"]
        function = checked_function(cell, check)
        stubs = [s for s in _parse_sources([cells[index].source]) if function in s.bound_names]
        exercises.append(
            Exercise(
                name,
                title,
                index,
                function,
                frozenset(may_call(cell)),
                stub_key=stubs[-1].key,
                solution=_parse_sources([cell.source] if solved else []),
                check=check.source,
                points=float(check.metadata.nbgrader.points),
                **status,
            )
        )
    setup = tuple(c.source for c in notebook.cells if "setup" in c.metadata.get("tags", []))
    number = _get_lab_number(path, notebook)
    return Lab(number, path.name, cells, setup, tuple(exercises), tuple(questions))


def _find_task_text(preceding_cells: list[NotebookNode], name: str) -> tuple[str, str]:
    """The title and text of a task: from the last heading of `preceding_cells` to their end."""
    text = ""
    for cell in reversed(preceding_cells):
        if utils.is_grade(cell):
            break
        if cell.cell_type == "markdown":
            text = f"{cell.source}\n\n{text}"
            if headings := list(_HEADING.finditer(text)):
                title = headings[-1][1].strip().removesuffix(outline.OPTIONAL).strip()
                return title, text[headings[-1].end() :].strip()
    return name, text.strip()


def _parse_sources(sources: Iterable[str]) -> tuple[Statement, ...]:
    return tuple(statement for source in sources for statement in parse_cell(source) or ())
