"""Rechecking a saved run from its tensors and the data, believing as little of it as possible."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from pbtools._rounding import format_bound, from_unit
from pbtools.bounds import kl_inverse
from pbtools.certificate import Estimate
from pbtools.core import saved
from pbtools.core.gaussians import Gaussians
from pbtools.core.network import Network
from pbtools.core.recipe import Examples, Recipe
from pbtools.core.run import Run
from pbtools.errors import Finding, PBToolsError

_FALSE_ALARM = 1e-6  # for each Monte Carlo comparison


@dataclass(frozen=True)
class Verification:
    """The result of `verify`. Printing it shows each check and the verdict.

    Attributes:
        findings: Each check's `name`, whether it is `ok`, and its `detail`.
        fresh_bound: The bound from fresh Monte Carlo noise. It means something only if `ok`.
        exact: Whether the run certifies one network, whose bound needs no such noise.
    """

    findings: tuple[Finding, ...]
    fresh_bound: float
    exact: bool = False

    @property
    def ok(self) -> bool:
        """Whether every check passed."""
        return all(finding.ok for finding in self.findings)

    def __str__(self) -> str:
        lines = [f"{'ok' if ok else 'FAILED':6} {name}: {text}" for name, ok, text in self.findings]
        failed = ", ".join(finding.name for finding in self.findings if not finding.ok)
        source = "The one network has" if self.exact else "Fresh noise gives"
        verdict = f"Verified. {source} the bound {format_bound(self.fresh_bound)}."
        return "\n".join([*lines, verdict if self.ok else f"Rejected: {failed}."])


def verify_run(
    folder: Path, record: dict[str, Any], recipe: Recipe, device: torch.device, seed: int | None
) -> Verification:
    """Hold the run in `folder`, whose certificate.json is `record`, to its recipe."""
    run, stored = Run.load(folder, record, recipe.network(record, device)), record
    record, network = run.record, run.network
    prior = recipe.prior(run.network).as_recorded(record)
    rebuilt = prior.with_posterior(prior.centre, prior.log_std)
    if rebuilt.prior_mean.shape != run.posterior.mean.shape:
        raise PBToolsError(f"{folder} does not have the random layers of its recipe")
    kl = replace(rebuilt, mean=run.posterior.mean, log_std=run.posterior.log_std).kl()

    train, test = (
        examples and (network.encode(examples[0]), examples[1])
        for examples in map(recipe.examples, ("train", "test"))
    )
    assert train is not None
    fresh = {"mc_error": fresh_estimate(run, recipe, train, seed)}
    counts = {"mc_error": (record["mc_terms"], len(train[0]))}
    if test:
        saved.require_fields(record, {"test_error": float}, folder / saved.CERTIFICATE)
        fresh["test_error"] = fresh_estimate(run, recipe, test, seed)
        counts["test_error"] = network.terms(len(test[0]), recipe.passes), len(test[0])

    claimed = saved.certificate_of(record)
    again = replace(
        claimed,
        n=len(train[0]),
        kl=kl,
        union_penalty=max(prior.price, claimed.union_penalty),
        mc_terms=fresh["mc_error"].terms,
        mc_error=fresh["mc_error"].error,
    )
    fault, limits = saved.checksum_fault(stored, folder), record.get("loss_range")
    findings = [
        Finding("checksums", not fault, fault or "both files are as they were written"),
        _setting(record, recipe, network, again.n),
        _same_prior(run.posterior, rebuilt),
        *recipe.audit(run, train, fresh.get("test_error")),
        same("union_penalty", claimed.union_penalty, again.union_penalty, tolerance=1e-9),
        same("kl", claimed.kl, kl, tolerance=1e-3),
        *(within_noise(name, record[name], fresh[name], *counts[name]) for name in fresh),
        same_bound("bound", record["bound"], from_unit(claimed.bound, limits)),
        *recipe.audit_claims(run, train, test, seed),
    ]
    if stored.get("predictor") == saved.ONE_NETWORK:
        return Verification(tuple(findings), stored["bound"], exact=True)
    return Verification(tuple(findings), from_unit(again.bound, limits))


def fresh_estimate(run: Run, recipe: Recipe, examples: Examples, seed: int | None) -> Estimate:
    passes = min(max(recipe.passes, 6), 100)  # so that the fresh bound is about as tight
    return run.network.estimate(run.posterior, *examples, passes, seed)


def same_bound(name: str, claimed: float, found: float) -> Finding:
    return same(name, claimed, found, tolerance=1e-9 * max(abs(found), 1))


def same(name: str, claimed: float, found: float, tolerance: float) -> Finding:
    detail = f"recorded {claimed:.9g}, recomputed {found:.9g}"
    return Finding(name, abs(claimed - found) <= tolerance, detail)


def _same_prior(stored: Gaussians, rebuilt: Gaussians) -> Finding:
    if (stored.prior_mean - rebuilt.prior_mean).abs().max() > 1e-8:
        return Finding("prior", False, "its centre is not the one that the settings give")
    if (stored.prior_log_std - rebuilt.prior_log_std).abs().max() > 1e-6:
        return Finding("prior", False, "its variance is not the one that the settings give")
    return Finding("prior", True, "its tensors are those that the recipe gives")


def _setting(record: dict[str, Any], recipe: Recipe, network: Network, n: int) -> Finding:
    expected = {
        name: value for name, value in recipe.describe().items() if name in ("dataset", "classes")
    }
    expected |= {"prior_examples": recipe.prior_examples}
    expected |= {"n": n, "mc_terms": network.terms(n, recipe.passes), "choices": recipe.choices}
    share = recipe.delta_mc / (recipe.choices * network.claims)
    expected |= {"delta": recipe.delta, "delta_mc": share}
    for name, value in expected.items():
        if (found := ({"choices": 1} | record)[name]) != value:
            return Finding("setting", False, f"{name} is {found}; it should be {value}")
    return Finding("setting", True, f"n = {n}, delta = {recipe.delta:g} + {recipe.delta_mc:g}")


def within_noise(name: str, claimed: float, fresh: Estimate, terms: int, examples: int) -> Finding:
    """Bernstein's inequality for the difference between two estimates of the same mean.

    The `claimed` one has this number of terms, and both are over this number of examples.
    """
    nats = math.log(3 / _FALSE_ALARM)  # two tails, and the variance
    if fresh.variance is None:  # a term in [0, 1] has a variance of at most its mean
        variance = min(kl_inverse(fresh.error, nats / fresh.terms), 0.25)
    else:
        # Each example's sample variance lies in [0, 1/2], so the kl bound applies to their mean.
        variance = kl_inverse(min(2 * fresh.variance, 1.0), nats / examples) / 2
    spread = variance * (1 / terms + 1 / fresh.terms)
    allowed = math.sqrt(2 * spread * nats) + 2 * nats / (3 * min(terms, fresh.terms))
    detail = f"recorded {claimed:.5f}, fresh {fresh.error:.5f}, noise allows {allowed:.5f}"
    return Finding(name, abs(claimed - fresh.error) <= allowed, detail)
