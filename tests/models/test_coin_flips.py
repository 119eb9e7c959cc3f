import pytest

from tests.models.coin_flips import outcomes

pytestmark = pytest.mark.slow


def bounds(seeds, honest):
    return {seed: found for seed, found in outcomes(seeds, honest) if not isinstance(found, str)}


def test_no_certificate_is_below_one_half():
    """Each case makes two claims that may fail with probability 2e-4, so all should hold."""
    found = bounds(range(100), honest=True)
    assert len(found) >= 50, "refusing everything is no way to pass"
    assert {seed: bound for seed, bound in found.items() if bound < 0.5} == {}


def test_the_same_cases_expose_a_prior_that_has_seen_the_labels():
    assert sum(bound < 0.5 for bound in bounds(range(25), honest=False).values()) >= 3
