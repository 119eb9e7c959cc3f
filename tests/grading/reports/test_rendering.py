"""Markdown and formulas are drawn as JupyterLab draws them, and student content stays inert."""

import re

import pytest
from bs4 import BeautifulSoup

from pbtools.grading.reports import formulas
from pbtools.grading.reports.images import ImageStore
from pbtools.grading.reports.rendering import Renderer


@pytest.fixture(scope="module")
def renderer(tmp_path_factory):
    return Renderer(ImageStore(tmp_path_factory.mktemp("images")))


@pytest.fixture
def render(renderer):
    return lambda text: BeautifulSoup(renderer.render_markdown(text), "html.parser")


def get_drawn_characters(page):
    """MathJax names each glyph after its code point."""
    codes = re.findall(r'href="#MJX-[\w-]+-([0-9A-F]+)"', str(page))
    return "".join(chr(int(code, 16)) for code in codes)


@pytest.mark.parametrize(
    ("source", "expected_characters", "expected_element"),
    [
        (r"\sqrt{\frac{a}{b}}", "𝑎𝑏√", "rect"),
        (r"\not\le", "≰", "use"),
        (r"\mathbb E", "𝔼", "use"),
        (r"\arg\min", "arg\u2061min", "use"),
        (r"\cancel{n}", "𝑛", "line"),
        (r"\boldsymbol\theta \mathcal H", "𝜽H", "use"),
        (r"\text{if a<b}", "if a<b", "use"),
        (r"\color{red}{x}", "𝑥", "[fill=red]"),
    ],
)
def test_render_markdown_formula_is_drawn_with_outlines(
    renderer, render, source, expected_characters, expected_element
):
    page = render(f"${source}$")
    assert get_drawn_characters(page) == expected_characters
    assert page.select(expected_element)
    assert not page.select("text")  # which would need a font
    assert page.select_one(".formula")["aria-label"] == source
    glyphs = BeautifulSoup(renderer.get_glyph_definitions(str(page)), "html.parser")
    used_ids = {use["xlink:href"].lstrip("#") for use in page.select("use")}
    assert {path["id"] for path in glyphs.select("path")} == used_ids


@pytest.mark.parametrize(
    ("text", "selector"),
    [
        (r"so $\frac{a_1}{b_2} * c * d$ holds", "p > .formula:not(.display):only-child"),
        ("$$\nx^2\n- y\n$$", ".display"),
        (r"\[\sqrt{x}\]", ".display"),
        (r"\begin{align} a &\le b \\ &= c \tag{1} \end{align}", ".display svg svg"),
        (r"$a$ and **more**", ".formula + strong"),
        (r"$\le$2", ".formula"),
        ("| a |\n|---|\n| $|x|$ |", "td .formula"),
        (r"$\frac{a$", ".formula-error code"),
        (r"$\undefined x$", "[fill=red]"),
    ],
)
def test_render_markdown_delimiters_are_recognized(render, text, selector):
    assert render(text).select(selector)


@pytest.mark.parametrize("text", ["`$x$`", "```\n$x$\n```", "~~~python\n$x$\n~~~", "from $5 to $6"])
def test_render_markdown_dollars_outside_formulas_stay_text(render, text):
    assert not render(text).select("svg")
    assert render(text).get_text().count("$") == 2


@pytest.mark.slow
@pytest.mark.parametrize("max_parsers", [1, 300])
def test_render_markdown_macro_applies_only_to_its_own_text(tmp_path, monkeypatch, max_parsers):
    monkeypatch.setattr(formulas, "_MAX_PARSERS", max_parsers)
    render = Renderer(ImageStore(tmp_path)).render_markdown
    page = render(r"$\newcommand{\E}{\mathbb E}\renewcommand{\le}{\ge}$ $\E \le 1$")
    assert get_drawn_characters(page) == "𝔼≥1"
    assert get_drawn_characters(render(r"$\E \le 1$")) == r"\E≤1"


@pytest.mark.slow
def test_render_markdown_formula_over_the_timeout_is_shown_as_typed(tmp_path, monkeypatch):
    monkeypatch.setattr(formulas, "TIMEOUT_SECONDS", 0.3)
    source = r"\def\a{xxxxxxxxxx}\def\b{\a\a\a\a\a\a\a\a\a\a}" + r"\b" * 80
    renderer = Renderer(ImageStore(tmp_path))
    page = renderer.render_markdown(f"${source}$")
    assert source in BeautifulSoup(page, "html.parser").select_one(".formula-error").text
    assert get_drawn_characters(renderer.render_markdown("$y$")) == "𝑦"


@pytest.mark.parametrize(
    "text",
    [
        "<script>alert(1)</script><img src=x onerror=alert(1)><style>*{}</style>",
        "![a](https://example.org/a.png) [b](javascript:alert(1)) <https://example.org>",
        r"$\href{javascript:alert(1)}{x} \text{</svg><script>alert(1)</script>}$",
        r'$\style{background:url(https://example.org)}{x} \color{red" onclick="a}{x}$',
        r"$\color{url(https://example.org)}{x} \bbox[position:fixed]{x}$",
        r"$\class{verdict}{x} \cssId{top}{x}$",
        r'$\mmlToken{mi}[href="https://example.org"]{x} \require{https://example.org}$',
        r"$\def\a{\a}\a$ &#xe000;7&#xe000;",
        '```"><script>\nx\n```',
        '![a](picture:../../written.json) ![$"$](x "$<$")',
        ">" * 5000 + "a",
        "$" + "{" * 490 + "x" + "}" * 490 + "$",
    ],
    ids=range(12),
)
def test_render_markdown_student_text_runs_and_fetches_nothing(render, text):
    page = render(text)
    assert not page.select("script, style, img, a, [href], [src], [id], [onclick], .verdict")
    for element in page.select("*"):
        values = [str(value) for name, value in element.attrs.items() if name != "aria-label"]
        assert not re.search(r"url\(|example\.org|fixed", " ".join(values))
    assert page.get_text().strip() or page.select("use")
