"""The statistics of one lab's automatic marks, for the class report."""

from collections import Counter
from collections.abc import Sequence
from statistics import mean, median
from typing import NamedTuple

from pbtools.grading.schema import UNANSWERED, Record

_MAX_DIAGNOSES = 15


class ExerciseCounts(NamedTuple):
    title: str
    answer_count: int
    passed_count: int
    blank_count: int


class LabStatistics(NamedTuple):
    marked_count: int
    max_score: float
    mean: float
    median: float
    minimum: float
    maximum: float
    histogram: list[int]  # the number of students for each integer score
    exercises: list[ExerciseCounts]  # by increasing pass rate
    diagnoses: list[tuple[tuple[str, str], int]]  # ((title, diagnosis), count), commonest first


def compute_statistics(records: Sequence[Record]) -> LabStatistics | None:
    """Return the statistics of the `records` that have a score, or None if none has."""
    marked = [record for record in records if record.score is not None]
    if not marked:
        return None
    scores = [record.score or 0 for record in marked]
    max_score = max(record.max_score or 0 for record in marked)
    score_counts = Counter(int(score) for score in scores)
    answers = [answer for record in marked for answer in record.exercises]
    outcomes = Counter((answer.title, answer.diagnosis) for answer in answers)
    exercises = [
        ExerciseCounts(title, count, outcomes[title, ""], outcomes[title, UNANSWERED])
        for title, count in Counter(answer.title for answer in answers).items()
    ]
    diagnoses = [item for item in outcomes.most_common() if item[0][1] not in ("", UNANSWERED)]
    return LabStatistics(
        marked_count=len(marked),
        max_score=max_score,
        mean=round(mean(scores), 1),
        median=median(scores),
        minimum=min(scores),
        maximum=max(scores),
        histogram=[score_counts[score] for score in range(int(max_score) + 1)],
        exercises=sorted(exercises, key=lambda counts: counts.passed_count / counts.answer_count),
        diagnoses=diagnoses[:_MAX_DIAGNOSES],
    )
