"""What every certificate offers, and the certificate of a stochastic network. Needs no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from pbtools.bounds import certificate_bound, monte_carlo_bound


class Guarantee:
    """The claim that the quantity named by `certifies` is at most `bound`.

    Every certificate in the library is one. The claim holds with probability `confidence`, which
    is 1 - delta - total_delta_mc. `delta` is the probability that the sample is misleading, and
    `delta_mc` that one Monte Carlo estimate is; it is 0 where nothing is estimated.
    `total_delta_mc` is larger only if the certificate covers several estimates.

    >>> from pbtools import Guarantee, networks
    >>> certificate = networks.Certificate(55_000, 0.025, 0.01, 5144.0, 0.0, 150_000, 0.025)
    >>> isinstance(certificate, Guarantee), round(certificate.confidence, 3)
    (True, 0.965)
    """

    __slots__ = ()

    certifies: ClassVar[str]

    if TYPE_CHECKING:  # each certificate has these as fields or as properties

        @property
        def bound(self) -> float: ...
        @property
        def delta(self) -> float: ...
        @property
        def delta_mc(self) -> float: ...

    @property
    def total_delta_mc(self) -> float:
        """The probability that any of the Monte Carlo estimates behind the claim is misleading."""
        return self.delta_mc

    @property
    def confidence(self) -> float:
        """A lower bound on the probability that the claim holds."""
        return max(1 - self.delta - self.total_delta_mc, 0.0)


@dataclass(frozen=True)
class Estimate:
    """A Monte Carlo estimate of an error rate, as `networks.estimate_risk` returns it.

    Attributes:
        error: The average of the terms, each of which lies in [0, 1].
        terms: The number of independent terms.
        variance: An estimate of the Monte Carlo variance of one term; None after a single pass.
    """

    error: float
    terms: int
    variance: float | None


@dataclass(frozen=True)
class Certificate(Guarantee):
    """With probability `confidence`, the true error rate of a posterior is at most `bound`.

    Attributes:
        n: The number of certified examples.
        delta: The probability that the sample is misleading.
        delta_mc: The probability that the Monte Carlo estimate is misleading.
        kl: KL(Q || P), in nats.
        union_penalty: The nats added for choosing the prior after seeing the examples.
        mc_terms: The number of independent terms in the estimate.
        mc_error: The estimate of the posterior's error rate on the certified examples.

    >>> round(Certificate(55_000, 0.025, 0.01, 5144.0, 0.0, 150_000, 0.025).bound, 3)
    0.157
    """

    certifies = "the true error rate of a network drawn from the posterior anew for every input"

    n: int
    delta: float
    delta_mc: float
    kl: float
    union_penalty: float
    mc_terms: int
    mc_error: float

    @property
    def empirical_bound(self) -> float:
        """An upper bound on the posterior's empirical risk, with probability 1 - delta_mc."""
        return monte_carlo_bound(self.mc_error, self.mc_terms, self.delta_mc)

    @property
    def bound(self) -> float:
        """Seeger's bound around `empirical_bound`, rounded up."""
        return certificate_bound(
            self.mc_error,
            self.kl,
            self.n,
            self.delta,
            mc_terms=self.mc_terms,
            delta_mc=self.delta_mc,
            union_penalty=self.union_penalty,
        )
