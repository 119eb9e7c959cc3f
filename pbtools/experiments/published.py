"""Table 1 of Dziugaite and Roy (2017), as published. Nothing here was measured by this project."""

from typing import NamedTuple


class Rows(NamedTuple):
    """One column of the table.

    Attributes:
        train_error, test_error: Of the network that SGD finds.
        snn_train_error, snn_test_error: Of the stochastic network, that is, the posterior.
        bound, kl: The certificate, and its KL in nats.
        parameters, vc_dimension: The size of the network.
    """

    train_error: float
    test_error: float
    snn_train_error: float
    snn_test_error: float
    bound: float
    kl: float
    parameters: int
    vc_dimension: int


PUBLISHED = {
    "T-600": Rows(0.001, 0.018, 0.028, 0.034, 0.161, 5144, 471_000, 26_000_000),
    "T-1200": Rows(0.002, 0.018, 0.027, 0.035, 0.179, 5977, 943_000, 56_000_000),
    "T-300x2": Rows(0.000, 0.015, 0.027, 0.034, 0.170, 5791, 326_000, 26_000_000),
    "T-600x2": Rows(0.000, 0.016, 0.028, 0.033, 0.186, 6534, 832_000, 66_000_000),
    "T-1200x2": Rows(0.000, 0.015, 0.029, 0.035, 0.223, 8558, 2_384_000, 187_000_000),
    "T-600x3": Rows(0.000, 0.013, 0.027, 0.032, 0.201, 7861, 1_193_000, 121_000_000),
    "R-600": Rows(0.007, 0.508, 0.112, 0.503, 1.352, 201_131, 472_000, 26_000_000),
}
