"""What the recipes on a module share: the split, the prior, and the order that keeps them sound."""

import math
import warnings
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from pbtools.certificate import Estimate
from pbtools.core.driver import Driver
from pbtools.core.modules import claims, data, inspection, plan
from pbtools.core.modules.copying import CONVOLUTIONS, private_copy
from pbtools.core.modules.feeding import InputForm, fed
from pbtools.core.modules.network import ModuleNetwork
from pbtools.core.modules.options import Options
from pbtools.core.modules.probes import make_range_probes
from pbtools.core.modules.sampling import network_for, network_of_record
from pbtools.core.modules.scales import (
    GRID,
    NARROW,
    WIDE,
    WIDE_IF_WHOLE,
    layer_scales,
    relative_prior,
)
from pbtools.core.modules.statement import plain_bound
from pbtools.core.modules.tasks import Loss, Task
from pbtools.core.modules.training import Augment, BoundTrainer, PriorTrainer
from pbtools.core.modules.trunk import Trunk, find_head, head_of, sample_features
from pbtools.core.priors import Prior
from pbtools.core.recipe import Examples, Recipe, Trained
from pbtools.core.run import Run
from pbtools.core.verify import same, same_bound
from pbtools.errors import Finding, PBToolsError


class ModuleRecipe(Recipe):
    """A subclass supplies the module and the examples, and may change these attributes."""

    trained_on = "nothing"
    seen: Tensor | None = None  # the indices of the examples that the module's weights have seen
    frozen: Sequence[str] = ()
    random: Sequence[str] = ()
    augment: Augment = None
    loss: Loss | None = None
    warm_up = 0.3  # see `BoundTrainer`; for many classes that the prior cannot tell apart
    form = InputForm()  # how the inputs came, before any standardising
    label_names: Sequence[Any] | None = None
    label_type: str | None = None

    def __init__(self, options: Options) -> None:
        self.options, self.seed, self.choices = options, options.seed, options.choices
        self.delta, self.delta_mc, self.passes = options.delta, options.delta_mc, options.passes

    @abstractmethod
    def model(self) -> nn.Module:
        """The module before any training here."""

    @property
    @abstractmethod
    def all_examples(self) -> Examples:
        """The training examples, before the prior takes its share."""

    @cached_property
    def certified(self) -> Tensor:
        """Which of `all_examples` are certified."""
        count, share = len(self.all_examples[0]), self.options.prior_fraction
        certified = data.held_out(count, share, self.seed, self.seen)
        if not certified.any():
            raise PBToolsError("no example is left to certify; the prior has seen them all")
        if share and int((~certified).sum()) < 2:
            raise PBToolsError(f"prior_fraction = {share} leaves the prior under 2 examples")
        return certified

    @cached_property
    def inputs(self) -> InputForm:
        """`form`, with any standardising. No certified example has a part in that."""
        if not self.options.standardise:
            return self.form
        if self.prior_examples < 2:
            raise PBToolsError(
                "standardise takes its means and deviations from the prior's share of the "
                "examples, since the certified ones must not reach the model; set prior_fraction"
            )
        return self.form.standardised_by(self.all_examples[0][~self.certified])

    @property
    def prior_examples(self) -> int:
        return int((~self.certified).sum())

    @property
    def prior_is_trained(self) -> bool:
        return self.trained_on != "nothing" or self.options.prior_fraction > 0

    def describe(self) -> dict[str, Any]:
        return {"recipe": self.recipe, "seed": self.seed, "settings": asdict(self.options)}

    def examples(self, split: str) -> Examples | None:
        if split != "train":
            return None
        x, y = self.all_examples
        return (x[self.certified], y[self.certified]) if self.prior_examples else (x, y)

    def network(self, record: dict[str, Any], device: torch.device) -> ModuleNetwork:
        return network_of_record(self.model(), record, device, self.loss)

    def prior(self, network: ModuleNetwork) -> Prior:
        """Centred on the module's weights, once they have had their share of the examples."""
        options, untrained = self.options, WIDE_IF_WHOLE if network.plan.block else WIDE
        factor = NARROW if self.prior_is_trained else untrained
        share = options.tunes_prior and bool(network.plan.block)
        prior = relative_prior(network.layout, network.centre, factor, share)
        if options.prior_std or network.plan.subspace:
            prior = replace(prior, stds=[options.prior_std or factor] * len(prior.stds))
        grid = GRID if options.tunes_prior else None
        return replace(prior, grid=grid, family=math.log(network.claims), choices=self.choices)

    def work(self) -> dict[str, float]:
        share, options = self.options.prior_fraction, self.options
        return {
            "prior": options.prior_epochs * share,
            "checkpoint": options.epochs * (1 - share),
            "certify": options.passes * (1 - share) / 3,
        }

    def start(self, driver: Driver, model: nn.Module, probe: Tensor, task: Task) -> nn.Module:
        """This private copy of the module, with the weights that the run began with."""
        return model

    def validate(self, model: nn.Module, task: Task) -> None:
        """Test the declarations that the certificate rests on, given a private copy `model`."""

    def confirm_run(self, run: Run, run_directory: Path) -> None:
        """Raise unless the finished `run` was made by this recipe's module and loss."""

    def train(self, driver: Driver, x: Tensor, y: Tensor) -> Trained:
        options, device, (all_x, all_y) = self.options, driver.device, self.all_examples
        model, probe = fed(self.model(), self.inputs), make_range_probes(all_x)
        untrained = self.trained_on == "nothing"
        outputs = inspection.inspect(self.model(), model, all_x, untrained=untrained)
        task = Task.of(
            all_y, self.label_names, outputs, self.loss, options.per_class, self.label_type
        )
        targets, chosen = task.targets(all_y), self._plan(model, probe, len(x))
        rows = sample_features(model, chosen.head, inspection.sample_rows(all_x))
        scoring_layer = inspection.inspect_head(
            head_of(model, chosen.head), [] if chosen.block else chosen.layers, rows, task, targets
        )

        self.validate(model, task)
        model = self.start(driver, model, probe, task)
        trunk = Trunk(model, chosen.head, probe.to(device)) if chosen.head else None
        if trunk:
            all_x = trunk(all_x, driver.report)
            x = all_x[self.certified] if self.prior_examples else all_x
        if options.prior_fraction:
            self._train_prior(driver, head_of(model, chosen.head), task, all_x, targets)
        network = network_for(model, self.inputs, chosen, task, device)
        self._isolate(network, probe, trunk, len(x))

        targets = targets[self.certified]
        baseline = task.baseline(targets)
        errors = network.errors_at(network.centre, x, y) if self.prior_is_trained else None
        poor = errors is None or errors > (baseline or 0) * len(x) / 2
        trainer = BoundTrainer(
            network.for_training(scoring_layer),
            task,
            self._starting_prior(network, poor),
            x.to(device),
            targets.to(device),
            options,
            warm_up=self.warm_up if poor and len(task.labels) > 2 else 0.0,
        )
        driver.finish("checkpoint", trainer)

        tensors = {"history": trainer.history()}
        tensors |= {"split.certified": self.certified} if self.prior_examples else {}
        tensors |= {} if self.seen is None else {"split.seen": self.seen}
        fields = network.fields() | {
            "choices": self.choices,
            "trained_on": self.trained_on,
            "baseline_error": baseline,
            "prior_errors": errors,
            "test_set_bound": self._plain_bound(errors, len(x), task),
        }
        return Trained(network, *trainer.result(), fields, tensors, x)

    def _train_prior(
        self, driver: Driver, head: nn.Module, task: Task, all_x: Tensor, all_targets: Tensor
    ) -> None:
        """Only the weights come back from this training, into a copy that has run on nothing."""
        x, targets = (part[~self.certified].to(driver.device) for part in (all_x, all_targets))
        learner = PriorTrainer(head, task, x, targets, self.options, self.augment)
        driver.finish("prior", learner)
        head.load_state_dict(learner.weights(), strict=False)
        inspection.require_pure(head, inspection.sample_rows(all_x))

    def _isolate(self, network: ModuleNetwork, probe: Tensor, trunk: Trunk | None, n: int) -> None:
        if not network.centre.isfinite().all():
            raise PBToolsError("the model has NaN or infinite weights")
        network.isolate(probe, trunk)
        if not self.options.save_trunk:
            network.omit_unchanged(private_copy(self.model()))
        if not network.isolated.is_traced and n * self.passes > 25_000:
            warnings.warn(
                f"the model cannot be traced, so it will be called on one example at a time, "
                f"which is slow; lower `passes`, or remove the cause: {network.tracing_error}",
                stacklevel=1,
            )

    def _starting_prior(self, network: ModuleNetwork, poor: bool) -> Prior:
        """A trained prior that is `poor`, as with a new last layer, needs a wide start there.

        The certified examples may say where tuning starts, since the whole grid is paid for.
        """
        prior = self.prior(network)
        if not (poor and self.prior_is_trained and prior.grid) or network.plan.subspace:
            return prior
        wide = WIDE * layer_scales(network.layout, prior.centre)[0][-1]
        return replace(prior, stds=[*prior.stds[:-1], wide])

    def _plan(self, model: nn.Module, probe: Tensor, n: int) -> plan.Plan:
        """Around trained weights, only dense layers are random, if they suit the fast path."""
        options = self.options
        allowed = options.convolutions != "frozen"
        everything = plan.candidates(model, self.random, self.frozen, allowed)
        kinds = (nn.Linear, *CONVOLUTIONS * (options.convolutions == "sampled"))
        few = self.prior_is_trained and not (self.random or options.subspace)
        parameters = (plan.of_plain_layers(model, everything, kinds) if few else []) or everything
        whole = options.sampling == "whole" or bool(options.subspace)
        if not whole and not plan.drawn_for_each_example(model, parameters, probe):
            parameters, whole = everything, True
        weights = sum(model.get_parameter(name).numel() for name in parameters)
        if (options.subspace or 0) > weights:
            raise PBToolsError(f"subspace must be at most the model's {weights:,} random weights")
        trainable = [name for name, weights in model.named_parameters() if weights.requires_grad]
        learning = trainable if options.prior_fraction else parameters
        head = [] if self.augment else find_head(model, learning, probe, len(self.certified))
        block = plan.block_size(weights, n, options.passes) if whole else None
        return plan.Plan(parameters, block, options.subspace, head, self.seed)

    def add_claims(self, run: Run, certified: Examples, test: Examples | None) -> None:
        if self.options.per_class:
            claims.add_classes(run, self, certified)
        claims.add_one_network(run, self, self.options.draws, certified, test)

    def audit_claims(
        self, run: Run, certified: Examples, test: Examples | None, seed: int | None
    ) -> list[Finding]:
        classes = claims.audit_classes(run, self, certified, seed) if self.options.per_class else []
        return classes + claims.audit_one_network(run, self, self.options.draws, certified, test)

    def audit(self, run: Run, certified: Examples, test: Estimate | None) -> list[Finding]:
        """What can be checked of a prior whose centre cannot be rebuilt."""
        everything, record, network = torch.ones_like(self.certified), run.record, run.network
        assert isinstance(network, ModuleNetwork)
        if not torch.equal(run.extras.get("split.certified", everything), self.certified):
            return [Finding("prior", False, "the split is not the one that the seed gives")]
        if not network.form.scales_like(self.inputs):
            return [Finding("prior", False, "the inputs are not scaled by the prior's share")]
        findings = [
            Finding("prior", True, "TAKEN ON TRUST that it never saw the certified examples")
        ]
        if (claimed := record.get("prior_errors")) is not None:
            errors = network.errors_at(run.posterior.prior_mean, *certified)
            plain = self._plain_bound(claimed, len(certified[0]), network.task)
            findings += [
                # A near tie may fall the other way on another processor.
                same("prior_errors", claimed, errors, tolerance=1),
                same_bound("test_set_bound", record.get("test_set_bound") or 0.0, plain or 0.0),
            ]
        return findings

    def _plain_bound(self, errors: float | None, n: int, task: Task) -> float | None:
        return plain_bound(errors, n, (self.delta + self.delta_mc) / self.choices, task.limits)
