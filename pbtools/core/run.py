"""A finished run: certifying it, saving it and loading it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from pbtools._rounding import from_unit
from pbtools.certificate import Certificate
from pbtools.core import saved
from pbtools.core.gaussians import Gaussians, to_tensors
from pbtools.core.network import Network
from pbtools.core.recipe import Examples, Recipe, Trained


@dataclass(frozen=True, eq=False)
class Run:
    """The content of certificate.json, the predictor that it speaks of, and any further tensors."""

    record: dict[str, Any]
    network: Network
    posterior: Gaussians
    extras: dict[str, Tensor]

    @classmethod
    def certify(
        cls, recipe: Recipe, trained: Trained, examples: Examples, progress: Callable[[int], object]
    ) -> Self:
        """The only place where a recipe gets its certificate."""
        network, prior, noise = trained.network, trained.prior, recipe.noise_seed
        posterior, (x, y) = prior.with_posterior(trained.mean, trained.log_std), examples
        examples = network.encode(x) if trained.encoded is None else trained.encoded, y
        estimate = network.estimate(posterior, *examples, recipe.passes, noise, progress)
        terms: dict[str, Any] = {
            "n": len(examples[0]),
            "delta": recipe.delta,
            "delta_mc": recipe.delta_mc / (recipe.choices * network.claims),
            "kl": posterior.kl(),
            "union_penalty": prior.price,
            "mc_terms": estimate.terms,
            "mc_error": estimate.error,
        }
        if test := recipe.examples("test"):
            test = network.encode(test[0]), test[1]
        fields = trained.fields or {}
        record = {
            **recipe.describe(),
            "layers": network.widths,
            "prior_examples": recipe.prior_examples,
            **terms,
            "bound": from_unit(Certificate(**terms).bound, fields.get("loss_range")),
            "test_error": test and network.estimate(posterior, *test, recipe.passes, noise).error,
            **prior.fields(),
            **fields,
        }
        run = cls(record, network, posterior, trained.tensors or {})
        recipe.add_claims(run, examples, test)
        return run

    @classmethod
    def load(cls, folder: Path, record: dict[str, Any], network: Network) -> Self:
        """Read the tensors that belong to `record` into `network`. No checksum is compared."""
        tensors = saved.read_tensors(folder / saved.POSTERIOR)
        posterior = network.restore(tensors, folder / saved.POSTERIOR)
        return cls(saved.as_stochastic(record), network, posterior, tensors)

    def save(self, folder: Path, predictor: str = "stochastic") -> dict[str, Any]:
        """Write the run, led by this predictor's certificate. Return its record with checksums."""
        tensors = to_tensors(self.posterior, self.network.layout)
        tensors |= self.network.tensors(self.posterior) | self.extras
        one = predictor == saved.ONE_NETWORK
        record = saved.as_one_network(self.record) if one else self.record
        return saved.as_stochastic(saved.write_run(folder, record, tensors))
