"""Comparison of the answers to one task with the course's sources and with each other."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from pbtools.grading.similarity.fingerprints import (
    Document,
    FingerprintIndex,
    Hashes,
    build_document,
)
from pbtools.grading.similarity.tokens import Token

_MAX_CANDIDATES = 3  # the index's best candidates, whose overlap is then measured exactly

Span = tuple[int, int]


class Threshold(NamedTuple):
    """Two texts match if they share `overlap` tokens, which are `fraction` of the shorter one.

    An overlap of `sufficient_overlap` tokens is a match whatever surrounds it. Texts that are
    equal character for character need only `verbatim_overlap` tokens.
    """

    overlap: float
    fraction: float
    sufficient_overlap: float
    verbatim_overlap: float


class Comparator(NamedTuple):
    tokenize: Callable[[str], list[Token]]
    scaffolding: Hashes  # the sorted fingerprints of what the lab gives
    threshold: Threshold

    def find_matches(self, sources: Sequence[str], answers: Sequence[str]) -> dict[int, int]:
        """Map the index of each matching answer to its closest text in sources + answers.

        A source is preferred to another answer.
        """
        documents = {text: self._build(text) for text in {*sources, *answers}}
        substantial = [
            index
            for index, text in enumerate(answers)
            if documents[text].size >= self.threshold.verbatim_overlap
        ]
        fingerprint_index = FingerprintIndex([documents[answers[index]] for index in substantial])
        texts = [*sources, *answers]
        closest: dict[int, int] = {}
        for position, index in enumerate(substantial):
            peers = fingerprint_index.find_candidates(position)[:_MAX_CANDIDATES]
            others = [len(sources) + substantial[peer] for peer in peers]
            for candidates in (range(len(sources)), others):
                scores = {
                    other: self._score(documents[answers[index]], documents[texts[other]])
                    for other in candidates
                }
                if any(scores.values()):
                    best = closest[index] = max(scores, key=scores.__getitem__)
                    if best >= len(sources):  # the index may not offer the pair in reverse
                        closest.setdefault(best - len(sources), len(sources) + index)
                    break
        return closest

    def find_shared_spans(self, text: str, other_text: str) -> list[Span]:
        """Return the sorted, disjoint character ranges of `text` that `other_text` shares."""
        tokens = self.tokenize(text)
        document = build_document(tokens, self.scaffolding)
        is_shared = document.find_shared_tokens(np.sort(self._build(other_text).fingerprints))
        indices = np.flatnonzero(is_shared & (document.weights > 0)).tolist()
        spans: list[Span] = []
        previous = -2
        for index in sorted(indices, key=lambda index: tokens[index].start):
            start, end = tokens[index].start, tokens[index].end
            if spans and (index == previous + 1 or start <= spans[-1][1]):
                start = spans.pop()[0]
            spans.append((start, end))
            previous = index
        return spans

    def _build(self, text: str) -> Document:
        return build_document(self.tokenize(text), self.scaffolding)

    def _score(self, document: Document, other: Document) -> float:
        """Return the overlap if it reaches the threshold, and otherwise 0."""
        if document is other:
            return document.size
        overlap = min(document.measure_overlap(other), other.measure_overlap(document))
        required = self.threshold.fraction * min(document.size, other.size)
        required = min(required, self.threshold.sufficient_overlap)
        return overlap if overlap >= max(required, self.threshold.overlap) else 0
