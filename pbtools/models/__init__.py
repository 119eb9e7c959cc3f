"""Certificates for your own `torch.nn.Module`: `learn` trains and certifies, `load` reopens."""

from pbtools.core.modules.certificate import ModelCertificate, OneNetworkCertificate
from pbtools.core.modules.certified import CertifiedModel, CertifiedNetwork, WeightLaw
from pbtools.core.modules.history import History
from pbtools.core.modules.tasks import Loss
from pbtools.models.learning import learn
from pbtools.models.loading import load

__all__ = [
    "CertifiedModel",
    "CertifiedNetwork",
    "History",
    "Loss",
    "ModelCertificate",
    "OneNetworkCertificate",
    "WeightLaw",
    "learn",
    "load",
]
