"""Stochastic ReLU networks for binary classification: training, certifying and saved runs.

A network is its widths, such as (784, 600, 1), and one flat vector of all weights and biases.
Labels are +1 and -1. Everything runs on the device where its tensors are.
"""

from pbtools.certificate import Certificate, Estimate
from pbtools.core.dense.mlp import error_rate, forward, initial_weights
from pbtools.core.dense.network import Posterior
from pbtools.core.dense.training import PacBayesTrainer, SGDTrainer
from pbtools.core.devices import choose_device
from pbtools.core.inversion import kl_inverse
from pbtools.core.objectives import bound_objective, logistic_surrogate
from pbtools.core.saved import read_certificate
from pbtools.networks import mlp as mlp
from pbtools.networks.certification import certify, estimate_risk, estimate_risk_by_networks
from pbtools.networks.runs import SavedRun, load_run

__all__ = [
    "Certificate",
    "Estimate",
    "PacBayesTrainer",
    "Posterior",
    "SGDTrainer",
    "SavedRun",
    "bound_objective",
    "certify",
    "choose_device",
    "error_rate",
    "estimate_risk",
    "estimate_risk_by_networks",
    "forward",
    "initial_weights",
    "kl_inverse",
    "load_run",
    "logistic_surrogate",
    "read_certificate",
]
