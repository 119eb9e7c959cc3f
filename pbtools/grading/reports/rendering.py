"""Markdown with formulas and images, as HTML that runs no script and fetches nothing."""

import html
import re
from collections.abc import Iterable, Sequence
from typing import Any

import mistune
from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import PythonLexer

from pbtools.grading.reports.formulas import Formula, Typesetter
from pbtools.grading.reports.images import IMAGE_REFERENCE, ImageStore

_MAX_RENDERED_LENGTH = 30_000  # characters; a longer text is shown as it was typed
_MAX_DEFINITIONS = 20  # formulas with macros; each is parsed again for every other formula
_DELIMITER = "\ue000"  # encloses a formula's index while the Markdown is parsed
_PLACEHOLDER = re.compile(rf"{_DELIMITER}(\d+){_DELIMITER}")
_CODE_OR_FORMULA = re.compile(
    r"(?P<code>^ *(?P<fence>`{3,}(?=[^`\n]*$)|~{3,}).*?(?:^ *(?P=fence)|\Z)"
    r"|(?<!`)(?P<ticks>`{1,3})[^`\n]+(?P=ticks)|\\\$)"
    r"|\$\$(?P<display>.{1,5000}?)\$\$"
    r"|\\{1,2}\[(?P<bracketed>.{1,5000}?)\\{1,2}\]"
    r"|(?P<environment>\\begin\{(?P<kind>\w+\*?)\}.{1,5000}?\\end\{(?P=kind)\})"
    r"|\$(?P<inline>(?:[^$\n\\]|\\.|\n(?!\n)){1,1000})(?:(?<!\s)\$|\$(?!\d))"
    r"|\\{1,2}\((?P<parenthesised>.{1,1000}?)\\{1,2}\)",
    re.DOTALL | re.MULTILINE,
)


def find_definitions(texts: Iterable[str]) -> tuple[str, ...]:
    """Return the formulas of Markdown `texts` that define macros, which hold notebook-wide."""
    short_texts = (text for text in texts if len(text) <= _MAX_RENDERED_LENGTH)
    formulas = (formula for text in short_texts for formula in _extract_formulas(text)[1])
    sources = dict.fromkeys(formula.source for formula in formulas if formula.is_definition)
    return tuple(sources)[:_MAX_DEFINITIONS]


class Renderer(mistune.HTMLRenderer):
    """Renders students' text. A page must end with `get_glyph_definitions(page)`."""

    def __init__(self, images: ImageStore) -> None:
        super().__init__(escape=True)
        self._images = images
        self._typesetter = Typesetter()
        self._markdown = mistune.create_markdown(renderer=self, plugins=["table", "strikethrough"])

    def render_markdown(self, text: str, definitions: Sequence[str] | None = None) -> Markup:
        """Return the HTML of `text`. The macro `definitions` default to those in `text`."""
        if len(text) > _MAX_RENDERED_LENGTH:
            return Markup(self.block_code(text) + self._render_images(text))
        markdown, formulas = _extract_formulas(text)
        try:
            page = str(self._markdown(markdown))
        except RecursionError:
            return Markup(self.block_code(text) + self._render_images(text))
        macros = find_definitions([text]) if definitions is None else definitions

        def typeset_formula(match: re.Match[str]) -> str:
            if (formula := formulas_by_index.get(match[1])) is None:
                return ""  # the student typed the delimiter as a character reference
            others = tuple(source for source in macros if source != formula.source)
            return self._typesetter.typeset(formula, others)

        formulas_by_index = {str(index): formula for index, formula in enumerate(formulas)}
        # An image after an unclosed fence or inside raw HTML must still be shown.
        return Markup(_PLACEHOLDER.sub(typeset_formula, page) + self._render_images(page))

    def render_code(self, source: str) -> Markup:
        return Markup(self.block_code(source, "python"))

    def get_glyph_definitions(self, page: str) -> str:
        return self._typesetter.get_glyph_definitions(page)

    def _render_images(self, text: str) -> str:
        return "".join(self.image("", match[0]) for match in IMAGE_REFERENCE.finditer(text))

    # The methods below override mistune's.

    def block_code(self, code: str, info: str | None = None) -> str:
        if info == "python" and len(code) <= _MAX_RENDERED_LENGTH and _DELIMITER not in code:
            return str(highlight(code, PythonLexer(), HtmlFormatter()))
        return f"<pre>{html.escape(code)}</pre>\n"

    def heading(self, text: str, level: int, **attrs: Any) -> str:
        return f"<p><b>{text}</b></p>\n"  # the page's own headings stay the only ones

    def link(self, text: str, url: str, title: str | None = None) -> str:
        return text if text == html.escape(url) else f"{text} ({html.escape(url)})"

    def image(self, text: str, url: str, title: str | None = None) -> str:
        if reference := IMAGE_REFERENCE.fullmatch(url):
            data_url = self._images.get_data_url(reference[1])
            return f'<img alt="The student\'s image" src="{data_url}">'
        return f"<i>(An image that is not inside the notebook: {html.escape(url[:200])})</i>"


def _extract_formulas(text: str) -> tuple[str, list[Formula]]:
    """Replace each formula by a placeholder, so that Markdown leaves its `_` and `*` alone."""
    formulas: list[Formula] = []

    def replace_formula(match: re.Match[str]) -> str:
        if match["code"]:
            return match[0]
        inline = match["inline"] or match["parenthesised"]
        source = inline or match["display"] or match["bracketed"] or match["environment"]
        formulas.append(Formula(source, is_display=not inline))
        return f"{_DELIMITER}{len(formulas) - 1}{_DELIMITER}"

    return _CODE_OR_FORMULA.sub(replace_formula, text.replace(_DELIMITER, "")), formulas
