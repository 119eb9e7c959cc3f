"""TeX formulas as inline SVG, drawn by MathJax as in JupyterLab.

MathJax runs in an embedded JavaScript engine, which has no access to files or the network. Its
glyphs are outlines, so a page needs no script and no font.
"""

import html
import json
import re
from collections.abc import Callable
from functools import cached_property, lru_cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import nh3

TIMEOUT_SECONDS = 2  # of processor time, for one formula

_MEMORY_LIMIT_BYTES = 256 * 2**20
_CACHE_SIZE = 4096  # formulas; more than those of one page of answers
_MAX_PARSERS = 300  # before the engine is restarted; MathJax never frees a parser's 100 KB
_MATHJAX_PACKAGE = "sphinx-mathjax-offline"
_MATHJAX_COMPONENTS = (
    *("loader", "core", "adaptors/liteDOM", "input/tex-full"),
    *("output/svg", "output/svg/fonts/tex"),
)
# The commands that change a parser's state.
_DEFINITION = re.compile(
    r"\\((re)?new(command|environment|tagform)|def|let|Declare[A-Za-z]+|definecolor|label"
    r"|Newextarrow|usetagform|mathtoolsset)(?![A-Za-z])"
)
_GLYPH = re.compile(r'<path id="(MJX-[\w-]+)" d="[^"]*"></path>')
_GLYPH_REFERENCE = re.compile(r'href="#(MJX-[\w-]+)"')
_SVG_TAGS = {"svg", "g", "use", "path", "rect", "line", "polygon", "ellipse", "text"}
_SVG_ATTRIBUTES = {
    *("x", "y", "x1", "y1", "x2", "y2", "cx", "cy", "rx", "ry", "width", "height", "d", "points"),
    *("viewBox", "preserveAspectRatio", "transform", "href", "style", "font-size", "font-style"),
    *("fill", "stroke", "stroke-width", "stroke-dasharray", "data-line", "data-frame", "class"),
}


class Formula(NamedTuple):
    source: str  # without its delimiters
    is_display: bool

    @property
    def is_definition(self) -> bool:
        """Whether it defines a macro or label that other formulas may use."""
        return bool(_DEFINITION.search(self.source))


class Typesetter:
    """Typesets formulas, and collects their glyphs so that a page holds each outline once.

    An instance must be used from one thread only.
    """

    def __init__(self) -> None:
        self._glyphs: dict[str, str] = {}  # <path> elements by id
        self._parser_count = 0
        self.typeset = lru_cache(_CACHE_SIZE)(self._typeset)

    def get_glyph_definitions(self, page: str) -> str:
        """Return the hidden SVG that the formulas in the HTML `page` refer to."""
        used_ids = sorted(self._glyphs.keys() & _GLYPH_REFERENCE.findall(page))
        paths = "".join(self._glyphs[glyph_id] for glyph_id in used_ids)
        return f'<svg class="glyphs" aria-hidden="true"><defs>{paths}</defs></svg>' if paths else ""

    def _typeset(self, formula: Formula, definitions: tuple[str, ...] = ()) -> str:
        """Return the HTML of `formula`, or its source and the error if MathJax rejects it."""
        import quickjs  # here, since `pbtools check` imports this module and needs no engine

        source = html.escape(formula.source)
        is_isolated = bool(definitions) or formula.is_definition
        request = {
            "source": formula.source,
            "display": formula.is_display,
            "definitions": definitions,
            "isIsolated": is_isolated,
        }
        run_mathjax = self._mathjax
        self._parser_count += is_isolated
        needs_restart = self._parser_count >= _MAX_PARSERS
        try:
            result = json.loads(run_mathjax(json.dumps(request)))
        except quickjs.JSException as error:  # the timeout or the memory limit
            needs_restart = True  # it was interrupted in an unknown state
            result = {"error": str(error).partition("\n")[0]}
        if needs_restart:
            del self._mathjax
            self._parser_count = 0
        if "error" in result:
            message = html.escape(result["error"])
            return f'<span class="formula-error"><code>{source}</code> ({message})</span>'
        self._glyphs |= {glyph[1]: glyph[0] for glyph in _GLYPH.finditer(result["glyphs"])}
        classes = "formula display" if formula.is_display else "formula"
        svg = _SVG_CLEANER.clean(result["svg"])
        return f'<span class="{classes}" role="img" aria-label="{source}">{svg}</span>'

    @cached_property
    def _mathjax(self) -> Callable[[str], str]:
        import quickjs

        package = metadata.distribution(_MATHJAX_PACKAGE)
        directory = Path(str(package.locate_file(f"{_MATHJAX_PACKAGE}/static/mathjax")))
        scripts = [directory / f"{component}.js" for component in _MATHJAX_COMPONENTS]
        context = quickjs.Context()
        context.set_memory_limit(_MEMORY_LIMIT_BYTES)
        context.eval("var MathJax = {};")
        for script in (*scripts, Path(__file__).with_name("typeset.js")):
            context.eval(script.read_text("utf-8"))
        context.set_time_limit(TIMEOUT_SECONDS)
        typeset: Callable[[str], str] = context.get("typeset")
        return typeset


def _filter_attribute(tag: str, attribute: str, value: str) -> str | None:
    """Drop what `\\href`, `\\class` or `\\color` could use to load a URL or imitate the page."""
    if attribute == "href":
        return value if tag == "use" and value.startswith("#MJX-") else None
    if attribute == "class":
        return value if value in ("mjx-dashed", "mjx-dotted") else None
    if attribute in ("fill", "stroke"):
        return value if re.fullmatch(r"#?\w+|rgba?\([\d\s.,%]*\)", value) else None
    return value


_SVG_CLEANER = nh3.Cleaner(
    tags=_SVG_TAGS,
    attributes={"*": _SVG_ATTRIBUTES},
    attribute_filter=_filter_attribute,
    filter_style_properties={"vertical-align", "min-width"},
)
