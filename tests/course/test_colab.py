"""Student copies for Colab, and marking them. tests/colab/ runs them on Colab's versions."""

import json
import re

import nbformat
import pytest

from pbtools import PBToolsError
from pbtools.course import colab, outline, release
from pbtools.course.editions import read_stamp, text_digest
from pbtools.course.lesson import Lesson
from pbtools.grading import grade
from tests.course.helpers import ROOT, SOLUTIONS, lab_of

REPOSITORY = "https://github.com/OWNER/NAME"


@pytest.mark.parametrize(
    ("typed", "place"),
    [
        (REPOSITORY, "OWNER/NAME/blob/main"),
        (f"{REPOSITORY}.git", "OWNER/NAME/blob/main"),
        (f"{REPOSITORY}.v2/", "OWNER/NAME.v2/blob/main"),
        (f"{REPOSITORY}/tree/spring-1.0", "OWNER/NAME/blob/spring-1.0"),
    ],
)
def test_the_link(typed, place):
    assert colab.link(typed, "a b.ipynb") == (
        f"https://colab.research.google.com/github/{place}/notebooks/a%20b.ipynb"
    )


@pytest.mark.parametrize(
    "typed",
    [
        "",
        "OWNER/NAME",
        "https://github.com/OWNER",
        "https://github.com/OWNER/..",
        "https://example.org/OWNER/NAME",
        "https://token@github.com/OWNER/NAME",
        "git@github.com:OWNER/NAME.git",
        f"{REPOSITORY}/blob/main/README.md",
        f'{REPOSITORY}" x',
        f"{REPOSITORY}\n",
    ],
)
def test_another_address_is_refused(typed):
    with pytest.raises(PBToolsError, match=f"write {REPOSITORY}"):
        colab.link(typed, "a.ipynb")


def test_the_two_cells_are_stamped_and_replace_earlier_ones():
    student = release.student_copy(release.read_notebook(SOLUTIONS[0]))
    copy = colab.with_setup(colab.with_setup(student, f"{REPOSITORY}-old"), REPOSITORY)
    nbformat.validate(copy)
    title, link, install, *rest = copy.cells
    assert [title, *rest] == student.cells
    assert colab.link(REPOSITORY, SOLUTIONS[0].name) in link.source
    assert f'--no-deps "git+{REPOSITORY}@main"' in install.source
    before, after = (read_stamp(n.metadata.pbtools.edition) for n in (student, copy))
    added = {text_digest(link.source), text_digest(install.source)}
    assert after == before._replace(cells=before.cells | added)
    assert colab.is_setup_text(link.source) and colab.is_setup_text(install.source)
    for edited in (f"{install.source}\nx = 1", install.source.replace("@main", '"; x = "')):
        assert not colab.is_setup_text(edited)


@pytest.mark.slow
def test_the_two_cells_change_nothing_in_marking(tmp_path):
    solution = release.read_notebook(SOLUTIONS[0])
    coded = [task for task in outline.tasks(solution.cells) if task.check]
    answers = {task.name: re.sub(r" *###.*\n?", "", task.answer.source) for task in coded}
    plain = release.student_copy(solution)
    copies = {"plain": plain, "linked": colab.with_setup(plain, REPOSITORY)}
    (tmp_path / "in").mkdir()
    for name, copy in copies.items():
        data = json.loads(nbformat.writes(copy))
        for cell in data["cells"]:
            cell["source"] = answers.get(outline.grade_id(cell), cell["source"])
        (tmp_path / f"in/{name}.ipynb").write_text(json.dumps(data), "utf-8")
        for cell in data["cells"]:  # as Colab saves it
            cell["metadata"] = {"id": cell.pop("id")}
        (tmp_path / f"in/{name}-saved.ipynb").write_text(json.dumps(data), "utf-8")
        data["metadata"] = {}
        (tmp_path / f"in/{name}-unstamped.ipynb").write_text(json.dumps(data), "utf-8")
    records = grade(tmp_path / "in", tmp_path / "out", jobs=1, solutions=ROOT / "solutions")
    assert len(records) == 6
    for record in records:
        assert (record.status, record.score) == ("ok", record.max_score)
        assert (record.notes, record.concerns, record.additions) == ([], [], "")


def test_progress_on_colab_does_not_read_an_uploaded_copy(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLAB_RELEASE_TAG", "test")
    (tmp_path / "00.ipynb").write_bytes((ROOT / "notebooks" / SOLUTIONS[0].name).read_bytes())
    Lesson("00", {}).progress()
    said = capsys.readouterr().out
    assert "cannot be seen from here" in said and "Left to do: 2 on the core path" in said
    assert "Download .ipynb" in said and "saved file" not in said


@pytest.mark.parametrize("path", SOLUTIONS, ids=lab_of)
def test_each_lab_says_how_to_install_and_where_the_answers_are(path):
    title, setup, *_ = release.read_notebook(path).cells
    assert "**Answers.**" in title.source and "`solutions/`" in title.source
    assert setup.source.startswith(release.read_notebook(SOLUTIONS[0]).cells[1].source)
