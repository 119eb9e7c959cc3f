"""Writing the evidence of `identity` into a run, and applying it when the run is reopened."""

from pathlib import Path

import torch
from torch import Tensor, nn

from pbtools.core.modules import identity, probes
from pbtools.core.modules.claims import get_module_network
from pbtools.core.modules.copying import compute_batched_scores, private_copy, scores_of
from pbtools.core.modules.fingerprint import Match, Tensors, fingerprint_loss, fingerprint_model
from pbtools.core.modules.tasks import Task
from pbtools.core.recipe import Examples
from pbtools.core.run import Run
from pbtools.errors import PBToolsError

_TARGET = "probe.target"
_QUANTILES, _TYPICAL_SCORES = "probe.quantiles", "probe.typical_output"
_START_EXAMPLE_COUNT = 256


def record_functions(run: Run, x: Tensor, y: Tensor) -> None:
    """Set the fingerprints of `run`, given its inputs `x` before any encoding."""
    network = get_module_network(run)
    for name in [name for name in run.extras if name.startswith("fingerprint.")]:
        if name != identity.EXAMPLE_SUMMARY:
            del run.extras[name]
    run.extras.update(network.fingerprint)
    if "fingerprint.model.graph" not in network.fingerprint:
        run.extras[_QUANTILES] = probes.compute_quantiles(x)
        run.extras[_TYPICAL_SCORES] = _compute_typical_scores(run)
    run.extras.update(_describe_loss(network.task, y))


def summarize_run_examples(run: Run, encoded: Examples) -> Tensor:
    """Return `identity.summarize_examples` for the run's drawn network."""
    network, (x, y) = get_module_network(run), encoded
    scores = network.scores_at(run.extras.get("drawn", run.posterior.mean), x)
    return identity.summarize_examples(scores, network.task.targets(y), network.task)


def compare_loss(run: Run, run_directory: Path, part: str = "loss") -> Match:
    """Compare the supplied loss, or surrogate, with the run's. Raise if they are seen to differ."""
    task = get_module_network(run).task
    if task.loss is None:
        return Match.SAME
    if _TARGET not in run.extras:
        return Match.NO_GRAPH
    current = fingerprint_loss(task, run.extras[_TARGET])
    match = identity.require_same_graph(run.extras, current, part, run_directory)
    if part == "loss" and match is not Match.SAME:
        _require_same_loss_probes(run.extras, task, run_directory)
    return match


def are_graphs_equal(run: Run, run_directory: Path) -> bool:
    """Return whether the graphs alone establish both the module and any loss."""
    return (
        compare_loss(run, run_directory) is Match.SAME
        and get_module_network(run).match is Match.SAME
    )


def confirm_without_examples(run: Run, run_directory: Path) -> None:
    """Confirm the module and the loss by their graphs, or else by probe inputs."""
    network = get_module_network(run)
    compare_loss(run, run_directory)
    if network.match is Match.OTHER_LIBRARIES:
        raise PBToolsError(
            f"the traced graph of this model differs from that of the run in {run_directory}, "
            f"which used other versions of torch or of the model's library. If the model is "
            f"unchanged, pass the run's examples as load(folder, model, data=x, y=y), and save "
            f"the result"
        )
    if network.match is Match.NO_GRAPH:
        if _QUANTILES in run.extras:
            expected, actual = run.extras[_TYPICAL_SCORES], _compute_typical_scores(run)
        else:
            expected, actual = run.extras["probe.output"], network.compute_probes(run.posterior)
        identity.require_same_rows("model", expected, actual, "probe inputs", run_directory)
        network.confirmed_by_probes = True


def describe_start(
    model: nn.Module, probe: Tensor, task: Task, examples: Examples, row_count: int | None = None
) -> Tensors:
    """Return the evidence that an unfinished run keeps beside its initial weights.

    It has the scores on `row_count` examples: by default all, or a few if the model has a graph.
    """
    x, y = examples
    tensors = fingerprint_model(model, probe) | _describe_loss(task, y)
    if row_count is None:
        traced = "fingerprint.model.graph" in tensors
        row_count = min(len(x), _START_EXAMPLE_COUNT) if traced else len(x)
    rows, model = torch.arange(row_count) * len(x) // row_count, private_copy(model)
    with torch.no_grad():
        scores = compute_batched_scores(model, x[rows])
        tensors["probe.output"] = scores_of(model, probe)
    tensors["probe.constants"] = probes.summarize_unsaved_tensors(model, probe)
    summary = identity.summarize_examples(scores, task.targets(y[rows]), task)
    return tensors | {identity.EXAMPLE_SUMMARY: summary}


def confirm_start(stored: Tensors, current: Tensors, task: Task, run_directory: Path) -> None:
    """Compare two results of `describe_start`. An older checkpoint has only the `probe` tensors."""
    matches = [
        identity.require_same_graph(stored, current, part, run_directory)
        for part in ("model", "loss", "surrogate")
    ]
    if matches[0] is not Match.SAME:
        identity.require_similar_probes(stored, current, run_directory)
    if matches[1] is not Match.SAME and _TARGET in stored:
        _require_same_loss_probes(stored, task, run_directory)
    if (name := identity.EXAMPLE_SUMMARY) not in stored:
        outputs = stored["probe.output"], current["probe.output"]
        identity.require_same_rows("model", *outputs, "probe inputs", run_directory)
    elif matches[0] is not Match.SAME or (task.loss and matches[1] is not Match.SAME):
        identity.require_same_examples(stored[name], current[name], run_directory)


def _describe_loss(task: Task, y: Tensor) -> Tensors:
    if task.loss is None:
        return {}
    target = torch.zeros_like(task.targets(y[:1]))
    losses = identity.compute_loss_probes(task, target.shape[1:])
    return fingerprint_loss(task, target) | {_TARGET: target, identity.LOSS_PROBES: losses}


def _require_same_loss_probes(stored: Tensors, task: Task, run_directory: Path) -> None:
    actual = identity.compute_loss_probes(task, stored[_TARGET].shape[1:])
    expected = stored[identity.LOSS_PROBES]
    identity.require_same_rows("loss", expected, actual, "probe outputs", run_directory)


def _compute_typical_scores(run: Run) -> Tensor:
    network, inputs = get_module_network(run), probes.make_typical_probes(run.extras[_QUANTILES])
    model = network.module_at(run.posterior.mean)
    return probes.compute_probe_scores(model, inputs, network.task.outputs)
