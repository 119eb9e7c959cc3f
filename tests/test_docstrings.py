"""Every public name has a docstring that names its arguments, and the examples in it run."""

import dataclasses
import doctest
import functools
import inspect
import re
import sys

import pytest

from tests.released.signatures import MODULES, format_arguments, public_objects


def written_here(value):
    """The function or class that the library defines for a public name, if there is one."""
    value = value.fget if isinstance(value, property) else value
    value = value.func if isinstance(value, functools.cached_property) else value
    defined = inspect.isclass(value) or inspect.isroutine(value)
    module = getattr(value, "__module__", None) or ""
    return value if defined and module.partition(".")[0] == "pbtools" else None


def docstring(value):
    """Neither one that a class inherits, nor the signature that a dataclass or tuple gets."""
    text = (value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)) or ""
    return "" if text.startswith(f"{value.__name__}(") else text


def examples(value):
    return doctest.DocTestParser().get_examples(docstring(value))


def is_plain_record(value):
    """A dataclass or named tuple with no public method."""
    if not (dataclasses.is_dataclass(value) or hasattr(value, "_fields")):
        return False
    members = inspect.getmembers(value, inspect.isroutine)
    return not any(written_here(member) for name, member in members if name[0] != "_")


PUBLIC = dict(public_objects())
DEFINED = {name: found for name, value in PUBLIC.items() if (found := written_here(value))}
CALLABLES = [name for name in DEFINED if callable(PUBLIC[name])]
NEED_EXAMPLES = [
    name
    for name in CALLABLES
    if name.rpartition(".")[0] in MODULES and not is_plain_record(DEFINED[name])
]


@pytest.mark.parametrize("name", CALLABLES)
def test_every_argument_is_mentioned(name):
    parts = doctest.DocTestParser().parse(docstring(DEFINED[name]))
    words = set(re.findall(r"\w+", " ".join(part for part in parts if isinstance(part, str))))
    names = {argument.lstrip("*").partition("=")[0] for argument in format_arguments(DEFINED[name])}
    assert words, "it has no docstring"
    assert names - {"self"} - words == set()


@pytest.mark.parametrize("name", NEED_EXAMPLES)
def test_there_is_an_example(name):
    assert examples(DEFINED[name])


@pytest.mark.parametrize("name", [name for name, value in DEFINED.items() if examples(value)])
@pytest.mark.slow
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    value, report = DEFINED[name], []
    names = dict(vars(sys.modules[value.__module__]))
    test = doctest.DocTestParser().get_doctest(docstring(value), names, name, None, 0)
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    assert not runner.run(test, out=report.append).failed, "".join(report)
