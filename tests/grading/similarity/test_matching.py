"""Which answers match, and what a match does to a student's row and pages."""

import pytest
from bs4 import BeautifulSoup

from pbtools.grading.similarity import flag_matches
from pbtools.grading.similarity.comparison import Comparator
from tests.grading.sample_lab import GAP, SECRET, Work, make_unanswered
from tests.grading.similarity.course_answers import disguise_code, make_record

PROGRAM = '''\
def gap(q, p):
    """The kl, by a series."""
    total, terms = 0.0, []
    for weight, ratio in [(q, q / p), (1 - q, (1 - q) / (1 - p))]:
        point = (ratio - 1) / (ratio + 1)
        power, series = point, 0.0
        for order in range(1, 4001, 2):
            series += power / order
            power *= point * point
            if abs(power) < 1e-18:
                break
        terms.append(2 * weight * series)
    while terms:
        total += terms.pop()
    return max(total, 0.0)'''
PROOF = (
    "The logarithm is concave, so its graph lies below the tangent at one. Apply this to the "
    "likelihood ratio $p/q$ at every outcome with positive mass, multiply by that mass, and add "
    "the inequalities. The right side telescopes to zero, which proves that the divergence cannot "
    "be negative. Equality forces the ratio to be constant, and hence both distributions agree."
)
PADDING = "\n".join(f"    unused_{i} = [{i}, p + {i}]" for i in range(100))
IMAGE = f"![picture](picture:{'a' * 24}.jpeg)"


@pytest.fixture
def compare(labs):
    """Return the review reasons of students A, B, ..., who gave one answer each."""

    def compare_answers(*answers, kind="code"):
        name = "gap" if kind == "code" else "why"
        records = [
            make_record(chr(ord("A") + index), labs["90"], **{kind: {name: answer}})
            for index, answer in enumerate(answers)
        ]
        flag_matches(records, labs)
        return [[reason.partition(";")[0] for reason in record.concerns] for record in records]

    return compare_answers


@pytest.mark.parametrize(
    "copy",
    [
        PROGRAM,
        disguise_code(PROGRAM),
        PROGRAM.replace("    ", "\t").replace("break", "break  # converged\n"),
        PROGRAM.replace("(q, p)", "(q: float, p: float) -> float").replace("0.0", "0"),
        PROGRAM.replace("    while terms", f"{PADDING}\n    while terms"),
        PROGRAM.replace("def gap", "def helper") + "\n\ndef gap(q, p):\n    return helper(q, p)",
        PROGRAM.replace("max(total, 0.0)", "total"),
    ],
    ids=["verbatim", "renamed", "layout", "annotated", "padded", "wrapped", "edited"],
)
def test_flag_matches_disguised_code_flags_both_students(compare, copy):
    assert compare(PROGRAM, GAP, copy) == [
        ["gap: matches the answer of C"],
        [],
        ["gap: matches the answer of A"],
    ]


@pytest.mark.parametrize(
    "copy",
    [
        PROOF.upper().replace(" ", "\n"),
        PROOF.replace("p/q", r"\left(a / b\right)").replace("concave", "**concave**"),
        PROOF.replace("proves", "shows").replace("hence", "thus"),
        f"{' '.join(f'word{chr(97 + i % 26)}' for i in range(300))} {PROOF}",
    ],
    ids=["layout", "renamed", "edited", "padded"],
)
def test_flag_matches_disguised_proof_flags_both_students(compare, copy):
    assert all(compare(PROOF, copy, kind="prose"))


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        ("code", GAP),
        ("code", ""),
        ("code", "def gap(:"),
        ("prose", "By Jensen's inequality, since the logarithm is concave."),
        ("prose", r"$q\ln\frac qp + (1-q)\ln\frac{1-q}{1-p} \ge q(1 - p/q) + (1-q) - (1-p) = 0$"),
        ("prose", f"```python\nplot()\n```\n\n{IMAGE}"),
    ],
    ids=range(6),
)
def test_flag_matches_equal_short_answers_have_no_match(compare, kind, answer):
    assert compare(answer, answer, answer, kind=kind) == [[], [], []]


def test_flag_matches_very_deep_expression_is_compared(compare):
    answer = "def gap(q, p):\n    return " + " + ".join(["q"] * 1500)
    assert all(compare(answer, answer))


def test_flag_matches_same_photograph_flags_both_students(compare):
    other_image = IMAGE.replace("aaaa", "bbbb")
    assert list(map(bool, compare(IMAGE, other_image, IMAGE, kind="prose"))) == [True, False, True]


def test_flag_matches_solution_marker_flags_a_short_answer(compare, labs):
    solution = labs["90"].exercises[0].solution[0].source
    assert compare(solution) == [["gap: matches the solution"]]


def test_flag_matches_proof_outside_its_cell_is_compared(labs):
    records = [make_record(name, labs["90"], additions=f"**Cell 9**\n\n{PROOF}") for name in "AB"]
    assert [match.task.name for match in flag_matches(records, labs)] == ["added text"] * 2


@pytest.mark.parametrize("is_verbatim", [True, False])
def test_flag_matches_large_class_scores_few_pairs(compare, monkeypatch, is_verbatim):
    calls = []
    score = Comparator._score
    monkeypatch.setattr(Comparator, "_score", lambda *args: calls.append(1) or score(*args))
    limits = [4001 if is_verbatim else index for index in range(200)]
    assert all(compare(*(PROGRAM.replace("4001", str(limit)) for limit in limits)))
    assert len(calls) <= 10 * 200  # all pairs would be 19,900


def test_grade_scaffolding_in_every_answer_has_no_match(workspace):
    workspace.edit_solution(lambda cells: cells["90-question"].update(source=f"### Why?\n{PROOF}"))
    records = workspace.grade_export(
        {f"{name}.ipynb": make_unanswered(f"> {PROOF}\nYes.") for name in "AB"}
    )
    assert [record.status for record in records] == ["ok", "ok"]


@pytest.mark.slow
def test_grade_identical_notebooks_all_need_review(workspace):
    records = workspace.grade_export(
        {f"s{index}.ipynb": make_unanswered(PROOF) for index in range(54)}
    )
    assert [record.status for record in records] == ["review"] * 54
    assert workspace.read_page("report.html").count("See the matches side by side") == 54


def test_grade_declared_teammates_have_no_match(workspace):
    roster = workspace.write_file("teams.csv", "name,group\nAda,Red\nBo,Red\nCy,Blue\n")
    files = {f"{name}.ipynb": make_unanswered(PROOF) for name in ("Ada", "Bo")}
    assert [record.status for record in workspace.grade_export(files, roster=roster)] == ["ok"]
    blue, red = workspace.grade_export({"Cy.ipynb": make_unanswered(PROOF)})
    assert "why: matches the answer of Red" in blue.concerns[0]
    assert "why: matches the answer of Blue" in red.concerns[0]


def test_grade_points_typed_before_a_copy_arrives_do_not_settle_it(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered(PROOF)})
    assert workspace.apply_overrides("A,,90,total,3,,Read on paper")[0].status == "ok"
    records = workspace.grade_export({"B.ipynb": make_unanswered(PROOF)})
    assert [record.status for record in records] == ["review", "review"]


def test_grade_own_resubmission_has_no_match(workspace):
    workspace.grade_export({"ada_1_10_a.ipynb": make_unanswered(PROOF)})
    (record,) = workspace.grade_export({"ada_1_11_a.ipynb": make_unanswered(f"{PROOF} Done.")})
    assert record.status == "ok"


def test_grade_copied_proof_is_shown_side_by_side_to_the_grader_only(workspace):
    records = workspace.grade_export(
        {
            "Lovelace.ipynb": make_unanswered(f"{PROOF} <script>First</script>"),
            "Noether.ipynb": make_unanswered(f"Second. {PROOF}"),
        }
    )
    assert [record.status for record in records] == ["review", "review"]
    report = BeautifulSoup((workspace.out / "report.html").read_text("utf-8"), "html.parser")
    path = report.find("a", string="See the matches side by side")["href"]
    page = BeautifulSoup((workspace.out / path).read_text("utf-8"), "html.parser")
    left, right = page.select(".side-by-side .panel")
    assert "Lovelace" in left.text and "<script>First" in left.text
    assert "Noether" in right.text and "Second" in right.text
    assert left.mark.text == right.mark.text == PROOF.rstrip(".")
    feedback = (workspace.out / "feedback/lab90/Lovelace.html").read_text("utf-8")
    assert not any(text in feedback for text in ("Noether", "Second", "match"))


def test_grade_review_row_settles_a_match_until_the_work_changes(workspace):
    workspace.grade_export(
        {"a_1_10_x.ipynb": make_unanswered(PROOF), "b_2_20_x.ipynb": make_unanswered(PROOF)}
    )
    records = workspace.apply_overrides("a,1,90,review,,,Spoke to them")
    assert [record.status for record in records] == ["ok", "review"]
    assert "settled" in workspace.read_page("matches/lab90/a_1.html")
    records = workspace.grade_export({"a_1_11_x.ipynb": make_unanswered(f"{PROOF} Done.")})
    assert [record.status for record in records] == ["review", "review"]
    workspace.grade_export({"b_2_21_x.ipynb": make_unanswered("By Jensen.")})
    assert not list(workspace.out.glob("matches/*/*"))


@pytest.mark.slow
def test_grade_copied_code_keeps_its_points_and_reveals_no_solution(workspace):
    copy = disguise_code(PROGRAM)
    records = workspace.grade_export({"A.ipynb": Work(gap=PROGRAM), "B.ipynb": Work(gap=copy)})
    assert [(record.status, record.score) for record in records] == [("review", 3)] * 2
    feedback = workspace.read_page("feedback/lab90/B.html")
    assert SECRET not in feedback and "terms" not in feedback
