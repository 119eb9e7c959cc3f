import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

from pbtools.cli import main
from pbtools.course.release import CODE_STUB, TEXT_STUB, read_notebook

SECRET = "return sum(value * value for value in the_values)"


def graded(name, grade=False, solution=False, **more):
    flags = {"grade": grade, "solution": solution, "locked": not solution, "task": False}
    return {"nbgrader": {"grade_id": name, "schema_version": 3, **flags, **more}}


@pytest.fixture
def course(tmp_path, monkeypatch):
    cells = [
        new_markdown_cell("Square them. Naïve is fine."),
        new_code_cell(
            f"def f(the_values):\n    ### BEGIN SOLUTION\n    {SECRET}\n    ### END SOLUTION",
            metadata=graded("f", solution=True),
        ),
        new_code_cell(
            "check(f)\n### BEGIN HIDDEN TESTS\ncheck(f, seed=4711)\n### END HIDDEN TESTS",
            metadata=graded("f-check", grade=True, points=1),
            outputs=[new_output("stream", name="stdout", text="passes")],
            execution_count=2,
        ),
        new_markdown_cell(
            "Because.\n\n**Marking guide.** All.", metadata=graded("why", True, True, points=1)
        ),
    ]
    (tmp_path / "solutions").mkdir()
    (tmp_path / "pyproject.toml").touch()
    nbformat.write(new_notebook(cells=cells), tmp_path / "solutions/01_a.ipynb")
    monkeypatch.chdir(tmp_path)
    assert main(["release", "--check"]) == 1
    assert main(["release"]) == 0
    return tmp_path


def edit(path, number, source):
    notebook = read_notebook(path)
    notebook.cells[number].source = source
    nbformat.write(notebook, path)


def test_the_copy_is_stripped_and_reproducible(course):
    path = course / "notebooks/01_a.ipynb"
    first, cells = path.read_bytes(), read_notebook(path).cells
    assert cells[1].source == "def f(the_values):\n    " + CODE_STUB.replace("\n", "\n    ")
    assert (cells[2].source, cells[2].outputs, cells[3].source) == ("check(f)", [], TEXT_STUB)
    assert main(["release"]) == main(["release", "--check"]) == 0
    assert path.read_bytes() == first


def test_asserts_stay_in_the_solution(course):
    path = course / "solutions/01_a.ipynb"
    notebook = read_notebook(path)
    source = "%time x = f([2])\nassert x == 4, (\n    'spoiler'\n)\nprint('assert x')"
    notebook.cells.append(new_code_cell(source))
    nbformat.write(notebook, path)
    assert main(["release"]) == 0
    copy = read_notebook(course / "notebooks/01_a.ipynb")
    assert copy.cells[-1].source == "%time x = f([2])\nprint('assert x')"


def test_stale_and_left_over_files_fail_the_check(course, capsys):
    edit(course / "solutions/01_a.ipynb", 0, "Reworded.")
    (course / "notebooks/mine.ipynb").write_text("mine")
    assert main(["release", "--check"]) == 1
    assert "01_a.ipynb is stale" in capsys.readouterr().out
    assert main(["release"]) == 1
    assert "mine.ipynb has no source" in capsys.readouterr().out
    assert (course / "notebooks/mine.ipynb").read_text() == "mine"


@pytest.mark.parametrize(
    ("number", "source"),
    [
        (0, f"Hint: `{SECRET}`"),
        (0, "**Marking guide.** In a cell that is not an answer."),
        (2, "check(f)\n# begin hidden tests\ncheck(f, seed=4711)"),
    ],
)
def test_leaks_are_neither_written_nor_passed(course, capsys, number, source):
    edit(course / "solutions/01_a.ipynb", number, source)
    assert main(["release"]) == 1
    assert "would leak" in capsys.readouterr().err
    edit(course / "notebooks/01_a.ipynb", number, source)
    assert main(["release", "--check"]) == 1
    assert "leaks the" in capsys.readouterr().out


def test_work_done_in_the_student_copy_is_not_overwritten(course, capsys):
    edit(course / "notebooks/01_a.ipynb", 3, "My answer.")
    assert main(["release"]) == 1
    assert "has been run or answered" in capsys.readouterr().err
    assert read_notebook(course / "notebooks/01_a.ipynb").cells[3].source == "My answer."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda cells: cells.append(
                new_code_cell("check(f)", metadata=graded("f-more", grade=True, points=1))
            ),
            "'f-more' has points but is no answer's check",
        ),
        (
            lambda cells: cells[1].update(source="### BEGIN SOLUTION\nf = 1\n### END SOLUTION"),
            "defines no function or class",
        ),
        (
            lambda cells: cells[2].metadata.nbgrader.update(grade_id="test-f"),
            "add a test cell with the ID 'f-check'",
        ),
        (lambda cells: cells[2].update(source="check(g)"), "must use the function"),
        (lambda cells: cells[1].metadata.update(pbtools={"may_call": "f"}), "must be a list"),
    ],
)
def test_an_exercise_that_cannot_be_marked_is_not_released(course, capsys, change, message):
    notebook = read_notebook(course / "solutions/01_a.ipynb")
    change(notebook.cells)
    nbformat.write(notebook, course / "solutions/01_a.ipynb")
    assert main(["release"]) == 1
    assert message in capsys.readouterr().err


def test_a_broken_source_is_named(course, capsys):
    edit(course / "solutions/01_a.ipynb", 1, "### BEGIN SOLUTION\nx = 1")
    assert main(["release"]) == 1
    assert "01_a.ipynb: no end solution" in capsys.readouterr().err
    (course / "solutions/01_a.ipynb").write_text("{")
    assert main(["release"]) == 1
    assert "not a readable notebook" in capsys.readouterr().err


def test_a_repository_is_added_kept_changed_and_removed(course, capsys):
    path, address = course / "notebooks/01_a.ipynb", "https://github.com/OWNER/NAME"
    plain = path.read_bytes()
    assert main(["release", "--check", "--repository", address]) == 1
    assert f"run `pbtools release --repository {address}`" in capsys.readouterr().out
    assert main(["release", "--repository", address]) == 0
    assert "including solutions/" in capsys.readouterr().out
    linked = path.read_bytes()
    assert b"OWNER/NAME/blob/main/notebooks/01_a.ipynb" in linked
    assert main(["release", "--check"]) == main(["release"]) == 0
    assert path.read_bytes() == linked
    for other in (f"{address}-2", "none"):
        assert main(["release", "--check", "--repository", other]) == 1
        assert f"--repository {other}`" in capsys.readouterr().out
    for bad in ("OWNER/NAME", ""):
        assert main(["release", "--repository", bad]) == 1
        assert "address" in capsys.readouterr().err and path.read_bytes() == linked
    assert main(["release", "--repository", "none"]) == 0
    assert path.read_bytes() == plain


def test_a_new_lab_takes_the_repository_of_the_others(course, capsys):
    assert main(["release", "--repository", "https://github.com/OWNER/NAME"]) == 0
    (course / "solutions/02_b.ipynb").write_bytes((course / "solutions/01_a.ipynb").read_bytes())
    assert main(["release"]) == 0
    new = course / "notebooks/02_b.ipynb"
    assert b"OWNER/NAME/blob/main/notebooks/02_b.ipynb" in new.read_bytes()
    new.write_bytes(new.read_bytes().replace(b"OWNER", b"OTHER"))
    assert main(["release", "--check"]) == 1
    assert "name different repositories" in capsys.readouterr().err


def test_release_without_pbtools_metadata_stamps_the_edition(course):
    metadata = read_notebook(course / "notebooks/01_a.ipynb").metadata.pbtools
    assert metadata.edition["exercises"] == "f why"
