"""The course's own answers, with which students' answers are compared."""

import ast
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pbtools
from pbtools.grading.assignment import Exercise, Lab, Question

_IMPORT_ROOT = Path(pbtools.__file__).parents[1]
_MARKING_GUIDE = re.compile(r"\**Marking guide")


class Source(NamedTuple):
    label: str  # completes "matches ..."
    text: str


def get_solution(exercise: Exercise) -> Source:
    return Source("the solution", "\n\n".join(statement.source for statement in exercise.solution))


def get_model_answer(question: Question) -> Source:
    return Source("the model answer", _MARKING_GUIDE.split(question.guide)[0].strip())


def read_reference(lab: Lab, exercise: Exercise) -> Source:
    """Return the exercise's code in the installed package, which is empty if there is none.

    Modules are parsed and never imported, since importing them may load torch.
    """
    module = f"pbtools.course.lab{lab.number}.reference"
    return _read_definition(module, exercise.function) or Source("the reference", "")


def _find_module(module: str) -> Path | None:
    base = _IMPORT_ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, [base / "__init__.py", base.with_suffix(".py")]), None)


def _read_definition(module: str, name: str) -> Source | None:
    """Return `name` with the helpers that it uses, following imports and aliases in pbtools."""
    if not module.startswith("pbtools") or not (path := _find_module(module)):
        return None
    text = path.read_text("utf-8")
    statements = ast.parse(text).body
    definitions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef | ast.ClassDef)}
    if name not in definitions:
        target_module, _, target = (
            _resolve_aliases(module, statements).get(name, "").rpartition(".")
        )
        is_cycle = (target_module, target) == (module, name)
        return None if is_cycle else _read_definition(target_module, target)
    used_names = [name]
    for used_name in used_names:  # the list grows until it holds every helper
        for node in ast.walk(definitions[used_name]):
            if isinstance(node, ast.Name) and node.id in definitions and node.id not in used_names:
                used_names.append(node.id)
    lines = text.split("\n")
    segments = [
        "\n".join(lines[definition.lineno - 1 : definition.end_lineno])
        for definition in definitions.values()
        if definition.name in used_names
    ]
    return Source(path.relative_to(_IMPORT_ROOT).as_posix(), "\n\n".join(segments))


def _resolve_aliases(module: str, statements: Sequence[ast.stmt]) -> dict[str, str]:
    """Return the dotted path of each name that `module` imports or assigns another name to."""
    paths: dict[str, str] = {}
    for statement in statements:
        match statement:
            case ast.ImportFrom(module=str(origin), names=aliases):
                paths |= {a.asname or a.name: f"{origin}.{a.name}" for a in aliases}
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Name() | ast.Attribute()):
                root, dot, attributes = ast.unparse(statement.value).partition(".")
                paths[name] = paths.get(root, f"{module}.{root}") + dot + attributes
    return paths
