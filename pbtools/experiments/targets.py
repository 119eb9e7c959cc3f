"""What a table on MNIST must achieve. The tests hold the shipped runs to it, and lab 07 its own."""

from typing import Any

from pbtools.experiments.columns import COLUMNS
from pbtools.experiments.published import PUBLISHED


def missed_targets(run: dict[str, Any]) -> list[str]:
    """The targets that one certificate of the paper or the direct recipe misses."""
    published, bound, error = PUBLISHED[run["column"]], run["bound"], run["test_error"]
    targets = {"a certificate above the test error": bound > error}
    if COLUMNS[run["column"]].random_labels:
        targets["a certificate above 1/2"] = bound > 0.5
        targets["a test error within 0.015 of 1/2"] = abs(error - 0.5) <= 0.015
    elif run["recipe"] == "direct":
        targets["a certificate 7% below the published one"] = bound <= 0.93 * published.bound
    else:
        targets |= {
            "a certificate at most 0.005 above the published one": bound <= published.bound + 0.005,
            "an SGD test error within 0.004": abs(run["sgd_test_error"] - published.test_error)
            <= 0.004,
            "an SNN test error within 0.01": abs(error - published.snn_test_error) <= 0.01,
        }
    return [
        f"{run['recipe']} {run['column']} misses {name}" for name, met in targets.items() if not met
    ]
