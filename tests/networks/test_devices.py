"""One code path for CPU and CUDA. Without a GPU, the meta device and fake tensors stand in."""

from contextlib import nullcontext
from functools import partial

import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

from pbtools import PBToolsError, networks
from pbtools.core import devices
from tests.networks import toy

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
trainers = pytest.mark.parametrize("make", [toy.sgd, toy.pac_bayes, toy.direct])


def steps_stay_on(device, make):
    trainer = make(*toy.examples(device=device), epochs=2)
    return all(trainer.step().device.type == device for _ in range(trainer.total_steps))


@trainers
def test_steps_on_meta(make):
    assert steps_stay_on("meta", make)


@trainers
def test_steps_on_fake_tensors(make):
    x, y = toy.examples(device="meta")
    trainer = make(x, y, epochs=2)
    with FakeTensorMode(allow_non_fake_inputs=True):
        assert trainer.step().device.type == "meta"


@pytest.mark.parametrize("mode", [nullcontext, partial(FakeTensorMode, allow_non_fake_inputs=True)])
def test_the_stand_ins_catch_a_stray_cpu_tensor(mode):
    trainer = toy.pac_bayes(*toy.examples(device="meta"))
    trainer._prior_mean = toy.posterior().prior_mean
    with mode(), pytest.raises(RuntimeError, match="device"):
        trainer.step()


def test_meta_catches_a_wait_for_the_host():
    with pytest.raises(RuntimeError, match="meta"):
        toy.sgd(*toy.examples(device="meta")).step().item()


def test_sampling_and_kl_inverse_on_meta():
    posterior, (x, _) = toy.posterior().to("meta"), toy.examples(device="meta")
    assert posterior.sample_scores(x).shape == (300,)
    assert posterior.sample_weights().is_meta
    q = torch.ones(3, device="meta", requires_grad=True)
    networks.kl_inverse(q, 0.1, validate=False).sum().backward()
    assert q.grad.is_meta


def test_auto_follows_cuda(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "_cuda_fault", lambda: None)
    assert networks.choose_device().type == "cuda"
    assert networks.choose_device("cpu").type == "cpu"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert networks.choose_device().type == "cpu"
    with pytest.raises(PBToolsError, match="no GPU"):
        networks.choose_device("cuda")


def test_a_gpu_without_kernels_is_passed_over_and_named(monkeypatch):
    def no_kernel(*shape, device):
        raise RuntimeError("CUDA error: no kernel image is available for execution\nMore advice")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", no_kernel)
    with pytest.warns(UserWarning, match=r"using the CPU, because the GPU cannot run.*no kernel"):
        assert networks.choose_device().type == "cpu"
    with pytest.raises(PBToolsError, match=r"no kernel image is available for execution\); use"):
        networks.choose_device("cuda")


@pytest.mark.cuda
@needs_gpu
@trainers
def test_cuda_steps_never_wait_for_the_host(make):
    trainer = make(*toy.examples(device="cuda"), epochs=4)
    for _ in range(8):  # past the recording of the graph, and its check
        trainer.step()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer.step() for _ in range(10)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


@pytest.mark.cuda
@needs_gpu
def test_cuda_and_cpu_certify_alike():
    cpu, cuda = (
        networks.certify(
            toy.posterior().to(d), *toy.examples(device=d), union_penalty=0, passes=300, seed=0
        )
        for d in ("cpu", "cuda")
    )
    assert cuda.kl == pytest.approx(cpu.kl, rel=1e-10)
    assert cuda.mc_error == pytest.approx(cpu.mc_error, abs=0.01)


@pytest.mark.cuda
@needs_gpu
@trainers
def test_a_cpu_checkpoint_resumes_on_cuda(make):
    on_cpu, on_cuda = make(*toy.examples()), make(*toy.examples(device="cuda"))
    on_cpu.step()
    on_cuda.load_state(on_cpu.state())
    assert on_cuda.step().isfinite()
    assert on_cuda.steps_done == 2
