import re

import numpy as np

from pbtools.course.sampling import draw_binomial, draw_multinomial
from tests.course.helpers import ROOT, SOLUTIONS


def test_draws_with_fixed_seed_equal_those_of_numpy_2_4():
    """Both sums differ with the `Generator` methods of NumPy 2.5 and later."""
    assert draw_binomial(np.random.default_rng(0), 4000, 0.5, (300_000,)).sum() == 599994092
    counts = draw_multinomial(np.random.default_rng(0), 1000, np.tile([0.2, 0.3, 0.5], (50_000, 1)))
    assert counts.sum(axis=0).tolist() == [10000921, 14997047, 25002032]


def test_course_code_calls_no_version_dependent_generator_method():
    paths = [*SOLUTIONS, *(ROOT / "pbtools/course").glob("lab*/**/*.py")]
    pattern = re.compile(r"\.(binomial|multinomial)\(")
    assert [path.name for path in paths if pattern.search(path.read_text("utf-8"))] == []
