"""The alignment of a student's notebook with its lab: the origin of each cell and statement."""

from functools import cached_property

from pbtools.course.editions import text_digest
from pbtools.grading.analysis.statements import Statement, parse_cell
from pbtools.grading.assignment import Exercise, Lab
from pbtools.grading.submissions.notebook import Notebook


class Layout:
    """A cell's index is counted from 0. Its number, which messages show, is counted from 1.

    Attributes:
        origins: For each cell, the index of the corresponding cell of the lab, or None.
        is_unchanged: For each cell, whether the course provided its text.
        statements, cell_indices: All top-level statements, and the cell of each.
        unparsed_indices: The code cells that could not be parsed.
    """

    def __init__(self, notebook: Notebook, lab: Lab) -> None:
        self.notebook = notebook
        self.lab = lab
        self.cells = notebook.cells
        provided_digests = lab.get_provided_digests(notebook)
        self.origins = [lab.locate_cell(cell) for cell in self.cells]
        self.is_unchanged = [text_digest(cell.source) in provided_digests for cell in self.cells]
        self.statements: list[Statement] = []
        self.cell_indices: list[int] = []
        self.unparsed_indices: list[int] = []
        for index, cell in enumerate(self.cells):
            statements = parse_cell(cell.source) if cell.kind == "code" else ()
            if statements is None:
                self.unparsed_indices.append(index)
            else:
                self.statements += statements
                self.cell_indices += [index] * len(statements)

    @cached_property
    def student_indices(self) -> frozenset[int]:
        """The indices of the statements that the student wrote."""
        return frozenset(
            index
            for index, statement in enumerate(self.statements)
            if statement.key not in self.lab.statement_keys
            and not self.is_unchanged[self.cell_indices[index]]
        )

    def count_statements(self, cell_count: int) -> int:
        """The number of statements in the first `cell_count` cells."""
        return sum(index < cell_count for index in self.cell_indices)

    def find_answer_cell(self, exercise: Exercise) -> int | None:
        """The index of the exercise's original answer cell, not of a copy or an added cell."""
        original_id = self.lab.cells[exercise.cell_index].id
        return min(
            (index for index, origin in enumerate(self.origins) if origin == exercise.cell_index),
            key=lambda index: (self.cells[index].id != original_id, not self.cells[index].grade_id),
            default=None,
        )

    def find_next_lab_cell(self, start_index: int, ignored_origin: int) -> int:
        """The first cell after `start_index` that is the lab's, other than `ignored_origin`."""
        for index in range(start_index + 1, len(self.cells)):
            origin = self.origins[index]
            # A cell that a later edition reworded or removed still has the lab's prefix in its id.
            has_lab_prefix = self.cells[index].id.startswith(f"{self.lab.number}-")
            if origin != ignored_origin and (origin is not None or has_lab_prefix):
                return index
        return len(self.cells)
