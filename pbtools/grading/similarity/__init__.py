"""Detection of copied answers: from the reference code, the solutions or another student."""

from pbtools.grading.similarity.matching import Match, flag_matches

__all__ = ["Match", "flag_matches"]
