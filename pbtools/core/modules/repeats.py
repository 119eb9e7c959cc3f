"""Refusing a sample in which examples were copied, since it is not i.i.d.

These tests find the usual results of oversampling and of augmenting beforehand. No test can
establish independence.
"""

import numpy as np
import torch
from torch import Tensor

from pbtools.errors import PBToolsError

_TOLERATED_FRACTION = 0.02  # of examples that are copies
_CHANCE_FACTOR = 3  # by which equal pairs may exceed the estimate of those due to chance
_MINIMUM_GROUP_COUNT = 30  # a regular pattern in fewer groups can be chance
_MAXIMUM_GROUP_SIZE = 100
_PAIR_COUNT, _QUERY_COUNT, _MAXIMUM_COLUMN_COUNT = 4000, 32, 1024


def require_no_copies(x: Tensor, y: Tensor) -> None:
    """Raise a `PBToolsError` if the examples repeat in a way that chance does not explain."""
    rows = x.flatten(1)
    labels = _number_rows(y.reshape(len(y), -1))
    groups = _number_rows(rows)
    copy_count = len(rows) - 1 - int(groups.max())
    evidence = None
    if copy_count > _TOLERATED_FRACTION * len(rows):
        if _has_regular_counts(groups, labels) or not _is_explained_by_chance(rows, groups, labels):
            evidence = f"{copy_count:,} of the {len(rows):,} inputs are copies of others"
    elif factor := _find_label_repetition(labels):
        evidence = f"the sequence of labels is a shorter one, repeated {factor} times"
    elif _has_near_copies(rows, labels):
        evidence = "nearly every input has a few near copies with the same label"
    if evidence:
        raise PBToolsError(
            f"{evidence}, as after oversampling or augmenting, so the examples are not i.i.d. "
            f"Pass each original example once, with per_class=True for rare classes and `augment` "
            f"for distortions. If every row is an independent draw that happens to repeat, "
            f"declare that with natural_repeats=True"
        )


def _number_rows(rows: Tensor) -> np.ndarray:
    """Return an index from 0 for each row, which equal rows share."""
    indices: dict[int, int] = {}
    hashes = (hash(row.tobytes()) for part in rows.split(1024) for row in part.contiguous().numpy())
    return np.array([indices.setdefault(value, len(indices)) for value in hashes])


def _count_equal_pairs(values: np.ndarray) -> float:
    counts = np.unique(values, return_counts=True)[1].astype(float)
    return float(counts @ (counts - 1))


def _has_regular_counts(groups: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether all inputs, or all of one class, occur a multiple of some k > 1 times."""
    frequent_labels = np.flatnonzero(np.bincount(labels) >= 2 * _MINIMUM_GROUP_COUNT)
    for selected in (groups, *(groups[labels == label] for label in frequent_labels)):
        counts = np.unique(selected, return_counts=True)[1]
        if len(counts) >= _MINIMUM_GROUP_COUNT and np.gcd.reduce(counts) > 1:
            return True
    return False


def _is_explained_by_chance(rows: Tensor, groups: np.ndarray, labels: np.ndarray) -> bool:
    """Compare the pairs of equal inputs with two estimates of those that chance would give."""
    pair_count, equal_pairs = len(rows) * (len(rows) - 1), _count_equal_pairs(groups)
    # A copy has the label of its original, so equal inputs with other labels arose by chance.
    conflicts = equal_pairs - _count_equal_pairs(groups * (labels.max() + 1) + labels)
    conflict_rate = 1 - _count_equal_pairs(labels) / pair_count
    if conflicts and equal_pairs <= _CHANCE_FACTOR * conflicts / conflict_rate:
        return True
    # A single column predicts its own repeats. Unless its values lie on a grid, only a few of
    # them, such as zero, can repeat by chance.
    if rows.shape[1] == 1 and (np.bincount(groups) > 1).sum() >= _MINIMUM_GROUP_COUNT:
        gaps = rows.unique().double().diff()
        return bool(gaps.median() < 8 * gaps.min())
    return equal_pairs <= _CHANCE_FACTOR * _estimate_collision_rate(rows, groups) * pair_count


def _estimate_collision_rate(rows: Tensor, groups: np.ndarray) -> float:
    """Estimate the probability that two independent inputs are equal.

    Each column agrees with its own rate, or with its rate given agreement in an earlier column if
    that is higher. The latter is measured on pairs of unequal inputs, which no copy affects.
    """
    pair_count = len(rows) * (len(rows) - 1)
    columns = rows[:, (rows != rows[0]).any(0)]
    columns = columns[:, :: columns.shape[1] // _MAXIMUM_COLUMN_COUNT + 1]
    rates = torch.tensor([_count_equal_pairs(column.numpy()) / pair_count for column in columns.T])
    first, second = np.random.RandomState(0).randint(len(rows), size=(2, _PAIR_COUNT))
    unequal = groups[first] != groups[second]
    agreements = (columns[first[unequal]] == columns[second[unequal]]).float()
    joint = agreements.T @ agreements
    support = joint.diagonal()
    conditional = (joint / support).where(support >= 50, 0).tril(-1)
    return float(torch.maximum(rates, conditional.amax(1)).prod()) if len(rates) else 1.0


def _find_label_repetition(labels: np.ndarray) -> int | None:
    """Return k if `labels` is an irregular sequence, tiled k times or with each entry k times."""
    for factor in range(2, _MAXIMUM_GROUP_SIZE + 1):
        if len(labels) % factor:
            continue
        for copies in (labels.reshape(factor, -1), labels.reshape(-1, factor).T):
            if (copies == copies[0]).all() and _is_irregular(copies[0]):
                return factor
    return None


def _is_irregular(labels: np.ndarray) -> bool:
    """A sorted or a cyclic order of the classes, in runs of any length, is no sign of copying."""
    boundaries = np.flatnonzero(np.diff(labels, prepend=-1))
    runs = labels[boundaries]
    period = len(np.unique(runs))
    breaks = (runs[period:] != runs[:-period]).sum() + np.count_nonzero(np.diff(boundaries, 2))
    return len(runs) > period and breaks >= _MINIMUM_GROUP_COUNT


def _has_near_copies(rows: Tensor, labels: np.ndarray) -> bool:
    """Return whether the inputs form many small, tight and pure clusters, as jittering makes."""
    neighbour_count = min(len(rows) // _MINIMUM_GROUP_COUNT, _MAXIMUM_GROUP_SIZE)
    if neighbour_count < 2 or rows.shape[1] < 2 or not rows.is_floating_point():
        return False
    # Half of the queries are outside the largest class, in which any cluster is likely to be pure.
    is_largest = labels == np.bincount(labels).argmax()
    if is_largest.all():
        return False
    halves = (np.flatnonzero(mask) for mask in (is_largest, ~is_largest))
    indices = np.concatenate([half[:: len(half) // _QUERY_COUNT + 1] for half in halves])
    columns = rows[:, :: rows.shape[1] // 256 + 1]
    lowest, highest = (bound.double() for bound in columns.aminmax(dim=0))
    span = (highest - lowest).where(highest > lowest, 1)
    queries = (columns[torch.from_numpy(indices)] - lowest) / span
    parts = [torch.cdist(queries, (part - lowest) / span) for part in columns.split(8192)]
    distances, neighbours = torch.cat(parts, 1).topk(neighbour_count + 1, largest=False)
    ratios, ends = (distances[:, 2:] / distances[:, 1:-1]).nan_to_num(0, 0).max(1)
    same_label = torch.from_numpy(labels[neighbours.numpy()] == labels[indices, None])
    is_pure = same_label.cumprod(1).sum(1) >= ends + 2
    is_copied = ((ratios > 4) & is_pure).numpy()
    return bool(min(is_copied.mean(), is_copied[~is_largest[indices]].mean()) > 0.9)
