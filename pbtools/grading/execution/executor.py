"""Running one submission's answers against the lab's checks.

Each exercise first runs in isolation, from an empty namespace: the lab's setup, the answer's
dependencies, and the lab's check. Static analysis cannot find every dependency, so if an attempt
fails, the student's cells are replayed in order and the exercise is checked again.
"""

import re
import threading
from collections.abc import Iterable
from typing import NamedTuple

from pbtools.course.checking import NOT_ANSWERED, CheckError, CheckFailed
from pbtools.grading.analysis.plans import Plan, Step
from pbtools.grading.assignment import Exercise, Lab
from pbtools.grading.execution.errors import KernelTerminatedError, MarkingError
from pbtools.grading.execution.kernel import CellError, Kernel
from pbtools.grading.execution.sandbox import Sandbox
from pbtools.grading.schema import UNANSWERED
from pbtools.grading.text import sanitize_text

_MAX_TEXT_LENGTH = 1500  # characters of a diagnosis or of its evidence
_MAX_SKIPPED_STEPS = 3  # steps that terminate the kernel, before a replay is abandoned
_MAX_FAILED_STARTS = 2  # kernels that fail without progress
# Errors that depend on what this machine has installed, or on what the sandbox denies.
_ENVIRONMENT_ERROR = re.compile(
    r"ModuleNotFoundError|ImportError|FileNotFoundError|URLError|ConnectionError|CUDA|NVIDIA"
    r"|module '(?!pbtools)[\w.]+' has no attribute|StdinNotImplementedError"
    r"|UsageError.*magic.*not found|PermissionError|Permission denied|Read-only file system"
    r"|Function not implemented|NoSuchProcess"
)
# Errors of the operating system that a later run may not have. The last line has NumPy's and
# PyTorch's messages for a short write.
_TRANSIENT_ERROR = re.compile(
    r"No space left on device|not enough space on the disk|Disk quota exceeded|Input/output error"
    r"|Too many open files in system|Resource temporarily unavailable|Cannot allocate memory"
    r"|requested and \d+ written|Not enough free space|PytorchStreamWriter failed|unexpected pos \d"
)
# Libraries that take seconds to import, which are not charged to the student.
_SLOW_IMPORT = re.compile(
    r"\b(?:import|from) +((?:torch|torchvision|scipy|matplotlib|pylab|pandas|sklearn|sympy|seaborn)"
    r"\b[\w.]*)(?: +import +(\w+))?|\bpylab\b"
)


class Outcome(NamedTuple):
    """The result of one exercise.

    Attributes:
        terminated: Whether the answer crashed the kernel or exceeded a limit.
        replay_cell_number: The cell after which it passed in the replay; otherwise 0.
        review_reason: Why the failure may be the machine's or the check's. It prevents caching.
    """

    passed: bool
    diagnosis: str = ""
    evidence: str = ""
    terminated: bool = False
    replay_cell_number: int = 0
    review_reason: str = ""


def execute_plan(lab: Lab, plan: Plan, sandbox: Sandbox, cancel: threading.Event) -> list[Outcome]:
    """Return one outcome for each exercise of `lab`. No kernel starts if none is attempted."""
    execution = _Execution(lab, plan, sandbox.limits.seconds)
    failed_start_count = 0
    while not execution.is_complete:
        previous_progress = execution.progress
        try:
            with sandbox.start_kernel(lab.setup_modules, cancel) as kernel:
                execution.resume(kernel)
        except KernelTerminatedError:
            continue  # `execution` has recorded the cause, and resumes in a new kernel
        except MarkingError:  # an earlier exercise may have corrupted the kernel
            if execution.progress == previous_progress:
                failed_start_count += 1
            if failed_start_count == _MAX_FAILED_STARTS or cancel.is_set():
                raise
    return [execution.get_outcome(exercise) for exercise in lab.exercises]


class _Execution:
    """The state of one submission's run. It outlives a kernel that hangs or crashes."""

    def __init__(self, lab: Lab, plan: Plan, timeout: float) -> None:
        self._lab = lab
        self._plan = plan
        self._timeout = timeout
        unanswered = [name for name, attempt in plan.attempts.items() if not attempt.attempted]
        self._outcomes = dict.fromkeys(unanswered, Outcome(False, UNANSWERED))
        self._replay_finished = False
        self._skipped_steps: set[int] = set()  # those that terminated the kernel
        self._finished_checkpoints: set[tuple[str, int]] = set()
        self._terminating_versions: dict[str, set[int]] = {}  # by exercise
        self._step_errors: dict[Step, str] = {}  # those that may be the machine's

    @property
    def progress(self) -> int:
        return len(self._outcomes) + len(self._skipped_steps) + len(self._finished_checkpoints)

    @property
    def is_complete(self) -> bool:
        return len(self._outcomes) == len(self._lab.exercises) and (
            self._replay_finished
            or not self._failing_exercises
            or len(self._skipped_steps) > _MAX_SKIPPED_STEPS
        )

    def resume(self, kernel: Kernel) -> None:
        for exercise in self._lab.exercises:
            if exercise.name not in self._outcomes:
                self._run_in_isolation(kernel, exercise)
        if self._failing_exercises:
            self._replay_steps(kernel)

    def get_outcome(self, exercise: Exercise) -> Outcome:
        outcome = self._outcomes[exercise.name]
        attempt = self._plan.attempts[exercise.name]
        if outcome.passed or not attempt.attempted:
            return outcome
        text = f"{outcome.diagnosis} {outcome.evidence}"
        reasons = [
            f"cell {step.cell_number} {cause}"
            for step, cause in self._step_errors.items()
            if "NameError" in text
            or step.written_names & attempt.dependency_names
            or _TRANSIENT_ERROR.search(cause)
        ]
        if _depends_on_machine(text):
            cause = outcome.diagnosis.removeprefix("Your code ")
            reasons.append(f"the answer {cause} {outcome.evidence:.200}")
        if not self._replay_finished:
            reasons.append("the notebook has too many statements that do not finish")
        reason = outcome.review_reason or next(iter(reasons), "")
        return outcome._replace(review_reason=" ".join(reason.split()))

    @property
    def _failing_exercises(self) -> list[Exercise]:
        attempted = [e for e in self._lab.exercises if self._plan.attempts[e.name].attempted]
        return [exercise for exercise in attempted if not self._outcomes[exercise.name].passed]

    def _run_in_isolation(self, kernel: Kernel, exercise: Exercise) -> None:
        program = self._plan.attempts[exercise.name].program
        kernel.reset_namespace(self._lab.setup, [exercise.function], _find_slow_imports(program))
        kernel.monitor.start_timer(self._timeout)
        try:
            errors = [error for source in program if (error := kernel.run_cell(source))]
            check_error = kernel.run_check(exercise.check)
        except KernelTerminatedError as cause:
            kernel.monitor.require_disk_space()
            self._outcomes[exercise.name] = Outcome(False, f"Your code {cause}.", terminated=True)
            raise
        if not check_error:
            self._outcomes[exercise.name] = Outcome(True)
            return
        kernel.monitor.require_disk_space()
        # The whole message is searched, since the evidence is truncated.
        transient = _TRANSIENT_ERROR.search(" ".join(map(str, [*errors, check_error])))
        if errors and "NameError" in str(check_error):  # the symptom of an earlier failure
            check_error = errors[0]
        diagnosis, evidence = (_redact_seeds(text, exercise) for text in _diagnose(check_error))
        reason = f'the answer failed with "{transient[0]}"' if transient else ""
        if check_error.name == CheckError.__name__:
            reason = evidence
        self._outcomes[exercise.name] = Outcome(False, diagnosis, evidence, review_reason=reason)

    def _replay_steps(self, kernel: Kernel) -> None:
        steps = self._plan.steps
        answer_names = [exercise.function for exercise in self._lab.exercises]
        modules = _find_slow_imports(step.source for step in steps)
        kernel.reset_namespace(self._lab.setup, answer_names, modules)
        for index, step in enumerate(steps):
            if index not in self._skipped_steps:
                self._run_step(kernel, index, step)
            for exercise in self._failing_exercises:
                if index in self._plan.attempts[exercise.name].checkpoints:
                    self._run_checkpoint(kernel, exercise, index)
            if not self._failing_exercises:
                break
        self._replay_finished = True

    def _run_step(self, kernel: Kernel, index: int, step: Step) -> None:
        kernel.monitor.start_timer(self._timeout)
        try:
            error = kernel.run_cell(step.source)
        except KernelTerminatedError as cause:
            self._skipped_steps.add(index)
            self._step_errors[step] = str(cause)
            raise
        if error and step.has_newer_syntax:
            self._step_errors[step] = "may need a newer Python"
        elif error and _depends_on_machine(str(error)):
            self._step_errors[step] = sanitize_text(f"raised {error.name} ({error.message:.200})")

    def _run_checkpoint(self, kernel: Kernel, exercise: Exercise, step_index: int) -> None:
        name = exercise.name
        steps = self._plan.steps[: step_index + 1]
        dependency_names = self._plan.attempts[name].dependency_names
        # An answer's version is the index of the last step that wrote one of its dependencies.
        writers = (i for i, step in enumerate(steps) if step.written_names & dependency_names)
        version = max(writers, default=-1)
        terminating_versions = self._terminating_versions.setdefault(name, set())
        if (name, step_index) in self._finished_checkpoints or version in terminating_versions:
            return
        kernel.monitor.start_timer(self._timeout)
        try:
            guard = f"_marking_require_student_code({exercise.function})"
            error = kernel.run_check(f"{guard}\n{exercise.check}")
        except KernelTerminatedError:
            self._finished_checkpoints.add((name, step_index))
            terminating_versions.add(version)
            raise
        if error:
            kernel.monitor.require_disk_space()
        self._finished_checkpoints.add((name, step_index))
        cell_number = steps[-1].cell_number
        if not error:
            self._outcomes[name] = Outcome(True, replay_cell_number=cell_number)
        elif error.name == CheckError.__name__ or _depends_on_machine(str(error)):
            cause = _redact_seeds(" ".join(_diagnose(error)), exercise).removeprefix("Your code ")
            self._step_errors[Step(str(error), cell_number, frozenset({exercise.function}))] = cause


def _depends_on_machine(error_text: str) -> bool:
    return bool(_ENVIRONMENT_ERROR.search(error_text) or _TRANSIENT_ERROR.search(error_text))


def _find_slow_imports(sources: Iterable[str]) -> list[str]:
    """The modules of `_SLOW_IMPORT` that `sources` may import. Not every name need be a module."""
    modules = []
    for module, member in _SLOW_IMPORT.findall("\n".join(sources)):
        modules.append(module or "pylab")
        if member:
            modules.append(f"{module}.{member}")
    return modules


def _diagnose(error: CellError) -> tuple[str, str]:
    """Return a diagnosis and its evidence. A traceback would reveal the check's code."""
    if error.message == NOT_ANSWERED:
        return UNANSWERED, ""
    if error.name == CheckError.__name__:
        return "Your answer could not be checked.", error.message
    if error.name == CheckFailed.__name__:
        diagnosis, _, evidence = error.message.partition("\n")
        return diagnosis or "The check failed.", evidence
    evidence = re.sub(r"\(<[\w-]+>, (line \d+)\)", r"(\1)", error.message)
    return f"Your code raised {error.name}.", evidence


def _redact_seeds(text: str, exercise: Exercise) -> str:
    for seed in re.findall(r"seed=([\d_]{4,})", exercise.check):
        text = re.sub(rf"(?<![\d.])({seed}|{int(seed)})(?!\d)", "…", text)
    return sanitize_text(text[:_MAX_TEXT_LENGTH])
