"""The `filterwarnings` setting of pyproject.toml."""

import warnings

import pytest


@pytest.mark.parametrize("module", ["pbtools.core.run", "tests.test_docs", "__main__"])
@pytest.mark.parametrize(
    "category", [DeprecationWarning, PendingDeprecationWarning, FutureWarning, UserWarning]
)
def test_filterwarnings_deprecation_in_our_module_raises(module, category):
    with pytest.raises(category):
        warnings.warn_explicit("f() is deprecated", category, "a.py", 1, module=module)


def test_filterwarnings_deprecation_in_dependency_only_warns():
    with warnings.catch_warnings(record=True) as recorded:
        warnings.warn_explicit("f() is deprecated", FutureWarning, "a.py", 1, module="nbgrader")
    assert len(recorded) == 1
