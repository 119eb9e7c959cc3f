"""Hashes of token windows, and an index that finds documents with hashes in common."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from pbtools.grading.similarity.tokens import Token

WINDOW_SIZE = 6  # tokens in one fingerprint
MAX_POSTINGS = 16  # documents that a query reads for one fingerprint

_MULTIPLIERS = np.cumprod(np.full(WINDOW_SIZE, 0x5851F42D4C957F2D, dtype=np.int64))

Hashes = NDArray[np.int64]


class Document(NamedTuple):
    """The fingerprint of each window of a text, and the weight of each token."""

    fingerprints: Hashes
    weights: NDArray[np.float32]

    @property
    def size(self) -> float:
        return float(self.weights.sum())

    def find_shared_tokens(self, sorted_fingerprints: Hashes) -> NDArray[np.bool_]:
        """Return a mask of the tokens in any window whose hash is in `sorted_fingerprints`."""
        if not (len(self.fingerprints) and len(sorted_fingerprints)):
            return np.zeros(len(self.weights), dtype=bool)
        indices = np.searchsorted(sorted_fingerprints, self.fingerprints)
        is_shared = sorted_fingerprints.take(indices, mode="clip") == self.fingerprints
        return np.convolve(is_shared, np.ones(WINDOW_SIZE)) > 0

    def measure_overlap(self, other: "Document") -> float:
        """Return the total weight of this document's tokens that `other` shares."""
        return float(self.weights[self.find_shared_tokens(np.sort(other.fingerprints))].sum())


def hash_windows(tokens: Sequence[Token]) -> Hashes:
    """Return a hash of each run of `WINDOW_SIZE` tokens.

    A name is encoded as the distance to its previous use in the window, or 0 (Baker's
    parameterized matching), so `a * a + b` equals `x * x + y` and differs from `x * y + y`.
    """
    if len(tokens) < WINDOW_SIZE:
        return np.empty(0, dtype=np.int64)
    last_use: dict[str, int] = {}
    distances = np.zeros(len(tokens), dtype=np.int64)
    for index, token in enumerate(tokens):
        if token.is_name:
            distances[index] = index - last_use.get(token.text, index)
            last_use[token.text] = index
    codes = np.array([0 if token.is_name else hash(token.text) for token in tokens], np.int64)
    windows = sliding_window_view(distances, WINDOW_SIZE)
    encoded = np.where(windows <= np.arange(WINDOW_SIZE), windows, 0)
    return (encoded + sliding_window_view(codes, WINDOW_SIZE)) @ _MULTIPLIERS


def build_document(tokens: Sequence[Token], scaffolding: Hashes) -> Document:
    """Return the document of `tokens`. Windows in sorted `scaffolding` get weight 0."""
    weights = np.array([token.weight for token in tokens], dtype=np.float32)
    document = Document(hash_windows(tokens), weights)
    weights[document.find_shared_tokens(scaffolding)] = 0
    return document


class FingerprintIndex:
    """An inverted index. A query's time does not grow with the number of identical documents."""

    def __init__(self, documents: Sequence[Document]) -> None:
        self._keys = [np.unique(document.fingerprints) for document in documents]
        keys = np.concatenate([np.empty(0, np.int64), *self._keys])
        order = np.argsort(keys, kind="stable")
        lengths = [len(document_keys) for document_keys in self._keys]
        self._sorted_keys = keys[order]
        self._postings = np.repeat(np.arange(len(documents), dtype=np.int32), lengths)[order]

    def find_candidates(self, index: int) -> list[int]:
        """Return the other documents that share fingerprints with `index`, most similar first.

        A fingerprint's vote is divided among the documents that have it, so rare ones decide.
        """
        keys = self._keys[index]
        starts = np.searchsorted(self._sorted_keys, keys, "left")[:, None]
        counts = np.searchsorted(self._sorted_keys, keys, "right")[:, None] - starts
        is_valid = np.arange(MAX_POSTINGS) < counts
        postings = self._postings[(starts + np.arange(MAX_POSTINGS))[is_valid]]
        candidates, inverse = np.unique(postings, return_inverse=True)
        votes = np.bincount(inverse, np.broadcast_to(1 / counts, is_valid.shape)[is_valid])
        ranking = np.argsort(-votes.round(9), kind="stable")
        return [candidate for candidate in candidates[ranking].tolist() if candidate != index]
