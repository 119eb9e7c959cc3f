"""A user's own module and examples."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor, nn

from pbtools.core import saved
from pbtools.core.driver import Driver
from pbtools.core.modules import data, identity, leakage, reopening
from pbtools.core.modules.copying import private_copy, weights_of
from pbtools.core.modules.feeding import InputForm
from pbtools.core.modules.labels import require_labels_to_be_indices
from pbtools.core.modules.network import ModuleNetwork
from pbtools.core.modules.options import OWN_LOSS, Options
from pbtools.core.modules.reading import Sample, read_examples
from pbtools.core.modules.recipe import ModuleRecipe
from pbtools.core.modules.repeats import require_no_copies
from pbtools.core.modules.tasks import Loss, Task
from pbtools.core.modules.training import Augment
from pbtools.core.recipe import Examples
from pbtools.core.run import Run
from pbtools.core.verify import verify_run
from pbtools.errors import Finding, PBToolsError

_REQUEST = (
    *("recipe", "data_sha256", "input_names", "label_names", "loss_range"),
    *("trained_on", "declared_sha256", "frozen", "random", "augmented"),
)


class OwnModel(ModuleRecipe):
    recipe = "own-model"
    natural_repeats = False
    classes_declared = False
    _run_directory: Path | None = None  # of the saved run that `of_run` was given

    def __init__(
        self,
        model: nn.Module,
        sample: Sample,
        options: Options,
        declaration: tuple[str, Tensor | None],
        loss: Loss | None = None,
        frozen: Sequence[str] = (),
        random: Sequence[str] = (),
        augment: Augment = None,
    ) -> None:
        if augment and not options.prior_fraction:
            raise PBToolsError("augment applies only while the prior is learnt; set prior_fraction")
        if augment and sample.form.fields:
            raise PBToolsError("augment takes one array of inputs, and not a dict")
        if options.loss == OWN_LOSS and loss is None:
            raise PBToolsError("it certifies your own loss; pass loss=models.Loss(...)")
        if not options.save_trunk and declaration[0] == "nothing":
            raise PBToolsError(
                "save_trunk=False is for pretrained weights, which you can supply again; with "
                'trained_on="nothing" they would be lost'
            )
        super().__init__(options)
        self._model, self.frozen, self.random, self.augment = model, frozen, random, augment
        self._examples = sample.x.float() if options.standardise else sample.x, sample.y
        self.form, self.label_names, self.loss = sample.form, sample.names, loss
        self.trained_on, self.seen = declaration
        self.label_type = sample.label_type

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> NoReturn:
        raise PBToolsError(
            "it certifies your own model, whose code and data it does not hold; in Python, "
            "call pbtools.experiments.verify(folder, model=model, data=x, y=y)"
        )

    @classmethod
    def of_run(
        cls,
        folder: Path,
        record: dict[str, Any],
        model: nn.Module,
        examples: tuple[Any, Any],
        loss: Loss | None,
    ) -> Self:
        """The recipe of a saved run, whose module and examples the user has supplied again."""
        like, names = InputForm(**record.get("inputs", {})), record.get("label_names")
        x, y = examples
        if names is None and hasattr(getattr(y, "dtype", None), "categories"):
            y = np.asarray(y)  # the run numbered its classes without the order of the categories
        sample = read_examples(x, y, like=like, names=names, real_targets=not record["labels"])
        seen = saved.read_tensors(folder / saved.POSTERIOR).get("split.seen")
        recipe = cls(
            model, sample, Options(**record["settings"]), (record["trained_on"], seen), loss
        )
        if record.get("data_sha256") != data.digest(*recipe.all_examples):
            raise PBToolsError("these are not the examples, in order, that it was learnt from")
        recipe._run_directory = folder
        recipe.natural_repeats = recipe.classes_declared = True  # `learn` has tested the sample
        return recipe

    def model(self) -> nn.Module:
        return self._model

    @property
    def all_examples(self) -> Examples:
        return self._examples

    def describe(self) -> dict[str, Any]:
        return {"dataset": "own", **super().describe(), **self._given}

    @cached_property
    def _given(self) -> dict[str, Any]:
        # Untrained weights are left out: any fresh ones will do, and `start` keeps the first.
        model = private_copy(self._model)
        fixed = [name for name, weights in model.named_parameters() if not weights.requires_grad]
        declared = {} if self.trained_on == "nothing" else weights_of(model)
        declared |= {} if self.seen is None else {"split.seen": self.seen.sort().values}
        return {
            "data_sha256": data.digest(*self._examples),
            "trained_on": self.trained_on,
            "declared_sha256": saved.tensors_digest(declared),
            "frozen": sorted([*self.frozen, *fixed]),
            "random": sorted(self.random),
            "input_names": self.form.columns or list(self.form.fields),
            "label_names": self.label_names,
            "loss_range": self.loss and [self.loss.low, self.loss.high],
            "augmented": self.augment is not None,
        }

    def request(self, record: dict[str, Any]) -> dict[str, Any]:
        return {name: record.get(name) for name in _REQUEST} | record["settings"]

    def resumed(self, record: dict[str, Any]) -> Self:
        return self

    def work(self) -> dict[str, float]:
        return {"start": 0.0, **super().work()}

    def validate(self, model: nn.Module, task: Task) -> None:
        x, y = self._examples
        self._validate_sample(task)
        if self.trained_on == "nothing":
            leakage.require_no_gradients(self._model)
            leakage.require_chance_fit(model, task, x, task.targets(y))
        elif self.seen is not None:
            leakage.require_random_subset(model, task, x, task.targets(y), self.seen)

    def _validate_sample(self, task: Task) -> None:
        if self.loss and not self.classes_declared:
            require_labels_to_be_indices(task.names or task.labels)
        if not self.natural_repeats:
            require_no_copies(*self._examples)

    @torch.no_grad()
    def start(self, driver: Driver, model: nn.Module, probe: Tensor, task: Task) -> nn.Module:
        """A script that is run again draws new initial weights, so the first ones are kept."""
        if driver.folder is None:
            return model
        weights = weights_of(model)
        if not (stored := driver.read("start")):
            evidence = reopening.describe_start(model, probe, task, self._examples)
            driver.write("start", weights | evidence)
            return model
        shapes = {
            name: tensor.shape
            for name, tensor in stored.items()
            if name in weights or not name.startswith(("probe.", "fingerprint."))
        }
        if shapes != {name: tensor.shape for name, tensor in weights.items()}:
            raise PBToolsError(
                f"{driver.folder} holds the run of another model; choose another folder"
            )
        model.load_state_dict(stored, strict=False)
        row_count = len(stored.get(identity.EXAMPLE_SUMMARY, probe))
        evidence = reopening.describe_start(model, probe, task, self._examples, row_count)
        reopening.confirm_start(stored, evidence, task, driver.folder)
        return model

    def add_claims(self, run: Run, certified: Examples, test: Examples | None) -> None:
        super().add_claims(run, certified, test)
        reopening.record_functions(run, *self._examples)
        run.record["natural_repeats"] = self.natural_repeats
        run.extras[identity.EXAMPLE_SUMMARY] = reopening.summarize_run_examples(run, certified)

    @torch.inference_mode(False)
    def confirm_run(self, run: Run, run_directory: Path) -> None:
        """Where a graph cannot show that the module and the loss are the same, the examples do."""
        network, examples = run.network, self.examples("train")
        assert isinstance(network, ModuleNetwork) and examples
        if "natural_repeats" not in run.record:  # it was saved before these tests existed
            self._validate_sample(network.task)
        if self.label_type and not run.record.get("label_type"):
            network.task = replace(network.task, label_type=self.label_type)
        if self.loss and self.loss.surrogate:
            reopening.compare_loss(run, run_directory, "surrogate")
        if reopening.are_graphs_equal(run, run_directory):
            return
        actual = reopening.summarize_run_examples(run, (network.encode(examples[0]), examples[1]))
        if (expected := run.extras.get(identity.EXAMPLE_SUMMARY)) is not None:
            identity.require_same_examples(expected, actual, run_directory)
        else:  # a run without a summary must reproduce its recorded measurements
            record = saved.read_certificate(run_directory)
            findings = verify_run(run_directory, record, self, network.device, None).findings
            if failed := next((finding for finding in findings if not finding.ok), None):
                part = "model or loss" if self.loss else "model"
                identity.raise_mismatch(part, run_directory, f"{failed.name}: {failed.detail}")
        run.extras[identity.EXAMPLE_SUMMARY] = actual
        reopening.record_functions(run, *self._examples)

    def audit_claims(
        self, run: Run, certified: Examples, test: Examples | None, seed: int | None
    ) -> list[Finding]:
        findings = super().audit_claims(run, certified, test, seed)
        if (expected := run.extras.get(identity.EXAMPLE_SUMMARY)) is None:
            return findings
        assert self._run_directory
        try:
            if not reopening.are_graphs_equal(run, self._run_directory):
                actual = reopening.summarize_run_examples(run, certified)
                identity.require_same_examples(expected, actual, self._run_directory)
        except identity.IdentityError as error:
            return [*findings, Finding("functions", False, str(error))]
        return [*findings, Finding("functions", True, "the model and any loss are the run's")]
