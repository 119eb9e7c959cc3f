"""Detection and false positives on the course's own labs. `pytest -s` prints the counts."""

import json

import pytest

from pbtools.grading.execution.marking import prepare_submission
from pbtools.grading.similarity import flag_matches
from pbtools.grading.similarity.sources import get_model_answer, get_solution, read_reference
from pbtools.grading.submissions.notebook import parse_notebook
from tests.course.helpers import ROOT
from tests.grading.similarity.course_answers import (
    disguise_code,
    find_independent_answers,
    make_record,
    read_course_labs,
)

pytestmark = pytest.mark.slow

# Three proofs of the change-of-measure inequality of lab 02, which follow the same four steps.
INDEPENDENT_PROOFS = [
    r"""1. Each $P_f(z) = P(z)e^{f(z)}/Z \ge 0$ and $\sum_z P_f(z) = Z/Z = 1$, so it is a
    distribution. If $P_f(z) = 0$ then $P(z) = 0$, because the exponential is positive, and then
    $Q(z) = 0$. 2. We have $\ln\frac{Q(z)}{P_f(z)} = \ln\frac{Q(z)}{P(z)} - f(z) + \ln Z$. Taking
    the mean under $Q$ gives $KL(Q\|P_f) = KL(Q\|P) - E_Q f + \ln Z$. 3. The KL is non-negative, so
    $E_Q f \le KL(Q\|P) + \ln Z$, with equality if and only if $Q = P_f$. 4. Take $f = \ln(1/P(A))$
    on $A$. Then $E_Q f = Q(A)\ln(1/P(A))$ and $Z = 1 + 1 - P(A) \le 2$, which gives the claim. A
    rare event under $P$ stays rare under $Q$ unless the KL is large.""",
    """P_f is non-negative and sums to 1 by the definition of Z. Since exp(f) is positive, P_f and P
    have the same support, so Q << P_f. Next, ln(Q(z)/P_f(z)) = ln(Q(z)/P(z)) - f(z) + ln Z, and
    the mean under Q is KL(Q||P_f) = KL(Q||P) - E_Q f + ln Z. By Gibbs' inequality the left side is
    at least 0, so E_Q f <= KL(Q||P) + ln Z. Equality holds when Q = P_f. For the last part let
    f = ln(1/P(A)) on A and 0 elsewhere. Then Z = P(A)/P(A) + 1 - P(A) <= 2 and
    E_Q f = Q(A) ln(1/P(A)). So a posterior needs a large KL to make a very rare event likely.""",
    r"""Step 1: all terms are positive and we divide by their sum, hence $P_f$ is a probability
    distribution. It vanishes only where $P$ does, hence $Q \ll P_f$. Step 2: expanding the
    logarithm, $\ln(Q/P_f) = \ln(Q/P) - f + \ln Z$, and therefore
    $KL(Q\|P_f) = KL(Q\|P) - E_Q f + \ln Z$. Step 3: use the non-negativity of the KL divergence,
    which is zero only for equal distributions. Step 4: choose $f = -\ln P(A)$ on $A$. This makes
    $Z = 2 - P(A) \le 2$, and the theorem gives $Q(A)\ln(1/P(A)) \le KL(Q\|P) + \ln 2$. It means
    that $Q$ cannot put much mass on an event that is very rare under $P$ if the KL is small.""",
]


def read_answers(content, lab):
    """Return the record of a notebook, without running its code."""
    return prepare_submission(parse_notebook(content, lab.file_name), lab).record


@pytest.mark.parametrize("get_source", [read_reference, lambda lab, e: get_solution(e)])
def test_flag_matches_lab_copied_with_other_names_needs_review(get_source):
    unflagged = []
    flagged_count = 0
    for lab in read_course_labs().values():
        code = {e.name: disguise_code(get_source(lab, e).text) for e in lab.exercises}
        record = make_record("Copier", lab, code)
        flagged_count += sum(m.task.name in code for m in flag_matches([record], {lab.number: lab}))
        if record.status != "review":
            unflagged.append(lab.number)
    print(f"{flagged_count} answers match on their own; labs with no match: {unflagged}")
    assert set(unflagged) <= {"00", "03b"}  # these have only a few short answers


def test_flag_matches_every_model_answer_needs_review():
    count = 0
    for lab in read_course_labs().values():
        prose = {
            question.name: " ".join(get_model_answer(question).text.replace("Q", "R").split())
            for question in lab.questions
        }
        matches = flag_matches([make_record("Copier", lab, prose=prose)], {lab.number: lab})
        labels = {match.task.name: match.source.label for match in matches}
        assert labels == dict.fromkeys(prose, "the model answer"), lab.number
        count += len(matches)
    print(f"{count} model answers match")
    assert count >= 50


def test_flag_matches_independent_right_code_has_no_match():
    count = 0
    for lab in read_course_labs().values():
        classmates = []
        for exercise, source in find_independent_answers(lab):
            if all(exercise.name in code for code in classmates):
                classmates.append({})
            next(code for code in classmates if exercise.name not in code)[exercise.name] = source
            count += 1
        records = [make_record(str(index), lab, code) for index, code in enumerate(classmates)]
        assert [match.review_reason for match in flag_matches(records, {lab.number: lab})] == []
    print(f"{count} independent right answers, no match")
    assert count >= 100


def test_flag_matches_independent_proofs_have_no_match():
    lab = read_course_labs()["02"]
    records = [
        make_record(str(index), lab, prose={lab.questions[0].name: proof})
        for index, proof in enumerate(INDEPENDENT_PROOFS)
    ]
    assert [match.review_reason for match in flag_matches(records, {lab.number: lab})] == []


@pytest.mark.parametrize("number", ["01", "07", "08"])
def test_flag_matches_pasted_reference_names_the_file(number):
    lab = read_course_labs()[number]
    path = f"pbtools/course/lab{number}/reference.py"
    notebook = json.loads((ROOT / "notebooks" / lab.file_name).read_text("utf-8"))
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code" and cell["metadata"].get("nbgrader", {}).get("solution"):
            cell["source"] = (ROOT / path).read_text("utf-8")
    record = read_answers(json.dumps(notebook).encode(), lab)
    assert path in {match.source.label for match in flag_matches([record], {number: lab})}


@pytest.mark.parametrize("number", ["00", "03b", "04"])
def test_flag_matches_solution_file_needs_review_and_blank_copies_do_not(number):
    lab = read_course_labs()[number]
    paths = [ROOT / name / lab.file_name for name in ("solutions", "notebooks", "notebooks")]
    records = [read_answers(path.read_bytes(), lab) for path in paths]
    flag_matches(records, {number: lab})
    assert [record.status for record in records] == ["review", "ok", "ok"]


def test_read_reference_alias_of_library_function_returns_its_source():
    lab = read_course_labs()["09"]
    exercise = next(e for e in lab.exercises if e.function == "three_moments")
    source = read_reference(lab, exercise)
    assert source.label.startswith("pbtools/learners/")
    assert "def " in source.text


def test_flag_matches_identical_notebooks_of_short_answers_need_review():
    lab = read_course_labs()["03b"]
    code = {e.name: disguise_code(get_solution(e).text) for e in lab.exercises}
    records = [make_record(str(index), lab, code) for index in range(54)]
    flag_matches(records, {lab.number: lab})
    assert {record.status for record in records} == {"review"}
