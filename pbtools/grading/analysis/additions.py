"""Extracting the written answers of a notebook, and everything else that the student added.

Both are returned as Markdown, with fenced code and with images named as in the ledger.
"""

import re
from collections.abc import Collection

from pbtools.course.outline import without_stub
from pbtools.grading.analysis.layout import Layout
from pbtools.grading.assignment import Question
from pbtools.grading.reports.images import insert_images
from pbtools.grading.schema import Record


def extract_written_answers(layout: Layout, record: Record) -> None:
    """Set `record.written` and `record.additions`. The code answers must already be set."""
    used_indices: set[int] = set()
    for question, answer in zip(layout.lab.questions, record.written, strict=True):
        texts = _extract_answer_cells(layout, question, record)
        used_indices.update(texts)
        answer.text = "\n\n".join(dict.fromkeys(filter(None, texts.values())))
    marked_lines = {
        _remove_whitespace(line) for answer in record.exercises for line in answer.code.splitlines()
    }
    record.additions = "\n\n".join(
        f"**Cell {index + 1}**\n\n{text}"
        for index in range(len(layout.cells))
        if index not in used_indices and (text := _extract_added_text(layout, index, marked_lines))
    )


def fence_code(code: str, language: str = "") -> str:
    """A Markdown code block whose fence is longer than any run of backticks in `code`."""
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", code)), default=0))
    return f"{fence}{language}\n{code}\n{fence}"


def _extract_answer_cells(layout: Layout, question: Question, record: Record) -> dict[int, str]:
    """By cell index: the answer cell, cells added around it, or text typed under the question."""
    origins = list(enumerate(layout.origins))
    answer_cells = [index for index, origin in origins if origin == question.cell_index]
    prompt_cells = [index for index, origin in origins if origin == question.cell_index - 1]
    added_cells = {
        index
        for start in (*answer_cells, *prompt_cells)
        for index in range(start + 1, layout.find_next_lab_cell(start, question.cell_index))
        if index not in answer_cells
    }
    if not answer_cells and not added_cells:
        record.flag(f"{question.name}: the cell for the written answer was not found")
    texts = {i: _extract_added_text(layout, i) for i in sorted({*answer_cells, *added_cells})}
    if answer_cells and any(texts[index] for index in added_cells):
        record.notes.append(f"{question.name}: text in a cell that was added was used")
    is_blank = not any(texts.values())
    if is_blank and prompt_cells and (text := _extract_added_text(layout, prompt_cells[-1])):
        texts[prompt_cells[-1]] = text
        record.notes.append(f"{question.name}: text in the question's cell was used")
    return texts


def _extract_added_text(layout: Layout, cell_index: int, marked_lines: Collection[str] = ()) -> str:
    """What the student added to one cell, without the `marked_lines` of code.

    A comment or a docstring is always kept, since it may hold a written answer.
    """
    cell = layout.cells[cell_index]
    origin = layout.origins[cell_index]
    text = ""
    if not layout.is_unchanged[cell_index]:
        original = "" if origin is None else layout.lab.cells[origin].source
        provided_lines = {_remove_whitespace(line) for line in original.splitlines()} - {""}
        lines = []
        in_docstring = False
        for line in without_stub(cell.source).splitlines():
            quote_count = len(re.findall("\"\"\"|'''", line))
            is_prose = cell.kind != "code" or in_docstring or quote_count or "#" in line
            in_docstring ^= quote_count % 2 == 1
            normalized = _remove_whitespace(line)
            if normalized not in provided_lines and (is_prose or normalized not in marked_lines):
                lines.append(line)
        text = "\n".join(lines).strip("\n").rstrip()
    if text:
        text = fence_code(text, "python") if cell.kind == "code" else text.strip()
    return insert_images(text, cell.pictures)


def _remove_whitespace(line: str) -> str:
    return "".join(line.split())
