"""Each notebook here passes plain nbval, or would; the plugin must fail it."""

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook, new_output

from tests.course.helpers import ROOT

pytestmark = pytest.mark.slow


def cell(source, printed=None, **options):
    outputs = [new_output("stream", name="stdout", text=printed)] if printed else []
    return new_code_cell(source, outputs=outputs, **{"execution_count": 1, **options})


def nbval(pytester, cells, *flags):
    pytester.makeconftest((ROOT / "tests/strict_nbval.py").read_text("utf-8"))
    nbformat.write(new_notebook(cells=cells), pytester.path / "lab.ipynb")
    return pytester.runpytest_subprocess("--nbval-current-env", *flags)


def test_nothing_escapes_comparison(pytester):
    ignored = {"tags": ["nbval-ignore-output"]}
    cells = [
        cell("print(1)", "1\n"),
        cell("print(2)\nassert True", metadata=ignored),
        cell("print(1)", "2\n"),
        cell("print(1)", execution_count=None),
        cell("print(1)", metadata=ignored),
        cell("# NBVAL_SKIP\n1 / 0"),
        cell("1 / 0", metadata={"tags": ["raises-exception", "nbval-ignore-output"]}),
    ]
    result = nbval(pytester, cells, "--nbval")
    result.assert_outcomes(passed=2, failed=5)
    result.stdout.fnmatch_lines(
        ["*outputs differ*", "*never run*", "*assert a range*", "*skipped*"]
    )


def test_a_swallowed_timeout_fails(pytester):
    slow = "import time\ntry:\n    time.sleep(600)\nexcept KeyboardInterrupt:\n    pass"
    result = nbval(pytester, [cell(slow)], "--nbval", "--nbval-cell-timeout=3")
    result.assert_outcomes(failed=1)
    result.stdout.fnmatch_lines(["*Timeout*"])


def test_nbval_deprecation_in_cell_or_pbtools_fails(pytester, pytestconfig):
    filters = "".join(f"\n  {line}" for line in pytestconfig.getini("filterwarnings"))
    pytester.makeini(f"[pytest]\nfilterwarnings ={filters}")
    ignored = {"tags": ["nbval-ignore-output"]}
    sources = [
        "warnings.warn_explicit('old', DeprecationWarning, 'a.py', 1, module='other_library')",
        "warnings.warn('old', DeprecationWarning)",
        "warnings.warn_explicit('old', FutureWarning, 'a.py', 1, module='pbtools.bounds')",
    ]
    cells = [cell(f"import warnings\n{code}\nassert True", metadata=ignored) for code in sources]
    result = nbval(pytester, cells, "--nbval", "-v")
    result.assert_outcomes(passed=1, failed=2)
    result.stdout.fnmatch_lines(["*Cell 0 PASSED*"])


def test_lax_mode_is_refused(pytester):
    assert nbval(pytester, [cell("pass")], "--nbval-lax").ret == pytest.ExitCode.USAGE_ERROR
