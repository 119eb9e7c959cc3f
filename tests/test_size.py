import subprocess

import pytest

from tests.course.helpers import ROOT


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="not a clone")
def test_the_tracked_tree_is_under_56_mib():
    names = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, encoding="utf-8")
    paths = [ROOT / name for name in names.split("\0")]
    assert sum(path.stat().st_size for path in paths if path.is_file()) < 56 * 2**20
