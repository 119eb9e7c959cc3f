"""Matches of a class's answers, and the review reasons that they give."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from pbtools.grading.assignment import Lab
from pbtools.grading.reports.images import IMAGE_MARKDOWN
from pbtools.grading.schema import Record
from pbtools.grading.similarity.comparison import Comparator, Threshold
from pbtools.grading.similarity.fingerprints import Hashes, hash_windows
from pbtools.grading.similarity.sources import (
    Source,
    get_model_answer,
    get_solution,
    read_reference,
)
from pbtools.grading.similarity.tokens import Token, tokenize_code, tokenize_prose

# In syntax-tree nodes for code, and in words for prose. docs/grading.md gives the error rates.
CODE_THRESHOLD = Threshold(overlap=60, fraction=0.8, sufficient_overlap=150, verbatim_overlap=60)
COMBINED_CODE_THRESHOLD = Threshold(
    overlap=100, fraction=0.95, sufficient_overlap=math.inf, verbatim_overlap=60
)
PROSE_THRESHOLD = Threshold(overlap=35, fraction=0.6, sufficient_overlap=80, verbatim_overlap=35)

_SOLUTION_MARKER = "### BEGIN SOLUTION"  # no student copy has it
_CODE_BLOCK = re.compile(r"^(`{3,})\w*\n(.*?)^\1$", re.DOTALL | re.MULTILINE)


class Task(NamedTuple):
    """What is compared: one exercise's answers, or a text that spans exercises."""

    name: str  # starts the review reason
    title: str
    is_code: bool
    comparator: Comparator
    sources: list[Source]  # for code, the solution is the last


@dataclass(frozen=True, slots=True)
class Match:
    """`text`, which is in the submission of `record`, shares most of its tokens with `source`."""

    record: Record
    task: Task
    text: str
    source: Source

    @property
    def review_reason(self) -> str:
        return f"{self.task.name}: matches {self.source.label}; see matches/lab{self.record.lab}/"

    @property
    def is_open(self) -> bool:
        """Whether it still keeps the record under review."""
        return self.review_reason in self.record.concerns


def flag_matches(records: Sequence[Record], labs: Mapping[str, Lab]) -> list[Match]:
    """Put each record with a copied answer under review, and return the matches.

    Args:
        records: The submission that counts, for each student or team and each lab. Hence
            neither teammates nor a student's own uploads are compared with each other.
        labs: The solved labs, by number.
    """
    matches: list[Match] = []
    for lab in labs.values():
        if lab_records := [r for r in records if r.lab == lab.number and r.marked]:
            matches += _find_matches(lab, lab_records)
    for match in matches:
        match.record.flag(match.review_reason)
    return matches


def _find_matches(lab: Lab, records: Sequence[Record]) -> list[Match]:
    matches: list[Match] = []

    def compare(task: Task, texts: Sequence[str]) -> Iterator[Match]:
        sources = task.sources
        closest = task.comparator.find_matches([source.text for source in sources], texts)
        if task.is_code:  # the marker is evidence however short the answer is
            solution_index = len(sources) - 1
            closest |= {i: solution_index for i, t in enumerate(texts) if _SOLUTION_MARKER in t}
        for index, other in sorted(closest.items()):
            if (peer := other - len(sources)) >= 0:
                source = Source(f"the answer of {records[peer].student}", texts[peer])
            else:
                source = sources[other]
            yield Match(records[index], task, texts[index], source)

    code = [{answer.name: answer.code for answer in record.exercises} for record in records]
    *code_tasks, combined_task = _build_code_tasks(lab)
    for task in code_tasks:
        matches += compare(task, [answers.get(task.name, "") for answers in code])

    # A lab of short answers can be copied whole, although no single answer is evidence of it.
    core_names = [exercise.name for exercise in lab.exercises if not exercise.optional]
    matched = {id(match.record) for match in matches if match.task.name in core_names}
    texts = [_join_code(answers.get(name, "") for name in core_names) for answers in code]
    matches += [match for match in compare(combined_task, texts) if id(match.record) not in matched]

    prose = [{answer.name: answer.text for answer in record.written} for record in records]
    *prose_tasks, additions_task = _build_prose_tasks(lab)
    for task in prose_tasks:
        matches += compare(task, [answers.get(task.name, "") for answers in prose])
    if prose_tasks:
        matches += compare(additions_task, [_remove_code(r.additions) for r in records])
    return matches


def _build_code_tasks(lab: Lab) -> Iterator[Task]:
    """Yield a task for each coding exercise, and last one for the core path's code together."""
    given_code = [cell.source for cell in lab.cells if cell.kind == "code"]
    given_code += [block[2] for cell in lab.cells for block in _CODE_BLOCK.finditer(cell.source)]
    scaffolding = _hash_scaffolding(map(tokenize_code, given_code))
    functions = {exercise.function for exercise in lab.exercises}
    core_sources = []
    for exercise in lab.exercises:
        sources = [read_reference(lab, exercise), get_solution(exercise)]
        tokenize = partial(tokenize_code, excluded_names=functions - {exercise.function})
        comparator = Comparator(tokenize, scaffolding, CODE_THRESHOLD)
        yield Task(exercise.name, exercise.title, True, comparator, sources)
        if not exercise.optional:
            core_sources.append(sources)
    combined_sources = [
        Source(label, _join_code(sources[index].text for sources in core_sources))
        for index, label in enumerate(["the reference code", "the solution"])
    ]
    comparator = Comparator(tokenize_code, scaffolding, COMBINED_CODE_THRESHOLD)
    yield Task("all code", "All coding exercises together", True, comparator, combined_sources)


def _build_prose_tasks(lab: Lab) -> Iterator[Task]:
    """Yield a task for each written exercise, and last one for the text outside the answers."""
    scaffolding = _hash_scaffolding(tokenize_prose(cell.source) for cell in lab.cells)
    comparator = Comparator(tokenize_prose, scaffolding, PROSE_THRESHOLD)
    model_answers = [get_model_answer(question) for question in lab.questions]
    for question in lab.questions:
        yield Task(question.name, question.title, False, comparator, model_answers)
    yield Task("added text", "Text outside the answers", False, comparator, model_answers)


def _hash_scaffolding(token_lists: Iterable[list[Token]]) -> Hashes:
    return np.unique(np.concatenate([hash_windows([]), *map(hash_windows, token_lists)]))


def _join_code(programs: Iterable[str]) -> str:
    """Concatenate `programs`, keeping one copy of each top-level block that several contain."""
    blocks = (block for program in programs for block in re.split(r"\n\n(?=\S)", program))
    return "\n\n".join(dict.fromkeys(filter(None, blocks)))


def _remove_code(markdown: str) -> str:
    """Drop the code blocks and the images, which may be their output."""
    return IMAGE_MARKDOWN.sub("", _CODE_BLOCK.sub("", markdown))
