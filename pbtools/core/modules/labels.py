"""Reading a user's labels into class indices or regression targets."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbtools.errors import PBToolsError

# The values of `label_type` in certificate.json. Predictions are returned in this type.
BOOLEAN, ORDERED_CATEGORICAL = "boolean", "ordered categorical"


class Labels(NamedTuple):
    """The labels `y`, which index `names` if there are any, and the type that they came in."""

    y: Tensor
    names: list[Any] | None = None
    label_type: str | None = None


def read_labels(y: Any, row_count: int, names: Sequence[Any] | None, real: bool | None) -> Labels:
    """Read `y` as regression targets if `real`, and as classes otherwise.

    If `real` is None, the run has a loss of the user's own, and the type of `y` decides.
    """
    if hasattr(y, "columns") and hasattr(y, "iloc") and len(y.columns) == 1 and _is_categorical(y):
        y = y.iloc[:, 0]
    if isinstance(y, Tensor):
        y = y.detach().cpu().double() if y.is_floating_point() else y.cpu()
    label_type = None
    if (categories := getattr(getattr(y, "dtype", None), "categories", None)) is not None:
        label_type = ORDERED_CATEGORICAL if y.dtype.ordered else None
        if names is None and label_type:
            names = _read_categories(categories.tolist())
        elif names is None and real is None and not categories.is_monotonic_increasing:
            raise PBToolsError(
                f"the loss receives class indices, which could follow the categories of y, "
                f"{categories.tolist()!r:.100}, or their sorted order; pass classes=[...] in the "
                f"order that the loss expects"
            )
    values = np.asarray(y, dtype=object if isinstance(y, list | tuple) and _has_text(y) else None)
    real = values.dtype.kind == "f" and names is None if real is None else real
    is_column = values.shape in ((row_count,), (row_count, 1))
    if not is_column and not (real and values.ndim == 2 and len(values) == row_count):
        raise PBToolsError(
            f"the labels must have shape ({row_count},), one class for each input; "
            f"got {values.shape}"
        )
    values = values if real else values.reshape(row_count)
    if (row := find_missing_value(values)) is not None:
        raise PBToolsError(f"the label of row {row} is missing; drop such rows")
    if real:
        return Labels(torch.from_numpy(values.astype(float)))
    if values.dtype.kind == "O" and not _has_text(values):
        values = np.array(values.tolist())
    if names is None and values.dtype.kind in "biuf":
        if not (np.isfinite(values) & (values == values // 1)).all():
            raise PBToolsError(
                "the labels must be whole numbers or names of classes; for regression, pass a "
                "loss with a declared range, as loss=models.Loss(function, low, high)"
            )
        label_type = BOOLEAN if values.dtype.kind == "b" else None
        return Labels(torch.from_numpy(values.astype(np.int64)), None, label_type)
    return Labels(*_encode_names(values.tolist(), names), label_type)


def read_classes(classes: Any) -> list[Any] | None:
    """Return the `classes` argument as a list that JSON can hold."""
    if classes is None:
        return None
    ordered = not isinstance(classes, str | set | frozenset) and hasattr(classes, "__iter__")
    names = [c.item() if hasattr(c, "item") else c for c in classes] if ordered else []
    simple = all(isinstance(name, str | int | float) for name in names)
    if not simple or len(set(names)) != len(names) or len(names) < 2:
        raise PBToolsError(
            f"classes must list the label of each of the model's outputs in order, each once; "
            f"got {classes!r:.60}"
        )
    return names


def require_labels_to_be_indices(labels: Sequence[Any]) -> None:
    """Refuse numeric class `labels` that a loss would receive as other numbers."""
    if _has_text(labels) or list(labels) == list(range(len(labels))):
        return
    raise PBToolsError(
        f"y has the labels {list(labels)!r:.100}, but the loss would receive the class indices 0 "
        f"to {len(labels) - 1} in their place. If it expects the labels themselves, pass y as "
        f"floats, which reach it unchanged; if it expects indices, declare that with "
        f"classes={list(labels)!r:.100}"
    )


def convert_predictions(indices: Tensor, labels: Sequence[Any], label_type: str | None) -> Any:
    """Return the labels with these `indices`, in the type that the user's labels had."""
    if label_type == ORDERED_CATEGORICAL:
        import pandas

        return pandas.Categorical.from_codes(indices.numpy(), list(labels), ordered=True)
    if _has_text(labels):
        return np.array(labels, dtype=object)[indices.numpy()]
    is_boolean = label_type == BOOLEAN and len(labels) == 2
    return torch.tensor(labels, dtype=torch.bool if is_boolean else None)[indices]


def find_missing_value(values: np.ndarray) -> int | None:
    """Return the index of the first row with None, NaN or pandas' NA, if there is one."""
    if values.dtype.kind == "O":  # NA cannot be compared
        flags = [v is None or (v != v) is True or repr(v) == "<NA>" for v in values.flat]
        missing = np.reshape(flags, values.shape)
    else:
        missing = values != values
    return int(np.argwhere(missing)[0, 0]) if missing.any() else None


def _is_categorical(frame: Any) -> bool:
    return hasattr(frame.dtypes.iloc[0], "categories")


def _read_categories(categories: list[Any]) -> list[Any]:
    """JSON cannot hold categories such as the intervals of `pandas.cut`."""
    if not all(isinstance(name, str | int | float) for name in categories):
        raise PBToolsError(
            f"the categories of y must be text or numbers, got {categories[0]!r:.40}; name them, "
            f"for example with the `labels` argument of pandas.cut"
        )
    return categories


def _encode_names(labels: list[Any], names: Sequence[Any] | None) -> tuple[Tensor, list[Any]]:
    if names is None:
        if invalid := [label for label in labels if not isinstance(label, str)]:
            raise PBToolsError(
                f"the labels must be all text or all numbers, got {invalid[0]!r:.40}"
            )
        names = sorted(set(labels))
    indices = {name: index for index, name in enumerate(names)}
    if unknown := [label for label in labels if label not in indices]:
        raise PBToolsError(f"the label {unknown[0]!r} is none of the classes {list(names)!r:.200}")
    return torch.tensor([indices[label] for label in labels]), list(names)


def _has_text(values: Any) -> bool:
    return any(isinstance(value, str) for value in values)
