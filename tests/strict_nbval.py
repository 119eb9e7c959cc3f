"""A pytest plugin that closes the ways in which nbval passes a notebook that it has not checked."""

import re

import pytest
from nbval.plugin import IPyNbCell

_HAS_WARNING_FILTERS = pytest.StashKey[bool]()


def pytest_configure(config):
    if config.option.nbval_lax or config.option.nbval_sanitize_with:
        raise pytest.UsageError("lax or sanitised nbval compares too little; use plain --nbval")


def apply_warning_filters(notebook):
    """Apply pytest's `filterwarnings` setting in the notebook's kernel, once."""
    if notebook.stash.get(_HAS_WARNING_FILTERS, False):
        return
    notebook.stash[_HAS_WARNING_FILTERS] = True
    for warning_filter in notebook.config.getini("filterwarnings"):
        action, message, category, module = warning_filter.split(":")
        arguments = f"{action!r}, {message!r}, {category}, {module!r}"
        code = f"__import__('warnings').filterwarnings({arguments})"
        reply = notebook.kernel.kc.execute_interactive(code, silent=True, timeout=60)
        assert reply["content"]["status"] == "ok", reply["content"]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    if not isinstance(item, IPyNbCell):
        return (yield)
    apply_warning_filters(item.parent)
    if item.cell.execution_count is None:
        item.raise_cell_error("This cell was never run, so there is no output to compare with")
    if item.options["skip"] or item.options["check_exception"]:
        item.raise_cell_error("A solution cell may be neither skipped nor expected to raise")
    if not item.options["check"] and not re.search(r"^\s*assert ", item.cell.source, re.MULTILINE):
        item.raise_cell_error("A cell whose output is ignored must assert a range instead")
    # A figure's HTML is a second copy of its picture. The solutions store the picture alone.
    has_figure = any("image/png" in output.get("data", {}) for output in item.cell.outputs)
    skipped = {*item.parent.skip_compare} - {"text/html"}
    item.parent.skip_compare = (*skipped, *["text/html"] * has_figure)
    earlier = item.parent.timed_out
    result = yield
    # nbval interrupts a slow cell. If the cell catches the interrupt, only this flag tells.
    if item.parent.timed_out and not earlier:
        item.raise_cell_error("Timeout exceeded")
    return result
