"""The names that a statement reads and writes, and the dependencies that follow from them."""

import pytest

from pbtools.grading.analysis.statements import find_dependencies, parse_cell

ANNOTATION_READS = {"list", "__conditional_annotations__"}  # these vary with the Python version


@pytest.mark.parametrize(
    ("source", "expected_bound", "expected_reads"),
    [
        ("scale = [scale * k for k in ks]", "scale", "scale ks"),
        ("scale = {scale * k for k in ks}", "scale", "scale ks"),
        ("scale = {k: scale for k in ks}", "scale", "scale ks"),
        ("scale = [k for k in ks if k < scale]", "scale", "scale ks"),
        ("scale = [[scale * j for j in k] for k in ks]", "scale", "scale ks"),
        ("scale = tuple(scale * k for k in ks)", "scale", "scale ks tuple"),
        ("scale: list = [scale * k for k in ks]", "scale", "scale ks"),
        ("k = [k for k in k]", "k", "k"),
        ("total += [k for k in ks]", "total", "total ks"),
        ("for row in [k for k in ks]: pass", "row", "ks"),
        ("ys = [last := k for k in ks]", "ys last", "ks"),
        ("class A:\n    scale = factor", "A", "factor"),
        ("def f(): return [scale * k for k in ks]", "f", ""),
        ("del sum", "sum", ""),
    ],
)
def test_parse_cell_nested_scopes_give_global_names(source, expected_bound, expected_reads):
    (statement,) = parse_cell(source)
    assert statement.bound_names == set(expected_bound.split())
    reads = {name for name in statement.immediate_reads if name not in ANNOTATION_READS}
    assert reads == set(expected_reads.split())


@pytest.mark.parametrize(
    "context",
    [
        "scale = 2\nscale = [scale * k for k in (1, 2)]\ndef f(): return scale[0]",
        "k = 2\nks = [k for k in (5, 6)]\ndef f(): return k",
        "sum = 0\ndel sum\ndef f(): return sum([1, 1])",
        "sum = max = 0\ndef f(): return max(sum([1, 1]), 0)\ndel (sum, max)",
        "sum = 0\nother = 1\ndel other, sum\ndef f(): return sum([1, 1])",
        "table = {1: 1, 2: 2, 3: 3}\ndel table[3]\ndef f(): return len(table)",
        "class A: x = 2\na = A()\na.x = 0\ndel a.x\ndef f(): return a.x",
        "scale = 2\nscale: int\ndef f(): return scale",
        "scale = 2\nclass A: x = scale\nscale = 0\ndef f(): return A.x",
    ],
)
def test_find_dependencies_selected_statements_give_the_kernels_result(context):
    statements = parse_cell(f"unused = 1 / 0\n{context}")
    (root,) = [index for index, statement in enumerate(statements) if "f" in statement.bound_names]
    namespace = {}
    for index in find_dependencies(statements, [root], len(statements), ()):
        exec(statements[index].source, namespace)
    assert namespace["f"]() == 2
