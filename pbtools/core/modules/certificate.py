"""A module's two certificates, with the conditions that a reader must see beside the number."""

from dataclasses import dataclass, field, fields
from typing import Any, Self

from pbtools._rounding import from_unit
from pbtools.bounds import certificate_bound, single_draw_bound
from pbtools.certificate import Certificate, Guarantee
from pbtools.core.modules.labels import BOOLEAN
from pbtools.core.modules.network import BATCHES_DIFFER
from pbtools.core.modules.statement import Rows, Statement
from pbtools.core.saved import as_stochastic
from pbtools.errors import PBToolsError


@dataclass(frozen=True, repr=False)
class ModelCertificate(Statement, Certificate):
    """With probability `confidence`, the stochastic predictor's true error is at most `bound`.

    It is a `networks.Certificate`, with the same `n`, `delta`, `delta_mc`, `kl`, `union_penalty`,
    `mc_terms` and `mc_error`, which mean what they do in `bounds.certificate_bound` and in
    certificate.json. So `delta_mc` is for one estimate, and `total_delta_mc` for all the runs
    and classes that the claim covers. Printing it shows the claim and its conditions.

    Attributes:
        choices: The claim covers the best of this many runs, listed before the data was seen.
        trained_on: What the initial weights were declared to have seen.
        prior_examples: The number of examples that the prior saw, which are not certified.
        prior_errors: The mistakes of the prior's mean network on the certified examples, or None
            if that network was never trained.
        baseline_error: The error rate of the best constant answer on the certified examples.
        random_layers, frozen_layers: The module's names for them.
        loss_range: The limits of your own loss, whose mean then takes the error's place. `bound`
            is in its units, and the fields above are for the loss scaled to [0, 1].
        class_estimates: With `per_class`, each label's number of examples, terms and estimate.
        labels: The label that each class index stands for. It is empty for regression.
        natural_repeats: Whether examples that repeat were declared to be independent draws.
        tracing_error: Why the module has no traced graph, which weakens the guarantee; or None.
        confirmed_by_probes: Whether `load` recognised the module on probe inputs alone.

    >>> from pbtools import experiments, networks
    >>> folder = experiments.shipped_results("records") / "mnist-learnt-prior"
    >>> certificate = ModelCertificate.from_record(networks.read_certificate(folder))
    >>> certificate.choices, certificate.delta_mc, certificate.total_delta_mc
    (4, 0.0025, 0.01)
    """

    choices: int
    trained_on: str
    prior_examples: int
    prior_errors: Any
    baseline_error: float | None
    random_layers: list[str]
    frozen_layers: list[str]
    loss_range: list[float] | None = None
    class_estimates: dict[Any, list[Any]] = field(default_factory=dict)
    labels: list[Any] = field(default_factory=list)
    natural_repeats: bool = False
    tracing_error: str | None = None
    confirmed_by_probes: bool = field(default=False, compare=False)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Return the certificate that a `record`, the content of a certificate.json, describes."""
        record = as_stochastic(record)
        values = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        values["class_estimates"] = _by_label(record, record.get("class_estimates", []))
        values["labels"] = _get_labels(record)
        return cls(**values)

    @property
    def total_delta_mc(self) -> float:
        """The probability that any estimate of any of the `choices` runs is misleading."""
        return float(f"{self.delta_mc * self.choices * (1 + len(self.class_estimates)):.15g}")

    @property
    def bound(self) -> float:
        """Seeger's bound around `empirical_bound`, rounded up, in the units of the loss."""
        return from_unit(super().bound, self.loss_range)

    @property
    def class_bounds(self) -> dict[Any, float]:
        """With `per_class`, a bound among the examples of each label. All hold with `bound`."""
        terms = {"delta_mc": self.delta_mc, "union_penalty": self.union_penalty}
        return {
            label: from_unit(
                certificate_bound(error, self.kl, n, self.delta, mc_terms=count, **terms)
                if n
                else 1.0,
                self.loss_range,
            )
            for label, (n, count, error) in self.class_estimates.items()
        }

    def _own_rows(self) -> Rows:
        return [
            ("Predictor", "a new random network for every input"),
            *self._measured(self.mc_error, f"from {self.mc_terms:,} draws"),
            ("KL", f"{self.kl:,.1f} nats, plus {self.union_penalty:.1f} for choosing the prior"),
        ]


@dataclass(frozen=True, repr=False)
class OneNetworkCertificate(Statement, Guarantee):
    """With probability `confidence`, the true error of one fixed network is at most `bound`.

    The probability is over the examples and the network's draw from the posterior. This is a claim
    apart from the stochastic predictor's. Printing it shows the claim and its conditions.

    Attributes:
        n: The number of certified examples.
        delta: The probability that the claim is false. Nothing is estimated, so `delta_mc` is 0.
        log_ratio: ln(dQ/dP) at the network's weights, in nats.
        union_penalty: The nats added for choosing the prior, and for the best of `draws`.
        empirical_error: The network's exact error rate on the certified examples.
        draws: The number of networks that were drawn.
        class_errors: With `per_class`, each label's number of examples and exact error rate.
        choices, trained_on, prior_examples, prior_errors, baseline_error: As in a
            `ModelCertificate`.
        random_layers, frozen_layers, loss_range, labels: Likewise.
        natural_repeats, tracing_error, confirmed_by_probes: Likewise.

    >>> from pbtools import experiments, networks
    >>> folder = experiments.shipped_results("records") / "mnist-pixels"
    >>> OneNetworkCertificate.from_record(networks.read_certificate(folder)).confidence
    0.95
    """

    certifies = "the true error rate of one fixed network, which was drawn once from the posterior"

    n: int
    delta: float
    delta_mc: float
    log_ratio: float
    union_penalty: float
    empirical_error: float
    draws: int
    class_errors: dict[Any, tuple[int, float]]
    choices: int
    trained_on: str
    prior_examples: int
    prior_errors: Any
    baseline_error: float | None
    random_layers: list[str]
    frozen_layers: list[str]
    loss_range: list[float] | None
    labels: list[Any] = field(default_factory=list)
    natural_repeats: bool = False
    tracing_error: str | None = None
    confirmed_by_probes: bool = field(default=False, compare=False)

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Return the certificate of the drawn network in a `record`, from a certificate.json."""
        record = as_stochastic(record)
        if "one_network" not in record:
            raise PBToolsError("this run was saved without a drawn network; train it again")
        if (one := record["one_network"]) is None:
            raise PBToolsError(
                f"no ordinary network can be certified: {BATCHES_DIFFER}. In evaluation mode, make "
                f"it a function of each example alone"
            )
        record = record | one | {"labels": _get_labels(record)}
        values = {field.name: record[field.name] for field in fields(cls) if field.name in record}
        sizes = [size for size, _, _ in record.get("class_estimates", [])]
        pairs = list(zip(sizes, one["class_errors"] or [], strict=True))
        values["class_errors"] = _by_label(record, pairs)
        return cls(**values)

    @property
    def bound(self) -> float:
        """`bounds.single_draw_bound`, rounded up, in the units of the loss."""
        return self._bound(self.n, self.empirical_error)

    @property
    def class_bounds(self) -> dict[Any, float]:
        """With `per_class`, a bound among the examples of each label. All hold with `bound`."""
        return {label: self._bound(*counted) for label, counted in self.class_errors.items()}

    def _bound(self, n: int, error: float) -> float:
        nats = self.log_ratio + self.union_penalty
        return from_unit(
            single_draw_bound(error, nats, n, self.delta) if n else 1.0, self.loss_range
        )

    def _own_rows(self) -> Rows:
        drawn = f"the best of {self.draws} draws" if self.draws > 1 else "one draw"
        return [
            ("Predictor", f"one fixed network, {drawn} from the posterior"),
            *self._measured(self.empirical_error, "exactly"),
            ("ln dQ/dP", f"{self.log_ratio:,.1f} nats, plus {self.union_penalty:.1f} for choices"),
        ]


def _get_labels(record: dict[str, Any]) -> list[Any]:
    if record.get("label_type") == BOOLEAN and record["labels"] == [0, 1]:
        return [False, True]
    return list(record.get("label_names") or record["labels"])


def _by_label(record: dict[str, Any], values: list[Any]) -> dict[Any, Any]:
    return dict(zip(_get_labels(record), values, strict=True)) if values else {}
