"""The course's tightest certificates, and running any design as they are run."""

import os
from typing import Any, NamedTuple

from pbtools.core.modules.running import certify_module
from pbtools.errors import PBToolsError
from pbtools.experiments.recipes.design import DataFreePrior, Design
from pbtools.experiments.recipes.learnt_design import LearntDesign, LearntPrior
from pbtools.experiments.recipes.pixel_design import PixelDesign, PixelNetwork

AnyDesign = Design | LearntDesign | PixelDesign
_RECIPES = {Design: DataFreePrior, LearntDesign: LearntPrior, PixelDesign: PixelNetwork}


class Record(NamedTuple):
    """One of `RECORDS`.

    Attributes:
        design: What is trained and certified.
        published, source: The published certificate that it is set against, and its authors.
        differences: How our setting differs from theirs.
    """

    design: AnyDesign
    published: float
    source: str
    differences: str


_EDGES: dict[str, Any] = {"features": "gradients", "orientations": 12, "contrast": 7, "passes": 100}
_LONG: dict[str, Any] = {"epochs": 150, "learning_rate": 0.06}
_SMALL = "fixed gradient features and {}, not a network on pixels"
_LOTFI = (
    _SMALL.format("a linear model")
    + "; a stochastic predictor at 0.965, not a deterministic one at 0.95"
)
_SAME_SETTING = (
    "the same setting, with a smaller CNN that is drawn from a posterior, not compressed"
)

RECORDS = {
    "mnist-binary": Record(
        Design(deskew=True, cells=5, span=16, hidden=16, **_EDGES, **_LONG),
        0.161,
        "Dziugaite and Roy (2017)",
        _SMALL.format("one small hidden layer") + "; 60,000 examples, not 55,000",
    ),
    "mnist": Record(
        Design(classes=10, deskew=True, cells=5, span=16, hidden=0, **_EDGES, **_LONG),
        0.116,
        "Lotfi et al. (2022)",
        _LOTFI,
    ),
    "fashion-mnist": Record(
        Design(
            dataset="fashion-mnist",
            classes=10,
            root=True,
            cells=11,
            span=26,
            hidden=0,
            **_EDGES,
            **_LONG,
        ),
        0.328,
        "Lotfi et al. (2022)",
        _LOTFI,
    ),
    "mnist-learnt-prior": Record(
        LearntDesign(choices=4),
        0.0155,
        "Pérez-Ortiz et al. (2021)",
        "another CNN, with batch norm and augmented prior data; "
        "its convolutions are frozen at the prior, and only its last layer is random",
    ),
    "mnist-pixels": Record(
        PixelDesign(epochs=200, draws=20), 0.116, "Lotfi et al. (2022)", _SAME_SETTING
    ),
    "fashion-mnist-pixels": Record(
        PixelDesign(
            dataset="fashion-mnist",
            first_channels=12,
            first_kernel=3,
            second_channels=24,
            pooling="max",
            epochs=160,
            draws=20,
        ),
        0.328,
        "Lotfi et al. (2022)",
        _SAME_SETTING,
    ),
}


def run_design(
    design: AnyDesign,
    *,
    folder: str | os.PathLike[str] | None = None,
    device: str = "auto",
    progress: bool = True,
) -> Any:
    """Train and certify on the 60,000 training pictures. Once saved, `pbtools verify` can check it.

    After a search, quote the bound that `verify` gives: the best of many runs had lucky noise.

    Args:
        design: The features, the model and the training.
        folder: If given, the run is saved there, and the same call resumes it after a kill.
        device: "auto", "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        The predictor, which takes `design.inputs(images)`, and its certificate: a
        `CertifiedNetwork` for a `PixelDesign`, and otherwise a `CertifiedModel`.

    >>> design = Design(features="cosine", frequencies=6, hidden=0, epochs=1, passes=1)
    >>> run_design(design, progress=False).bound < 0.3
    True
    """
    return _run(design, 0, folder, device, progress)


def run_record(
    name: str, out: str | os.PathLike[str], *, device: str = "auto", progress: bool = True
) -> Any:
    """Make one of the course's records, resume it after a kill, or load it if it is finished.

    Args:
        name: A key of `RECORDS`.
        out: The folder for its checkpoints and the saved run.
        device: "auto", "cpu" or "cuda".
        progress: Whether to show a progress bar.

    Returns:
        The predictor and its certificate, as `run_design` returns them.

    >>> run_record("mnist", "runs/mnist").bound < 0.1  # doctest: +SKIP
    True
    """
    if name not in RECORDS:
        raise PBToolsError(f"unknown record {name!r}; choose from {' '.join(RECORDS)}")
    # The records were found with `run_design`, so they are certified with other noise than it uses.
    return _run(RECORDS[name].design, 1, out, device, progress)


def _run(
    design: AnyDesign, draw: int, folder: str | os.PathLike[str] | None, device: str, progress: bool
) -> Any:
    for kind, recipe in _RECIPES.items():
        if isinstance(design, kind):
            certified = certify_module(recipe(design, draw), folder, device, progress)
            return certified.deterministic() if kind is PixelDesign else certified
    raise PBToolsError(f"design must be a Design, LearntDesign or PixelDesign, got {design!r:.40}")
