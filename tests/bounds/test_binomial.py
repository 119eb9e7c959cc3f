"""The test-set bound against binomial tails computed by mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy import special

from pbtools import bounds
from pbtools.bounds import _binomial

DELTAS = [1 - 1e-13, 0.9, 0.5, 0.05, 1e-7, 1e-100, 1e-290]
COUNTS = [
    *[(0, 1), (0, 2), (1, 2), (7, 200), (199, 200), (500, 1000), (300, 60_000)],
    *itertools.product((0, 17, 38, 999), (10**6, 10**9, 2 * 10**9, 10**12, 2**53 - 1)),
    *[(10**9 - 1000, 10**9), (10**12 - 3, 10**12), (10**8, 10**9), (3 * 10**11, 10**12)],
]


@mp.workdps(60)
def tail(errors, n, p):
    """Pr[Binomial(n, p) <= errors], as a sum where that is short, and else as a beta integral."""
    k, n, p = int(errors), int(n), mp.mpf(float(p))
    if not 0 < p < 1:
        return mp.mpf(p <= 0 or k == n)
    term = mp.binomial(n, k) * mp.exp(k * mp.log(p) + (n - k) * mp.log1p(-p))
    total, odds = mp.mpf(0), p / (1 - p)
    if min(k, n - k) > 2000:
        step = mp.sqrt(p * (1 - p) / n) * (1 if k < n * p else -1)  # away from the mode

        def density(u):
            return mp.exp(k * mp.log1p(u * step / p) + (n - k - 1) * mp.log1p(-u * step / (1 - p)))

        area = mp.quad(density, [0, 5, 12, 25], method="gauss-legendre", maxdegree=4)
        return (step < 0) + term * (n - k) / (1 - p) * step * area
    if k < n * p:
        while k >= 0 and term > total * 1e-40:
            total, term, k = total + term, term * k / (n - k + 1) / odds, k - 1
        return total
    while k < n and term > total * 1e-40:
        term, k = term * (n - k) / (k + 1) * odds, k + 1
        total += term
    return 1 - total


def assert_sound_and_tight(errors, n, delta, p):
    below = p * (1 - 1e-8) - 2e-15
    assert tail(errors, n, p) <= delta < tail(errors, n, below), (errors, n, delta)


@pytest.mark.parametrize(("errors", "n"), COUNTS)
def test_sound_and_tight(errors, n):
    for delta, p in zip(DELTAS, bounds.test_set_bound(errors, n, DELTAS), strict=True):
        assert_sound_and_tight(errors, n, delta, p)


def test_sound_and_tight_at_random_arguments():
    rng = np.random.default_rng(0)
    n = np.floor(10 ** rng.uniform(0, 13, 100))
    errors = np.floor(n ** rng.random(100)) - 1
    delta = 10 ** -(10 ** rng.uniform(-2, 2.4, 100))
    for case in zip(errors, n, delta, bounds.test_set_bound(errors, n, delta), strict=True):
        assert_sound_and_tight(*case)


@pytest.mark.parametrize(("errors", "n"), COUNTS)
def test_the_margins_cover_the_error_of_the_forward_tail(errors, n):
    rates = bounds.test_set_bound(errors, n, [0.5, 0.05, 1e-100, 1e-280])
    for p in rates[rates < 1]:
        found = special.betaincc(errors + 1, n - errors, p) * (1 + _binomial._TAIL_MARGIN / 10)
        assert tail(errors, n, p + _binomial._RATE_MARGIN / 5) <= found


@pytest.mark.parametrize("factor", [0, 0.5, 1 - 1e-6, 1.5, np.inf, np.nan])
def test_a_wrong_inverse_changes_nothing(monkeypatch, factor):
    inverse = special.betainccinv
    monkeypatch.setattr(special, "betainccinv", lambda *args: factor * inverse(*args))
    for delta in (1e-30, 0.05, 0.9):
        assert_sound_and_tight(7, 200, delta, bounds.test_set_bound(7, 200, delta))


def test_a_failed_forward_tail_leaves_chernoffs_bound(monkeypatch):
    monkeypatch.setattr(special, "betaincc", lambda a, b, p: p * np.nan)
    chernoff = bounds.kl_inverse(7 / 200, np.log(20) / 200)
    assert bounds.test_set_bound(7, 200, 0.05) == pytest.approx(chernoff)


@pytest.mark.parametrize(
    ("errors", "n", "delta"),
    [(0, 10**4, 5e-324), (999, 10**9, 1e-300), (999, 10**18, 0.05), (2**58, 2**60, 0.05)],
)
def test_sound_beyond_the_range_of_the_forward_tail(errors, n, delta):
    p = bounds.test_set_bound(errors, n, delta)
    assert tail(errors, n, p) <= delta < tail(errors, n, 0.99 * p - 2e-15)


def test_shapes_and_limits():
    table = bounds.test_set_bound(np.arange(11)[:, None], 10, [1, 0.5, 0.05])
    assert table.shape == (11, 3)
    assert table[3, 2] == bounds.test_set_bound(3, 10, 0.05)
    assert (table[10] == 1).all() and (table[:10, 0] < 2e-15).all()
    assert bounds.test_set_bound([], 10, 0.05).shape == (0,)
    assert 0.5 <= bounds.test_set_bound(5e299, 1e300, 0.05) < 0.5 + 1e-8
