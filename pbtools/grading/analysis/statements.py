"""A notebook's top-level statements, and the subset of them on which one answer depends.

With this analysis, marking skips demonstrations, training and scratch calls, and still finds a
helper or an import in any cell. No code is executed here.
"""

import ast
import builtins
import copy
import re
import symtable
import warnings
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from IPython.core.inputtransformer2 import TransformerManager

_MAX_CELL_LENGTH = 100_000  # characters; a longer cell is not parsed in the grader's process
_WRAPPING_MAGIC = re.compile(r"\A\s*%%(time|timeit|capture|prun)\b.*|^%time +", re.MULTILINE)
_GLOBAL_SETTERS = {"set_default_dtype", "setrecursionlimit"}  # calls that affect any answer
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp)


@dataclass(frozen=True)
class Statement:
    """A top-level statement, with the global names that it reads and writes.

    Attributes:
        key: Equal for statements that differ only in layout and comments.
        bound_names: The names that it assigns, imports or deletes.
        mutated_names: `x` in `x[0] = 1` or `x.append(1)`, also inside a function's body.
        immediate_reads: The names that it reads when it is executed.
        deferred_reads: The names that are read when a function or generator from it is called.
    """

    source: str
    node: ast.stmt
    key: str
    bound_names: frozenset[str]
    mutated_names: frozenset[str]
    immediate_reads: frozenset[str]
    deferred_reads: frozenset[str]

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_assignment(self) -> bool:
        """Whether its bound names, if any, get values from the notebook's own code."""
        return not isinstance(self.node, ast.Import | ast.ImportFrom | ast.Delete)

    @property
    def is_definition(self) -> bool:
        return isinstance(self.node, _DEFINITIONS)

    @property
    def always_rebinds(self) -> bool:
        """Whether earlier values of its bound names are certain to be irrelevant afterwards."""
        if isinstance(self.node, ast.Import):  # `import a.b` extends `import a.c`
            return "." not in self.node.names[0].name or bool(self.node.names[0].asname)
        if isinstance(self.node, ast.AnnAssign):
            return self.node.value is not None
        return isinstance(self.node, (*_DEFINITIONS, ast.ImportFrom, ast.Assign))

    @property
    def has_global_effect(self) -> bool:
        match self.node:
            case ast.ImportFrom(names=[ast.alias(name="*")]) | ast.ImportFrom(module="__future__"):
                return True
            case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name))):
                return name in _GLOBAL_SETTERS
        return False


@lru_cache(maxsize=256)  # the lab's cells recur in every submission
def parse_cell(source: str) -> tuple[Statement, ...] | None:
    """None if `source` is neither valid Python nor valid IPython."""
    if len(source) > _MAX_CELL_LENGTH:
        return None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # "\d" in a docstring
        try:
            try:
                tree = ast.parse(source)
            except SyntaxError:
                source = TransformerManager().transform_cell(_WRAPPING_MAGIC.sub("", source))
                tree = ast.parse(source)
            lines = source.split("\n")
            return tuple(part for node in tree.body for part in _split_statement(node, lines))
        except (
            Exception
        ):  # of many types on malformed text; the kernel runs the cell and reports it
            return None


def find_dependencies(
    statements: Sequence[Statement],
    root_indices: Collection[int],
    end_index: int,
    setup_names: Collection[str],
) -> list[int]:
    """Return `root_indices` and the indices of their dependencies, in execution order.

    A deferred read sees the value that a run from the top has on reaching `end_index`. If a name
    is unbound at a read and is not in `setup_names`, the student ran cells out of order, and its
    next binding is used.
    """
    writers = _index_writers(statements)
    root_names = {name for index in root_indices for name in statements[index].bound_names}
    selected: set[int] = set()
    hoisted_imports: set[int] = set()
    resolved_reads: set[tuple[str, int]] = set()
    pending = [*root_indices, *(i for i in range(end_index) if statements[i].has_global_effect)]
    while pending:
        if (index := pending.pop()) in selected:
            continue
        selected.add(index)
        statement = statements[index]
        reads = {(name, index) for name in statement.immediate_reads}
        reads |= {(name, end_index) for name in statement.deferred_reads - root_names}
        if not statement.is_definition:
            reads |= {(name, index) for name in statement.deferred_reads - root_names}
        for name, read_index in reads - resolved_reads:
            writer_indices = writers.get(name, [])
            binders = [i for i in writer_indices if name in statements[i].bound_names]
            rebinders = (i for i in binders if i < read_index and statements[i].always_rebinds)
            start_index = max(rebinders, default=0)
            earlier = [i for i in writer_indices if start_index <= i < read_index]
            pending += earlier
            if not earlier and name not in setup_names and not hasattr(builtins, name):
                later = [i for i in binders if i != index][:1]
                pending += later
                hoisted_imports.update(i for i in later if statements[i].is_import)
        resolved_reads |= reads
    return sorted(selected, key=lambda index: (index not in hoisted_imports, index))


def get_root_name(node: ast.AST) -> str:
    """`a` in `a.b[0].c()`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _index_writers(statements: Sequence[Statement]) -> dict[str, list[int]]:
    """For each name, the indices of the statements that may bind it or mutate its value."""
    module_names = {name for s in statements if s.is_import for name in s.bound_names}
    call_effects: dict[str, frozenset[str]] = {}  # the names that each function mutates
    writers: dict[str, list[int]] = {}
    for index, statement in enumerate(statements):
        mutated: set[str] = set()
        if statement.is_definition:
            call_effects |= dict.fromkeys(statement.bound_names, statement.mutated_names)
        else:
            mutated = set(statement.mutated_names).union(
                *(call_effects.get(name, ()) for name in statement.immediate_reads)
            )
        for name in statement.bound_names | (mutated - module_names):
            writers.setdefault(name, []).append(index)
    return writers


def _split_statement(node: ast.stmt, lines: list[str]) -> Iterator[Statement]:
    """An import or `del` gives one statement for each name, so that each can be omitted."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        for alias in node.names:
            single = copy.copy(node)
            single.names = [alias]
            yield _analyze_statement(single, ast.unparse(single))
    elif isinstance(node, ast.Delete):
        for target in node.targets:
            deletion = ast.Delete([target])
            yield _analyze_statement(deletion, ast.unparse(deletion))
    elif isinstance(node, _DEFINITIONS):  # with its comments, for the feedback
        first_line = min(part.lineno for part in (node, *node.decorator_list))
        yield _analyze_statement(node, "\n".join(lines[first_line - 1 : node.end_lineno]))
    else:
        yield _analyze_statement(node, ast.unparse(node))


def _analyze_statement(node: ast.stmt, source: str) -> Statement:
    descendants = list(ast.walk(node))
    scoped_source = source
    if any(isinstance(part, _COMPREHENSIONS) for part in descendants):
        scoped_source = ast.unparse(_ComprehensionScoper().visit(ast.parse(source)))
    table = symtable.symtable(scoped_source, "<cell>", "exec")
    symbols = table.get_symbols()
    bound = {s.get_name() for s in symbols if s.is_assigned() or s.is_imported()}
    immediate = {s.get_name() for s in symbols if s.is_referenced()}
    if isinstance(node, ast.AugAssign):
        immediate |= bound
    has_generator = any(isinstance(part, ast.GeneratorExp) for part in descendants)
    deferred = set()
    mutated = set()
    for symbol, is_immediate in _find_nested_globals(table):
        name = symbol.get_name()
        if is_immediate and symbol.is_referenced():
            immediate.add(name)
        if is_immediate and symbol.is_assigned():  # by := in a comprehension
            bound.add(name)
        if has_generator or not is_immediate:
            deferred.add(name)
        if symbol.is_assigned():
            mutated.add(name)
    for part in descendants:
        match part:
            case ast.Attribute(ctx=ast.Store() | ast.Del()):
                mutated.add(get_root_name(part))
            case ast.Subscript(ctx=ast.Store() | ast.Del()):
                mutated.add(get_root_name(part))
            case ast.Expr(value=ast.Call(func=ast.Attribute())):
                mutated.add(get_root_name(part.value))
    mutated &= immediate | deferred
    name_sets = map(frozenset, (bound, mutated, immediate, deferred))
    return Statement(source, node, ast.unparse(node), *name_sets)


class _ComprehensionScoper(ast.NodeTransformer):
    """Rewrites comprehensions as generator expressions, which read the same names.

    `symtable` merges a comprehension into the enclosing scope (PEP 709), where its variables look
    like globals and some of its reads are lost. A generator expression keeps its own scope.
    """

    def visit(self, node: ast.AST) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node, ast.DictComp):
            element = ast.Tuple([part for part in (node.key, node.value) if part])
            return ast.GeneratorExp(element, node.generators)
        if isinstance(node, ast.ListComp | ast.SetComp):
            return ast.GeneratorExp(node.elt, node.generators)
        return node


def _find_nested_globals(
    table: symtable.SymbolTable, is_immediate: bool = True
) -> Iterator[tuple[symtable.Symbol, bool]]:
    """The globals of nested scopes, each with whether its scope runs with the statement."""
    for child in table.get_children():
        runs_now = is_immediate and (
            isinstance(child, symtable.Class) or child.get_name().strip("<>") == "genexpr"
        )
        yield from ((symbol, runs_now) for symbol in child.get_symbols() if symbol.is_global())
        yield from _find_nested_globals(child, runs_now)
