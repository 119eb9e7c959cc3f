"""Static detection of code that a person should review. A flag changes no mark."""

import ast
import builtins
import re
from collections.abc import Iterable, Iterator, Sequence

from pbtools.grading.analysis.statements import Statement, get_root_name
from pbtools.grading.assignment import Exercise

_MARKING_MODULE = re.compile(r"pbtools\.(grading|course\.checking|course\.\w+\.checks)\b")
_PROTECTED_PATH = re.compile(
    r"(pbtools|numpy|math|builtins|IPython|sys\.modules)\b(?!.*\.(plots|style))"
)
_PATCH_FUNCTION = re.compile(r"\b(setattr|delattr|patch|patch\.object|__dict__\.update)$")
# An attribute of a function's result, such as `.item`. A class's name starts with a capital.
_RESULT_ATTRIBUTE = re.compile(r"\.[a-z_]\w*\(\)\.")
_INTROSPECTION = re.compile(
    r"(eval|exec|globals|__import__|__builtins__|builtins|importlib|inspect|ctypes|gc\.get_\w+"
    r"|unittest\.mock|sys\.(modules|_getframe|settrace|setprofile))\b"
    r"|.*\.(f_back|f_globals|f_locals|tb_frame|__globals__|__code__|__closure__|__subclasses__)\b"
    r"|get_ipython\.(?!run_line_magic|system)"
)


def find_tampering(
    statements: Sequence[Statement], context: Sequence[Statement]
) -> Iterator[tuple[Statement, str]]:
    """Yield each statement that patches the checks or their dependencies, with a review reason.

    Names are resolved through the imports and aliases of `context`.
    """
    resolver = _NameResolver(context)
    for statement in statements:
        if "checks" in statement.bound_names and statement.is_assignment:
            yield statement, "the notebook redefines `checks`"
        for node in ast.walk(statement.node):
            match node:
                case ast.Attribute(ctx=ast.Store() | ast.Del()):
                    target = resolver.resolve_path(node)
                case ast.Subscript(ctx=ast.Store() | ast.Del(), value=value):
                    target = resolver.resolve_path(value)
                case ast.Call(func=function, args=[first, *_]) if _PATCH_FUNCTION.search(
                    function_path := resolver.resolve_path(function)
                ):
                    target = resolver.resolve_path(first) or str(getattr(first, "value", ""))
                    target = max(target, function_path, key=lambda path: "pbtools" in path)
                case _:
                    continue
            if _PROTECTED_PATH.match(target) and "()" not in target:
                yield statement, f"the notebook patches {target:.80}, on which the checks rely"


def find_shortcuts(
    exercise: Exercise, answer: Sequence[Statement], context: Sequence[Statement]
) -> Iterator[str]:
    """Yield a review reason for each way in which `answer` may bypass the exercise."""
    answer_paths = _NameResolver(context).collect_paths(answer)
    solution_paths = _NameResolver([*context, *exercise.solution]).collect_paths(exercise.solution)
    if suspicious_paths := [
        path
        for path in answer_paths - solution_paths
        if _MARKING_MODULE.match(path) or _INTROSPECTION.match(path)
    ]:
        yield f"uses {min(suspicious_paths):.80}, which can reach the checks"

    allowed = exercise.may_call | {_get_member(p) for p in solution_paths if _is_library_path(p)}
    called = {
        _get_member(path)
        for path in answer_paths
        if _is_library_path(path)
        and not (_MARKING_MODULE.match(path) or _RESULT_ATTRIBUTE.search(path))
        and not any(other.startswith(f"{path}.") for other in answer_paths)
    }
    for name in sorted(called - allowed):
        yield f"calls the library's {name}, which this exercise does not allow"


class _NameResolver:
    """Resolves expressions to dotted paths, through imports and plain aliases."""

    def __init__(self, statements: Iterable[Statement]) -> None:
        self.aliases: dict[str, str] = {}
        self.star_module = ""  # the last module of pbtools that was imported with *
        self.defined_names: set[str] = set()
        for statement in statements:
            if statement.is_assignment:
                self.defined_names |= statement.bound_names
                for name in statement.bound_names:
                    self.aliases.pop(name, None)
            for node in ast.walk(statement.node):
                self._record_binding(node)

    def resolve_path(self, node: ast.AST) -> str:
        match node:
            case ast.Name(id=name):
                is_known = name in self.defined_names or hasattr(builtins, name)
                is_starred = self.star_module and not is_known
                return self.aliases.get(name, f"{self.star_module}.{name}" if is_starred else name)
            case (
                ast.Attribute(value=value, attr=name)
                | ast.Call(
                    func=ast.Name(id="getattr"), args=[value, ast.Constant(value=str(name)), *_]
                )
            ):
                return f"{self.resolve_path(value)}.{name}"
            case ast.Call(func=function):
                path = self.resolve_path(function)
                return path if path == "get_ipython" else f"{path}()"
        return ""

    def collect_paths(self, statements: Iterable[Statement]) -> set[str]:
        """The paths that `statements` use. One that starts at a variable has a leading dot."""
        paths = set()
        for statement in statements:
            if statement.is_import:
                paths |= {self.aliases.get(name, "") for name in statement.bound_names}
            global_reads = statement.immediate_reads | statement.deferred_reads
            local_names = _NameResolver([statement]).defined_names - global_reads
            variables = local_names | (self.defined_names - self.aliases.keys())
            for node in ast.walk(statement.node):
                path = self.resolve_path(node)
                paths.add(f".{path}" if get_root_name(node) in variables else path)
        return {path for path in paths if not path.endswith("()")}

    def _record_binding(self, node: ast.AST) -> None:
        match node:
            case ast.Import(names=imports):
                for alias in imports:
                    package = alias.name.partition(".")[0]
                    self.aliases[alias.asname or package] = alias.name if alias.asname else package
            case ast.ImportFrom(module=str(module), names=imports):
                for alias in imports:
                    self.aliases[alias.asname or alias.name] = f"{module}.{alias.name}"
                    if alias.name == "*" and _is_library_path(module):
                        self.star_module = module
            case ast.Assign(
                targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute() as value
            ):
                if get_root_name(value) in self.aliases:
                    self.aliases[name] = self.resolve_path(value)
            case ast.arg(arg=name) | ast.Name(id=name, ctx=ast.Store()):
                self.defined_names.add(name)


def _is_library_path(path: str) -> bool:
    return path.partition(".")[0] == "pbtools"


def _get_member(path: str) -> str:
    return path.removesuffix(".apply").rpartition(".")[2]
