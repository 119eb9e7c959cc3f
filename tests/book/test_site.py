"""The files of the built books."""

import re
import shutil
from functools import cache
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup

from pbtools.book import output
from pbtools.course import colab, outline
from pbtools.course.release import read_notebook, student_copy
from tests.book.hidden import PLANTED, REPOSITORY, leaks, secrets
from tests.book.test_output import VERSION_0_2_MANIFEST
from tests.course.helpers import ROOT, SOLUTIONS
from tests.released.signatures import MODULES, public_objects

pytestmark = pytest.mark.book


@cache
def parsed(path):
    return BeautifulSoup(path.read_text("utf-8"), "html.parser")


@cache
def anchors(path):
    return {tag["id"] for tag in parsed(path).select("[id]")}


def pages(book):
    return [path for path in book.rglob("*.html") if "_static" not in path.parts]


def lab_page(book, lab):
    return parsed(book / f"notebooks/{lab.stem}.html").article


def test_the_book_without_solutions_leaks_none(checkout, class_book):
    assert leaks(class_book, secrets(checkout)) == set()
    assert not {"_modules", "_downloads"} & {path.name for path in class_book.iterdir()}


def test_build_over_earlier_book_keeps_cname(class_book):
    assert (class_book / "CNAME").read_text() == "labs.example.org"


def test_replace_book_over_version_0_2_removes_every_file_of_it(book, tmp_path):
    earlier_book = shutil.copytree(book, tmp_path / "book")
    (earlier_book / "CHANGELOG.html").unlink()  # version 0.2 had no such page
    (earlier_book / output.MANIFEST).write_text(VERSION_0_2_MANIFEST)
    output.replace_book(tmp_path / "empty", earlier_book)
    assert [path.name for path in earlier_book.iterdir()] == [output.MANIFEST]


def test_the_same_search_finds_the_solutions_in_the_full_book_and_no_more(checkout, book):
    found = leaks(book, secrets(checkout))
    assert {kind for kind, _, _ in found} == {"solution", "model answer"}
    for kind in ("solution", "model answer"):
        assert (kind, "searchindex.js", PLANTED[kind]) in found
        files = {name for other, name, _ in found if other == kind}
        assert files >= {f"notebooks/{lab.stem}.html" for lab in SOLUTIONS if "03b" not in lab.stem}


def test_the_search_finds_a_solved_lab_among_the_downloads(checkout, tmp_path):
    shutil.copy(checkout / "solutions/03_seeger_bound.ipynb", tmp_path)  # which has no planted word
    assert {kind for kind, _, _ in leaks(tmp_path, secrets(checkout))} == set(PLANTED)


@pytest.mark.parametrize("kind", ["book", "class_book"])
def test_internal_links_resolve_and_nothing_is_embedded_from_another_host(kind, request):
    book, broken = request.getfixturevalue(kind), []
    for page in pages(book):
        assert not parsed(page).select("a a"), page
        for tag in parsed(page).select("[href], [src]"):
            address = urlsplit(tag.get("href", tag.get("src")))
            if address.scheme or address.netloc:
                if tag.name != "a":
                    broken.append((page.name, address.geturl()))
                continue
            target = (page.parent / unquote(address.path)).resolve() if address.path else page
            if not (target.is_relative_to(book) and target.is_file()) or (
                address.fragment and unquote(address.fragment) not in anchors(target)
            ):
                broken.append((page.name, address.geturl()))
    assert broken == []


def test_the_front_page_has_the_map_the_table_and_every_lab(book):
    front = parsed(book / "index.html")
    assert front.select_one("#the-labs img")["alt"].startswith("A map of the course")
    assert "T-600" in front.select_one("#the-certificates table").text
    listed = {link["href"] for link in front.select("nav a")}
    assert listed >= {f"notebooks/{lab.stem}.html" for lab in SOLUTIONS}
    assert listed >= {f"docs/{page.stem}.html" for page in ROOT.glob("docs/*.md")}


@pytest.mark.parametrize("lab", SOLUTIONS, ids=lambda lab: lab.stem)
def test_a_lab_has_its_figures_hints_and_folded_answers(book, class_book, lab):
    cells = [cell for cell in read_notebook(lab).cells if not outline.is_retired(cell)]
    data = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    widgets = sum("widget" in kind for one in data for kind in one)
    hints = sum(cell.source.count("<details>") for cell in cells)
    for site, answers in ((book, len(outline.tasks(cells))), (class_book, 0)):
        page = lab_page(site, lab)
        assert len(page.select("details.solution")) == answers
        assert len(page.select("details")) == hints + answers
        assert not page.select("details[open], details details, details section")
        assert len(page.select("figure.widget img")) == widgets
        assert len(page.select("img")) == widgets + sum("image/png" in one for one in data)
        assert all(len(image["alt"]) > 30 for image in page.select("img"))
        code = "\n".join(block.text for block in page.select("pre"))
        unwanted = r"^assert |find_spec|BEGIN |Using your|✓ \w+ passes|\d+% \||lesson\.progress"
        assert re.findall(unwanted, code, re.MULTILINE) == []
        assert not re.findall("What is left to do|earlier editions|Marking guide", page.text)


def test_no_markup_is_left_as_text(book):
    left = []
    for path in pages(book):
        for text in parsed(path).main.find_all(string=re.compile(r"\$|\*\*|`|\\|\|--|\]\(")):
            if not any(
                tag.name in ("code", "pre", "script", "dt") or "math" in tag.get("class", [])
                for tag in text.parents
            ):
                left.append((path.name, text.strip()[:80]))
    assert left == []


@pytest.mark.parametrize("lab", SOLUTIONS, ids=lambda lab: lab.stem)
def test_the_download_is_the_student_copy_and_colab_needs_an_address(
    checkout, book, class_book, lab
):
    student = student_copy(read_notebook(checkout / "solutions" / lab.name))
    for site, expected, links in (
        (book, student, []),
        (
            class_book,
            colab.with_setup(student, REPOSITORY, lab.name),
            [colab.link(REPOSITORY, lab.name)],
        ),
    ):
        page = lab_page(site, lab)
        download = read_notebook(site / "notebooks" / page.select_one("a[download]")["href"])
        assert download == expected
        assert [link["href"] for link in page.select('a[href*="colab.research"]')] == links


def test_the_reference_has_every_public_name_and_documented_method(book):
    entries = set().union(*(anchors(book / f"reference/{module}.html") for module in MODULES))
    wanted = [
        name
        for name, value in public_objects()
        if name.rpartition(".")[0] in MODULES
        or ((callable(value) or isinstance(value, property)) and value.__doc__)
    ]
    assert [name for name in wanted if name not in entries] == []


def test_the_sheet_links_each_function_to_the_reference(book):
    names = parsed(book / "docs/bounds.html").select("td:first-child code")
    assert len(names) > 20
    assert [name.text for name in names if name.parent.name != "a"] == []
