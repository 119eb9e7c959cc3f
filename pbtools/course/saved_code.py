"""Loading the definitions of a saved notebook, which may differ from those in the kernel."""

import ast
import contextlib
import inspect
import linecache
from collections.abc import Collection, Iterable
from typing import Any

from IPython.core.inputtransformer2 import TransformerManager

_FILE_NAME = "<saved cell>"
_DEFINITIONS = (ast.FunctionDef, ast.ClassDef)


def build_namespace(kernel_namespace: dict[str, Any], sources: Iterable[str]) -> dict[str, Any]:
    """Copy the kernel's variables, and replace its functions and classes by those of `sources`."""
    namespace = {
        name: value
        for name, value in kernel_namespace.items()
        if not (inspect.isfunction(value) or inspect.isclass(value))
        or (value.__module__, value.__name__) != (kernel_namespace.get("__name__"), name)
    }
    for source in sources:
        with contextlib.suppress(SyntaxError):  # a check that needs this cell reports a NameError
            for statement in _parse_cell(source):
                if isinstance(statement, _DEFINITIONS):
                    _execute_statement(statement, namespace)
    return namespace


def load_answer(source: str, names: Collection[str], namespace: dict[str, Any]) -> None:
    """Define `names` as the cell `source` does, without running the student's experiments again.

    Raises:
        SyntaxError: If `source` does not compile.
    """
    for name in names:
        namespace.pop(name, None)
    for statement in _parse_cell(source):
        if _is_needed(statement, namespace):
            _execute_statement(statement, namespace)


def _parse_cell(source: str) -> list[ast.stmt]:
    code = TransformerManager().transform_cell(source)
    compile(code, _FILE_NAME, "exec")  # finds errors that parsing does not, such as a stray return
    linecache.cache[_FILE_NAME] = (len(code), None, code.splitlines(keepends=True), _FILE_NAME)
    return ast.parse(code).body


def _is_needed(statement: ast.stmt, namespace: dict[str, Any]) -> bool:
    """True for imports, definitions, constants, and assignments to names that `namespace` lacks."""
    if not isinstance(statement, ast.Assign | ast.AnnAssign):
        return isinstance(statement, (ast.Import, ast.ImportFrom, *_DEFINITIONS))
    nodes = list(ast.walk(statement))
    targets = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    is_literal = isinstance(statement.value, ast.Constant | ast.Lambda)
    return bool(targets) and (is_literal or not targets <= namespace.keys())


def _execute_statement(statement: ast.stmt, namespace: dict[str, Any]) -> None:
    # Marking also continues after a statement that fails. The check reports the missing name.
    with contextlib.suppress(Exception):
        exec(compile(ast.Module([statement], []), _FILE_NAME, "exec"), namespace)
