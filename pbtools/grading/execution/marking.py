"""The automatic marks of notebooks: analysing the answers, running them, and caching results."""

import sys
import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

import pbtools
from pbtools.errors import PBToolsError
from pbtools.grading.analysis.additions import extract_written_answers
from pbtools.grading.analysis.layout import Layout
from pbtools.grading.analysis.plans import Plan, Planner
from pbtools.grading.assignment import Lab
from pbtools.grading.execution.errors import MarkingError, SandboxUnavailableError
from pbtools.grading.execution.executor import Outcome, execute_plan
from pbtools.grading.execution.limits import Limits
from pbtools.grading.execution.sandbox import Backend, Sandbox, SandboxMode
from pbtools.grading.schema import CodeAnswer, Record, Student, WrittenAnswer
from pbtools.grading.storage.ledger import Entry, Ledger
from pbtools.grading.storage.state import StateStore, compute_digest
from pbtools.grading.submissions.notebook import Notebook


class PreparedSubmission(NamedTuple):
    """A notebook that has been analysed, and not yet run."""

    record: Record
    lab: Lab  # in the student's edition
    plan: Plan
    planner: Planner

    def apply_outcomes(self, outcomes: Sequence[Outcome]) -> Record:
        record = self.record
        for exercise, answer, outcome in zip(
            self.lab.exercises, record.exercises, outcomes, strict=True
        ):
            answer.points = answer.max_points if outcome.passed else 0
            answer.diagnosis = outcome.diagnosis
            answer.evidence = outcome.evidence
            cause = outcome.diagnosis.removeprefix("Your ").rstrip(".")
            if outcome.replay_cell_number:
                self.planner.record_replay_pass(exercise, answer, outcome.replay_cell_number)
            elif outcome.review_reason:
                answer.points = None
                record.flag(
                    f"{answer.name}: it may pass on the student's machine; {outcome.review_reason}"
                )
            elif "MemoryError" in cause or "GiB of memory" in cause:
                record.flag(f"{answer.name}: the answer needs more memory than marking allows")
            elif outcome.terminated:
                record.notes.append(f"{answer.name}: the {cause}, so this exercise alone is lost")
        return record


def create_blank_record(student: Student, lab: Lab | None) -> Record:
    """A record with the tasks of the lab's current edition, but no answers and no marks."""
    return _create_record(student, lab and lab.current_edition)


def prepare_submission(notebook: Notebook, lab: Lab) -> PreparedSubmission:
    """Extract the answers of `notebook` and plan their execution. No code is run."""
    edition = lab.select_edition(notebook)
    record = _create_record(Student(""), edition)
    layout = Layout(notebook, edition)
    task_names = {task.name for task in edition.tasks}
    if newer := [task.name for task in lab.current_edition.tasks if task.name not in task_names]:
        record.notes.append(
            f"this notebook is an earlier edition of the lab, and is marked without "
            f"{', '.join(newer)}"
        )
    planner = Planner(layout, record)
    plan = planner.build_plan()
    extract_written_answers(layout, record)
    return PreparedSubmission(record, edition, plan, planner)


def mark_own_notebook(notebook: Notebook, lab: Lab) -> Record:
    """Mark the user's own notebook: in a sandbox if one works, and otherwise without."""
    submission = prepare_submission(notebook, lab)
    try:
        with Sandbox(Limits(), mode=SandboxMode.OPTIONAL) as sandbox:
            outcomes = execute_plan(submission.lab, submission.plan, sandbox, threading.Event())
    except MarkingError as error:
        raise PBToolsError(str(error)) from None
    return submission.apply_outcomes(outcomes)


def flag_rare_editions(records: Sequence[Record]) -> None:
    """Editions differ in their required tasks, so submitting another one could skip exercises."""
    required_tasks = [
        (record, frozenset(answer.name for answer in record.answers if not answer.optional))
        for record in records
        if record.marked
    ]
    edition_counts = Counter((record.lab, tasks) for record, tasks in required_tasks)
    class_sizes = Counter(record.lab for record, _ in required_tasks)
    for record, tasks in required_tasks:
        larger_edition_count = sum(
            count
            for (lab, other_tasks), count in edition_counts.items()
            if lab == record.lab and other_tasks - tasks
        )
        if 2 * larger_edition_count > class_sizes[record.lab]:
            record.flag(
                "most of the class has another edition of the lab; check that this is theirs"
            )


class Marker:
    """Marks every entry against the current labs, so that a class is on one scale."""

    def __init__(
        self, labs: Mapping[str, Lab], ledger: Ledger, store: StateStore, sandbox: Sandbox
    ) -> None:
        self._labs = labs
        self._ledger = ledger
        self._store = store
        self._sandbox = sandbox
        self._cancel_event = threading.Event()
        self._run_locks: dict[str, threading.Lock] = {}

    def mark_entries(
        self,
        entries: Sequence[Entry],
        selected_lab: str | None,
        job_count: int,
        log: Callable[[str], None],
        show_progress: bool,
    ) -> dict[str, Record]:
        """Return the records by entry code. Labs other than `selected_lab` keep cached marks.

        Raises:
            SandboxUnavailableError: Code must be run, and the sandbox's mode does not allow it.
        """
        lab_digests = {number: self._digest_lab(lab) for number, lab in self._labs.items()}
        records = {}
        pending = []
        for entry in entries:
            cached_digest, record = self._ledger.load_marks(entry)
            if entry.lab not in self._labs:
                cause = "its lab is not in --solutions"
                records[entry.code] = record or self._create_failed_record(entry, cause)
            elif record and (
                entry.migrated
                or selected_lab not in (None, entry.lab)
                or (cached_digest == lab_digests[entry.lab] and not self._needs_sandboxing(record))
            ):
                records[entry.code] = _rescale_record(record, self._labs[entry.lab])
            else:
                pending.append(entry)
        log(f"{len(pending)} to mark, {len(records)} unchanged since the last run.")
        pending.sort(key=lambda entry: entry.lab)  # each lab has its own fork server
        is_visible = show_progress and bool(pending)
        bar = tqdm(total=len(pending), desc="Marking", unit="notebook", disable=not is_visible)
        with ThreadPoolExecutor(job_count) as pool, bar:
            try:
                codes = {
                    pool.submit(self._mark_entry, entry, lab_digests[entry.lab]): entry.code
                    for entry in pending
                }
                for future in as_completed(codes):
                    records[codes[future]] = future.result()
                    bar.update()
            finally:
                self._cancel_event.set()
                pool.shutdown(cancel_futures=True)
        error = self._sandbox.backend_errors.get(Backend.BUBBLEWRAP)
        if error and self._sandbox.find_backend() is Backend.LANDLOCK:
            log(f"Student code ran under Landlock, because bubblewrap does not work: {error}")
        return records

    def _needs_sandboxing(self, record: Record) -> bool:
        """Whether `record` was marked without a sandbox, and this run has one."""
        return record.unsandboxed and self._sandbox.find_backend() is not None

    def _mark_entry(self, entry: Entry, lab_digest: str) -> Record:
        unsandboxed = False
        try:
            submission = prepare_submission(
                self._ledger.load_notebook(entry), self._labs[entry.lab]
            )
            runs_code = any(attempt.attempted for attempt in submission.plan.attempts.values())
            unsandboxed = runs_code and self._sandbox.require_backend() is None
            outcomes = self._get_outcomes(submission, unsandboxed)
            record = submission.apply_outcomes(outcomes)
        except SandboxUnavailableError:
            raise
        except Exception as error:  # one submission must never end the run; it is retried
            cause = str(error) if isinstance(error, MarkingError) else f"{error!r:.200}"
            record = self._create_failed_record(entry, cause)
            record.unsandboxed = unsandboxed
            return record
        record.unsandboxed = unsandboxed
        self._ledger.save_marks(entry, lab_digest if _is_cacheable(outcomes) else "", record)
        return record

    def _get_outcomes(self, submission: PreparedSubmission, unsandboxed: bool) -> list[Outcome]:
        """Run identical code only once."""
        lab = submission.lab
        checks = [exercise.check for exercise in lab.exercises]
        key = compute_digest(
            [self._environment_digest, unsandboxed, lab.setup, checks, asdict(submission.plan)]
        )
        with self._run_locks.setdefault(key, threading.Lock()):
            if (cached := self._store.load_cache(f"runs/{key}")) is not None:
                return [Outcome(*outcome) for outcome in cached]
            outcomes = execute_plan(lab, submission.plan, self._sandbox, self._cancel_event)
            if _is_cacheable(outcomes):
                self._store.save(f"runs/{key}", outcomes)
        return outcomes

    def _create_failed_record(self, entry: Entry, cause: str) -> Record:
        record = create_blank_record(entry.student, self._labs.get(entry.lab))
        record.lab = entry.lab
        record.status = "failed"
        record.notes = [f"marking failed: {cause}"]
        return record

    def _digest_lab(self, lab: Lab) -> str:
        """A digest of everything that a mark depends on, except the submission."""
        exercises = [
            (e.check, e.points, e.may_call, [s.key for s in e.solution]) for e in lab.exercises
        ]
        questions = [asdict(question) for question in lab.questions]
        retired = [task.name for task in lab.tasks if task.retired]
        return compute_digest(
            [self._environment_digest, lab.setup, lab.cell_digests, exercises, questions, retired]
        )

    @cached_property
    def _environment_digest(self) -> str:
        """A digest of pbtools' source, the versions of Python and libraries, and the limits."""
        paths = sorted(Path(pbtools.__file__).parent.rglob("*.py"))
        source_digests = [compute_digest(path.read_bytes()) for path in paths]
        versions = [
            distribution.version
            for name in ("numpy", "scipy", "torch")
            for distribution in metadata.distributions(name=name)
        ]
        return compute_digest([source_digests, versions, sys.version, asdict(self._sandbox.limits)])


def _is_cacheable(outcomes: Sequence[Outcome]) -> bool:
    """A failure that may be the machine's is never reused."""
    return not any(outcome.review_reason for outcome in outcomes)


def _create_record(student: Student, lab: Lab | None) -> Record:
    record = Record(student, lab.number if lab else "")
    if lab:
        record.exercises = [
            CodeAnswer(e.name, e.title, e.points, optional=e.optional) for e in lab.exercises
        ]
        record.written = [
            WrittenAnswer(q.name, q.title, q.points, q.text, q.guide, optional=q.optional)
            for q in lab.questions
        ]
    return record


def _rescale_record(record: Record, lab: Lab) -> Record:
    """Apply the lab's current tasks and points to a cached record."""
    points = {task.name: task.points for task in lab.tasks}
    record.exercises = [answer for answer in record.exercises if answer.name in points]
    record.written = [answer for answer in record.written if answer.name in points]
    for answer in record.answers:
        if isinstance(answer, CodeAnswer) and answer.points is not None:
            answer.points = 0 if answer.diagnosis else points[answer.name]
        answer.max_points = points[answer.name]
    return record
