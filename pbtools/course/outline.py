"""The plan of a lab, read from its cells: the exercises, and which parts are optional.

Cells are plain dictionaries, as in the notebook's JSON, so this needs no Jupyter package.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Cell = Mapping[str, Any]

OPTIONAL = "(optional)"  # the end of a heading that is off the core path
RETIRED = "retired"  # the tag of a cell that only earlier editions of the lab have
TEXT_STUB = (
    "*Not answered yet. Click once on this line and press Enter to edit it. "
    "Replace it with your answer, then press Shift+Enter.*"
)
TEXT_STUBS = (TEXT_STUB, "*Double-click here, and replace this line with your answer.*")

_HEADING = re.compile(r"^(#{1,4}) +(.*?) *$", re.MULTILINE)
_EXERCISE = re.compile(r"(Written e|E)xercise \w+")
_FENCED = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)


class Passage(NamedTuple):
    """A code cell, or the part of a text cell that lies between two headings."""

    cell: Cell
    text: str
    heading: str
    optional: bool


class Task(NamedTuple):
    """An exercise. A written one has no check."""

    name: str
    title: str
    optional: bool
    answer: Cell
    check: Cell | None


def source(cell: Cell) -> str:
    return "".join(cell["source"])


def grade_id(cell: Cell) -> str:
    return str(_grading(cell).get("grade_id", ""))


def is_answer(cell: Cell) -> bool:
    return bool(_grading(cell).get("solution"))


def is_retired(cell: Cell) -> bool:
    return RETIRED in cell["metadata"].get("tags", [])


def defined_names(source: str) -> list[str]:
    """The functions and classes that a cell defines. It need not be valid Python."""
    return re.findall(r"^(?:def|class) +(\w+)", source, re.MULTILINE)


def without_stub(text: str) -> str:
    """Without the placeholder of a written answer, in the words of any edition."""
    return re.sub("|".join(map(re.escape, TEXT_STUBS)), "", text)


def passages(cells: Sequence[Cell]) -> list[Passage]:
    """The lab in reading order, without its retired cells.

    An optional heading covers the text up to the next heading of its level or above. An exercise's
    heading interrupts no section, and covers the exercise alone, up to the cell with its points.
    """
    found = []
    sections: dict[int, str] = {}
    exercise = ""
    for cell in cells:
        if is_retired(cell):
            continue
        for text in _split_at_headings(cell):
            heading = _HEADING.match(text) if _is_prose(cell) else None
            if heading and _EXERCISE.match(heading[2]):
                exercise = heading[2]
            elif heading:
                level, exercise = len(heading[1]), ""
                sections = {n: title for n, title in sections.items() if n < level}
                sections[level] = heading[2]
            titles = ["", *sections.values(), *filter(None, [exercise])]
            found.append(Passage(cell, text, titles[-1], any(t.endswith(OPTIONAL) for t in titles)))
        if _grading(cell).get("grade"):
            exercise = ""
    return found


def tasks(cells: Sequence[Cell]) -> list[Task]:
    by_id = {grade_id(cell): cell for cell in cells}
    return [
        Task(grade_id(cell), heading, optional, cell, by_id.get(f"{grade_id(cell)}-check"))
        for cell, _, heading, optional in passages(cells)
        if is_answer(cell)
    ]


def _grading(cell: Cell) -> Mapping[str, Any]:
    return cell["metadata"].get("nbgrader", {})


def _is_prose(cell: Cell) -> bool:
    return cell["cell_type"] == "markdown" and not is_answer(cell)


def _split_at_headings(cell: Cell) -> list[str]:
    text = source(cell)
    if not _is_prose(cell):
        return [text]
    without_code = _FENCED.sub(lambda block: " " * len(block[0]), text)
    starts = sorted({0, *(heading.start() for heading in _HEADING.finditer(without_code))})
    return [text[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
