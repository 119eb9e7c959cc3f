"""A forger who knows the format, and mends the bound and both checksums after each edit."""

import torch

from pbtools.core import saved
from pbtools.core.dense.network import DenseNetwork
from pbtools.core.run import Run
from pbtools.experiments import verify


def failures(folder):
    return {finding.name for finding in verify(folder, seed=1).findings if not finding.ok}


def forge(folder, record, posterior):
    record = record | {"bound": saved.certificate_of(record).bound}
    Run(record, DenseNetwork(posterior.layers, torch.device("cpu")), posterior, {}).save(folder)
    return failures(folder)
