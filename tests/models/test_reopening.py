"""A reopened or resumed run is given the function and the loss that made it, or is refused."""

import pytest
import torch
from torch import nn

from pbtools import PBToolsError, models
from pbtools.core import saved
from pbtools.core.descent import Trainer
from pbtools.core.modules import identity
from pbtools.core.modules.fingerprint import Match, compare_fingerprints, fingerprint_model
from pbtools.core.modules.tasks import Task
from pbtools.experiments import verify
from tests.models import toy

slow = pytest.mark.slow
both_paths = pytest.mark.parametrize("traceable", [True, False], ids=["traced", "untraced"])
CHANGED = "computes something else"


class Thresholded(nn.Module):
    """Column 1 has a heavy tail, so that its scores dwarf the effect of `threshold`."""

    def __init__(self, threshold=0.0, traceable=True):
        super().__init__()
        torch.manual_seed(0)
        self.threshold, self.traceable, self.head = threshold, traceable, nn.Linear(2, 1)

    def forward(self, x):
        assert self.traceable or x.isfinite().all()
        return self.head(torch.stack([(x[:, 0] > self.threshold).float() - 0.5, x[:, 1]], 1))


def make_heavy_tailed_examples():
    x, _ = toy.examples(300)
    x[:, 1] *= 0.01
    x[:2, 1] = torch.tensor([1e7, -1e7])
    return x, (x[:, 0] > 0).long()


def make_cost(miss_cost, traceable=True):
    costs = torch.tensor([[0.0, 1.0], [miss_cost, 0.0]])
    if traceable:
        return models.Loss(lambda scores, y: costs[y, scores.argmax(1)], 0, 10)
    return models.Loss(lambda scores, y: costs[y.numpy(), scores.argmax(1)], 0, 10)


def interrupt_learn(monkeypatch, *args, **options):
    def interrupt(self):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "step", interrupt)
        toy.quick(*args, **options)


def rewrite_tensors(run_directory, edit):
    record = saved.read_certificate(run_directory)
    saved.write_run(
        run_directory, record, edit(saved.read_tensors(run_directory / saved.POSTERIOR))
    )


def remove_fingerprints(tensors):
    """Leave what a run of the 0.2 release holds."""
    released = ("probe.input", "probe.output", "probe.constants")
    return {
        name: tensor
        for name, tensor in tensors.items()
        if name in released or not name.startswith(("fingerprint.", "probe."))
    }


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.name != ".lock"}


@slow
@both_paths
def test_reopen_changed_threshold_is_refused(traceable, tmp_path):
    x, y = make_heavy_tailed_examples()
    options = {"folder": tmp_path, "passes": 1, "sampling": "whole"}
    certified = toy.quick(Thresholded(0, traceable), x, y, **options)
    before, changed = read_files(tmp_path), Thresholded(3, traceable)
    with pytest.raises(PBToolsError, match=CHANGED):
        models.load(tmp_path, changed)
    with pytest.raises(PBToolsError, match=CHANGED):
        toy.quick(changed, x, y, **options)
    assert read_files(tmp_path) == before
    assert toy.quick(Thresholded(0, traceable), x, y, **options).bound == certified.bound
    loaded = models.load(tmp_path, Thresholded(0, traceable))
    assert ("probe inputs only" in repr(loaded)) == (not traceable)
    loaded = models.load(tmp_path, Thresholded(0, traceable), data=x, y=y)
    assert loaded.certificate == certified.certificate and "probe inputs" not in repr(loaded)


@slow
def test_reopen_untraced_change_on_one_example_is_refused(tmp_path):
    x, y = make_heavy_tailed_examples()
    toy.quick(Thresholded(0, False), x, y, folder=tmp_path, passes=1)
    changed = Thresholded(float(x[2:, 0][x[2:, 0] > 0].min()), False)
    with pytest.raises(PBToolsError, match="differ on 1 of 300 examples"):
        toy.quick(changed, x, y, folder=tmp_path, passes=1)
    assert not verify(tmp_path, model=changed, data=x, y=y).ok


@slow
@both_paths
def test_reopen_other_costs_in_the_same_range_are_refused(traceable, tmp_path):
    (x, y), options = toy.examples(100), {"folder": tmp_path, "passes": 1}
    certified = toy.quick(toy.mlp(2), x, y, loss=make_cost(2, traceable), **options)
    changed = make_cost(2.01, traceable)
    with pytest.raises(PBToolsError, match=f"this loss {CHANGED}"):
        toy.quick(toy.mlp(2), x, y, loss=changed, **options)
    with pytest.raises(PBToolsError, match=f"this loss {CHANGED}"):
        models.load(tmp_path, toy.mlp(2), loss=changed)
    assert not verify(tmp_path, model=toy.mlp(2), data=x, y=y, loss=changed).ok
    same = toy.quick(toy.mlp(2), x, y, loss=make_cost(2, traceable), **options)
    assert same.certificate == certified.certificate


@slow
@both_paths
def test_resume_changed_model_or_loss_is_refused(traceable, tmp_path, monkeypatch):
    def make_loss(cost):
        return models.Loss(lambda s, y: cost * ((s[:, 0] > 0) != y), 0, 10)

    (x, y), options = make_heavy_tailed_examples(), {"folder": tmp_path, "passes": 1}
    interrupt_learn(monkeypatch, Thresholded(0, traceable), x, y, loss=make_loss(2.0), **options)
    before = read_files(tmp_path)
    for part, threshold, cost in (("model", 0.1, 2.0), ("loss", 0, 3.0)):
        with pytest.raises(PBToolsError, match=f"this {part} {CHANGED}"):
            toy.quick(Thresholded(threshold, traceable), x, y, loss=make_loss(cost), **options)
    assert read_files(tmp_path) == before
    assert toy.quick(Thresholded(0, traceable), x, y, loss=make_loss(2.0), **options).bound < 10


@slow
def test_reopen_run_without_fingerprints_is_compared_on_its_examples(tmp_path):
    (x, y), options = make_heavy_tailed_examples(), {"epochs": 20, "prior_std": 1.0}
    for name, model, changed, losses in [
        ("model", Thresholded(0), Thresholded(1), ["error", "error"]),
        ("loss", toy.mlp(2), toy.mlp(2), [make_cost(1), make_cost(10)]),
    ]:
        options["folder"] = tmp_path / name
        bound = toy.quick(model, x, y, loss=losses[0], **options).bound
        rewrite_tensors(tmp_path / name, remove_fingerprints)
        with pytest.raises(PBToolsError, match=CHANGED):
            toy.quick(changed, x, y, loss=losses[1], **options)
        assert toy.quick(model, x, y, loss=losses[0], **options).bound == bound


@slow
def test_load_other_graph_after_library_upgrade_needs_the_examples(tmp_path, monkeypatch):
    def build_model(wiring):
        return toy.Custom(lambda m, x: m.head(wiring(x)))

    (x, y), same, other = toy.examples(), lambda x: x + x, lambda x: 2 * x.clamp(max=2.5)
    toy.quick(build_model(lambda x: 2 * x), x, y, folder=tmp_path)
    monkeypatch.setattr(torch, "__version__", "99.0")
    assert models.load(tmp_path, build_model(lambda x: 2 * x)).bound < 1
    with pytest.raises(PBToolsError, match=r"other versions.*data=x, y=y"):
        models.load(tmp_path, build_model(same))
    with pytest.raises(PBToolsError, match=CHANGED):
        models.load(tmp_path, build_model(other), data=x, y=y)
    models.load(tmp_path, build_model(same), data=x, y=y).save(tmp_path, overwrite=True)
    assert models.load(tmp_path, build_model(same)).bound < 1


def test_example_summary_changed_class_among_very_negative_scores_is_refused(tmp_path):
    scores, task = torch.tensor([[-2e4, -3e4]]), Task(2, [0, 1])
    pair = [
        identity.summarize_examples(s, torch.tensor([0]), task) for s in (scores, scores.flip(1))
    ]
    with pytest.raises(PBToolsError, match="differ on 1 of 1 examples"):
        identity.require_same_examples(*pair, tmp_path)


def compare_models(first, second):
    fingerprints = [fingerprint_model(model, toy.examples(8)[0]) for model in (first, second)]
    return compare_fingerprints(*fingerprints, "model")


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        (1.0, 1.0, Match.SAME),
        (1.0, 1.000001, Match.DIFFERENT),
        (torch.tensor([1e9, 0, 0, 1]), torch.tensor([1e9, 0, 0, 1.001]), Match.DIFFERENT),
        (torch.ones(4), torch.ones(4).nextafter(torch.zeros(4)), Match.SAME),
        (torch.arange(4), torch.arange(4).flip(0), Match.DIFFERENT),
        (torch.full((4,), -torch.inf), torch.full((4,), -torch.inf), Match.SAME),
        (torch.full((4,), torch.inf), torch.ones(4), Match.DIFFERENT),
    ],
)
def test_fingerprint_constant_differs_only_beyond_rounding(first, second, expected):
    pair = [toy.Custom(lambda m, x: m.head(x * m.k), k=constant) for constant in (first, second)]
    assert compare_models(*pair) is expected


def test_fingerprint_ignores_weights_but_not_their_roles():
    first, other_weights = (toy.Custom(lambda m, x: m.b(m.a(x)), b=nn.Linear(4, 4)) for _ in "12")
    nn.init.normal_(other_weights.a.weight)
    assert compare_models(first, other_weights) is Match.SAME
    swapped = toy.Custom(lambda m, x: m.a(m.b(x)), b=nn.Linear(4, 4))
    assert compare_models(first, swapped) is Match.DIFFERENT


def test_fingerprint_of_usual_layers_keeps_its_stored_value():
    """Saved runs hold this digest. If it changes, they need their examples to be loaded."""
    model = toy.mlp(3, nn.BatchNorm1d(8), nn.Dropout(), nn.LayerNorm(8), nn.GELU())
    digest = fingerprint_model(model, toy.examples(8)[0])["fingerprint.model.graph"]
    assert bytes(digest[:8].tolist()).hex() == "c20c5dc40661c002"
