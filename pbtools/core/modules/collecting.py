"""Collecting the examples of a Dataset or a DataLoader, each once and in the order of its index."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import data as torch_data

from pbtools.core.modules.data import generator_states
from pbtools.errors import PBToolsError

LABEL_KEYS = ("labels", "label")  # in a dict, these entries are never inputs
_WHOLE_OR_SUBSET = (torch_data.SequentialSampler, torch_data.RandomSampler)


def collect(source: Any) -> tuple[Tensor | dict[str, Tensor], Any]:
    """All inputs, stacked, and all labels."""
    loader = source if isinstance(source, torch_data.DataLoader) else None
    dataset = source if loader is None else loader.dataset
    if isinstance(dataset, torch_data.IterableDataset) or not hasattr(dataset, "__len__"):
        raise PBToolsError("the Dataset must have a length and an index; collect a stream first")
    indices = range(len(dataset)) if loader is None else loader_indices(loader)
    if not indices:
        raise PBToolsError("the Dataset must hold at least one example")
    if loader is not None and loader.collate_fn is not torch_data.default_collate:
        return _read_all(lambda index: _collated(loader, index), indices, dataset)
    if type(dataset) is torch_data.TensorDataset and len(dataset.tensors) == 2:
        x, y = dataset.tensors
        return (x, y) if len(indices) == len(x) else (x[indices], y[indices])
    return _read_all(lambda index: split_pair(dataset[index]), indices, dataset)


def split_pair(example: Any) -> tuple[Any, Any]:
    """The input and the label of an example, or of a batch."""
    if isinstance(example, tuple | list) and len(example) == 2:
        return example[0], example[1]
    for key in LABEL_KEYS if isinstance(example, Mapping) else ():
        if key in example:
            return {name: example[name] for name in example if name != key}, example[key]
    raise PBToolsError(
        'the examples came without labels; give y, (input, label) pairs, or dicts with a "labels" '
        "entry. Several inputs go in a dict, under the names of the model's arguments"
    )


def to_tensor(value: Any, name: str) -> Tensor:
    if isinstance(value, Tensor):
        return value.detach().cpu()
    found = type(value).__name__
    if isinstance(value, np.ndarray | np.generic | int | float | list | tuple) or hasattr(
        value, "to_numpy"
    ):
        try:
            array = np.array(value)
            found = "text" if array.dtype.kind in "US" else f"values of type {array.dtype}"
            return torch.from_numpy(array)
        except ValueError:
            found = (
                "rows of different lengths; pad them to one length, or, if they are several "
                "inputs of one example, pass those as a dict under the names of the arguments"
            )
        except TypeError:
            pass
    hint = "; add ToTensor to its transform" if "Image" in found else ""
    raise PBToolsError(f"{name} must be tensors or numeric arrays, got {found}{hint}")


def loader_indices(loader: Any) -> list[int]:
    """The examples that a loader visits. Its shuffling and its dropping of a batch are ignored."""
    batches = loader.batch_sampler
    if batches is None:
        raise PBToolsError("the DataLoader must have a batch_size; or pass its dataset")
    sampler: Any = batches.sampler if type(batches) is torch_data.BatchSampler else batches
    everything = list(range(len(loader.dataset)))
    if type(sampler) in _WHOLE_OR_SUBSET and not getattr(sampler, "replacement", False):
        indices = everything[: len(sampler.data_source)]
    elif type(sampler) is torch_data.SubsetRandomSampler:
        indices = sorted(map(int, sampler.indices))
    elif isinstance(sampler, list | tuple | range) and sampler is not batches:
        indices = sorted(map(int, sampler))
    else:
        indices = []
    if len(set(indices)) != len(sampler) or not indices:
        raise PBToolsError(
            f"the DataLoader's {type(sampler).__name__} may repeat or favour some examples, so "
            f"they would not be i.i.d.; pass the loader's dataset. For rare classes, set "
            f"per_class=True"
        )
    return indices


def _collated(loader: Any, index: int) -> tuple[Any, Any]:
    """Each example is collated alone, so that it cannot depend on the others of a batch."""
    x, y = split_pair(loader.collate_fn([loader.dataset[index]]))
    return {name: x[name][0] for name in x} if isinstance(x, Mapping) else x[0], y[0]


def _read_all(
    read: Callable[[int], tuple[Any, Any]], indices: Sequence[int], dataset: Any
) -> tuple[Tensor | dict[str, Tensor], Any]:
    held = getattr(dataset, "__dict__", {}).values()
    before, inputs, labels = generator_states(*held), [], []
    for index in indices:
        x, y = read(index)
        inputs.append(_parts(x))
        labels.append(y if isinstance(y, str) else to_tensor(y, "the Dataset's labels").tolist())
    shapes = {tuple((key, part.shape) for key, part in x.items()) for x in inputs}
    if len(shapes) > 1 or len({np.shape(y) for y in labels}) > 1:
        raise PBToolsError("the Dataset's examples differ in shape; pad or resize them to one size")
    # A part of it is read again; or all, if reading it drew random numbers.
    step = 1 if generator_states(*held) != before else max(len(indices) // 200, 1)
    for index, first in zip(indices[::step], inputs[::step], strict=True):
        again = _parts(read(index)[0])
        if not all(torch.equal(first[key].nan_to_num(), again[key].nan_to_num()) for key in first):
            raise PBToolsError(
                "the Dataset's transforms are random, so the bound would be for distorted inputs; "
                "remove those, and pass them as `augment`"
            )
    stacked = {key: torch.stack([x[key] for x in inputs]) for key in inputs[0]}
    return stacked.get("", stacked), labels


def _parts(x: Any) -> dict[str, Tensor]:
    """Copies, since a Dataset may reuse a buffer. A plain input has the key ""."""
    parts = x if isinstance(x, Mapping) else {"": x}
    return {key: to_tensor(parts[key], f"the Dataset's {key or 'inputs'}").clone() for key in parts}
