"""Reading a user's inputs and labels, in any usual container, into two tensors on the CPU."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pbtools.core.modules.collecting import LABEL_KEYS, collect, split_pair, to_tensor
from pbtools.core.modules.feeding import InputForm, pack
from pbtools.core.modules.labels import find_missing_value, read_labels
from pbtools.core.modules.row_identity import require_aligned
from pbtools.errors import PBToolsError


class Sample(NamedTuple):
    """The inputs x, how they came, and the labels y. If there are `names`, y indexes them."""

    x: Tensor
    y: Tensor
    form: InputForm
    names: list[Any] | None
    label_type: str | None = None


def read_examples(
    data: Any,
    y: Any = None,
    *,
    like: InputForm | None = None,
    names: Sequence[Any] | None = None,
    real_targets: bool | None = False,
) -> Sample:
    """Read labelled examples. A Dataset or a DataLoader is read once, transforms included.

    `like` and `names` are those of an earlier sample, whose columns and classes these must have.
    `real_targets` says whether y is for regression; None leaves that to its type.
    """
    if isinstance(data, Dataset | DataLoader):
        if y is not None:
            raise PBToolsError(f"a {type(data).__name__} brings its own labels; leave y out")
        data, y = collect(data)
    elif y is None and isinstance(data, Mapping):
        data, y = split_pair(data)
    elif y is None:
        raise PBToolsError(
            f"give inputs and labels, or a Dataset or DataLoader of (input, label) pairs; "
            f"got a {type(data).__name__} without labels"
        )
    require_aligned(data, y)
    _require_one_input(data, y)
    x, form = read_inputs(data, like)
    targets, names, label_type = read_labels(y, len(x), names, real_targets)
    if targets.is_floating_point():
        targets = _numbers(targets, "the targets", least=1)
    return Sample(x, targets, form, names, label_type)


def read_inputs(data: Any, like: InputForm | None = None) -> tuple[Tensor, InputForm]:
    """Real inputs become float32. Whole numbers, such as token indices, are left as they are."""
    if isinstance(data, Mapping):
        keys = [name for name in data if name not in LABEL_KEYS]
        parts = {name: _numbers(data[name], f"the inputs {name!r}", least=1) for name in keys}
        return pack(parts, like)
    if like and like.fields:
        raise PBToolsError(f"the inputs must be a dict with the keys {', '.join(like.fields)}")
    columns = None
    if hasattr(data, "columns"):
        data, columns = _read_frame(data, like.columns if like else None)
    return _numbers(data, "the inputs", least=2), InputForm(columns=columns)


def _require_one_input(data: Any, y: Any) -> None:
    """Refuse a list with an array for each argument of the model, in place of one for each row."""
    if not isinstance(data, list | tuple) or not data or not hasattr(y, "__len__"):
        return
    row_counts = {part.shape[0] if getattr(part, "ndim", 0) else None for part in data}
    if row_counts == {len(y)} and len(data) != len(y):
        raise PBToolsError(
            f"the inputs are a {type(data).__name__} of {len(data)} arrays with {len(y)} rows "
            f"each; pass several inputs as a dict, under the names of the arguments of the "
            f"model's forward method"
        )


def _numbers(data: Any, name: str, least: int) -> Tensor:
    x = to_tensor(data, name)
    if x.ndim < least or x.numel() == 0:
        raise PBToolsError(
            f"{name} must have one row for each example, and at least one; "
            f"got shape {tuple(x.shape)}"
        )
    if x.is_floating_point():
        x = x.float()
        if not bool(torch.stack(x.aminmax()).isfinite().all()):
            raise PBToolsError(f"{name} hold NaN, infinities, or values too large for float32")
    return x


def _read_frame(frame: Any, wanted: list[str] | None) -> tuple[np.ndarray, list[str] | None]:
    """A DataFrame's columns are matched by name, in any order."""
    labels = {str(label): label for label in frame.columns}
    if len(labels) < len(frame.columns):
        raise PBToolsError("the DataFrame has two columns of the same name; rename or drop one")
    if missing := [name for name in wanted or () if name not in labels]:
        raise PBToolsError(f"the DataFrame lacks the column {missing[0]!r}, which the model takes")
    columns = {name: np.asarray(frame[labels[name]]) for name in wanted or labels}
    if not columns:
        raise PBToolsError("the DataFrame has no columns")
    for name, values in columns.items():
        if (row := find_missing_value(values)) is not None:
            raise PBToolsError(
                f"column {name!r} has a missing value in row {row}; drop such rows, or fill them "
                f"with a constant that you fix without looking at the examples"
            )
        if values.dtype.kind not in "biuf":
            raise PBToolsError(
                f"column {name!r} holds {values[0]!r:.30}, which is no number; drop the column, "
                f"or encode it with a list of categories that you fix beforehand"
            )
    named = any(isinstance(label, str) for label in frame.columns)
    return np.stack(list(columns.values()), axis=1), list(columns) if named else None
