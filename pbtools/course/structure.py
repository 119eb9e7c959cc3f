"""The rules that a lab's graded cells must follow, for releasing and for marking alike."""

import re
from collections.abc import Iterator

from nbformat import NotebookNode
from nbgrader import utils

from pbtools.course.outline import defined_names, grade_id

_HIDDEN = re.compile(r"BEGIN HIDDEN TESTS.*?END HIDDEN TESTS", re.DOTALL)


def checked_function(answer: NotebookNode, check: NotebookNode) -> str:
    """The last function or class of the answer that the visible check uses; else empty."""
    code = re.sub(r"#.*", "", _HIDDEN.sub("", check.source))
    used = set(re.findall(r"(?<![\w.])\w+", code))
    return next((name for name in reversed(defined_names(answer.source)) if name in used), "")


def may_call(answer: NotebookNode) -> list[str]:
    """The pbtools names that the answer cell's metadata allows."""
    return answer.metadata.get("pbtools", {}).get("may_call", [])


def structure_faults(notebook: NotebookNode) -> Iterator[str]:
    """What would make marking ignore points or fail, each with its remedy."""
    graded = [cell for cell in notebook.cells if utils.is_solution(cell) or utils.is_grade(cell)]
    names = [grade_id(cell) for cell in graded]
    answers = {grade_id(c): c for c in graded if c.cell_type == "code" and utils.is_solution(c)}
    checks = {grade_id(c): c for c in graded if not utils.is_solution(c)}
    for name in dict.fromkeys(name for name in names if names.count(name) > 1):
        yield f"two cells have the ID {name!r}; give each its own"
    for name in names:
        if name.lower() in ("total", "review"):
            yield f"the ID {name!r} has a meaning in overrides.csv; choose another"
    for name, check in checks.items():
        if check.cell_type != "code" or name not in {f"{answer}-check" for answer in answers}:
            yield (
                f"the cell {name!r} has points but is no answer's check; an exercise has one "
                f"check cell, whose ID is the answer's ID followed by -check"
            )
    for cell in graded:
        if utils.is_solution(cell) and utils.is_grade(cell) != (cell.cell_type == "markdown"):
            yield (
                f"the answer {grade_id(cell)!r} has the wrong type; use Autograded answer for "
                f"code, and Manually graded answer for Markdown"
            )
    for name, answer in answers.items():
        allowed = may_call(answer)
        if not isinstance(allowed, list) or not all(isinstance(one, str) for one in allowed):
            yield f'may_call of {name!r} must be a list of names, such as ["kl_inverse"]'
        if not defined_names(answer.source):
            yield f"the answer {name!r} defines no function or class; marking needs one"
        elif f"{name}-check" not in checks:
            yield f"the answer {name!r} has no check; add a test cell with the ID '{name}-check'"
        elif not checked_function(answer, checks[f"{name}-check"]):
            yield f"the visible part of '{name}-check' must use the function that {name!r} defines"
