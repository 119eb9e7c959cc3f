"""Answers to the course's own labs: the solutions, renamed copies, and independent ones."""

import ast
import builtins
from functools import cache

from pbtools.grading.assignment import read_labs
from pbtools.grading.schema import CodeAnswer, Record, Student, WrittenAnswer
from tests.course.helpers import ROOT


@cache
def read_course_labs():
    return read_labs(ROOT / "solutions")


def make_record(name, lab, code=(), prose=(), additions=""):
    """Return a marked record. `code` and `prose` map exercise names to answers."""
    return Record(
        Student(name),
        lab.number,
        exercises=[CodeAnswer(key, key, 1, text, 1) for key, text in dict(code).items()],
        written=[WrittenAnswer(key, key, 1, text=text) for key, text in dict(prose).items()],
        additions=additions,
    )


def disguise_code(source):
    """Rename every local variable, and drop the comments, annotations and layout."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    names = {node.arg for node in nodes if isinstance(node, ast.arg)}
    names |= {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    renamed = {name: f"v{index}" for index, name in enumerate(sorted(names - set(dir(builtins))))}
    for node in nodes:
        if isinstance(node, ast.Name):
            node.id = renamed.get(node.id, node.id)
        elif isinstance(node, ast.arg):
            node.arg = renamed.get(node.arg, node.arg)
            node.annotation = None
    return ast.unparse(tree)


def find_independent_answers(lab):
    """Yield (exercise, source) for each right answer that tests/course defines for a check."""
    for path in sorted((ROOT / "tests/course").rglob(f"test_lab{lab.number}*.py")):
        tree = ast.parse(path.read_text("utf-8"))
        for test in tree.body:
            scope = _get_bindings(tree.body) | _get_bindings(getattr(test, "body", []))
            for node in ast.walk(test):
                match node:
                    case ast.Call(
                        func=ast.Name(id=helper), args=[ast.Attribute(attr=check), right, *_]
                    ) if helper.startswith("assert_check_"):
                        exercises = [e for e in lab.exercises if f"checks.{check}(" in e.check]
                        for exercise in exercises[:1]:
                            for source in _get_sources(right, scope):
                                yield exercise, source


def _get_bindings(statements):
    bindings = {}
    for statement in statements:
        match statement:
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                bindings[name] = statement
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                bindings[name] = value
    return bindings


def _get_sources(expression, scope):
    """Yield each element of a list of answers, with the functions that it uses."""
    answers = scope.get(expression.id) if isinstance(expression, ast.Name) else expression
    seen_definitions = []
    for answer in getattr(answers, "elts", []):
        nodes = [answer]
        for node in nodes:
            for name in (n.id for n in ast.walk(node) if isinstance(n, ast.Name)):
                if name in scope and scope[name] not in nodes:
                    nodes.append(scope[name])
        source = "\n\n".join(map(ast.unparse, reversed(nodes)))
        is_written_out = "def " in source or "lambda" in source
        definitions = [node for node in nodes if isinstance(node, ast.FunctionDef)][:1]
        is_variant = definitions and definitions in seen_definitions  # only arguments differ
        seen_definitions.append(definitions)
        if is_written_out and not is_variant and "solution" not in source:
            yield source
