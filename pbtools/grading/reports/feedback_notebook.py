"""Feedback as a notebook, for Canvas. A student's text is in code fences, so it stays text."""

import nbformat
from nbformat import v4

from pbtools.grading.analysis.additions import fence_code
from pbtools.grading.reports.images import IMAGE_MARKDOWN
from pbtools.grading.schema import CodeAnswer, Record, WrittenAnswer, format_number


def build_feedback_notebook(record: Record) -> bytes:
    """Return the .ipynb file with the feedback on `record`. Marks under review are omitted."""
    details = fence_code("\n".join([str(record.student), record.file, *record.notes]))
    sections = [[f"# Lab {record.lab} · Feedback", *_format_total(record), details]]
    for answer in record.answers if record.itemised else []:
        sections.append(_format_answer(answer, is_pending=record.status == "review"))
    cells = [
        v4.new_markdown_cell("\n\n".join(filter(None, paragraphs)), id=f"feedback-{index}")
        for index, paragraphs in enumerate(sections)
    ]
    return str(nbformat.writes(v4.new_notebook(cells=cells))).encode()


def _format_total(record: Record) -> list[str]:
    if record.status == "review":
        return ["**Total: pending**", "The grader has not yet confirmed these marks."]
    if record.excused:
        return ["**Excused**", record.reason]
    paragraphs = [f"{reason}: {round(points, 4):+g}" for points, reason in record.adjustments]
    if paragraphs:
        paragraphs.insert(0, f"Subtotal: {_format_score(record.subtotal, record.total_max)}")
    total = _format_score(record.total, record.total_max)
    return [*paragraphs, f"**Total: {total}**", record.reason]


def _format_answer(answer: CodeAnswer | WrittenAnswer, is_pending: bool) -> list[str]:
    score = "pending" if is_pending else _format_score(answer.points, answer.max_points)
    paragraphs = [
        f"## {answer.title}",
        "**Optional, not counted**" if answer.optional else f"**Score: {score}**",
        "" if is_pending else answer.reason,
    ]
    if isinstance(answer, CodeAnswer):
        if answer.code:
            paragraphs.append(fence_code(answer.code, "python"))
        if verdict := f"{answer.diagnosis}\n{answer.evidence}".strip():
            paragraphs.append(fence_code(verdict))
        elif answer.code and answer.points is not None:
            paragraphs.append("Passes every check.")
    else:
        text = IMAGE_MARKDOWN.sub("[an image in your own notebook]", answer.text)
        paragraphs.append(fence_code(text) if text else "No answer was found.")
        if answer.comment and not is_pending:
            paragraphs.append(f"**Comment:** {answer.comment}")
    return paragraphs


def _format_score(points: float | None, maximum: float | None) -> str:
    return (
        "not marked yet"
        if points is None
        else f"{format_number(points)} / {format_number(maximum)}"
    )
