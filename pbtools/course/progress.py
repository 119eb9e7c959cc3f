"""The state of each exercise of a lab: in the kernel, and in the saved notebook."""

import io
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from typing import Any

from pbtools.course import outline, saved_code
from pbtools.course.checking import CheckError, CheckFailed, NotAnswered
from pbtools.course.outline import Cell, Task

PASSES = "passes its check"
FAILS = "does not pass its check"
WRITTEN = "is written"
BLANK = "is not answered yet"
NOT_RUN = "has not been run"
UNSEEN = "cannot be seen from here, so look at it yourself"
DELETED = "is missing from the saved file"
UNSAVED = "passes as you last ran it, but not as it is saved"
SYNTAX_ERROR = "has a syntax error in the saved file"
UNCHECKED = "could not be checked"


def run_check(check: Callable[[], object]) -> str:
    """Call `check` silently, and return the state as the end of a sentence about the answer."""
    try:
        with redirect_stdout(io.StringIO()):
            check()
    except NotAnswered:
        return BLANK
    except NameError:
        return NOT_RUN
    except AssertionError as failure:
        if isinstance(failure, CheckFailed) and failure.interrupted:
            raise KeyboardInterrupt from None
        return FAILS
    except CheckError as error:
        return f"{UNCHECKED}: {error}"
    except Exception as error:  # a check cell of a teacher's own may call the answer directly
        return f"{UNCHECKED}: its check cell raised {type(error).__name__}: {error!s:.200}"
    return PASSES


def get_kernel_states(
    tasks: Sequence[Task], namespace: dict[str, Any]
) -> Iterator[tuple[Task, str]]:
    """The states where no saved file can be read, as on Colab."""
    for task in tasks:
        yield task, _run_check_cell(task.check, namespace) if task.check else UNSEEN


def get_saved_states(
    tasks: Sequence[Task], saved_cells: Sequence[Cell], kernel_namespace: dict[str, Any]
) -> Iterator[tuple[Task, str]]:
    """The states of the answers in `saved_cells`, which are what marking reads."""
    answers = {outline.grade_id(cell): cell for cell in saved_cells if outline.is_answer(cell)}
    sources = [outline.source(cell) for cell in saved_cells if cell["cell_type"] == "code"]
    namespace = saved_code.build_namespace(kernel_namespace, sources)
    for task in tasks:
        answer = answers.get(task.name)
        if task.check is None:
            has_text = answer and outline.without_stub(outline.source(answer)).strip()
            yield task, WRITTEN if has_text else BLANK if answer else DELETED
            continue
        names = set(outline.defined_names(outline.source(task.answer)))
        candidates = [outline.source(answer)] if answer else []
        candidates += [
            source
            for source in sources
            if source not in candidates and names & set(outline.defined_names(source))
        ]
        state = _check_candidates(task.check, candidates, names, namespace)
        if state in (FAILS, BLANK, NOT_RUN):
            passes_in_kernel = _run_check_cell(task.check, kernel_namespace) == PASSES
            state = UNSAVED if passes_in_kernel else state
        yield task, state


def _check_candidates(
    check: Cell, sources: Sequence[str], names: set[str], namespace: dict[str, Any]
) -> str:
    """As in marking, an answer may be in another cell. Else the first attempt gives the state."""
    states = []
    for source in sources:
        try:
            saved_code.load_answer(source, names, namespace)
        except SyntaxError as error:
            states.append(f"{SYNTAX_ERROR}, at line {error.lineno}")
            continue
        states.append(_run_check_cell(check, namespace))
        if states[-1] == PASSES:
            return PASSES
    attempted = (state for state in states if state != BLANK)
    return next(attempted, BLANK if states else DELETED)


def _run_check_cell(check: Cell, namespace: dict[str, Any]) -> str:
    return run_check(lambda: exec(outline.source(check), namespace))
