"""The files of a saved run: certificate.json and posterior.safetensors (see docs/runs.md)."""

import hashlib
import json
import math
import os
import platform
from dataclasses import fields
from importlib import metadata
from pathlib import Path
from typing import Any, TypedDict, get_type_hints

import safetensors.torch
import torch
from torch import Tensor

import pbtools
from pbtools._files import write_atomically
from pbtools._installing import update_advice
from pbtools.bounds import parameter_count
from pbtools.certificate import Certificate
from pbtools.errors import PBToolsError

FORMAT = 1
CERTIFICATE = "certificate.json"
POSTERIOR = "posterior.safetensors"

ONE_NETWORK = "one network"
# The fields of each of a run's two certificates. One set stands at the top of the file.
_SHARED = ("delta", "delta_mc", "union_penalty", "bound", "test_error")
_OF_STOCHASTIC = (*_SHARED, "mc_terms", "mc_error")
_OF_ONE = (*_SHARED, "draws", "chosen_draw", "log_ratio", "empirical_error", "class_errors")


class CommonFields(TypedDict):
    """The fields that every certificate.json has. `read_certificate` holds a file to these types.

    `delta_mc` is for this run's own estimate, as in `Certificate` and `certificate_bound`.
    """

    dataset: str
    classes: int
    recipe: str
    seed: int
    layers: list
    prior_examples: int
    n: int
    delta: float
    delta_mc: float
    kl: float
    union_penalty: float
    mc_terms: int
    mc_error: float
    bound: float
    test_error: float  # or null, if there is no test set
    seconds: float
    device: str


def read_certificate(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """Read the certificate.json of a saved run, and check its format, fields and their ranges.

    Args:
        folder: The folder of one finished run.

    Returns:
        Its fields, which always include `bound`, `test_error` and `prior_examples`.

    >>> from pbtools.experiments import shipped_results
    >>> read_certificate(shipped_results() / "T-600")["n"]
    55000
    """
    path = Path(folder) / CERTIFICATE
    if not path.is_file():
        raise PBToolsError(f"{folder} holds no {CERTIFICATE}; name the folder of one finished run")
    record = read_json(path)
    if record.get("predictor") == ONE_NETWORK:
        require_fields(record, {"stochastic": dict, "bound": float}, path)
    stochastic = as_stochastic(record)
    untested = {"test_error": 0.0} if stochastic.get("test_error", 0) is None else {}
    require_fields(stochastic | untested, get_type_hints(CommonFields), path)
    try:
        parameter_count(record["layers"])
        _ = certificate_of(stochastic).bound
    except ValueError as error:
        raise PBToolsError(f"{path} is invalid: {error}") from None
    return record


def as_one_network(record: dict[str, Any]) -> dict[str, Any]:
    """The record with the drawn network's certificate at the top, and the other one nested."""
    rest = {k: v for k, v in record.items() if k not in (*_OF_STOCHASTIC, "one_network")}
    nested = {name: record[name] for name in _OF_STOCHASTIC}
    return {**rest, "predictor": ONE_NETWORK, **record["one_network"], "stochastic": nested}


def as_stochastic(record: dict[str, Any]) -> dict[str, Any]:
    """The inverse of `as_one_network`. Any other record is returned as it is."""
    if record.get("predictor") != ONE_NETWORK:
        return record
    rest = {k: v for k, v in record.items() if k not in (*_OF_ONE, "predictor", "stochastic")}
    return {**rest, **record["stochastic"], "one_network": {k: record.get(k) for k in _OF_ONE}}


def certificate_of(record: dict[str, Any]) -> Certificate:
    return Certificate(**{field.name: record[field.name] for field in fields(Certificate)})


def require_fields(record: dict[str, Any], kinds: dict[str, type], path: Path) -> None:
    for name, kind in kinds.items():
        if name not in record:
            raise PBToolsError(f"{path} lacks the field {name!r}")
        value = record[name]
        number = kind is float and type(value) in (int, float) and math.isfinite(value)
        if not (number or (kind is not float and type(value) is kind)):
            raise PBToolsError(f"{path} has {name} = {value!r:.40}, not a valid {kind.__name__}")


def write_run(folder: Path, record: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """Write the tensors, then the certificate, whose presence therefore means "finished"."""
    content = safetensors.torch.save({k: v.cpu().contiguous().clone() for k, v in tensors.items()})
    write_atomically(folder / POSTERIOR, content)
    record = {"format": FORMAT, **record, "posterior_sha256": hashlib.sha256(content).hexdigest()}
    record["record_sha256"] = record_digest(record)
    write_json(folder / CERTIFICATE, record)
    return read_certificate(folder)


def record_digest(record: dict[str, Any]) -> str:
    """A checksum of all other fields. It shows a stray edit; it is no signature."""
    rest = {name: value for name, value in record.items() if name != "record_sha256"}
    return hashlib.sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()


def tensors_digest(tensors: dict[str, Tensor]) -> str:
    """SHA-256 of the names and the bytes of some tensors on the CPU."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].contiguous().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def checksum_fault(record: dict[str, Any], folder: Path) -> str | None:
    tensors = hashlib.sha256((folder / POSTERIOR).read_bytes()).hexdigest()
    if record.get("posterior_sha256") != tensors:
        return f"{POSTERIOR} is not the file that was certified"
    if record.get("record_sha256") != record_digest(record):
        return f"{CERTIFICATE} was changed after it was written"
    return None


def versions() -> dict[str, str]:
    packages = {name: metadata.version(name) for name in ("torch", "numpy", "scipy")}
    return {"pbtools": pbtools.__version__, "python": platform.python_version(), **packages}


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(record, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object whose `format` this version understands."""
    try:
        record = json.loads(path.read_bytes())
    except ValueError as error:
        raise PBToolsError(f"{path} is truncated or not JSON ({error})") from None
    check_format(record.get("format") if isinstance(record, dict) else None, path)
    return record


def check_format(version: object, path: Path) -> None:
    if type(version) is not int or version < 1:
        raise PBToolsError(f"{path} has no valid format number; pbtools did not write it")
    if version > FORMAT:
        raise PBToolsError(
            f"{path} has the newer format {version}, and this pbtools reads {FORMAT}; "
            f"{update_advice()}"
        )


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.exists():
        raise PBToolsError(
            f"{path} is missing; of the shipped tables only paper/T-600 has its tensors, "
            f"and `pbtools table` makes the others"
        )
    try:
        return safetensors.torch.load(path.read_bytes())
    except safetensors.SafetensorError:
        raise PBToolsError(f"{path} is truncated or damaged; restore it from a copy") from None


def take(tensors: dict[str, Tensor], name: str, shape: tuple[int, ...], path: Path) -> Tensor:
    """Remove one finite tensor of this shape. A scalar `prior_log_std` is expanded to it."""
    if name not in tensors:
        raise PBToolsError(f"{path} lacks the tensor {name}")
    tensor = tensors.pop(name)
    if tensor.shape != shape and (not name.endswith(".prior_log_std") or tensor.ndim):
        raise PBToolsError(
            f"{path} has {name} of shape {tuple(tensor.shape)}, "
            f"but the network needs {tuple(shape)}"
        )
    if name.startswith("layers.") and not bool(tensor.isfinite().all()):
        raise PBToolsError(f"{path} has NaN or infinite values in {name}")
    return tensor.expand(shape)
