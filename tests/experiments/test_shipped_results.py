"""The committed results, against the paper and against their own arithmetic."""

import math
import shutil

import numpy as np
import pytest
import safetensors.numpy
from scipy import optimize, special

from pbtools.core.recipe import Recipe
from pbtools.core.saved import record_digest
from pbtools.experiments import (
    COLUMNS,
    format_table,
    read_results,
    run_table,
    shipped_results,
    verify,
)
from pbtools.experiments.targets import missed_targets


@pytest.fixture(scope="module")
def results():
    return {record["column"]: record for record in read_results(shipped_results())}


@pytest.mark.parametrize("recipe", ["paper", "direct"])
def test_every_run_meets_its_targets_with_fresh_noise(recipe):
    runs = read_results(shipped_results(recipe))
    assert [run["column"] for run in runs] == list(COLUMNS)
    runs += read_results(shipped_results("seeds") / recipe)
    assert [missed for run in runs for missed in missed_targets(run)] == []
    assert all(run["settings"]["draw"] >= 2 for run in runs), "tuning saw the noise of 0 and 1"


@pytest.mark.parametrize(
    ("recipe", "column", "edit"),
    [
        ("paper", 0, {"bound": 0.1661}),
        ("paper", 0, {"sgd_test_error": 0.0221}),
        ("paper", 0, {"test_error": 0.0441}),
        ("paper", 6, {"bound": 0.4999, "test_error": 0.49}),
        ("direct", 0, {"bound": 0.1498}),
        ("direct", 0, {"bound": 0.01}),
    ],
)
def test_a_near_miss_is_a_miss(recipe, column, edit):
    assert len(missed_targets(read_results(shipped_results(recipe))[column] | edit)) == 1


def test_sgd_fits_the_random_labels(results):
    assert results["R-600"]["sgd_train_error"] < 0.02
    assert results["R-600"]["sgd_test_error"] == pytest.approx(0.5, abs=0.015)


def invert(q, budget):
    def excess(p):
        return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - budget

    return optimize.brentq(excess, q, 1 - 1e-15)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_stranger_can_recompute_the_bound(results, name):
    r = results[name]
    risk = invert(r["mc_error"], math.log(2 / r["delta_mc"]) / r["mc_terms"])
    nats = r["kl"] + r["union_penalty"] + math.log(2 * math.sqrt(r["n"]) / r["delta"])
    assert r["bound"] == pytest.approx(invert(risk, nats / r["n"]), abs=1e-9)
    assert r["record_sha256"] == record_digest(r)
    assert (r["n"], r["delta"], r["delta_mc"]) == (55_000, 0.025, 0.01)


def test_a_stranger_can_recompute_the_kl(results):
    tensors = safetensors.numpy.load_file(shipped_results() / "T-600/posterior.safetensors")
    total = 0.0
    for name in (f"layers.{i}.{kind}" for i in (0, 1) for kind in ("weight", "bias")):
        mean, log_std, prior_mean, prior_log_std = (
            tensors[f"{name}.{part}"].astype(float)
            for part in ("mean", "log_std", "prior_mean", "prior_log_std")
        )
        spread = (np.exp(2 * log_std) + (mean - prior_mean) ** 2) / np.exp(2 * prior_log_std)
        total += np.sum(prior_log_std - log_std + (spread - 1) / 2)
    assert tensors["layers.0.weight.mean"].shape == (600, 784)
    assert total == pytest.approx(results["T-600"]["kl"], rel=1e-9)


@pytest.mark.parametrize("recipe", ["paper", "direct", "tight"])
def test_the_shipped_tables_show_the_shipped_runs(recipe):
    results = read_results(shipped_results(recipe))
    for style, name in [("csv", "table.csv"), ("markdown", "table.md"), ("latex", "table.tex")]:
        written = (shipped_results(recipe) / name).read_text("utf-8")
        assert written.split() == format_table(results, style).split()


@pytest.mark.parametrize("recipe", ["paper", "direct", "tight"])
def test_the_shipped_runs_are_those_of_todays_recipe(recipe, tmp_path):
    ignore = shutil.ignore_patterns("*.safetensors")
    shutil.copytree(shipped_results(recipe), tmp_path, ignore=ignore, dirs_exist_ok=True)
    for run in read_results(tmp_path):
        today = Recipe.named(recipe).new(run["column"])
        assert today.from_record(run) == today
    assert run_table(tmp_path, recipe=recipe, device="cpu") == read_results(shipped_results(recipe))


@pytest.mark.slow
def test_the_shipped_posterior_verifies():
    assert verify(shipped_results() / "T-600").ok
