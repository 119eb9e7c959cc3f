"""PAC-Bayes bounds, certificates for stochastic networks, and the labs that teach them.

Importing this package loads neither torch nor matplotlib. The functions below are the most used
ones of `pbtools.bounds`.
"""

from pbtools.bounds import (
    kl_bernoulli,
    kl_inverse,
    kl_inverse_lower,
    mcallester_bound,
    seeger_bound,
)
from pbtools.certificate import Guarantee
from pbtools.errors import PBToolsError

__version__ = "0.2.0"

__all__ = [
    "Guarantee",
    "PBToolsError",
    "kl_bernoulli",
    "kl_inverse",
    "kl_inverse_lower",
    "mcallester_bound",
    "seeger_bound",
]
