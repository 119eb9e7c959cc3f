import numpy as np
import pytest

from pbtools.course import checking
from pbtools.course.checking import CheckError, CheckFailed, NotAnswered, compare, exercise


@exercise
def doubles(answer, rng):
    cases = [{"x": rng.uniform(1, 2, 2).round(2)} for _ in range(3)]
    compare(answer, cases, lambda x: 2 * x, {"You squared it.": lambda x: x**2})


def in_place(x):
    x *= 2
    np.log(0)
    return list(x)


@pytest.mark.filterwarnings("error")
def test_warnings_and_work_in_place_are_no_mistakes(capsys):
    assert doubles(in_place) is None
    assert doubles(in_place, seed=5) is None
    assert capsys.readouterr() == ("✓ in_place passes\n", "")


@pytest.mark.parametrize(
    ("answer", "diagnosis"),
    [
        (lambda x: x * x, "You squared it."),
        (lambda x: None, "returns nothing"),
        (lambda x: "2x", "real numbers"),
        (lambda x: np.ones(2), "same result whatever"),
        (lambda x: 2 * x.sum(), "wrong shape"),
        (lambda x: np.where([True, False], np.nan, x), "NaN"),
        (lambda x: 3 * x, "too large"),
        (lambda x: x[7], "raised IndexError"),
        (4.0, "without calling it"),
    ],
)
def test_diagnoses(answer, diagnosis):
    with pytest.raises(CheckFailed) as failure:
        doubles(answer)
    assert diagnosis in failure.value.diagnosis


def test_a_failure_shows_the_input_but_not_the_answer():
    x = np.random.default_rng(0).uniform(1, 2, 2).round(2)
    with pytest.raises(CheckFailed) as failure:
        doubles(lambda x: x * x)
    shown = "\n".join(failure.value._render_traceback_())
    assert f"x=[{x[0]}, {x[1]}]" in shown
    assert str(2 * x[0]) not in shown


def test_a_seed_gives_other_inputs():
    visible = []
    doubles(lambda x: visible.append(list(x)) or 2 * x)
    with pytest.raises(CheckFailed):
        doubles(lambda x: 2 * x if list(x) in visible else x, seed=5)


def blank_answer(x):
    """A docstring is no attempt."""
    # YOUR CODE HERE
    raise NotImplementedError("not answered yet")


def answer_below_stub(x):
    raise NotImplementedError("not answered yet")
    return 2 * x


def answer_above_stub(x):
    x *= 2
    raise NotImplementedError("not answered yet")


def unsupported_operation(x):
    raise NotImplementedError("this operator is not implemented for float16")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        (answer_below_stub, checking.CODE_BELOW_STUB),
        (answer_above_stub, checking.CODE_ABOVE_STUB),
        (unsupported_operation, "Your code raised NotImplementedError."),
    ],
)
def test_check_with_attempt_that_raises_not_implemented_names_the_cause(answer, expected):
    with pytest.raises(CheckFailed) as failure:
        doubles(answer)
    assert failure.value.diagnosis == expected


def test_check_with_untouched_stub_raises_not_answered():
    with pytest.raises(NotAnswered):
        doubles(blank_answer)


@pytest.mark.parametrize("expression", ["1 / 0", "undefined_name", "[][0]"])
def test_check_with_bug_in_its_body_raises_check_error(expression):
    check = exercise(lambda answer, rng: eval(expression))
    with pytest.raises(CheckError, match="the check itself raised") as error:
        check(in_place)
    assert "your answer may be right" in error.value._render_traceback_()[-1]


def test_compare_with_bug_in_reference_raises_check_error():
    with pytest.raises(CheckError, match="ZeroDivisionError"):
        compare(abs, [{"x": 0}], lambda x: 1 / x, {})
