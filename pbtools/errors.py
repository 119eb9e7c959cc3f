"""The error for faults that a user can mend, and the result of looking for one."""

from typing import NamedTuple


class PBToolsError(ValueError):
    """A bad file, setting or set-up. The message is one line: the cause, then the remedy.

    >>> from pbtools import datasets
    >>> try:
    ...     datasets.load("mnist", "validation")
    ... except PBToolsError as error:
    ...     print(error)
    unknown split 'validation'; choose train or test
    """


class Finding(NamedTuple):
    name: str
    ok: bool
    detail: str
