"""The generalisation bound from empirical Rademacher complexity."""

import numpy as np
from numpy.typing import ArrayLike

from pbtools import _arguments as arg
from pbtools._arguments import Result


def rademacher_bound(
    empirical_risk: ArrayLike, loss_complexity: ArrayLike, n: ArrayLike, delta: ArrayLike
) -> Result:
    """risk + 2 loss_complexity + 3 sqrt(ln(2/delta) / 2n), for every member of a fixed class.

    `loss_complexity` is the empirical Rademacher complexity of the *loss* class on the sample,
    E sup_h mean_i sign_i loss(h, example_i) for a loss in [0, 1], or an upper bound on it. For the
    0-1 loss of classifiers with values ±1, that is half the complexity of the hypothesis class.
    An optimiser that misses the supremum underestimates it, and the result is then no bound.

    Args:
        empirical_risk, loss_complexity: One member's mean loss, and the complexity of the class.
        n, delta: The number of i.i.d. examples, and the probability that they are misleading.

    Returns:
        A bound on the true risk, which holds with probability 1 - delta. It may exceed 1.

    >>> round(rademacher_bound(0.1, 0.02, 1000, 0.05), 3)
    0.269
    """
    risk, complexity, n, delta = arg.broadcast(
        empirical_risk=arg.probability("empirical_risk", empirical_risk),
        loss_complexity=arg.non_negative("loss_complexity", loss_complexity),
        n=arg.count("n", n),
        delta=arg.confidence("delta", delta),
    )
    nats = np.log(2) - np.log(delta)
    return arg.rounded_up(risk + 2 * complexity + 3 * np.sqrt(nats / (2 * n)))
