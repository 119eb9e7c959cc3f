"""Lab 06 imports `split_layers` from here."""

from pbtools.core.dense.mlp import split_layers

__all__ = ["split_layers"]
