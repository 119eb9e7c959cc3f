"""The two entry points: marking a class, and checking one notebook."""

import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import psutil

from pbtools._files import shipped
from pbtools.course.release import find_checkout
from pbtools.errors import PBToolsError
from pbtools.grading.assignment import Lab, normalize_lab_number, read_labs
from pbtools.grading.execution.limits import Limits
from pbtools.grading.execution.marking import Marker, mark_own_notebook
from pbtools.grading.execution.sandbox import Sandbox, SandboxMode
from pbtools.grading.lms import read_roster
from pbtools.grading.migrations import check_default_solutions, migrate
from pbtools.grading.reports.images import ImageStore
from pbtools.grading.schema import Record, Student
from pbtools.grading.storage.ledger import Ledger
from pbtools.grading.storage.options import Options, load_options, save_options
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.state import StateStore
from pbtools.grading.submissions.discovery import Upload, find_uploads
from pbtools.grading.submissions.files import read_file
from pbtools.grading.submissions.intake import import_uploads, read_notebook, store_student_images
from pbtools.grading.submissions.notebook import UnreadableError
from pbtools.grading.term import Term


def grade(
    submissions: str | Path | None,
    out: str | Path,
    *,
    lab: str | None = None,
    jobs: int | None = None,
    solutions: str | Path | None = None,
    limits: Limits | None = None,
    say: Callable[[str], None] | None = None,
    roster: str | Path | Sequence[str | Path] = (),
    sandbox: bool = True,
) -> list[Record]:
    """Mark a class. Use one directory for the whole term: a run adds to it, and loses nothing.

    Args:
        submissions: A zip, a directory or one notebook. With None, only the grader's sheets are
            read again.
        out: The directory for the marks, the grader's sheets, the feedback and the report. It
            remembers `solutions`, `limits` and `roster` for later runs.
        lab: The only lab to mark, such as "01". By default, every lab that is found.
        jobs: The number of submissions at once. By default one for each core, as memory allows.
        solutions: The directory of solved labs. By default, solutions/ of the checkout.
        limits: The resources that student code may use. By default, `Limits()`.
        say: A function that receives the messages. With it, no progress bar is drawn.
        roster: A system's gradebook export or grading worksheet, a plain list, or several.
        sandbox: With False, student code runs without a sandbox, and report.html says so. With
            True, a `PBToolsError` gives the remedy if code must run and no sandbox works.

    Returns:
        The rows of marks.csv, one `Record` for each student and lab.

    >>> records = grade("submissions.zip", "marks", lab="01")  # doctest: +SKIP
    """
    source = Path(submissions) if submissions else None
    output_path = Path(out)
    notify = say or partial(print, file=sys.stderr)
    if jobs is not None and jobs < 1:
        raise PBToolsError(f"--jobs must be at least 1, not {jobs}")
    if (source and output_path.resolve() == source.resolve()) or output_path.is_file():
        raise PBToolsError(f"--out needs a directory of its own, not {out}")
    store = StateStore(output_path)
    options = _resolve_options(store, solutions, limits, notify)
    solutions_path = options.solutions or _find_default_solutions()
    labs = read_labs(solutions_path)
    only_lab = None if lab is None else normalize_lab_number(lab)
    if only_lab is not None and only_lab not in labs:
        raise PBToolsError(f"there is no lab {lab}; the labs are {', '.join(labs)}")
    roster_paths = [roster] if isinstance(roster, str | Path) else roster or ()
    rosters = [read_roster(Path(path)) for path in roster_paths]
    uploads = _open_input(source, labs, store)

    with store.acquire_lock():
        if migrate(store):
            notify(
                f"{out} is converted from an earlier format, with its marks. It did not store "
                f"--solutions or --time-limit, so give them once if you used them."
            )
        output = OutputDirectory(output_path, store, notify)
        output.ignore_in_git()
        ledger = Ledger(store)
        if not options.solutions and not store.get_path("options").exists():
            check_default_solutions(ledger, labs)
        save_options(options, store)
        if source:
            import_uploads(uploads, labs, only_lab, ledger)
        term = Term(ledger, labs, rosters, only_lab, output)
        if source:
            term.report_superseded_files()
        private_paths = [path for path in (source, output_path, solutions_path) if path]
        mode = SandboxMode.REQUIRED if sandbox else SandboxMode.DISABLED
        with Sandbox(options.limits, private_paths, mode) as kernel_sandbox:
            automatic_marks = Marker(labs, ledger, store, kernel_sandbox).mark_entries(
                [item.counted for item in term.submissions if item.counted.work],
                only_lab,
                jobs or _get_default_job_count(options.limits),
                notify,
                say is None,
            )
        return term.publish(automatic_marks)


def check_notebook(path: str | Path) -> Record:
    """Mark a notebook as `grade` would, but on the visible checks. The file is only read.

    Args:
        path: The notebook.

    Returns:
        Its `Record`, which prints as a report. A `PBToolsError` says why it cannot be marked.

    >>> print(check_notebook("my-lab.ipynb"))  # doctest: +SKIP
    """
    path = Path(path)
    if not path.is_file():
        raise PBToolsError(f"{path} is not a file; name the notebook that you will hand in")
    labs = read_labs(shipped("notebooks"), solved=False)
    try:
        notebook, lab = read_notebook(read_file(path), path.name, labs)
    except UnreadableError as error:
        raise PBToolsError(f"{path.name} {error}") from None
    with tempfile.TemporaryDirectory() as directory:
        notebook = store_student_images(notebook, lab, ImageStore(Path(directory)))
    record = mark_own_notebook(notebook, lab)
    record.student = Student(path.stem)
    record.file = path.name
    for answer in record.answers:
        if answer.optional:
            record.drop(answer)
    return record


def _resolve_options(
    store: StateStore,
    solutions: str | Path | None,
    limits: Limits | None,
    notify: Callable[[str], None],
) -> Options:
    """Return the given options, with the stored value of each one that is None."""
    stored = load_options(store)
    reused = Options(None if solutions else stored.solutions, Limits() if limits else stored.limits)
    if reused.solutions and not reused.solutions.is_dir():
        raise PBToolsError(
            f"these marks were made with the solutions in {reused.solutions}, which is missing; "
            f"name its new location with --solutions DIR"
        )
    if reused != Options():
        notify(f"Using the options of an earlier run: {reused}")
    return Options(Path(solutions) if solutions else stored.solutions, limits or stored.limits)


def _open_input(
    source: Path | None, labs: Mapping[str, Lab], store: StateStore
) -> Iterable[Upload]:
    """Raises `PBToolsError` if there is nothing to mark, before the output directory is made."""
    output_path = store.directory.parent
    if not source:
        if not store.get_path("records").exists():
            raise PBToolsError(f"{output_path} holds no marks yet; name the submissions to mark")
        return ()
    uploads = find_uploads(source, {lab.file_name for lab in labs.values()}, excluded=output_path)
    if not (first := next(uploads, None)):
        raise PBToolsError(f"{source} holds no submissions")
    return chain([first], uploads)


def _find_default_solutions() -> Path:
    try:
        return find_checkout() / "solutions"
    except PBToolsError:
        raise PBToolsError("solutions/ was not found; name it with --solutions DIR") from None


def _get_default_job_count(limits: Limits) -> int:
    core_count = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    return max(1, min(core_count, psutil.virtual_memory().total // limits.memory))
