"""Matching rows across a user's objects: inputs with labels, and `trained_on` with both."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, Dataset, Subset

from pbtools.core.modules.collecting import loader_indices
from pbtools.errors import PBToolsError

_DECLARATIONS = ("nothing", "other data")


def require_aligned(data: Any, y: Any) -> None:
    """Refuse pandas inputs and labels whose rows pair differently by index than by position."""
    first, *others = _list_indexes(data, y) or [None]
    for index in others:
        if len(index) != len(first) or index.equals(first):
            continue
        if set(index) == set(first):
            raise PBToolsError(
                "the inputs and the labels have the same index, but in different orders; pass "
                "series.loc[frame.index] to pair them by index, or series.to_numpy() by position"
            )
        if not _is_default(index) and not _is_default(first):
            raise PBToolsError(
                "the inputs and the labels have indexes with different rows; select both with "
                "one index, or pass series.to_numpy() to pair them by position"
            )


def read_trained_on(trained_on: Any, data: Any, y: Any, n: int) -> tuple[str, Tensor | None]:
    """Return the declaration in words, and the positions of the examples that the weights saw."""
    if isinstance(trained_on, str) and trained_on in _DECLARATIONS:
        return trained_on, None
    if isinstance(trained_on, Dataset):
        raise PBToolsError(
            "trained_on takes indices, not a Dataset; for a Subset, pass its .indices"
        )
    given = trained_on.cpu() if isinstance(trained_on, Tensor) else trained_on
    values = np.asarray(sorted(given) if isinstance(given, set) else given)
    if values.dtype.kind == "O" and values.ndim == 1:
        values = np.array(values.tolist())
    indexes = _list_indexes(data, y)
    if hasattr(trained_on, "get_indexer"):  # a pandas Index
        positions = np.flatnonzero(_select_by_index(trained_on, indexes))
    elif _is_mask(values, n):
        order = _align_mask(trained_on.index, indexes) if _is_pandas(trained_on) else slice(None)
        positions = np.flatnonzero(values[order])
    else:
        positions = _read_positions(trained_on, values, n)
        numberings = [index.tolist() for index in indexes] + list(_list_dataset_numberings(data))
        _require_unambiguous(set(positions.tolist()), numberings)
    return f"{len(positions):,} of those", torch.from_numpy(positions.astype(np.int64))


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc") and hasattr(value, "index")


def _is_default(index: Any) -> bool:
    return index.tolist() == list(range(len(index)))


def _list_indexes(data: Any, y: Any) -> list[Any]:
    parts = list(data.values()) if isinstance(data, Mapping) else [data]
    return [part.index for part in (*parts, y) if _is_pandas(part)]


def _get_row_labels(indexes: list[Any]) -> Any:
    """Return the examples' index. A default one, as a transformed copy has, yields to another."""
    return next((index for index in indexes if not _is_default(index)), indexes[0])


def _is_mask(values: np.ndarray, n: int) -> bool:
    """With three entries or more, zeros and ones cannot be positions, which never repeat."""
    if values.shape != (n,):
        return False
    return values.dtype == bool or (n > 2 and set(values.tolist()) <= {0, 1})


def _select_by_index(selection: Any, indexes: list[Any]) -> np.ndarray:
    if not indexes:
        raise PBToolsError(
            "trained_on is a pandas Index, but the examples have no index to look it up in; pass "
            "the DataFrame itself, or the mask frame.index.isin(trained_on)"
        )
    row_labels = _get_row_labels(indexes)
    if not row_labels.is_unique:
        raise PBToolsError(
            "trained_on is a pandas Index, but the examples' index repeats labels; pass a mask, "
            "with one entry for each example"
        )
    if not selection.isin(row_labels).all():
        raise PBToolsError("trained_on is an index with labels that the DataFrame lacks")
    return row_labels.isin(selection)


def _align_mask(mask_index: Any, indexes: list[Any]) -> Any:
    """Return the position in the mask of each example."""
    if not indexes and _is_default(mask_index):
        return slice(None)
    if indexes:
        row_labels = _get_row_labels(indexes)
        if mask_index.equals(row_labels):
            return slice(None)
        # A default index may stand for positions, and a repeated label names no single row.
        is_labelled = not (_is_default(mask_index) or _is_default(row_labels))
        if is_labelled and mask_index.is_unique and row_labels.is_unique:
            order = mask_index.get_indexer(row_labels)
            if (order >= 0).all():
                return order
    raise PBToolsError(
        "trained_on is a Series whose index is not the examples', so that pairing them by index "
        "and by position could give different orders; pass trained_on.loc[frame.index].to_numpy() "
        "to pair them by index, or trained_on.to_numpy() by position"
    )


def _read_positions(trained_on: Any, values: np.ndarray, n: int) -> np.ndarray:
    if values.ndim != 1 or values.dtype.kind not in "iu" or ((values < 0) | (values >= n)).any():
        raise PBToolsError(
            f'trained_on must be "nothing", "other data", or the examples that the weights have '
            f"seen, as indices from 0 to {n - 1} or a mask of length {n}; got {trained_on!r:.40}. "
            f"Weights that have seen every example cannot centre a prior: start afresh, with "
            f"prior_fraction=0.5"
        )
    unique, counts = np.unique(values, return_counts=True)
    if len(unique) < len(values):
        raise PBToolsError(
            f"trained_on repeats the index {unique[counts.argmax()]}; give each index once, "
            f"or a mask with one entry for each of the {n} examples"
        )
    return values


def _require_unambiguous(numbers: set[int], numberings: list[list[Any]]) -> None:
    """Refuse `numbers` if another numbering of the rows makes them select other rows."""
    for numbering in numberings:
        selected = {position for position, label in enumerate(numbering) if label in numbers}
        if not selected <= numbers or (selected != numbers and numbers <= set(numbering)):
            raise PBToolsError(
                "trained_on could mean positions among these examples, or the numbers that they "
                "have in their DataFrame or Dataset; pass a mask, with one entry for each example"
            )


def _list_dataset_numberings(data: Any) -> Iterator[list[Any]]:
    """Yield the examples' indices in each dataset that `data` was selected from."""
    if isinstance(data, DataLoader | Subset):
        selection = loader_indices(data) if isinstance(data, DataLoader) else data.indices
        indices = [int(index) for index in selection]
        yield indices
        for numbering in _list_dataset_numberings(data.dataset):
            yield [numbering[index] for index in indices]
    elif isinstance(data, ConcatDataset):
        starts = [0, *data.cumulative_sizes]
        for part, start, end in zip(data.datasets, starts, starts[1:], strict=False):
            for numbering in _list_dataset_numberings(part):
                yield [None] * start + numbering + [None] * (len(data) - end)
