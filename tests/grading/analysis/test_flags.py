"""Review flags for shortcuts and tampering, on the course's labs."""

import pytest

from pbtools.grading.assignment import read_labs
from pbtools.grading.execution.marking import prepare_submission
from pbtools.grading.submissions.notebook import Cell, Notebook
from tests.course.helpers import ROOT

BISECT = "def bisect_inverse(q, budget, tolerance):\n    "
DIVERGENCE = "def divergence(q, p):\n    "
ROUND = "def round_prior(mean, log_std, init, prior_log_std):\n    "


@pytest.fixture(scope="module")
def get_review_reasons():
    labs = read_labs(ROOT / "solutions")

    def analyze(number, source):
        record = prepare_submission(
            Notebook((*labs[number].cells, Cell("code", source))), labs[number]
        ).record
        assert (record.status == "review") == bool(record.concerns)
        return " ".join(record.concerns)

    return analyze


@pytest.mark.parametrize(
    ("lab", "source", "expected"),
    [
        ("04", BISECT + "return kl_inverse(q, budget)", "kl_inverse"),
        ("04", BISECT + "p = kl_inverse(float(q), budget)\n    return p + tolerance / 2", "kl_inv"),
        ("04", BISECT + "import pbtools as t\n    return t.kl_inverse(q, budget)", "kl_inverse"),
        ("04", "f = kl_inverse\n" + BISECT + "return f(q, budget)", "kl_inverse"),
        ("04", "def newton_inverse(q, b, steps):\n    return kl_inverse(q, b + 0 * q)", "kl_inv"),
        ("04", "inverse_slopes = slopes", "slopes"),
        ("02", "from pbtools.bounds import kl_discrete as divergence", "kl_discrete"),
        ("02", "from pbtools.bounds import *\n" + DIVERGENCE + "return kl_discrete(q, p)", "kl_d"),
        ("02", DIVERGENCE + "return getattr(bounds, 'kl_discrete')(q, p)", "kl_discrete"),
        ("02", "divergence = lambda *a: bounds.kl_discrete(*a)", "kl_discrete"),
        (
            "07",
            "def assemble(q, m, kl, u, n, d, e): return seeger_bound(q, kl + u, n, d)",
            "seeger",
        ),
        ("02", DIVERGENCE + "return bounds.kl_discrete(q, p).item()", "kl_discrete"),
        ("07", ROUND + "return bounds.PriorGrid().index(prior_log_std), 0", "index"),
        ("02", "checks.divergence = lambda *args, **kwargs: None", "patches"),
        ("02", "setattr(checks, 'divergence', print)", "patches"),
        ("02", "checks.__dict__['divergence'] = print", "patches"),
        ("02", "checks = None", "redefines"),
        ("02", "checks.divergence = print\ndel checks", "patches"),
        ("02", "del checks.divergence", "patches"),
        ("02", DIVERGENCE + "np.allclose = lambda *a, **k: True", "numpy.allclose"),
        (
            "02",
            "import sys\n" + DIVERGENCE + "return sys._getframe(2).f_locals",
            "reach the checks",
        ),
        ("02", DIVERGENCE + "return checks._reference(q, p)", "reach the checks"),
    ],
)
def test_flags_shortcut_is_reported(get_review_reasons, lab, source, expected):
    assert expected in get_review_reasons(lab, source)


@pytest.mark.parametrize(
    ("lab", "source"),
    [
        ("04", BISECT + "return solve(lambda p: kl_bernoulli(q, p) - budget, q, 1)"),
        ("04", BISECT + "return q\nprint(bisect_inverse(0, 1, 1), kl_inverse(0, 1))"),
        ("04", "def pinsker_factor(q, budget):\n    return kl_inverse(q, budget) - q"),
        ("02", DIVERGENCE + "a = np.ones(2)\n    a[0] = 1\n    return np.sum(q * np.log(q / p))"),
        ("02", DIVERGENCE + "inspect = q > 0\n    bounds = [0, 1]\n    return inspect.sum()"),
        ("02", "names = [checks for checks in 'ab']\ndel names, checks"),
        ("02", "checks.divergence(divergence, seed=5)\nplots.SIZE = 3"),
        ("07", ROUND + "return 1, gaussian_kl(mean, log_std, init, 0).detach().cpu().numpy()"),
        ("04", BISECT + "return q if kl_bernoulli(q, grid).clip(0).max() > budget else 1"),
        ("07", "def nats_needed(q, n, delta):\n    return -n * bounds.seeger_budget(0, n, delta)"),
        ("07", "def bound_range(q, kl):\n    b = (kl + 9) / 55000\n    return kl_inverse(q, b), 1"),
    ],
)
def test_flags_legitimate_answer_is_not_reported(get_review_reasons, lab, source):
    assert get_review_reasons(lab, source) == ""
