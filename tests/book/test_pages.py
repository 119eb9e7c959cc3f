"""What goes into the book's pages, and what the command refuses. Sphinx is not run."""

import importlib
import shutil

import nbformat
import pytest
from nbformat import v4

from pbtools.book import labs, reference, site
from pbtools.book.__main__ import main
from pbtools.course.release import read_notebook, student_copy
from pbtools.errors import PBToolsError
from tests.course.helpers import ROOT
from tests.released.signatures import MODULES

LAB = ROOT / "solutions/00_start.ipynb"


@pytest.fixture
def root(tmp_path):
    """A course of one lab and one guide."""
    root = tmp_path / "course"
    for folder in ("solutions", "docs"):
        (root / folder).mkdir(parents=True)
    shutil.copy(LAB, root / "solutions")
    (root / "pyproject.toml").write_text('tool.hatch.build.hooks.custom.labs = ["00_start"]')
    (root / "README.md").write_text("# Course\n\nWhat it is.\n\n## The labs\n\nOne.\n")
    (root / "docs/new.md").write_text("# New\n")
    return root


def staged(root, solutions=True, repository=None):
    site.stage(root, root.parent / "source", root.parent / "site", solutions, repository)
    return root.parent / "source"


def page_of(cell, tmp_path):
    solved = v4.new_notebook(cells=[v4.new_markdown_cell("# Title"), cell])
    return labs.page(solved, student_copy(solved), "", True, tmp_path).cells[-1]


def test_results_stay_and_running_comments_go(tmp_path):
    printed = "Using your f.\n\r 50% |██  | 00:01\r100% |████| 00:02\n✓ f passes\n  5% fail\n"
    outputs = [v4.new_output("stream", name="stdout", text=printed)]
    cell = page_of(v4.new_code_cell("run()\nassert True", outputs=outputs), tmp_path)
    assert (cell.source, [output.text for output in cell.outputs]) == ("run()", ["  5% fail\n"])


def test_bars_in_a_tables_formulas_do_not_split_its_cells(tmp_path):
    cell = page_of(v4.new_markdown_cell(r"| $Q\|P$ | $|x|$ |" + "\n\n$|x|$"), tmp_path)
    assert cell.source == r"| $Q\Vert P$ | $\vert x\vert $ |" + "\n\n$|x|$"


def test_a_widget_shows_the_figure_beside_it_and_says_so(tmp_path):
    solved = read_notebook(LAB)
    cells = labs.page(solved, student_copy(solved), "", False, tmp_path).cells
    (widget,) = (cell.source for cell in cells if 'class="widget"' in cell.source)
    assert "samples of 100 examples" in widget and "nearest fixed figure, from above" in widget
    assert "**Sources.**" in cells[-1].source and "## What is left" not in cells[-1].source


@pytest.mark.parametrize("solutions", [True, False])
def test_links_lead_to_pages_and_only_the_full_book_copies_linked_files(root, solutions):
    (root / "answers.py").write_text("secret")
    (root / "docs/new.md").write_text(
        "[a](../README.md#the-labs) [b](../solutions/00_start.ipynb) [c](../answers.py)"
    )
    source = staged(root, solutions)
    assert (source / "docs/new.md").read_text() == (
        "[a](../index.md#the-labs) [b](../notebooks/00_start.ipynb) "
        + ("[c](../answers.py)" if solutions else "c")
    )
    assert (source / "answers.py").exists() == solutions
    assert "\ndocs/new\n" in (source / "index.md").read_text("utf-8")


def test_a_look_up_page_links_the_labs_that_it_names(root):
    (root / "docs/glossary.md").write_text("Labs 99 and 00. In 2000.\n| 00 | 00 |\n")
    link = "[00](../notebooks/00_start.ipynb)"
    assert (staged(root) / "docs/glossary.md").read_text() == (
        f"Labs 99 and {link}. In 2000.\n| 00 | {link} |\n"
    )


def test_stage_unnamed_notebook_stays_out(root):
    shutil.copy(ROOT / "solutions/02_kl_facts.ipynb", root / "solutions/exam.ipynb")
    (root / "docs/new.md").write_text("[the exam](../solutions/exam.ipynb)")
    source = staged(root)
    for directory in (source, root.parent / "site"):
        assert [path.name for path in directory.rglob("*.ipynb")] == [LAB.name]
    assert (source / "docs/new.md").read_text() == "the exam"


def test_a_lab_that_would_leak_is_refused(root):
    lab = read_notebook(LAB)
    lab.cells.append(v4.new_markdown_cell("**Marking guide.** In a cell that is no answer."))
    nbformat.write(lab, root / "solutions" / LAB.name)
    with pytest.raises(PBToolsError, match="would leak"):
        staged(root, solutions=False)


@pytest.mark.parametrize(
    ("name", "text", "options", "cause"),
    [
        ("docs/new.md", "[a](gone.md)", [], "gone.md, which does not exist"),
        ("docs/new.md", "[a](../../a.txt)", [], "outside the repository"),
        ("pyproject.toml", "", [], "cannot read `labs`"),
        ("README.md", "# Course\n", [], "## The labs"),
        ("docs/new.md", "", ["--repository", "course"], "not the address of a GitHub repository"),
        ("docs/new.md", "", ["--out", "docs"], "docs is not a book"),
        ("docs/new.md", "", ["--out", "README.md"], "README.md is not a book"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(
    root, name, text, options, cause, monkeypatch, capsys
):
    (root / name).write_text(text)
    monkeypatch.chdir(root)
    before = sorted(root.rglob("*"))
    assert main(options) == 1
    assert cause in capsys.readouterr().err
    assert sorted(root.rglob("*")) == before


@pytest.mark.book
def test_a_warning_stops_the_build_and_keeps_the_last_book(root, monkeypatch, capfd):
    monkeypatch.setattr(reference, "modules", lambda: ["pbtools"])
    (root / "docs/new.md").write_text("# New\n\n[a](../README.md#no-such-heading)\n")
    (root / "out").mkdir()
    (root / "out/.pbtools-book").write_text("the last book")
    with pytest.raises(PBToolsError, match="warnings"):
        site.build(root, root / "out")
    assert "no-such-heading" in capfd.readouterr().err
    assert [path.read_text() for path in (root / "out").iterdir()] == ["the last book"]


@pytest.mark.parametrize("module", MODULES)
def test_the_reference_lists_every_public_name(module):
    assert module in reference.modules()
    page = reference.page(module)
    assert [n for n in importlib.import_module(module).__all__ if f":: {n}\n" not in page] == []


def test_a_docstring_is_read_as_plain_text():
    lines = ["|w| * `a*b` w_", "", "    |x|", "", ">>> 2 * 3", "6"]
    reference.as_plain_text(None, "", "", None, None, lines)
    expected = [r"\|w\| \* `a*b` w\_", "", ".. code-block:: text", "", "    |x|", "", ">>> 2 * 3"]
    assert lines == [*expected, "6"]
