"""Printing and rescaling a bound so that it stays one."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Decimal


def from_unit(bound: float, limits: Sequence[float] | None) -> float:
    """A bound on a loss that was scaled from these limits to [0, 1], in the loss's own units."""
    if limits is None:
        return bound
    low, high = limits
    return min(low + (high - low) * bound + 4 * math.ulp(max(-low, high)), high)


def format_bound(bound: float, digits: int = 4) -> str:
    """Rounded up, so that the printed figure is still a bound."""
    return str(Decimal(bound).quantize(Decimal(10) ** -digits, ROUND_CEILING))


def up(bound: float, digits: int = 3) -> str:
    """A bound as the labs print it: rounded up, to three decimals unless told otherwise."""
    return format_bound(float(bound), digits)
