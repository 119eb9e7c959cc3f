"""A recipe: the data, the network, the prior and the training of one kind of run."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from pbtools.certificate import Estimate
from pbtools.core.network import Network
from pbtools.core.priors import Prior
from pbtools.errors import Finding, PBToolsError

if TYPE_CHECKING:
    from pbtools.core.driver import Driver
    from pbtools.core.run import Run

Examples = tuple[Tensor, Tensor]


class Trained(NamedTuple):
    """The end of training: the posterior's flat vectors, and what the recipe adds to the run."""

    network: Network
    prior: Prior
    mean: Tensor
    log_std: Tensor
    fields: dict[str, Any] | None = None
    tensors: dict[str, Tensor] | None = None
    encoded: Tensor | None = None  # `network.encode` of the certified inputs, if already known


class Recipe(ABC):
    """Every setting of one run. A subclass that sets `recipe` is known by that name.

    Training and verifying take the examples and the prior from the same methods.
    """

    KNOWN: ClassVar[dict[str, type["Recipe"]]] = {}

    recipe: str
    seed: int
    delta: float
    delta_mc: float
    passes: int
    # Numbers the certificate's Monte Carlo noise. After changing any setting in the light of a
    # result, raise it, so that the noise played no part in the choice.
    draw: int = 0
    choices: int = 1
    predictor = "stochastic"  # or saved.ONE_NETWORK: whose certificate leads the saved record

    def __init_subclass__(cls) -> None:
        if name := vars(cls).get("recipe"):
            Recipe.KNOWN[name] = cls

    @staticmethod
    def named(name: str) -> type["Recipe"]:
        if name not in Recipe.KNOWN:
            raise PBToolsError(f"unknown recipe {name!r}; choose from {', '.join(Recipe.KNOWN)}")
        return Recipe.KNOWN[name]

    @property
    def prior_examples(self) -> int:
        """How many examples the prior sees. They are not certified."""
        return 0

    @property
    def noise_seed(self) -> int:
        """Seeds the noise of the certificate."""
        return self.seed + self.draw * 2**32

    @classmethod
    @abstractmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """The recipe that wrote this settings.json or certificate.json."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What is run, with at least the fields dataset, recipe, seed and settings."""

    @abstractmethod
    def request(self, record: dict[str, Any]) -> dict[str, Any]:
        """What the user chose in a `describe()`. A folder that differs in it is another run."""

    def resumed(self, record: dict[str, Any]) -> Self:
        """The recipe to go on with in a folder that began with this record."""
        return self.from_record(record)

    @abstractmethod
    def examples(self, split: str) -> Examples | None:
        """The certified examples for "train", and those for "test", if any. On the CPU."""

    @abstractmethod
    def network(self, record: dict[str, Any], device: torch.device) -> Network:
        """The network of a saved run, ready for `Network.restore`."""

    @abstractmethod
    def prior(self, network: Any) -> Prior:
        """The prior, before training has chosen its points of the grid."""

    @abstractmethod
    def work(self) -> dict[str, float]:
        """The relative cost of each training stage, by its name, and of "certify"."""

    @abstractmethod
    def train(self, driver: "Driver", x: Tensor, y: Tensor) -> Trained:
        """Train on the certified examples, giving each stage's trainer to `driver.finish`."""

    def add_claims(self, run: "Run", certified: Examples, test: Examples | None) -> None:  # noqa: B027
        """Put any further certificates into the run's record. The inputs are encoded."""

    def audit_claims(
        self, run: "Run", certified: Examples, test: Examples | None, seed: int | None
    ) -> list[Finding]:
        """Check what `add_claims` added."""
        return []

    def audit(self, run: "Run", certified: Examples, test: Estimate | None) -> list[Finding]:
        """This recipe's own checks of a saved run, given a fresh estimate of its test error."""
        return []
