"""The check of `certificate_trials`, which does not depend on the order of the random draws.

The answer gets a world and a `certify` that record their arguments, and return a different number
for each call. So each entry of the result tells which call it came from.
"""

from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator
from scipy import special

from pbtools.course import noise_checks
from pbtools.course.checking import Answer, CheckFailed, close, exercise, to_array
from pbtools.course.lab04.experiments import Array, ThresholdWorld, threshold_losses

_N, _PASSES, _TRIALS = 100, 1000, 3
_FREQUENCY_ERROR = 0.12  # by Hoeffding, a right answer exceeds it with probability under 1e-9
_COLUMNS = (
    "The columns are the true risk, then the certificates for fresh noise, for shared noise, "
    "and for shared noise that is counted as fresh."
)


class _RecordingWorld(ThresholdWorld):
    """Each sample has another best threshold, so that a learner that ignores it is noticed."""

    def __init__(self) -> None:
        super().__init__()
        self.candidates = np.linspace(-0.9, 0.9, 13)
        self.samples: list[tuple[Array, Array]] = []
        self.sample_rng: Generator | None = None
        self._calls: list[tuple[str, tuple[Any, ...]]] = []

    def sample(self, n: int, rng: Generator) -> tuple[Array, Array]:
        rng = self.sample_rng or rng
        y = rng.permutation(np.where(np.arange(n) < 0.7 * n, 1.0, -1.0))
        x = (0.5, -0.5, 0.2)[len(self.samples) % 3] + 0.3 * (y + rng.standard_normal(n))
        self.samples.append((x.copy(), y.copy()))
        return x, y

    def kl(self, mean: float, std: float) -> float:
        return self._record("kl", float(mean), float(std))

    def true_risk(self, mean: float, std: float) -> float:
        return self._record("true_risk", float(mean), float(std))

    def certify(self, losses: Any, shared: bool, kl: float) -> float:
        return self._record("certify", to_array(losses).copy(), bool(shared), float(kl))

    def arguments(self, name: str, result: float) -> tuple[Any, ...] | None:
        """Those of the call to `name` that returned `result`, if there was one."""
        for place, (called, arguments) in enumerate(self._calls):
            if called == name and abs(result - self._label(place)) < 1e-6:
                return arguments
        return None

    def _record(self, name: str, *arguments: Any) -> float:
        self._calls.append((name, arguments))
        return self._label(len(self._calls) - 1)

    @staticmethod
    def _label(place: int) -> float:
        return 0.1 + place / 8192


@exercise
def certificate_trials(answer: Answer, rng: Generator) -> None:
    world, std = _RecordingWorld(), round(rng.uniform(0.17, 0.23), 2)
    got = answer(world, world.certify, _N, std, _PASSES, _TRIALS, rng)
    given = f"with n={_N}, std={std}, passes={_PASSES}, trials={_TRIALS}"
    if got is None:
        raise CheckFailed("Your function returns nothing. Is `return` missing?", given)
    if not close(got, np.ones((_TRIALS, 4)), np.inf):
        raise CheckFailed("Return an array of numbers with the shape (trials, 4).", given)
    if [len(x) for x, _ in world.samples] != [_N] * _TRIALS:
        raise CheckFailed("Call `world.sample(n, rng)` exactly once in every trial.", given)
    draws = [
        _check_trial(world, row, *sample, std, f"{given}, in row {trial}")
        for trial, (row, sample) in enumerate(zip(to_array(got), world.samples, strict=True))
    ]
    if np.asarray(np.corrcoef(draws))[0, 1] > 0.3:  # nine standard deviations
        raise CheckFailed("Two trials use the same noise. Every trial needs new draws.", given)
    noise_checks.require_given_generator(partial(_collect_losses, answer, std), rng)


def _collect_losses(answer: Answer, std: float, rng: Generator) -> Array:
    """All the losses that a short run gives to `certify`."""
    seen = []

    def certify(losses: Any, shared: bool, kl: float) -> float:
        seen.append(to_array(losses).flatten())
        return 1.0

    world = _RecordingWorld()
    # The samples are the same for every `rng`, so that only the answer's own draws can differ.
    world.sample_rng = np.random.default_rng(0)
    answer(world, certify, _N, std, 10, 2, rng)
    return np.concatenate(seen)


def _check_trial(
    world: _RecordingWorld, row: Array, x: Array, y: Array, std: float, given: str
) -> Array:
    """Returns the number of predictions of +1 in each pass with shared noise."""
    posterior = world.arguments("true_risk", row[0])
    claims = [claim for value in row[1:] if (claim := world.arguments("certify", value))]
    if posterior is None or len(claims) < 3:
        raise CheckFailed(f"Store the results of `true_risk` and `certify`. {_COLUMNS}", given)
    if [shared for _, shared, _ in claims] != [False, True, False]:
        raise CheckFailed(f"The argument `shared` of `certify` is wrong. {_COLUMNS}", given)
    mean = posterior[0]
    errors = threshold_losses(world.candidates[:, None], x, y).sum(axis=1)
    if not np.isclose(world.candidates[errors == errors.min()], mean).any():
        raise CheckFailed(
            "The mean of Q should be a candidate with the fewest errors on this trial's sample. "
            "Remember that the labels are -1 and +1.",
            f"{given}: your mean was {mean:.4g}",
        )
    for used in [posterior, *(world.arguments("kl", kl) for *_, kl in claims)]:
        if not close(used, (mean, std)):
            raise CheckFailed(
                "Give `world.kl` and `world.true_risk` the same mean and `std`, "
                "and give `certify` the result of `world.kl`.",
                given,
            )
    chance = special.ndtr((x - mean) / std)  # that a draw from Q predicts +1
    counts = [
        _check_noise(losses, column > 1, x, y, chance, f"{given}, column {column}")
        for column, (losses, *_) in enumerate(claims, 1)
    ]
    return counts[1]


def _check_noise(
    losses: Array, shared: bool, x: Array, y: Array, chance: Array, given: str
) -> Array:
    """Returns the number of predictions of +1 in each pass."""
    if losses.shape != (_PASSES, _N) or not np.isin(losses, (0, 1)).all():
        raise CheckFailed(
            "`certify` needs every loss: an array of zeros and ones with the shape (passes, n).",
            f"{given}: it got an array of shape {losses.shape}",
        )
    positive = (losses == 0) == (y > 0)
    if (positive == positive[0]).all():
        raise CheckFailed("All passes have the same losses. Every pass needs new draws.", given)
    frequency = positive.mean(axis=0)
    if np.abs(1 - frequency - chance).max() < _FREQUENCY_ERROR:
        raise CheckFailed(
            "Your losses are reversed. Predict +1 where x is above the threshold, "
            "and give the loss 1 to a wrong prediction.",
            given,
        )
    if np.abs(frequency - chance).max() > _FREQUENCY_ERROR:
        raise CheckFailed(
            "The losses are not those of thresholds drawn from Q. Check the mean, that `std` is "
            "used as the standard deviation, and that the labels are -1 and +1.",
            given,
        )
    # One threshold predicts -1 up to some x, and +1 from there on.
    one_threshold = (np.diff(positive[:, np.argsort(x)].astype(int)) >= 0).all()
    if shared and not one_threshold:
        raise CheckFailed("With shared noise, one threshold must serve a whole pass.", given)
    counts = positive.sum(axis=1, dtype=np.float64)
    if not shared and counts.var() > 1.6 * np.sum(chance * (1 - chance)):
        raise CheckFailed("With fresh noise, every loss needs a threshold of its own.", given)
    if not noise_checks.fits_binomial(positive.sum(axis=0), _PASSES, chance):
        raise CheckFailed(noise_checks.NOT_GAUSSIAN, given)
    noise_checks.require_uncorrelated(counts, given)
    return counts
