"""Subtle mistakes, made by editing the labs' solutions, which the checks must reject."""

import re

import numpy as np
import pytest

from pbtools.course import outline
from pbtools.course.checking import CheckFailed
from pbtools.course.release import read_notebook
from tests.course.helpers import ROOT, solution_namespace

pytestmark = pytest.mark.slow

UNIFORM = "rng.uniform(-(3**0.5), 3**0.5, "
TORCH_UNIFORM = "12**0.5 * (torch.rand_like({}) - 0.5)"
PERIODIC = "torch.randn({0}, centre.shape[1])[torch.arange(len(x)) % {0}]"
TORCH_NOISE = "torch.randn_like(centre)"
TERMS_NOISE = "rng.normal(mean, std)"
MARGIN_NOISE = "rng.standard_normal((len(triplets), *mean.shape))"

# The lab, the function, the text to replace, its replacement, and a part of the diagnosis.
MUTATIONS = [
    (
        "00",
        "empirical_risk",
        "np.mean(predictions != labels)",
        "sum((predictions != labels)[:-1]) / len(labels)",
        "skip the last",
    ),
    (
        "00",
        "empirical_risk",
        "np.mean(predictions != labels)",
        "sum((predictions != labels)[1:]) / len(labels)",
        "skip the first",
    ),
    ("00", "draw_risks", "(trials, n))", "(256, n))[np.arange(trials) % 256]", "share their"),
    ("03", "failure_rate", "in empirical:", "in empirical[:-1]:", "too small"),
    ("04", "failure_rate", "np.arange(n)", "rng.integers(n, size=(trials, n))", "exactly once"),
    ("04", "failure_rate", "np.arange(n)", "rng.random((trials, n)).argsort()", "consecutive"),
    ("04", "failure_rate", "log(2 / delta_mc)", "log(3 / delta_mc)", "too large"),
    ("05", "tune_lambda", "in lams:", "in lams[:-1]:", "too large"),
    ("05", "tune_lambda", "in lams:", "in lams[1:]:", "too large"),
    (
        "05",
        "self_certified",
        "while previous - certificate >= 1e-9",
        "for _ in range(3)",
        "more rounds",
    ),
    (
        "05",
        "self_certified",
        "while previous - certificate >= 1e-9",
        "for _ in range(10)",
        "more rounds",
    ),
    ("06", "noisy_scores", "torch.randn_like(mean)", TORCH_UNIFORM.format("mean"), "not Gaussian"),
    ("06", "fresh_scores", TORCH_NOISE, TORCH_UNIFORM.format("centre"), "not Gaussian"),
    ("06", "fresh_scores", TORCH_NOISE, PERIODIC.format(256), "repeats"),
    ("06", "fresh_scores", TORCH_NOISE, PERIODIC.format(8192), "repeats"),
    ("07", "certify", "> 0)", "> 0.01)", "share of mistakes"),
    (
        "12",
        "sampled_output",
        "rng.random((draws, *means.shape))",
        "rng.random((draws, 1000, len(weights)))[:, np.arange(len(means)) % 1000]",
        "repeats",
    ),
    ("13", "fresh_margins", "rng.standard_normal(", UNIFORM, "not Gaussian"),
    (
        "13",
        "fresh_margins",
        MARGIN_NOISE,
        "rng.standard_normal((4096, *mean.shape))[np.arange(len(triplets)) % 4096]",
        "repeats",
    ),
    ("14", "sampled_distances", TERMS_NOISE, f"mean + std * {UNIFORM}len(mean))", "not Gaussian"),
    (
        "14",
        "sampled_distances",
        "wasserstein(real, fake)",
        "wasserstein(real[:-1], fake[:-1])",
        "all the real points",
    ),
]

# Correct answers that are written in another way.
VARIANTS = [
    ("04", "failure_rate", "rng.integers(hypotheses, size", "rng.choice(hypotheses, size"),
    (
        "05",
        "self_certified",
        "while previous - certificate >= 1e-9",
        "while certificate < previous",
    ),
    (
        "06",
        "noisy_scores",
        "torch.randn_like(mean)",
        "torch.tensor(np.random.normal(size=len(mean))).float()",
    ),
    ("06", "fresh_scores", f"centre + spread * {TORCH_NOISE}", "torch.normal(centre, spread)"),
    (
        "13",
        "fresh_margins",
        f"mean + std * {MARGIN_NOISE}",
        "np.array([rng.normal(mean, std) for _ in triplets])",
    ),
    ("14", "sampled_distances", TERMS_NOISE, "rng.spawn(1)[0].normal(mean, std)"),
]

TAKE_A_GENERATOR = [
    ("00", "draw_risks"),
    ("01", "loss_complexity"),
    ("04", "failure_rate"),
    ("04", "certificate_trials"),
    ("11", "sgld"),
    ("12", "sampled_output"),
    ("13", "fresh_margins"),
    ("14", "sampled_distances"),
    ("15", "round_randomly"),
    ("15", "train_in_subspace"),
]


def build_answer(lab, name, old, new):
    (path,) = ROOT.glob(f"solutions/{lab}_*.ipynb")
    sources = (task.answer.source for task in outline.tasks(read_notebook(path).cells))
    (source,) = (source for source in sources if re.search(rf"(?m)^def {name}\(", source))
    assert old in source
    namespace = dict(solution_namespace(lab))
    exec(source.replace(old, new), namespace)
    return namespace[name]


def get_check(lab, name):
    return getattr(solution_namespace(lab)["checks"], name)


@pytest.mark.parametrize(("lab", "name", "old", "new", "expected"), MUTATIONS)
def test_check_with_mutated_solution_fails(lab, name, old, new, expected):
    for seed in (None, 1):
        with pytest.raises(CheckFailed, match=expected):
            get_check(lab, name)(build_answer(lab, name, old, new), seed)


@pytest.mark.parametrize(("lab", "name", "old", "new"), VARIANTS)
def test_check_with_equivalent_solution_passes(lab, name, old, new):
    assert get_check(lab, name)(build_answer(lab, name, old, new)) is None


@pytest.mark.parametrize("own_seed", [0, None])
@pytest.mark.parametrize(("lab", "name"), TAKE_A_GENERATOR)
def test_check_with_answer_that_creates_its_own_generator_fails(lab, name, own_seed):
    def answer(*arguments):
        return solution_namespace(lab)[name](*arguments[:-1], np.random.default_rng(own_seed))

    with pytest.raises(CheckFailed, match=r"`rng`|same noise"):
        get_check(lab, name)(answer)


@pytest.mark.parametrize(("lab", "name"), TAKE_A_GENERATOR)
def test_check_with_generator_derived_from_rng_passes(lab, name):
    def answer(*arguments):
        derived = np.random.default_rng(arguments[-1].integers(2**62))
        return solution_namespace(lab)[name](*arguments[:-1], derived)

    assert get_check(lab, name)(answer) is None
