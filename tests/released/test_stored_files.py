"""Files in a released format still open whole. Never regenerate them: add a migration instead."""

import json
import shutil
from pathlib import Path

import nbformat
import numpy as np
import pytest
from torch import nn

from pbtools import models, networks
from pbtools.core.descent import Trainer
from pbtools.experiments import RECORDS, read_results, run_record, run_table, verify
from pbtools.grading import grade
from tests.grading.sample_lab import make_solution, make_unanswered, read_csv, write_files
from tests.released.samples import extract_archive

STORED = Path(__file__).parent / "format-1"


def model():
    trunk = nn.Conv1d(1, 2, 3), nn.BatchNorm1d(2), nn.ReLU(), nn.Flatten()
    return nn.Sequential(*trunk, nn.Linear(4, 3))


def examples():
    x = np.random.RandomState(0).randint(-8, 9, (600, 1, 4)) / 4
    return x, x[:, 0, :3].argmax(1)


@pytest.mark.parametrize("name", ["data-free-prior", "learnt-prior"])
def test_a_saved_model(name):
    run, (x, y) = STORED / name, examples()
    record = json.loads((run / "certificate.json").read_text("utf-8"))
    loaded = models.load(run, model(), device="cpu")
    assert loaded.bound == pytest.approx(record["bound"])
    assert np.mean(loaded.predict(x, seed=0).numpy() != y) < loaded.bound < 0.6
    assert verify(run, model=model(), data=x, y=y).ok


@pytest.mark.slow
def test_a_tight_run(tmp_path):
    extract_archive("format-1/tight-quick.tar.xz", tmp_path)
    run = networks.load_run(tmp_path / "T-600")
    assert run.posterior.kl() == pytest.approx(run.record["kl"])
    assert verify(tmp_path / "T-600").ok
    assert run_table(tmp_path, recipe="tight", quick=True) == [run.record]


@pytest.mark.parametrize("recipe", ["paper", "tight"])
def test_a_finished_table_is_kept(tmp_path, recipe):
    out = shutil.copytree(STORED / "shipped" / recipe, tmp_path / "out")
    results = run_table(out, recipe=recipe)
    assert len(results) == 7 and results == read_results(STORED / "shipped" / recipe)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mnist", "mnist-binary", "fashion-mnist"])
def test_a_finished_record_is_kept(tmp_path, name):
    out = shutil.copytree(STORED / "shipped/records" / name, tmp_path / "out")
    record = networks.read_certificate(out)
    assert run_record(name, out).record == record
    assert models.load(out, RECORDS[name].design.model()).bound == pytest.approx(record["bound"])
    if name == "mnist":  # the others differ only in their design, and take much longer
        assert verify(out).ok


def resume(tmp_path, monkeypatch, source, **options):
    """The finished run, and the numbers of the steps that it took."""
    out, steps, step = shutil.copytree(source, tmp_path / "out"), [], Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda t: steps.append(t.steps_done) or step(t))
    (record,) = run_table(out, columns=["T-600"], device="cpu", **options)
    assert verify(out / "T-600").ok
    return record, steps


@pytest.mark.slow
def test_an_unfinished_paper_run(tiny, tmp_path, monkeypatch):
    record, steps = resume(tmp_path, monkeypatch, STORED / "unfinished-paper")
    assert steps == list(range(17, 36))
    assert record["kl"] == pytest.approx(392.69, rel=0.01)  # where the release itself ended


@pytest.mark.slow
def test_an_unfinished_tight_run(tmp_path, monkeypatch):
    record, steps = resume(
        tmp_path, monkeypatch, STORED / "unfinished-tight", recipe="tight", quick=True
    )
    assert steps == list(range(1500, 1650))
    assert record["bound"] == pytest.approx(0.1078, abs=0.002)  # where the release itself ended


@pytest.mark.slow
def test_run_table_unfinished_direct_run_resumes_at_its_step(tiny, tmp_path, monkeypatch):
    source = extract_archive("format-2/unfinished-direct.tar.xz", tmp_path / "source")
    record, steps = resume(tmp_path, monkeypatch, source, recipe="direct")
    assert steps == list(range(17, 60))
    assert record["kl"] == pytest.approx(64.95, rel=0.01)  # where the release itself ended


@pytest.mark.parametrize("sheet_is_lost", [False, True])
def test_marks_survive_a_late_submission(tmp_path, sheet_is_lost):
    out = shutil.copytree(STORED / "marks", tmp_path / "marks")
    before = read_csv(out / "marks.csv")
    assert [row["total"] for row in before] == ["5.5", "3"]
    if sheet_is_lost:
        (out / "written.csv").unlink()
    late = write_files(tmp_path / "late", {"C.ipynb": make_unanswered()})
    solutions = write_files(
        tmp_path / "labs", {"90_toy.ipynb": nbformat.writes(make_solution()).encode()}
    )
    grade(late, out, solutions=solutions, say=print)
    assert read_csv(out / "marks.csv")[:2] == before
    assert "Name the function." in (out / "feedback/lab90/A.html").read_text("utf-8")
