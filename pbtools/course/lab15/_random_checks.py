"""The checks of lab 15 for answers that draw random numbers, which they may do in any order.

A correct answer fails one of the statistical tests on fewer than one seed in a million.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from pbtools._arguments import Array
from pbtools.course.checking import Answer, CheckFailed, close, exercise, to_array
from pbtools.course.noise_checks import require_uncorrelated

_COPIES = 2000
_USE_RNG = "Take all your random numbers from `rng`, and make no generator of your own."


@exercise
def round_randomly(answer: Answer, rng: Generator) -> None:
    values = np.array([0.2, 2.75, -0.25, -1.8, 3, 0])
    values[:4] += rng.uniform(-0.04, 0.04)
    values, seed = values.round(2), int(rng.integers(2**32))
    centre = np.repeat(values, _COPIES)

    def run(centre: Array, seed: int) -> tuple[Array, Array]:
        given = centre.copy()
        found = _pair(answer(given, np.random.default_rng(seed)), "z and ln Q(z)", centre.shape, ())
        if not np.array_equal(given, centre):
            raise CheckFailed("Your function changes `centre`. Training still needs it.")
        return found

    z = run(centre, seed)[0]
    if (wrong := (z != np.floor(centre)) & (z != np.ceil(centre))).any():
        raise CheckFailed(
            "Each entry must become the whole number just below it or just above it.",
            f"{centre[wrong][0]:g} became {z[wrong][0]:g}",
        )
    rows = z.reshape(-1, _COPIES)
    means = rows.mean(axis=1)
    evidence = f"{_COPIES} copies of each of {values.tolist()} had the means {means.tolist()}"
    if (np.ptp(rows, axis=1) == 0).all():
        raise CheckFailed("Round each entry at random, with its own random number.", evidence)
    if not close(means, values, 0, 0.07):
        if close(means, np.floor(values) + np.ceil(values) - values, 0, 0.07):
            raise CheckFailed("The probabilities of up and down are swapped.", evidence)
        if close(means[values >= 0], values[values >= 0], 0, 0.07):
            raise CheckFailed("Only the negative entries are wrong. Use `np.floor`.", evidence)
        raise CheckFailed("The mean of each rounded entry must be the entry itself.", evidence)
    if np.array_equal(z, run(centre, seed + 1)[0]) or not np.array_equal(z, run(centre, seed)[0]):
        raise CheckFailed(_USE_RNG)
    require_uncorrelated(z - centre, f"with {_COPIES} copies of each of {values.tolist()}")

    for given in (values[:4], values, centre):
        z, log_q = run(given, seed)
        logs = np.log(1 - np.abs(z - given))
        if not close(log_q, logs.sum()):
            shown = (
                f"centre={given.tolist()}, z={z.tolist()}" if len(z) < 9 else f"{len(z)} entries"
            )
            raise CheckFailed(_log_slip(log_q, logs), f"{shown}: ln Q(z) was {log_q}")


def _log_slip(log_q: Array, logs: Array) -> str:
    slips = {
        "Return ln Q(z), which is never positive.": -logs.sum(),
        "Return the logarithm of Q(z).": np.exp(logs.sum()),
        "The result is in bits; use the natural logarithm.": logs.sum() / np.log(2),
        "Add the logarithms of the entries; do not average them.": logs.mean(),
    }
    for diagnosis, value in slips.items():
        if close(log_q, value):
            return diagnosis
    if not np.isfinite(log_q):
        return "ln Q(z) is not finite. Avoid 0 × ln 0, and add logarithms in place of a product."
    return "ln Q(z) must use, for each entry, the probability of the value that was drawn."


_N, _EPOCHS, _BATCH, _WEIGHTS, _DIMENSION = 24, 3, 8, 5, 3
_STEPS = _EPOCHS * _N // _BATCH

_TRAINING_SLIPS = {
    "Take the gradient at the rounded point `draw(centre)`, not at the centre.": "no draw",
    "Subtract the step from the centre, and not from the draw.": "from z",
    "Return the centre itself, not the draw of the last step.": "last draw",
    "The centre must stay real-valued: do not replace it by its rounded value.": "rounded",
    "Return the centre itself, not a draw from it.": "drawn result",
    "The weights must include `start`.": "no start",
    "The step goes in the wrong direction: subtract the velocity.": "ascent",
    "The penalty is missing from the gradient.": "no penalty",
    "The penalty acts on the centre, not on the draw.": "penalty on z",
    "The velocity must keep 0.9 of its last value.": "no momentum",
    "The velocity must be carried from one epoch to the next.": "reset",
    "The step size must fall as 1 − t/T.": "constant",
    "In 1 − t/T, t counts the steps of all the epochs together.": "each epoch",
    "Do not set t back to 0 at the start of an epoch.": "t reset",
    "In 1 − t/T, T is the number of steps of all the epochs together.": "short",
    "In 1 − t/T, the first step has t = 0.": "late",
}


@exercise
def train_in_subspace(answer: Answer, rng: Generator) -> None:
    targets, start = rng.normal(4, 1, (_N, _WEIGHTS)), rng.normal(-3, 1, _WEIGHTS)
    basis = rng.uniform(0.1, 0.6, (_WEIGHTS, _DIMENSION))
    rate, penalty = round(rng.uniform(0.2, 0.3), 2), round(rng.uniform(0.05, 0.1), 2)
    seed = int(rng.integers(2**32))

    def gradient(weights: Array, batch: Any) -> tuple[float, Array]:
        misses = weights - targets[batch]
        return float(np.sum(misses**2) / (2 * len(misses))), misses.mean(axis=0)

    def draw(centre: Array) -> Array:
        return np.floor(centre + 0.37)

    def run(seed: int) -> tuple[tuple[Array, Array], Any]:
        batches, draws = [], []

        def recorded_draw(centre: Array) -> Array:
            draws.append(draw(np.asarray(centre)))
            return draws[-1]

        def recorded(weights: Array, batch: Any) -> tuple[float, Array]:
            if np.shape(weights) != start.shape or np.shape(batch) != (_BATCH,):
                raise CheckFailed(
                    "Call `gradient` with all the weights, and then with `batch_size` indices.",
                    f"it was given the shapes {np.shape(weights)} and {np.shape(batch)}",
                )
            batches.append(np.array(batch))
            return gradient(weights, batches[-1])

        settings = _N, _EPOCHS, _BATCH, rate, penalty, np.random.default_rng(seed)
        given = start.copy()
        found = answer(recorded, given, basis.copy(), recorded_draw, *settings)
        if found is not None and len(batches) != _STEPS:
            raise CheckFailed(
                "Call `gradient` once for each batch of each epoch.",
                f"n={_N}, epochs={_EPOCHS}, batch_size={_BATCH} gave {len(batches)} calls",
            )
        if not np.array_equal(given, start):
            raise CheckFailed("Your function changes `start`, which the decoder cannot know.")
        found = _pair(found, "the centre and the losses", (_DIMENSION,), (_STEPS,))
        if not draws:
            raise CheckFailed(
                "Your function never calls `draw`. Take the gradient at the rounded point that "
                "`draw(centre)` returns, and do no rounding of your own."
            )
        return found, np.array(batches)

    def replay(slip: str) -> tuple[Array, Array]:
        centre, velocity, losses = np.zeros(_DIMENSION), np.zeros(_DIMENSION), []
        for t, batch in enumerate(batches):
            z, within = centre if slip == "no draw" else draw(centre), t % (_N // _BATCH)
            centre = z if slip == "rounded" else centre
            loss, slope = gradient(start * (slip != "no start") + basis @ z, batch)
            forgets = slip == "no momentum" or (slip == "reset" and within == 0)
            shrunk = {"no penalty": 0 * z, "penalty on z": z}.get(slip, centre)
            velocity = 0.9 * (not forgets) * velocity + slope @ basis + penalty * shrunk
            done = {
                "constant": 0,
                "each epoch": within * _EPOCHS,
                "t reset": within,
                "short": t * _EPOCHS,
                "late": t + 1,
            }.get(slip, t)
            step = rate * (1 - done / _STEPS) * velocity * (-1 if slip == "ascent" else 1)
            centre = (z if slip == "from z" else centre) - step
            losses.append(loss)
        return {"drawn result": draw(centre), "last draw": z}.get(slip, centre), np.array(losses)

    found, batches = run(seed)
    orders = batches.reshape(_EPOCHS, _N)
    if (np.sort(orders) != np.arange(_N)).any():
        raise CheckFailed("Each epoch must use every example exactly once.")
    if len(np.unique(orders, axis=0)) < _EPOCHS:
        raise CheckFailed("Put the examples in a new random order in each epoch.")
    if np.array_equal(batches, run(seed + 1)[1]) or not np.array_equal(batches, run(seed)[1]):
        raise CheckFailed(_USE_RNG)
    if close(found, replay("")):
        return
    evidence = f"with rate={rate} and penalty={penalty}, {_STEPS} steps gave {found[0].round(3)}"
    if close(found[0], replay("")[0]):
        raise CheckFailed("Record each loss as `gradient` returns it, with nothing added.")
    for diagnosis, slip in _TRAINING_SLIPS.items():
        if close(found[0], replay(slip)[0]):
            raise CheckFailed(diagnosis, evidence)
    raise CheckFailed("The batches are right, but the steps do not follow the formulas.", evidence)


def _pair(found: Any, names: str, *shapes: tuple[int, ...]) -> tuple[Array, Array]:
    try:
        first, second = map(to_array, found)
    except (TypeError, ValueError):
        raise CheckFailed(f"Your function should return two values: {names}.") from None
    if (first.shape, second.shape) != shapes:
        raise CheckFailed(
            f"The shapes of {names} are wrong.",
            f"they were {first.shape} and {second.shape}, not {shapes[0]} and {shapes[1]}",
        )
    return first, second
