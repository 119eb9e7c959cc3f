"""A run's stochastic predictor and its one network: using them, and saving them."""

import copy
import os
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from pbtools import _arguments as arg
from pbtools._rounding import from_unit
from pbtools.core import saved
from pbtools.core.modules import claims
from pbtools.core.modules.certificate import ModelCertificate, OneNetworkCertificate
from pbtools.core.modules.history import History
from pbtools.core.modules.network import ModuleNetwork
from pbtools.core.modules.reading import read_examples, read_inputs
from pbtools.core.run import Run
from pbtools.errors import PBToolsError


class WeightLaw(NamedTuple):
    """The means and the standard deviations of one parameter's entries, in its own shape.

    Attributes:
        mean, std: Under the posterior.
        prior_mean, prior_std: Under the prior.

    >>> WeightLaw(*torch.ones(4, 2)).std
    tensor([1., 1.])
    """

    mean: Tensor
    std: Tensor
    prior_mean: Tensor
    prior_std: Tensor


class _Certified:
    """What the stochastic predictor and the one network of a run have in common."""

    _predictor = "stochastic"
    certificate: Any

    def __init__(self, run: Run) -> None:
        assert isinstance(run.network, ModuleNetwork)
        self._run, self._network = run, run.network
        self._network.batched = None  # from here on, only the certified predictor is run

    @property
    def bound(self) -> float:
        """With probability `confidence`, the true error rate of `predict` is at most this."""
        return self.certificate.bound

    @property
    def confidence(self) -> float:
        """The probability with which `bound` holds: 1 - delta - delta_mc, as given to `learn`."""
        return self.certificate.confidence

    @property
    def class_bounds(self) -> dict[Any, float]:
        """With `per_class`, a bound among the examples of each label. All hold with `bound`."""
        return self.certificate.class_bounds

    @property
    def record(self) -> dict[str, Any]:
        """A copy of what `save` writes to certificate.json."""
        record, one = copy.deepcopy(self._run.record), self._predictor == saved.ONE_NETWORK
        return saved.as_one_network(record) if one else record

    @property
    def history(self) -> History:
        """The risk, the KL and the bound in each epoch of the posterior's training."""
        if "history" not in self._run.extras:
            raise PBToolsError("this run was saved without its history")
        return History(*self._run.extras["history"].T.clone().numpy())

    @property
    def posterior(self) -> dict[str, WeightLaw]:
        """The law of each random parameter, by name. In a subspace, the entries are dependent."""
        mean, log_std, centre, prior_log_std = self._run.posterior.parts().values()
        stds = [part.exp().float().expand_as(mean) for part in (log_std, prior_log_std)]
        means, network = [mean, centre], self._network
        if subspace := network.subspace:
            means, stds = [subspace(m) for m in means], [subspace.stds(s) for s in stds]
        parts = [network.by_name(flat) for flat in (means[0], stds[0], means[1], stds[1])]
        laws = {name: WeightLaw(*(part[name].clone() for part in parts)) for name in parts[0]}
        return {name.removeprefix(network.prefix): law for name, law in laws.items()}

    def save(self, folder: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write certificate.json and posterior.safetensors. The module's code is not saved.

        Args:
            folder: Where to write. It is made if need be.
            overwrite: Whether a run that is already there may be replaced.
        """
        folder = Path(folder)
        if folder.is_file():
            raise PBToolsError(f"{folder} is a file; a run is saved as a folder")
        if not overwrite and any(
            (folder / n).exists() for n in (saved.CERTIFICATE, saved.POSTERIOR)
        ):
            raise PBToolsError(
                f"{folder} already holds a run; choose another folder, or pass overwrite=True"
            )
        self._run.save(folder, self._predictor)

    def __repr__(self) -> str:
        return repr(self.certificate)

    def _repr_html_(self) -> str:
        return self.certificate._repr_html_()

    def _describe_run(self) -> dict[str, Any]:
        """Return the run's record, with the conditions under which it was reopened."""
        network, record = self._network, self._run.record
        return record | {
            "tracing_error": record.get("tracing_error") or network.tracing_error,
            "confirmed_by_probes": network.confirmed_by_probes,
        }

    def _examples(self, data: Any, y: Any) -> tuple[Tensor, Tensor]:
        form, task = self._network.form, self._network.task
        sample = read_examples(data, y, like=form, names=task.names, real_targets=not task.labels)
        if sample.names != task.names:
            if any(isinstance(name, str) for name in sample.names or ()):
                raise PBToolsError(
                    f"the model was certified with the labels {list(task.labels)}, not with text"
                )
            return self._encoded(sample.x), torch.tensor(sample.names)[sample.y]
        return self._encoded(sample.x), sample.y

    def _inputs(self, x: Any) -> Tensor:
        return self._encoded(read_inputs(x, self._network.form)[0])

    def _encoded(self, x: Tensor) -> Tensor:
        form, like = self._network.form, self._network.probe
        x = x.float() if like.is_floating_point() and (form.mean or form.columns) else x
        if (
            x.shape[1:] != like.shape[1:]
            or x.is_floating_point() != like.is_floating_point()
            or not torch.equal(x.to(like.dtype).to(x.dtype), x)
        ):
            raise PBToolsError(
                f"the model was certified on a batch of inputs, each of shape "
                f"{tuple(like.shape[1:])} and type {like.dtype}; "
                f"got shape {tuple(x.shape)} and type {x.dtype}"
            )
        return self._network.encode(x.to(like.dtype))


class CertifiedModel(_Certified):
    """A stochastic predictor and its certificate. As a notebook cell's last value it shows that.

    `learn`, `load` and `run_design` make one from a finished `run`; do not construct it yourself.

    >>> from pbtools import datasets, experiments, models
    >>> design = experiments.RECORDS["mnist"].design
    >>> certified = models.load(experiments.shipped_results("records") / "mnist", design.model())
    >>> images, labels = (part[:200] for part in datasets.load("mnist", "test"))
    >>> certified.predict(design.inputs(images[:3]), seed=0)
    tensor([7, 2, 1])
    >>> certified.error(design.inputs(images), labels) < certified.bound
    True
    """

    certifies = ModelCertificate.certifies

    @property
    def certificate(self) -> ModelCertificate:
        """The bound, with the numbers and the conditions that it rests on."""
        return ModelCertificate.from_record(self._describe_run())

    def deterministic(self) -> "CertifiedNetwork":
        """Return the one network that was drawn for this run, with its own certificate."""
        return CertifiedNetwork(self._run)

    def predict(self, x: Any, *, seed: int | None = None) -> Any:
        """Answer each input with a network drawn for it alone. This is the certified rule.

        Args:
            x: A batch of inputs, each like those that were certified.
            seed: Fixes the draws. The bound is for new draws, so do not reuse one in service.

        Returns:
            One of your labels for each input, in a tensor; in a NumPy array if they are text; or
            in an ordered `pandas.Categorical` if they were one. For regression, the outputs.
        """
        posterior = self._run.posterior
        scores = self._network.scores(posterior.mean, posterior.log_std, self._inputs(x), seed)
        return self._network.task.answers(scores)

    def error(
        self, data: Any, y: Any = None, *, passes: int = 10, seed: int | None = None
    ) -> float:
        """Estimate the error rate of `predict` on labelled examples. It is no bound.

        Args:
            data, y: Inputs and labels, or a Dataset or a DataLoader of pairs.
            passes, seed: The number of draws for each example, and their seed.

        Returns:
            The share of wrong answers, or the mean of your own loss.
        """
        examples, passes = self._examples(data, y), int(arg.count("passes", passes))
        estimate = self._network.estimate(self._run.posterior, *examples, passes, seed)
        return from_unit(estimate.error, self._network.task.limits)


class CertifiedNetwork(_Certified):
    """One ordinary network and its certificate, as `CertifiedModel.deterministic` returns them.

    It was drawn when its `run` was certified, so it is the same however often it is asked for.

    >>> from pbtools import datasets, experiments, models
    >>> design = experiments.RECORDS["mnist-pixels"].design
    >>> one = models.load(experiments.shipped_results("records") / "mnist-pixels", design.model())
    >>> images, _ = datasets.load("mnist", "test")
    >>> one.model(design.inputs(images[:3])).argmax(1), one.bound < 0.116
    (tensor([7, 2, 1]), True)
    """

    certifies = OneNetworkCertificate.certifies
    _predictor = saved.ONE_NETWORK

    def __init__(self, run: Run) -> None:
        super().__init__(run)
        self._certificate = OneNetworkCertificate.from_record(self._describe_run())
        self._point = run.extras["drawn"]

    @property
    def certificate(self) -> OneNetworkCertificate:
        """The bound, with the numbers and the conditions that it rests on."""
        return self._certificate

    @cached_property
    def model(self) -> nn.Module:
        """A module of your own class, with nothing of pbtools in it, in evaluation mode on the CPU.

        It takes inputs as they come, so it includes any standardising. The bound is for this
        module as it is: training or changing it voids the bound, and leaves `predict` as it was.
        """
        with torch.inference_mode(False):
            return claims.ordinary_module(self._network, self._point)

    def deterministic(self) -> "CertifiedNetwork":
        """Return this network, so that code need not ask which kind `load` gave."""
        return self

    def predict(self, x: Any) -> Any:
        """Answer a batch of inputs `x` as `model` does, but in your own labels."""
        return self._network.task.answers(self._scores(self._inputs(x)))

    def error(self, data: Any, y: Any = None) -> float:
        """Return the error rate, or the mean of your own loss, on `data` with the labels `y`."""
        (x, labels), task = self._examples(data, y), self._network.task
        return from_unit(
            float(task.losses(self._scores(x), task.targets(labels)).mean()), task.limits
        )

    def _scores(self, x: Tensor) -> Tensor:
        return self._network.scores_at(self._point, x)
