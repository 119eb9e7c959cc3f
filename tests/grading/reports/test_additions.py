"""Everything that a student adds to a notebook reaches the pages, where the student put it."""

import base64
import io

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from tests.grading.sample_lab import make_unanswered

ESSAY = "By convexity of the logarithm"
PAGES = ("answers/lab90/why.html", "feedback/lab90/A.html")


def encode_image(width):
    buffer = io.BytesIO()
    Image.new("RGB", (width, 20), "red").save(buffer, "png")
    return base64.b64encode(buffer.getvalue()).decode()


def read_answer(workspace, path):
    """Return the rendered written answer as text, with each image's width in brackets."""
    page = BeautifulSoup((workspace.out / path).read_text("utf-8"), "html.parser")
    for image in page.select("img"):
        content = base64.b64decode(image["src"].removeprefix("data:image/png;base64,"))
        image.replace_with(f" [{Image.open(io.BytesIO(content)).width}] ")
    for details in page.select(".panel-body > details"):
        details.decompose()
    return " ".join(page.body.get_text(" ").split())


@pytest.mark.parametrize(
    "work",
    [
        make_unanswered(None).add("why", f"# {ESSAY}"),
        make_unanswered(None).add("title", f"'''{ESSAY}'''"),
        make_unanswered(None).add("end", f"## My answer to A\n{ESSAY}", "markdown"),
        make_unanswered(None).append("question", ESSAY),
        make_unanswered(None).append("end", ESSAY),
        make_unanswered(None).append("gap-check", f"# {ESSAY}"),
        make_unanswered("See the end.").add("end", ESSAY, "raw"),
    ],
)
def test_grade_essay_in_any_cell_is_shown_and_left_unmarked(workspace, work):
    (record,) = workspace.grade_export({"A.ipynb": work})
    assert record.total is None
    row = workspace.read_written_rows()["A"]
    assert ESSAY in row["answer"] + row["also_added"]
    assert all(ESSAY in workspace.read_page(page) for page in PAGES)


@pytest.mark.parametrize("storage", ["output", "attachment", "unused attachment", "data URL"])
@pytest.mark.parametrize("previous_cell", ["why", "end"])
def test_grade_image_in_any_cell_is_shown_and_left_unmarked(workspace, previous_cell, storage):
    work = make_unanswered(None).add(
        previous_cell, "", "code" if storage == "output" else "markdown"
    )
    bundle = {"image/png": encode_image(40)}
    work.cells[work.cells.index(work.cell(previous_cell)) + 1] |= {
        "output": {"source": "Image('a.png')", "outputs": [{"data": bundle}]},
        "attachment": {"source": "![a](attachment:a.png)", "attachments": {"a.png": bundle}},
        "unused attachment": {"attachments": {"a.png": bundle}},
        "data URL": {"source": f"![a](data:image/png;base64,{encode_image(40)})"},
    }[storage]
    (record,) = workspace.grade_export({"A.ipynb": work})
    assert record.total is None
    assert [read_answer(workspace, page).count("[40]") for page in PAGES] == [1, 1]


@pytest.mark.parametrize(
    "markup",
    [
        "![z (1).png](attachment:z%20%281%29.png)",
        "![z](attachment:z (1).png)",
        '![z](<attachment:z (1).png> "A title")',
        '<img src="attachment:z (1).png" width="300">',
        "<img width=300 src='attachment:z%20(1).png'/>",
        "![z][1]",
        f"![z](data:image/png;base64,{encode_image(31)})",
        f'<img src="data:image/png;base64,{encode_image(31)}">',
    ],
    ids=range(8),
)
def test_grade_pasted_images_stay_in_position_and_order(workspace, markup):
    text = f"First {markup} then (see) ![a](attachment:a.png) again {markup} end"
    work = make_unanswered(f"{text}\n\n[1]: attachment:z%20(1).png")
    work.cell("why")["attachments"] = {
        "a.png": {"image/png": encode_image(32)},
        "z (1).png": {"image/png": encode_image(31)},
    }
    workspace.grade_export({"A.ipynb": work})
    for page in PAGES:
        assert read_answer(workspace, page).endswith("First [31] then (see) [32] again [31] end")


def test_grade_missing_or_corrupt_image_is_named_in_position(workspace):
    work = make_unanswered("One ![a](attachment:lost.png) two ![b](attachment:b.png) three")
    work.cell("why")["attachments"] = {"b.png": {"image/png": "AAAA"}}
    workspace.grade_export({"A.ipynb": work})
    assert read_answer(workspace, PAGES[0]).endswith(
        "One (An image that is not inside the notebook: attachment:lost.png) two "
        "(An image that could not be read; see the student's file.) three"
    )


def test_grade_macro_from_another_cell_is_applied(workspace):
    work = make_unanswered(r"$\E$").add("title", r"$\newcommand{\E}{\mathbb E}$", "markdown")
    workspace.grade_export({"A.ipynb": work})
    assert all('id="MJX-TEX-D-1D53C"' in (workspace.out / p).read_text("utf-8") for p in PAGES)


def test_grade_other_file_beside_a_blank_answer_is_shown(workspace):
    (record,) = workspace.grade_export(
        {"A/90_toy.ipynb": make_unanswered(None), "A/proof.pdf": b"%PDF"}
    )
    assert record.total is None
    assert "A/proof.pdf" in workspace.read_page(PAGES[0])


def test_grade_marking_guide_is_only_on_the_graders_page(workspace):
    workspace.grade_export({"A.ipynb": make_unanswered()})
    assert ["Marking guide." in workspace.read_page(page) for page in PAGES] == [True, False]
