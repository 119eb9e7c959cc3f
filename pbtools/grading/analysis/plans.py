"""Selecting the statements of a notebook to execute. Setup and checks always come from the lab."""

import ast
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pbtools.course.checking import NOT_ANSWERED
from pbtools.course.structure import defined_names
from pbtools.grading.analysis import flags
from pbtools.grading.analysis.layout import Layout
from pbtools.grading.analysis.statements import Statement, find_dependencies, parse_cell
from pbtools.grading.assignment import Exercise
from pbtools.grading.schema import CodeAnswer, Record

# Syntax added after Python 3.12: t-strings, defaults of type parameters, `except` with several
# types and no parentheses, lazy imports, and unpacking in comprehensions.
_NEWER_SYNTAX = re.compile(
    r"""(?<![\w'"\\])t["']|^\s*(?:def|class|type) \w+\[[^\]\n]{0,200}=|^\s*except [\w.]+,"""
    r"""|^lazy (?:import|from) |[\[({]\*\*?\w[^\n]{0,200} for """,
    re.MULTILINE,
)
_INSTALL_COMMAND = re.compile(r"get_ipython\(\).*\b(pip3?|conda|mamba|uv|apt|apt-get)\b")
_MAX_CHECK_COPIES = 5
_MAX_LISTED_CELLS = 9


class Step(NamedTuple):
    """One statement of the replay, or a whole cell that cannot be parsed."""

    source: str
    cell_number: int  # counted from 1
    written_names: frozenset[str]  # the names that it may bind or mutate
    has_newer_syntax: bool = False


class Attempt(NamedTuple):
    """A student's answer to one exercise."""

    program: tuple[str, ...] = ()  # the definition and its dependencies
    checkpoints: tuple[int, ...] = ()  # the steps after which the student may have run the check
    dependency_names: frozenset[str] = frozenset()  # those that the lab's setup does not bind
    attempted: bool = False


@dataclass(frozen=True)
class Plan:
    attempts: dict[str, Attempt]  # by exercise name
    steps: tuple[Step, ...]


class Planner:
    """Builds the `Plan`, and writes each answer's code, notes and review reasons to the record."""

    def __init__(self, layout: Layout, record: Record) -> None:
        self._layout = layout
        self._record = record
        self._statements = layout.statements
        self._setup = layout.lab.setup_statements
        self._setup_keys = {statement.key for statement in self._setup}
        self._setup_names = {name for statement in self._setup for name in statement.bound_names}

    def build_plan(self) -> Plan:
        student_statements = [self._statements[i] for i in sorted(self._layout.student_indices)]
        patch_keys = set()
        for statement, review_reason in flags.find_tampering(
            [*student_statements, *self._parse_written_files()], [*self._setup, *self._statements]
        ):
            self._record.flag(review_reason)
            patch_keys.add(statement.key)
        steps = self._build_steps(patch_keys)
        pairs = zip(self._layout.lab.exercises, self._record.exercises, strict=True)
        return Plan({e.name: self._build_attempt(e, answer, steps) for e, answer in pairs}, steps)

    def record_replay_pass(self, exercise: Exercise, answer: CodeAnswer, cell_number: int) -> None:
        """Describe the code that passed after `cell_number`, instead of the code that failed."""
        notes = self._record.notes
        notes[:] = [note for note in notes if not note.startswith(f"{answer.name}: ")]
        self._add_note(
            exercise, f"it passes when the notebook's cells are run in order, to cell {cell_number}"
        )
        end_index = self._layout.count_statements(cell_number)
        if definitions := [i for i in self._find_definitions(exercise) if i < end_index]:
            indices = self._find_dependencies(definitions[-1], end_index)
            answer.code = "\n\n".join(self._build_program(exercise, indices))
        file_statements = self._parse_written_files()
        self._flag_shortcuts(exercise, file_statements, file_statements)

    def _build_attempt(
        self, exercise: Exercise, answer: CodeAnswer, steps: tuple[Step, ...]
    ) -> Attempt:
        layout = self._layout
        definitions = self._find_definitions(exercise)
        answer_cell = layout.find_answer_cell(exercise)
        check_cell = len(layout.cells)
        if answer_cell is not None:
            check_cell = layout.find_next_lab_cell(answer_cell, exercise.cell_index)
        program: tuple[str, ...] = ()
        if definitions:  # the one that the check sees in a run from the top, else the last
            before_check = [i for i in definitions if layout.cell_indices[i] < check_cell]
            selected = (before_check or definitions)[-1]
            cell_count = max(check_cell, layout.cell_indices[selected] + 1)
            indices = self._find_dependencies(selected, layout.count_statements(cell_count))
            self._note_other_cells(exercise, selected, indices, definitions)
            program = self._build_program(exercise, indices)
        elif invalid_source := self._find_invalid_answer(exercise):
            program = (invalid_source,)
        answer.code = "\n\n".join(program)
        if not program:
            if any(
                statement.key == exercise.stub_key or _is_stub(statement)
                for statement in self._statements
                if exercise.function in statement.bound_names
            ):
                return Attempt()
            self._record.flag(f"{exercise.name}: no definition of {exercise.function} was found")
            if answer_cell is None or layout.is_unchanged[answer_cell]:
                return Attempt()
        checkpoints = self._find_checkpoints(exercise, check_cell, steps)
        return Attempt(program, checkpoints, self._find_dependency_names(exercise), attempted=True)

    def _find_dependency_names(self, exercise: Exercise) -> frozenset[str]:
        names = {exercise.function}
        for definition in self._find_definitions(exercise):
            for index in self._find_dependencies(definition, len(self._statements)):
                names |= self._statements[index].deferred_reads - self._setup_names
                if index in self._layout.student_indices:
                    names |= self._statements[index].bound_names
        return frozenset(names)

    def _find_checkpoints(
        self, exercise: Exercise, check_cell: int, steps: Iterable[Step]
    ) -> tuple[int, ...]:
        """The last steps before the lab's check, before each copy of it, and of the notebook."""
        copies = {
            self._layout.cell_indices[index] + 1
            for index, statement in enumerate(self._statements)
            if exercise.function in statement.immediate_reads and "check" in statement.source
        }
        cell_counts = {check_cell, len(self._layout.cells), *sorted(copies)[-_MAX_CHECK_COPIES:]}
        cell_numbers = [step.cell_number for step in steps]
        step_counts = {sum(number <= count for number in cell_numbers) for count in cell_counts}
        return tuple(sorted(count - 1 for count in step_counts if count))

    def _build_steps(self, patch_keys: set[str]) -> tuple[Step, ...]:
        """All of the student's statements, with the lab's statements on which they depend.

        The lab's other demonstrations and training are omitted, and so is any statement of the
        lab that would replace an answer with the library's version.
        """
        layout = self._layout
        statements = self._statements
        functions = {exercise.function for exercise in layout.lab.exercises}
        steps = [self._build_unparsed_step(index) for index in layout.unparsed_indices]
        roots = layout.student_indices
        for index in sorted(
            find_dependencies(statements, roots, len(statements), self._setup_names)
        ):
            statement = statements[index]
            if statement.key in patch_keys or _INSTALL_COMMAND.match(statement.source):
                continue
            if index in roots or not (
                statement.bound_names & functions or statement.key in self._setup_keys
            ):
                written_names = statement.bound_names | statement.mutated_names
                steps.append(Step(statement.source, layout.cell_indices[index] + 1, written_names))
        return tuple(sorted(steps, key=lambda step: step.cell_number))

    def _build_unparsed_step(self, cell_index: int) -> Step:
        source = self._layout.cells[cell_index].source
        version = tuple(map(int, re.findall(r"\d{1,3}", self._layout.notebook.python)[:2]))
        has_newer_syntax = version > sys.version_info[:2] or bool(_NEWER_SYNTAX.search(source))
        assigned_names = re.findall(r"^(\w+)[^=\n]{0,200}=", source, re.MULTILINE)
        written_names = frozenset([*defined_names(source), *assigned_names])
        return Step(source, cell_index + 1, written_names, has_newer_syntax)

    def _parse_written_files(self) -> list[Statement]:
        """The statements of the files that the notebook creates with %%writefile."""
        sources = [cell.source.lstrip() for cell in self._layout.cells if cell.kind == "code"]
        files = [s.partition("\n")[2] for s in sources if s.startswith(("%%writefile", "%%file"))]
        return [statement for file in files for statement in parse_cell(file) or ()]

    def _find_definitions(self, exercise: Exercise) -> list[int]:
        """The student's bindings of the exercise's function. Stubs count only if all are stubs."""
        indices = [
            index
            for index in sorted(self._layout.student_indices)
            if exercise.function in self._statements[index].bound_names
            and not isinstance(self._statements[index].node, ast.For | ast.While | ast.Delete)
        ]
        return [index for index in indices if not _is_stub(self._statements[index])] or indices

    def _find_dependencies(self, root_index: int, end_index: int) -> list[int]:
        indices = find_dependencies(self._statements, [root_index], end_index, self._setup_names)
        return [index for index in indices if self._statements[index].key not in self._setup_keys]

    def _build_program(self, exercise: Exercise, indices: list[int]) -> tuple[str, ...]:
        statements = [self._statements[index] for index in indices]
        student_indices = [index for index in indices if index in self._layout.student_indices]
        self._flag_shortcuts(exercise, [self._statements[i] for i in student_indices], statements)
        return tuple(statement.source for statement in statements)

    def _flag_shortcuts(
        self, exercise: Exercise, answer: list[Statement], context: list[Statement]
    ) -> None:
        for review_reason in flags.find_shortcuts(exercise, answer, [*self._setup, *context]):
            self._record.flag(f"{exercise.name}: {review_reason}")

    def _note_other_cells(
        self, exercise: Exercise, selected: int, indices: list[int], definitions: list[int]
    ) -> None:
        layout = self._layout
        used_cells = {layout.cell_indices[i] for i in indices if i in layout.student_indices}
        if other_cells := sorted(used_cells - {layout.find_answer_cell(exercise)}):
            numbers = ", ".join(str(index + 1) for index in other_cells[:_MAX_LISTED_CELLS])
            noun = "cells" if len(other_cells) > 1 else "cell"
            self._add_note(exercise, f"code that was added in {noun} {numbers} was used")
        for index in definitions:
            if index > selected and self._statements[index].key != self._statements[selected].key:
                number = layout.cell_indices[index] + 1
                self._add_note(
                    exercise, f"another {exercise.function} in cell {number} was not used"
                )
                break

    def _find_invalid_answer(self, exercise: Exercise) -> str:
        """The source of a cell that defines the function but has a syntax error, or empty."""
        for index, cell in reversed(list(enumerate(self._layout.cells))):
            if exercise.function in defined_names(cell.source.lstrip()):
                if index in self._layout.unparsed_indices:
                    return cell.source
                if cell.kind != "code" and not self._layout.is_unchanged[index]:
                    self._record.flag(f"{exercise.name}: the answer is in a text cell")
        return ""

    def _add_note(self, exercise: Exercise, note: str) -> None:
        self._record.notes.append(f"{exercise.name}: {note}")


def _is_stub(statement: Statement) -> bool:
    return NOT_ANSWERED in statement.source and not any(
        isinstance(node, ast.Return) for node in ast.walk(statement.node)
    )
