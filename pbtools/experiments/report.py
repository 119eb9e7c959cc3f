"""Our runs beside the published table, as text, Markdown, LaTeX or CSV."""

import csv
import io
import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tabulate import tabulate

from pbtools._files import write_atomically
from pbtools._rounding import format_bound
from pbtools.bounds import parameter_count, relu_vc_dimension_bound
from pbtools.errors import PBToolsError
from pbtools.experiments.columns import COLUMNS
from pbtools.experiments.published import PUBLISHED, Rows

# What a table needs beyond the fields of every certificate.
FIELDS: dict[str, type] = {
    "column": str,
    "test_error": float,
    "hardware": list,
    "settings": dict,
}
SGD_FIELDS: dict[str, type] = {"sgd_train_error": float, "sgd_test_error": float}
_FILES = {"csv": "table.csv", "markdown": "table.md", "latex": "table.tex"}
_LAYOUTS = {"text": "simple", "markdown": "pipe", "latex": "latex_raw"}
_SPREAD: dict[str, Callable[..., Any]] = {"mean": np.mean, "sd": partial(np.std, ddof=1)}
_TO_LATEX = str.maketrans({"²": "$^2$", "³": "$^3$"})


def _millions(value: float) -> str:
    return f"{value / 1e6:.0f}m"


_Format = Callable[[float], str]
# For each field of Rows: its title, how to print ours, and how the paper prints its own.
_ROWS: list[tuple[str, _Format, _Format]] = [
    ("Train error", "{:.4f}".format, "{:.3f}".format),
    ("Test error", "{:.4f}".format, "{:.3f}".format),
    ("SNN train error", "{:.4f}".format, "{:.3f}".format),
    ("SNN test error", "{:.4f}".format, "{:.3f}".format),
    ("PAC-Bayes bound", format_bound, "{:.3f}".format),
    ("KL divergence", "{:.0f}".format, "{:.0f}".format),
    ("Parameters", "{:.0f}".format, lambda value: f"{value / 1000:.0f}k"),
    ("VC dimension", _millions, _millions),
]


def format_table(results: Sequence[dict[str, Any]], style: str = "text") -> str:
    """Lay out a table's runs, beside the published values if they are on MNIST.

    Args:
        results: Certificates from `read_results` or `run_table`.
        style: "text", "markdown", "latex", or "csv" for plain numbers at full precision.

    Returns:
        The table as one string.

    >>> from pbtools.experiments import read_results, shipped_results
    >>> format_table(read_results(shipped_results())[:1], "csv").splitlines()[0]
    'row,source,T-600'
    """
    if style not in (*_LAYOUTS, "csv"):
        raise PBToolsError(f"unknown style {style!r}; choose text, markdown, latex or csv")
    if not results:
        raise PBToolsError("there is no finished run to show")
    names = [name for name in COLUMNS if any(record["column"] == name for record in results)]
    sources = _sources(results)
    lines = []
    for row, (title, ours, theirs) in enumerate(_ROWS):
        if row < 2 and "sgd_train_error" not in results[0]:
            continue  # no SGD network is trained
        for number, (source, columns) in enumerate(sources.items()):
            if source in _SPREAD and row >= 6:
                continue  # the size of the network has no spread
            show = str if style == "csv" else theirs if source == "published" else ours
            cells = [show(columns[name][row]) if name in columns else "" for name in names]
            lines.append([title if style == "csv" or number == 0 else "", source, *cells])
    if style == "csv":
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows([["row", "source", *names], *lines])
        return text.getvalue()
    labels = [COLUMNS[name].label for name in names]
    if style == "latex":
        labels = [label.translate(_TO_LATEX) for label in labels]
    table = tabulate(
        lines,
        ["", "", *labels],
        tablefmt=_LAYOUTS[style],
        disable_numparse=True,
        colalign=["left", "left", *["right"] * len(names)],
    )
    prefix = {"latex": "% ", "markdown": "- ", "text": ""}[style]
    return "\n".join([table, "", *(prefix + note for note in _notes(results)), ""])


def write_tables(out: Path, results: Sequence[dict[str, Any]]) -> None:
    for style, name in _FILES.items():
        write_atomically(out / name, format_table(results, style))


def _sources(results: Sequence[dict[str, Any]]) -> dict[str, dict[str, Rows]]:
    several = len({record["seed"] for record in results}) > 1
    sources: dict[str, dict[str, Rows]] = {}
    for r in results:
        sources.setdefault(f"seed {r['seed']}" if several else "ours", {})[r["column"]] = Rows(
            r.get("sgd_train_error", math.nan),
            r.get("sgd_test_error", math.nan),
            r["mc_error"],
            r["test_error"],
            r["bound"],
            r["kl"],
            parameter_count(r["layers"]),
            relu_vc_dimension_bound(r["layers"]),
        )
    by_seed = list(sources.values())
    for name in COLUMNS:
        if len(runs := [columns[name] for columns in by_seed if name in columns]) > 1:
            for source, statistic in _SPREAD.items():
                values = statistic(np.array(runs, dtype=float), axis=0)
                sources.setdefault(source, {})[name] = Rows(*values.tolist())
    return sources | ({"published": PUBLISHED} if results[0]["dataset"] == "mnist" else {})


def _notes(results: Sequence[dict[str, Any]]) -> list[str]:
    first = results[0]
    hardware = "; ".join(dict.fromkeys(str(name) for r in results for name in r["hardware"]))
    minutes = sum(record["seconds"] for record in results) / 60
    length = ", shortened by --quick" if first["settings"].get("quick") else ""
    notes = [
        f"Ours: binary {first['dataset']}, {first['recipe']} recipe{length}; "
        f"{minutes:.1f} minutes over all runs, on {hardware}.",
        f"Each bound holds on its own with probability {1 - first['delta'] - first['delta_mc']:g}. "
        "Our SNN errors are Monte Carlo estimates.",
        "Our VC row is the upper bound of Bartlett, Harvey, Liaw and Mehrabian (2019).",
    ]
    if first["recipe"] == "tight":
        live = first["settings"].get("live_units")
        notes.append(
            f"The prior leaves {live} units of each hidden layer live, and the rest quiet."
        )
    if first["dataset"] == "mnist":
        notes.append(
            "Published: Dziugaite and Roy (2017), Table 1. Its SNN errors are upper bounds."
        )
    if len({record["seed"] for record in results}) > 1:
        notes.append(
            "mean and sd (the sample standard deviation) are over seeds; neither is a bound."
        )
        notes.append(
            "To quote the best of K seeds that were listed in advance, recompute it "
            "with both deltas divided by K."
        )
    return notes
