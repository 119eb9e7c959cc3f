"""One line in place of a traceback, where the student has made no mistake in their code."""

import re
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from IPython.core.getipython import get_ipython

from pbtools.course import outline
from pbtools.course.workspace import MissingTorchError
from pbtools.errors import PBToolsError

INTERRUPTED = "Interrupted. Run this cell again, and let it finish, before you run the cells below."

_SHORTENED = (KeyboardInterrupt, NameError, ModuleNotFoundError, PBToolsError)


def shorten_tracebacks(cells: Callable[[], Sequence[outline.Cell]], namespace: object) -> None:
    """Covers an interrupt, a name from a skipped cell, a missing torch, and a `PBToolsError`."""
    shell = get_ipython()
    if shell is None or shell.user_ns is not namespace:
        return
    # A shell has one handler. Colab's is for failed imports, and marking's is for every error.
    taken, earlier_handler = shell.custom_exceptions, shell.CustomTB
    if all(issubclass(kind, taken) for kind in _SHORTENED):
        return

    def show(_: Any, kind: type, error: Any, traceback: Any, tb_offset: Any = None) -> Any:
        if isinstance(error, taken):
            return earlier_handler(kind, error, traceback, tb_offset=tb_offset)
        if isinstance(error, NameError):
            line = where_defined(error.name or "", cells())
        elif isinstance(error, ModuleNotFoundError):
            line = f"✗ {MissingTorchError()}" if error.name == "torch" else ""
        else:
            line = INTERRUPTED if isinstance(error, KeyboardInterrupt) else f"✗ {error}"
        if line:
            error._render_traceback_ = lambda: [line]
        shell.showtraceback((kind, error, traceback), tb_offset=tb_offset)
        return None

    shell.set_custom_exc((*_SHORTENED, *taken), show)


def where_defined(name: str, cells: Sequence[outline.Cell]) -> str:
    """Which cell to run for `name`; empty if no cell defines it outside a function."""
    word = re.escape(name)
    definition = re.compile(
        rf"^(?:(?:def|class) +{word}\b|(?:\w+, *)*{word}(?:, *\w+)* *=(?!=)"
        rf"|(?:from \S+ )?import .*\b{word}\b)",
        re.MULTILINE,
    )
    for cell, text, heading, _ in outline.passages(cells) if name else ():
        if cell["cell_type"] == "code" and (found := definition.search(text)):
            line = textwrap.shorten(text[found.start() :].partition("\n")[0], 50, placeholder=" …")
            return (
                f"○ `{name}` does not exist yet. Run the cell with `{line}`, "
                f"under “{heading}”, and let it finish. Then run this cell again."
            )
    return ""
