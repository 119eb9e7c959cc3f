"""Checks that teach: they name the mistake and the input that shows it, but never the answer.

A check is a function `(answer, rng)` under `@exercise`. It draws inputs from `rng`, and either
hands them to `compare` or tests a property and raises `CheckFailed`.
"""

import ast
import copy
import functools
import linecache
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from pbtools.course.watchdog import Watchdog

__all__ = [
    "NOT_ANSWERED",
    "Answer",
    "CheckError",
    "CheckFailed",
    "NotAnswered",
    "close",
    "compare",
    "examples",
    "exercise",
    "to_array",
]

NOT_ANSWERED = "not answered yet"
CODE_BELOW_STUB = (
    "Your code never runs, because it is below the line `raise NotImplementedError(...)`. "
    "Delete that line."
)
CODE_ABOVE_STUB = (
    "Your code reaches the line `raise NotImplementedError(...)`. Delete that line, and return "
    "your result."
)

Answer = Callable[..., Any]
Case = Mapping[str, Any]

time_limit: float | None = 20  # seconds for one check. Marking has its own, and sets this to None.
_running: list[object] = []  # the checks that have started and not finished


class CheckFailed(AssertionError):
    """`diagnosis` names the kind of mistake, in the same words for every student who makes it.

    Whatever depends on the input or on the student's output goes in `evidence`.
    """

    interrupted = False  # whether the student stopped the check

    def __init__(self, diagnosis: str, evidence: str = "") -> None:
        super().__init__(f"{diagnosis}\n{evidence}".strip())
        self.diagnosis = diagnosis
        self.evidence = evidence

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback, which would show the check's own code."""
        return [f"✗ {self.diagnosis}", *(f"  {line}" for line in self.evidence.splitlines())]


class CheckError(RuntimeError):
    """The check's own code raised an exception, so there is no verdict on the answer."""

    def __init__(self, cause: Exception) -> None:
        super().__init__(f"the check itself raised {type(cause).__name__}: {cause!s:.200}")

    def _render_traceback_(self) -> list[str]:
        return [
            f"? Your answer could not be checked: {self}",
            "  This is a bug in the check, and your answer may be right. Tell your teacher.",
        ]


class NotAnswered(NotImplementedError):
    """The answer is still blank, which is no mistake."""

    def _render_traceback_(self) -> list[str]:
        return [f"○ {NOT_ANSWERED}: fill in the cell above, run it, then run this one again"]


class Check(Protocol):
    def __call__(self, answer: Answer, seed: int | None = None) -> None: ...


def exercise(body: Callable[[Answer, np.random.Generator], None]) -> Check:
    """Make `body` a check, called as `check(answer)`; marking adds a `seed` for other inputs.

    A check raises, or prints and returns None: nbgrader would read any other value as a mark.
    """

    def check(answer: Answer, seed: int | None = None) -> None:
        if not callable(answer):
            raise CheckFailed("Give the check your function itself, without calling it.")
        with _checking(check, _Guarded(answer)) as guarded_answer:
            try:
                body(guarded_answer, np.random.default_rng(seed or 0))
            except (AssertionError, NotAnswered, CheckError, MemoryError):
                raise
            except Exception as error:
                raise CheckError(error) from error
        if seed is None:
            print(f"✓ {_name(answer)} passes")

    return functools.update_wrapper(check, body, ("__module__", "__name__", "__doc__"))


def guarded(answer: Answer) -> Answer:
    """`answer`, with a crash shown as a short diagnosis that names the student's own line."""
    return _Guarded(answer)


def require_independent(check: Check) -> None:
    """Fail if the course's version of an exercise is called from inside that exercise's answer."""
    if check in _running:
        raise CheckFailed("Your answer calls the course's version of this same exercise.")


def compare(
    answer: Answer,
    cases: Iterable[Case],
    reference: Answer,
    mistakes: Mapping[str, Answer],
    accept: Callable[[Any, Any], bool] | None = None,
) -> None:
    """Hold `answer` to `reference` on each case, whose values are passed in order.

    `mistakes` maps a diagnosis to a function that makes that mistake. `accept(got, wanted)`
    replaces `close`, say to forbid rounding down.
    """
    cases = list(cases)
    outputs = [_call(answer, case) for case in cases]
    for case, got in zip(cases, outputs, strict=True):
        try:
            wanted = _call(reference, case)
        except Exception as error:
            raise CheckError(error) from error
        evidence = f"{_name(answer)}({_show_case(case)}) gave {_show(got)}"
        _require_form(got, wanted, evidence)
        if (accept or close)(got, wanted):
            continue
        for diagnosis, mistake in mistakes.items():
            if all(_makes(mistake, *pair) for pair in zip(cases, outputs, strict=True)):
                raise CheckFailed(diagnosis, evidence)
        if len(cases) > 1 and all(close(output, got) for output in outputs):
            raise CheckFailed("Your function gives the same result whatever the input.", evidence)
        raise CheckFailed(_describe_miss(got, wanted), evidence)


def with_slips(function: Answer, slips: Mapping[str, str]) -> dict[str, Answer]:
    """The `mistakes` for `compare`, from one function whose argument `slip` names its mistake."""
    return {text: functools.partial(function, slip=slip) for text, slip in slips.items()}


def examples(answer: Answer, results: Mapping[Any, Any]) -> None:
    """A visible check that holds no reference answer, only a few inputs with their results.

    A key is one argument, or a tuple of them. Results need four significant digits.

    >>> examples(max, {(1, 2): 2, (4, 3): 4})
    ✓ max passes the examples; marking also tries other inputs
    """
    for given, wanted in results.items():
        arguments = given if isinstance(given, tuple) else (given,)
        with _checking(examples, _Guarded(answer)) as guarded_answer:
            got = guarded_answer(*arguments)
        evidence = f"{_name(answer)}({', '.join(map(_show, arguments))}) gave {_show(got)}"
        _require_form(got, wanted, evidence)
        if not close(got, wanted, rtol=1e-3):
            raise CheckFailed(_describe_miss(got, wanted), evidence)
    print(f"✓ {_name(answer)} passes the examples; marking also tries other inputs")


def close(got: Any, wanted: Any, rtol: float = 1e-6, atol: float = 1e-8) -> bool:
    """The same shape and nearly the same values: numbers, arrays, tensors or tuples of them."""
    if isinstance(wanted, tuple):
        return _length(got) == len(wanted) and all(
            close(g, w, rtol, atol) for g, w in zip(got, wanted, strict=True)
        )
    try:
        a, b = to_array(got), to_array(wanted)
    except (TypeError, ValueError):
        return False
    return a.shape == b.shape and bool(np.allclose(a, b, rtol, atol, equal_nan=True))


def to_array(value: Any) -> np.ndarray:
    """A float64 array from a number, list, array or tensor."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        value = value.detach().cpu().numpy()
    if value is None or isinstance(value, str) or np.iscomplexobj(value):
        raise TypeError(f"not a real number: {value!r}")
    return np.asarray(value, dtype=np.float64)


class _Guarded:
    """The student's function, with its crashes turned into diagnoses."""

    def __init__(self, answer: Answer) -> None:
        self.__wrapped__ = answer
        self.__name__ = _name(answer)
        self.last_arguments: tuple[Any, ...] = ()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        self.last_arguments = args
        try:
            return self.__wrapped__(*args, **kwargs)
        except CheckFailed:
            raise
        except Exception as error:
            if is_stub_error(error):
                raise diagnose_stub(error) from None
            lines = [f"{self.last_call()}: {error}"]
            frames = traceback.extract_tb(error.__traceback__)[1:]
            if own := [frame for frame in frames if frame.filename == frames[0].filename]:
                lines.append(f"at line {own[-1].lineno}: {own[-1].line}")
            raise CheckFailed(
                f"Your code raised {type(error).__name__}.", "\n".join(lines)
            ) from None

    def last_call(self) -> str:
        return f"{self.__name__}({', '.join(map(_show, self.last_arguments))})"


@contextmanager
def _checking(check: object, answer: _Guarded) -> Iterator[Answer]:
    """The surroundings of every check: no warnings, and a diagnosis if it has to be stopped."""
    watchdog = Watchdog(time_limit)
    _running.append(check)
    try:
        with watchdog, warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("ignore")  # log(0) on the way to a right answer is no mistake
            yield answer
    except KeyboardInterrupt:
        if not watchdog.expired and "ipykernel" not in sys.modules:
            raise  # Ctrl-C in a terminal ends the program
        how = f"stopped after {time_limit} seconds" if watchdog.expired else "interrupted"
        failure = CheckFailed(
            "Your function does not stop, or is very slow. Check that every loop can end.",
            f"The check was {how}, at the call {answer.last_call()}",
        )
        failure.interrupted = not watchdog.expired
        raise failure from None
    finally:
        _running.pop()


def is_stub_error(error: Exception) -> bool:
    """Whether `error` comes from an answer's stub, and not from a library such as torch."""
    return isinstance(error, NotImplementedError) and str(error) in ("", NOT_ANSWERED)


def diagnose_stub(error: Exception) -> CheckFailed | NotAnswered:
    """Distinguish a blank answer from one whose code is next to the stub that raised `error`."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    try:
        module = ast.parse("".join(linecache.getlines(frame.filename)))
    except SyntaxError:
        return NotAnswered(NOT_ANSWERED)
    for function in ast.walk(module):
        if isinstance(function, ast.FunctionDef):
            statements = [node for node in function.body if not _is_placeholder(node)]
            lines = [node.lineno for node in statements]
            if frame.lineno in lines and len(lines) > 1:
                diagnosis = CODE_ABOVE_STUB if frame.lineno == lines[-1] else CODE_BELOW_STUB
                return CheckFailed(diagnosis, f"at line {frame.lineno}, in {function.name}")
    return NotAnswered(NOT_ANSWERED)


def _is_placeholder(statement: ast.stmt) -> bool:
    """True for a docstring, `...` and `pass`."""
    is_constant = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
    return is_constant or isinstance(statement, ast.Pass)


def _call(function: Answer, case: Case) -> Any:
    """On copies, so that an answer that works in place does not spoil the case."""
    return function(*copy.deepcopy(list(case.values())))


def _makes(mistake: Answer, case: Case, got: Any) -> bool:
    try:
        return close(got, _call(mistake, case))
    except (ArithmeticError, ValueError):
        return True  # this case cannot tell


def _require_form(got: Any, wanted: Any, evidence: str) -> None:
    if got is None:
        raise CheckFailed("Your function returns nothing. Is `return` missing?", evidence)
    if isinstance(wanted, tuple):
        if _length(got) != len(wanted):
            raise CheckFailed(f"Your function should return {len(wanted)} values.", evidence)
        for part, wanted_part in zip(got, wanted, strict=True):
            _require_form(part, wanted_part, evidence)
        return
    try:
        to_array(got)
    except (TypeError, ValueError):
        raise CheckFailed("The result should be made of real numbers.", evidence) from None


def _describe_miss(got: Any, wanted: Any) -> str:
    if isinstance(wanted, tuple):
        for place, (part, wanted_part) in enumerate(zip(got, wanted, strict=True), 1):
            if not close(part, wanted_part, 0, 0) and (
                not close(part, wanted_part) or close(got, wanted)
            ):
                return f"Returned value {place}: {_describe_miss(part, wanted_part)}"
    a, b = to_array(got), to_array(wanted)
    if a.shape != b.shape:
        return "The result has the wrong shape: look at what you sum or average over."
    if np.isnan(a).any():
        return "The result is NaN: look for 0/0, 0 × inf, or the logarithm of a negative number."
    if (a >= b).all():
        return "The result is too large."
    return "The result is too small." if (a <= b).all() else "Some entries are wrong."


def _length(value: Any) -> int | None:
    try:
        return len(value)
    except TypeError:
        return None


def _name(answer: Answer) -> str:
    return str(getattr(answer, "__name__", "your function"))


def _show_case(case: Case) -> str:
    return ", ".join(f"{name}={_show(value)}" for name, value in case.items())


def _show(value: Any) -> str:
    if isinstance(value, tuple | list) and len(value) <= 8:
        inner = ", ".join(map(_show, value))
        return f"({inner})" if isinstance(value, tuple) else f"[{inner}]"
    if isinstance(value, bool | int | np.integer):
        return str(value)
    if isinstance(value, str) or value is None:
        return f"{value!r:.60}"
    try:
        array = to_array(value)
    except (TypeError, ValueError):
        return f"<{getattr(value, '__name__', type(value).__name__)}>"
    if array.ndim == 0:
        return f"{float(array):.10g}"
    if array.size > 12:
        return f"<array of shape {array.shape}>"
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        array = value  # indices should look like indices
    return " ".join(np.array2string(array, precision=4, separator=", ").split())
