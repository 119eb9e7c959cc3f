"""Marking a class, and checking one's own notebook before handing it in. See docs/grading.md.

`pipeline` and `term` pass the submissions through these subpackages in order:

    submissions   discovery and parsing of files, and selection of the file that counts
    lms           one adapter for each learning management system: file names, rosters, uploads
    roster        the class, and the owner of each file
    analysis      the student's part of each exercise
    execution     sandboxed execution against the lab's checks
    similarity    comparison with the reference, the solutions and the class
    manual        written marks, weights, deadlines and overrides
    reports       tables and pages
    storage       the ledger, and backups of replaced files

`migrations` converts the output directories of earlier releases.
"""

from pbtools.grading.execution.limits import Limits
from pbtools.grading.pipeline import check_notebook, grade
from pbtools.grading.schema import Record

__all__ = ["Limits", "Record", "check_notebook", "grade"]
