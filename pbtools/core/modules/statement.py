"""What a module's two certificates both state about the prior, and how they print."""

import html
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from pbtools._rounding import format_bound, from_unit
from pbtools.bounds import kl_inverse, test_set_bound

Rows = list[tuple[str, str]]


def plain_bound(
    errors: float | None, n: int, delta: float, limits: Sequence[float] | None
) -> float | None:
    """The test-set bound for a count of errors; or Chernoff's, for a sum of scaled losses."""
    if errors is None or limits is None:
        return None if errors is None else test_set_bound(errors, n, delta)
    return from_unit(kl_inverse(errors / n, -math.log(delta) / n * (1 + 1e-12)), limits)


class Statement:
    """A base for both certificates. Each has these fields, and adds rows of its own."""

    if TYPE_CHECKING:
        n: int
        choices: int
        trained_on: str
        prior_examples: int
        prior_errors: Any
        baseline_error: float | None
        random_layers: list[str]
        frozen_layers: list[str]
        loss_range: list[float] | None
        delta: float
        labels: list[Any]
        natural_repeats: bool
        tracing_error: str | None
        confirmed_by_probes: bool

        @property
        def total_delta_mc(self) -> float: ...
        @property
        def bound(self) -> float: ...
        @property
        def confidence(self) -> float: ...
        @property
        def class_bounds(self) -> dict[Any, float]: ...
        def _own_rows(self) -> Rows: ...

    @property
    def test_set_bound(self) -> float | None:
        """The plain bound for the prior's mean network: a separate claim, as confident as this."""
        # Every choice that the certificate pays for among priors is a choice among these networks.
        share = (self.delta + self.total_delta_mc) / self.choices
        return plain_bound(self.prior_errors, self.n, share, self.loss_range)

    def __repr__(self) -> str:
        width = max(len(name) for name, _ in self._rows())
        rows = (f"  {name:{width}}  {value}" for name, value in self._rows())
        return "\n".join([f"{self._claim()}, {self._odds()}", *rows])

    def _repr_html_(self) -> str:
        cell = '<{0} style="text-align:left">{1}</{0}>'.format
        rows = "".join(
            f"<tr>{cell('th', html.escape(name))}{cell('td', html.escape(value))}</tr>"
            for name, value in self._rows()
        )
        return f"<p><strong>{self._claim()}</strong>, {self._odds()}</p><table>{rows}</table>"

    @property
    def _quantity(self) -> str:
        return "mean loss" if self.loss_range else "error"

    def _claim(self) -> str:
        return f"The true {self._quantity} is at most {format_bound(self.bound)}"

    def _odds(self) -> str:
        return f"with probability {self.confidence:.10g}."

    def _measured(self, value: float, how: str) -> Rows:
        return [
            ("Certified on", f"{self.n:,} examples, assumed i.i.d."),
            (
                f"{self._quantity.capitalize()} on them",
                f"{from_unit(value, self.loss_range):.4f}, {how}",
            ),
        ]

    def _list_conditions(self) -> Rows:
        rows = []
        if self.labels != list(range(len(self.labels))):
            receiver = ", as the loss receives them," if self.loss_range else ""
            indices = f"0 to {len(self.labels) - 1}{receiver}"
            rows.append(("Classes", f"the indices {indices} stand for {_listed(self.labels)}"))
        if self.natural_repeats:
            rows.append(("Repeated examples", "the repeats are natural, as declared"))
        if self.tracing_error:
            assumption = "Its code was run, and is assumed to depend on each example alone"
            rows.append(("Not traced", f"{self.tracing_error}. {assumption}"))
        if self.confirmed_by_probes:
            remedy = "pass data and y to `load` to compare it on every example"
            rows.append(("Reopened", f"the model was recognised on probe inputs only; {remedy}"))
        return rows

    def _rows(self) -> Rows:
        learnt = (
            f"learnt on {self.prior_examples:,} other examples; " if self.prior_examples else ""
        )
        rows = [
            *(
                (
                    f"Class {label!r}",
                    f"at most {format_bound(bound)}, with the same probability for all together",
                )
                for label, bound in self.class_bounds.items()
            ),
            *self._own_rows(),
            ("Prior", f"{learnt}initial weights trained on {self.trained_on}, as declared"),
            ("Random layers", _listed(self.random_layers)),
        ]
        if self.loss_range:
            rows.append(
                ("Loss", "from {:g} to {:g} on every example, as declared".format(*self.loss_range))
            )
        rows += self._list_conditions()
        baseline = self.baseline_error
        if (
            baseline is not None
            and not self.class_bounds
            and self.bound >= (constant := from_unit(baseline, self.loss_range))
        ):
            advice = "more prior_epochs" if self.prior_examples else "prior_fraction=0.5"
            advice += ", or per_class=True if a class is rare" * (
                baseline < 0.1 and not self.loss_range
            )
            does = "loses" if self.loss_range else "errs on"
            rows.insert(
                0, ("Says little", f"one constant answer {does} only {constant:.4f}; try {advice}")
            )
        if self.frozen_layers:
            rows.append(("Frozen at the prior", _listed(self.frozen_layers)))
        if (plain := self.test_set_bound) is not None:
            smaller = ", which is smaller" * (plain < self.bound)
            rows.append(
                ("Test-set bound", f"{format_bound(plain)}, for the prior's mean network{smaller}")
            )
        return rows


def _listed(names: list[Any]) -> str:
    """A deep trunk's names would bury the rest; the certificate's fields keep them all."""
    if len(names) > 12:
        return f"{_listed(names[:4])} and {len(names) - 4} more"
    return ", ".join(map(repr, names))
