"""Measure the speed targets of training and certifying, each as a ratio within this one run.

    python benchmarks/speed.py [--device auto|cpu|cuda] [--repeats 5]

Run it on an idle machine. The sides of a ratio take turns, and each one's fastest repeat counts.
"""

import argparse
import math
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from scipy import optimize
from tabulate import tabulate
from torch import Tensor
from torch.distributions import Normal, kl_divergence

import pbtools
from pbtools import experiments, networks
from pbtools._progress import progress_bar
from pbtools._rounding import format_bound
from pbtools.core.dense import mlp
from pbtools.core.devices import denormals_flushed, describe_hardware
from pbtools.core.driver import run_recipe
from pbtools.core.precision import training_dtype
from pbtools.experiments.recipes.paper import Paper

DRAWS, PASSES = 150_000, 3  # three passes over 55,000 examples are 165,000 terms
LAYERS = experiments.COLUMNS["T-600"].layers
BATCH = Paper.new("T-600").batch_size
# `--quick` without bfloat16 or a weighted KL, as pbtools 0.1 ran it.
PLAIN_QUICK = Paper(
    column="T-600", dataset="mnist", seed=0, quick=True, sgd_epochs=5, epochs=15, passes=3
)


class Row(NamedTuple):
    what: str
    measured: str
    target: str
    met: bool | None
    behind: str


class Bench(NamedTuple):
    device: torch.device
    repeats: int
    posterior: networks.Posterior
    x: Tensor
    y: Tensor

    def race(self, *jobs: Callable[[], object]) -> list[float]:
        best = [math.inf] * len(jobs)
        for _ in range(self.repeats):
            for place, job in enumerate(jobs):
                started = time.perf_counter()
                job()
                if self.device.type == "cuda":
                    torch.cuda.synchronize()
                best[place] = min(best[place], time.perf_counter() - started)
        return best

    def certify(self, x: Tensor, y: Tensor) -> networks.Certificate:
        return networks.certify(self.posterior, x, y, union_penalty=0, passes=PASSES)

    def trainer(self, x: Tensor, y: Tensor, precision: str = "auto") -> networks.PacBayesTrainer:
        start = self.posterior.mean, self.posterior.prior_mean
        settings = {"epochs": 100, "batch_size": BATCH, "fixed_prior_index": 200}
        return networks.PacBayesTrainer(LAYERS, *start, x, y, precision=precision, **settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="auto")
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    device = networks.choose_device(args.device)
    posterior = networks.load_run(experiments.shipped_results() / "T-600").posterior.to(device)
    bench = Bench(device, args.repeats, posterior, *experiments.column_data("T-600", device=device))
    with denormals_flushed():
        rows = [
            row for part in (certifying, training, quick, inversion, scaling) for row in part(bench)
        ]
    lines = [(*row[:3], {True: "yes", False: "NO", None: ""}[row.met], row.behind) for row in rows]
    print(tabulate(lines, ["", "Measured", "Target", "Met", "From"], "pipe", disable_numparse=True))
    print(f"\nOn {describe_hardware(device)}, with torch {torch.__version__}.")


def certifying(b: Bench) -> Iterator[Row]:
    (first, _), (last, _) = mlp.split_layers(LAYERS, b.posterior.mean)

    def products() -> None:
        for chunk in b.x.split(mlp.CHUNK):
            hidden, _ = chunk @ first.T, chunk @ first.T
            for _ in range(2 * PASSES):
                hidden @ last.T

    ours, floor, three = b.race(
        lambda: b.certify(b.x, b.y),
        products,
        lambda: networks.estimate_risk_by_networks(b.posterior, b.x, b.y, draws=3),
    )
    slow = three / 3 * DRAWS
    yield Row(
        "Certifying T-600, against one full pass for each of 150,000 draws",
        f"{slow / ours:,.0f} times faster",
        "≥ 50,000",
        slow / ours >= 50_000,
        f"{ours:.3g} s; {slow / 3600:.3g} hours, extrapolated from 3 timed draws",
    )
    yield _against("Certifying T-600, against its matrix products", ours, floor, 1.5)


def training(b: Bench) -> Iterator[Row]:
    ours, plain, by_autograd = b.race(
        _epoch(b.trainer(b.x, b.y)), _epoch(b.trainer(b.x, b.y, "float32")), _autograd_epoch(b)
    )
    what, dtype = f"An epoch of T-600 in batches of {BATCH}", training_dtype("auto", b.device)
    least = 2.5 if dtype == torch.bfloat16 else 0.95  # otherwise both sides are the same code
    yield _faster(f"{what}, against float32", ours, plain, least)
    yield _faster(f"{what}, against autograd with one weight draw a step", ours, by_autograd, None)


def _autograd_epoch(b: Bench) -> Callable[[], None]:
    """The paper's step as it is usually written, with one network for the whole batch."""
    q = b.posterior
    mean, log_std, prior_log_std = (
        part.float().clone().requires_grad_() for part in (q.mean, q.log_std, q.prior_log_std)
    )
    optimizer = torch.optim.Adam([mean, log_std, prior_log_std], lr=1e-4)

    def epoch() -> None:
        for batch in torch.randperm(len(b.x), device=b.device).split(BATCH):
            posterior = Normal(mean, log_std.exp(), validate_args=False)
            prior = Normal(q.prior_mean, prior_log_std.exp(), validate_args=False)
            scores = networks.forward(LAYERS, posterior.rsample(), b.x[batch])
            gap = torch.sqrt(kl_divergence(posterior, prior).sum() / (2 * len(b.x)))
            optimizer.zero_grad()
            (networks.logistic_surrogate(scores, b.y[batch]) + gap).backward()
            optimizer.step()

    return epoch


def quick(b: Bench) -> Iterator[Row]:
    bounds = {}

    def run(recipe: Paper) -> None:
        bounds[recipe] = run_recipe(recipe, None, b.device, progress_bar(0, False)).record["bound"]

    recipes = Paper.new("T-600", quick=True), PLAIN_QUICK
    ours, plain = b._replace(repeats=1).race(*(partial(run, recipe) for recipe in recipes))
    new, old = (bounds[recipe] for recipe in recipes)
    yield Row(
        "`table --quick`, against its plain float32 schedule",
        f"{ours / plain:.2f} of the time",
        "≤ 0.5, for a bound no worse",
        ours / plain <= 0.5 and new <= old,
        f"{ours:.3g} s for {format_bound(new)}; {plain:.3g} s for {format_bound(old)}",
    )


def inversion(b: Bench) -> Iterator[Row]:
    rng = np.random.default_rng(0)
    q, budget = rng.uniform(0.001, 0.5, 10**6), 10 ** rng.uniform(-4, 0, 10**6)

    def excess(p: float, q: float, budget: float) -> float:
        return q * math.log(q / p) + (1 - q) * math.log((1 - q) / (1 - p)) - budget

    def loop() -> list[float]:
        pairs = zip(q.tolist(), budget.tolist(), strict=True)
        return [optimize.brentq(excess, pair[0], 1 - 1e-15, pair, xtol=1e-9) for pair in pairs]

    (ours,), (theirs,) = (
        b.race(lambda: pbtools.kl_inverse(q, budget)),
        b._replace(repeats=1).race(loop),
    )
    yield Row(
        "`kl_inverse` on a million pairs, against `brentq` in a loop",
        f"{theirs / ours:.0f} times faster",
        "≥ 100",
        theirs / ours >= 100,
        f"{ours:.3g} s; {theirs:.3g} s",
    )


def scaling(b: Bench) -> Iterator[Row]:
    sizes = [(b.x[:5500], b.y[:5500]), (b.x, b.y)]
    for name, jobs in {
        "Certifying": [lambda data=data: b.certify(*data) for data in sizes],
        "An epoch": [_epoch(b.trainer(*data)) for data in sizes],
    }.items():
        small, large = b.race(*jobs)
        yield _against(f"{name} on ten times the examples: time", large, small, 11)
        small, large = (_peak_bytes(job, b.device) / 2**20 for job in jobs)
        yield _against(
            f"{name} on ten times the examples: working memory", large, small, 1.2, "MiB"
        )


def _epoch(trainer: networks.PacBayesTrainer) -> Callable[[], object]:
    return lambda: [trainer.step() for _ in range(trainer.total_steps // 100)]


def _faster(what: str, ours: float, other: float, least: float | None) -> Row:
    target, met = ("", None) if least is None else (f"≥ {least}", other / ours >= least)
    return Row(
        what, f"{other / ours:.2f} times as fast", target, met, f"{ours:.3g} s; {other:.3g} s"
    )


def _against(what: str, ours: float, floor: float, most: float, unit: str = "s") -> Row:
    behind = f"{ours:.3g} {unit}; {floor:.3g} {unit}"
    return Row(what, f"{ours / floor:.2f} times", f"≤ {most}", ours / floor <= most, behind)


def _peak_bytes(job: Callable[[], object], device: torch.device) -> int:
    """The most that the job's own tensors hold at once."""
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        job()
        return max(torch.cuda.max_memory_allocated() - before, 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # the profiler follows one thread; each further one holds as much
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True
    ) as profile:
        job()
    torch.set_num_threads(threads)
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    return int(np.cumsum([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())]).max())


if __name__ == "__main__":
    main()
