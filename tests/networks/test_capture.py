"""The logic around a CUDA graph, with stand-ins for the recording; and the real thing on a GPU."""

import copy
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch

from pbtools.core import capture
from tests.networks import toy

trainers = pytest.mark.parametrize("make", [toy.sgd, toy.pac_bayes, toy.direct])


def faithful(step, batch, generator):
    return step


def frozen_batch(step, batch, generator):
    return lambda _batch: step(batch)


def frozen_noise(step, batch, generator):
    return lambda batch: generator.manual_seed(0) and step(batch)


def unrecordable(step, batch, generator):
    raise RuntimeError("operation not permitted when stream is capturing")


def unplayable(step, batch, generator):
    return lambda batch: unrecordable(step, batch, generator)


def captured(make, record, monkeypatch):
    monkeypatch.setattr(capture, "record", record)
    trainer = make(*toy.examples(), epochs=3)
    trainer._capture = True
    return trainer


def assert_ends_as_a_plain_run(trainer, make):
    plain = make(*toy.examples(), epochs=3).run()
    torch.testing.assert_close(trainer.state(), plain.state(), rtol=0, atol=0)


@trainers
def test_a_faithful_graph_is_used_and_dropped_on_loading(make, monkeypatch):
    trainer = captured(make, faithful, monkeypatch).run()
    assert trainer._captured.active
    assert_ends_as_a_plain_run(trainer, make)
    trainer.load_state(trainer.state())
    assert trainer._captured is None


@pytest.mark.parametrize("record", [frozen_batch, frozen_noise, unrecordable, unplayable])
def test_a_faulty_graph_is_given_up_and_leaves_no_trace(record, monkeypatch):
    trainer = captured(toy.pac_bayes, record, monkeypatch)
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        trainer.run()
    assert not trainer._captured.active
    assert_ends_as_a_plain_run(trainer, toy.pac_bayes)


def test_generators_that_a_failed_recording_left_recording_are_put_right(monkeypatch):
    class Generator:
        recording = False

        def clone_state(self):
            return copy.copy(self)

        def graphsafe_set_state(self, state):
            self.recording = state.recording

    def record(*arguments):
        for generator in generators:
            generator.recording = True
        unrecordable(*arguments)

    generators = [Generator(), Generator()]
    monkeypatch.setattr(capture, "_recording_generators", lambda _: generators)
    with pytest.warns(UserWarning, match="without a CUDA graph"):
        captured(toy.pac_bayes, record, monkeypatch).run()
    assert [generator.recording for generator in generators] == [False, False]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_training_goes_on_after_a_real_recording_fails():
    """In a process of its own, so that a failure here cannot spoil the other tests."""
    code = """
import torch
from tests.networks import toy
trainer = toy.pac_bayes(*toy.examples(device="cuda"))
gradient = trainer._gradient
trainer._gradient = lambda x, y: (value := gradient(x, y)) + 0 * value.item()  # waits for the host
assert not trainer.run()._captured.active and trainer.posterior().kl() > 0
assert torch.randn(3, device="cuda").isfinite().all()
"""
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@trainers
def test_a_cuda_graph_trains_as_plain_steps_do(make):
    data = toy.examples(device="cuda")
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "training goes on without")
        graphed, plain = (make(*data, epochs=4, capture=c).run() for c in (True, False))
    assert graphed._captured.active
    torch.testing.assert_close(graphed.state(), plain.state(), rtol=1e-3, atol=1e-5)
