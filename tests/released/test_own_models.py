"""Runs that `models.learn` saved in format-2 load, verify and resume."""

import json

import numpy as np
import pytest

from pbtools import models
from pbtools.experiments import verify
from tests.released.own_models import build_case
from tests.released.samples import extract_archive, read_archive

ARCHIVE = "format-2/own-models.tar.xz"
EXPECTED = json.loads(read_archive(ARCHIVE)["expected.json"])  # as the release computed them
UNFINISHED = [name for name in EXPECTED if name.startswith("unfinished")]
FINISHED = [name for name in EXPECTED if name not in UNFINISHED]

pytestmark = pytest.mark.slow


@pytest.fixture
def run_directory(tmp_path, name):
    return extract_archive(ARCHIVE, tmp_path) / name


def get_loss_argument(case):
    return {"loss": case.options["loss"]} if "loss" in case.options else {}


def verify_run(run_directory, case):
    return verify(run_directory, model=case.model, data=case.x, y=case.y, **get_loss_argument(case))


@pytest.mark.parametrize("name", FINISHED)
def test_load_finished_run_restores_bounds_and_predictions(run_directory, name):
    case, expected = build_case(name), EXPECTED[name]
    loaded = models.load(run_directory, case.model, device="cpu", **get_loss_argument(case))
    assert isinstance(loaded, models.CertifiedNetwork) == (name == "one-network")
    assert loaded.bound == pytest.approx(expected["bound"])
    assert loaded.confidence == pytest.approx(expected["confidence"])
    class_bounds = {str(label): bound for label, bound in loaded.class_bounds.items()}
    assert class_bounds == pytest.approx(expected["class_bounds"])
    assert len(loaded.history.bound) == expected["epoch_count"]
    network = loaded.deterministic()
    assert network.bound == pytest.approx(expected["network_bound"])
    assert network.error(case.x, case.y) == pytest.approx(expected["network_error"], rel=1e-4)
    predictions = np.asarray(network.predict(case.x[:20])).tolist()
    if name == "boolean-labels":
        predictions = [int(prediction) for prediction in predictions]
    assert predictions == pytest.approx(expected["network_predictions"], abs=1e-5)


@pytest.mark.parametrize("name", FINISHED)
def test_verify_finished_run_passes(run_directory, name):
    verification = verify_run(run_directory, build_case(name))
    assert verification.ok, str(verification)


@pytest.mark.parametrize("name", [name for name in FINISHED if name != "one-network"])
def test_learn_in_finished_run_returns_the_saved_certificate(run_directory, name):
    assert build_case(name).run_learn(run_directory).bound == pytest.approx(EXPECTED[name]["bound"])


@pytest.mark.parametrize("name", UNFINISHED)
def test_learn_in_unfinished_run_resumes_from_the_checkpoint(run_directory, name):
    case, expected, batches = build_case(name, weight_seed=1), EXPECTED[name], []
    overrides = {"augment": lambda x: batches.append(x) or x} if "augment" in case.options else {}
    resumed = case.run_learn(run_directory, **overrides)
    assert len(batches) == expected["augment_call_count"]  # a restart would make 120 calls
    assert resumed.certificate.kl == pytest.approx(expected["kl"], rel=0.1)
    assert resumed.bound == pytest.approx(expected["bound"], rel=0.05)
    assert verify_run(run_directory, case).ok
