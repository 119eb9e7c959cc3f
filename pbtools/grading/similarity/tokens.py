"""Code and prose as token sequences that do not depend on layout or on the choice of names."""

import ast
import builtins
import re
import unicodedata
import warnings
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from pbtools.grading.reports.images import IMAGE_MARKDOWN

# Formulas converge between independent proofs far more often than sentences do.
SYMBOL_WEIGHT = 0.25
IMAGE_TOKEN_COUNT = 50  # an image weighs as much as a short paragraph

_BUILTIN_NAMES = frozenset(dir(builtins))
_MODULE_NAMES = frozenset({"math", "np", "numpy", "torch", "special", "bounds"})
_IGNORED_FIELDS = frozenset({"annotation", "returns", "ctx", "type_params"})
_FORMATTING_COMMANDS = re.compile(
    r"\\(left|right|[bB]igg?[lr]?|q?quad|math[a-z]+|text[a-z]*|operatorname|displaystyle)"
)
_PROSE_TOKEN = re.compile(rf"{IMAGE_MARKDOWN.pattern}|\\?[^\W\d_]+|\d+|[=<>≤≥+/^]")


class Token(NamedTuple):
    """A token and its character offsets. Only the reuse of a name is compared, not its text."""

    text: str
    start: int
    end: int
    is_name: bool = False
    weight: float = 1


def tokenize_code(source: str, excluded_names: Collection[str] = ()) -> list[Token]:
    """Return the syntax tree of `source` in preorder, or no tokens if it is not valid Python.

    Comments, docstrings, annotations, imports, and the top-level definitions in `excluded_names`
    are omitted. The offsets of a token are those of its line.
    """
    try:
        with warnings.catch_warnings(action="ignore"):  # invalid escape sequences
            statements = ast.parse(source).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    offsets = [0, *accumulate(len(line) + 1 for line in source.split("\n"))]
    statements = [s for s in statements if getattr(s, "name", "") not in excluded_names]
    return [
        Token(text, offsets[line - 1], offsets[line] - 1, is_name)
        for text, is_name, line in _walk_syntax_tree(statements)
    ]


def tokenize_prose(text: str) -> list[Token]:
    """Return the words and symbols of Markdown `text`. A single letter is a variable's name."""
    tokens = []
    has_code = "```" in text  # then an image may be a plot, which equal code draws equally
    for match in _PROSE_TOKEN.finditer(text):
        if image_name := match[1]:
            count = 0 if has_code else IMAGE_TOKEN_COUNT
            tokens += [Token(f"{image_name} {index}", *match.span()) for index in range(count)]
        elif not _FORMATTING_COMMANDS.fullmatch(match[0]):
            word = unicodedata.normalize("NFKC", match[0])
            if len(word) == 1 and word.isalpha() and unicodedata.east_asian_width(word) != "W":
                tokens.append(Token(word, *match.span(), is_name=True, weight=SYMBOL_WEIGHT))
            else:
                weight = 1 if word.isalpha() else SYMBOL_WEIGHT
                tokens.append(Token(word.casefold().lstrip("\\"), *match.span(), weight=weight))
    return tokens


def _walk_syntax_tree(statements: Sequence[ast.stmt]) -> Iterator[tuple[str, bool, int]]:
    """Yield (text, is_name, line number). Iterative, since an expression can be very deep."""
    stack: list[tuple[ast.AST, int]] = [(statement, 1) for statement in reversed(statements)]
    while stack:
        node, line = stack.pop()
        line = getattr(node, "lineno", line)
        match node:
            case ast.Import() | ast.ImportFrom() | ast.Pass() | ast.Expr(value=ast.Constant()):
                continue
            case ast.Attribute(value=ast.Name(id=module), attr=name) if module in _MODULE_NAMES:
                yield name, False, line
                continue
            case ast.Name(id=name) | ast.arg(arg=name):
                yield name, name not in _BUILTIN_NAMES, line
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                yield name, True, line
            case ast.Attribute(attr=name):
                yield name, False, line
            case ast.Constant(value=value):
                yield _format_constant(value), False, line
            case ast.BinOp(op=operator) | ast.UnaryOp(op=operator) | ast.BoolOp(op=operator):
                yield type(operator).__name__, False, line
            case ast.AnnAssign():
                yield "Assign", False, line
            case ast.Expr() | ast.arguments() | ast.keyword() | ast.Compare() | ast.Call():
                pass  # its children identify it
            case ast.operator() | ast.unaryop() | ast.boolop():
                continue
            case _:
                yield type(node).__name__, False, line
        children = [
            child
            for field_name, value in ast.iter_fields(node)
            if field_name not in _IGNORED_FIELDS
            for child in (value if isinstance(value, list) else [value])
            if isinstance(child, ast.AST)
        ]
        stack += [(child, line) for child in reversed(children)]


def _format_constant(value: object) -> str:
    """Return one text for 1 and 1.0, and one for all strings, which are mostly messages."""
    if isinstance(value, int | float):
        return str(hash(value))
    return type(value).__name__
