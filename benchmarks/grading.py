"""Time `pbtools grade` against release 0.2, and measure how it scales with the class size.

    python benchmarks/grading.py [--submissions 100] [--large 1000] [--lab 04] [--jobs 2]

Every submission is the solved lab, outputs included, with a unique line in each answer, so that no
result can be reused. Every third has two wrong answers and a scratch cell, so its cells are also
replayed. All answers match the solutions and each other, so the similarity comparison reports them.
The release is extracted from git history, and marks its own edition of the lab.
"""

import argparse
import contextlib
import copy
import csv
import ctypes
import io
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

import nbformat
import psutil
from nbgrader import utils

from pbtools.course import outline, release

ROOT = Path(__file__).resolve().parents[1]
RELEASE_COMMIT = "c8e7ae4"
MAX_RELEASE_RATIO = 0.5  # of the wall time
MAX_TIME_GROWTH = 1.2  # of the wall time per submission
MAX_MEMORY_GROWTH = 1.25  # of the peak memory, kernels included
SAMPLE_INTERVAL = 1  # seconds
PR_SET_CHILD_SUBREAPER = 36


class Measurement(NamedTuple):
    wall_seconds: float
    cpu_seconds: float  # of all processes, on Linux
    grader_memory: int  # peak resident bytes of the command's own process
    total_memory: int  # peak bytes of all its processes, with shared pages counted once on Linux

    def __str__(self) -> str:
        return (
            f"{self.wall_seconds:7.1f} s wall {self.cpu_seconds:7.1f} s CPU "
            f"{self.grader_memory / 1e6:5.0f} MB grader {self.total_memory / 1e6:5.0f} MB in total"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--submissions", type=int, default=100, help="the size of the class")
    parser.add_argument("--large", type=int, default=1000, help="of the large class; 0 skips it")
    parser.add_argument("--lab", default="04")
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--skip-release", action="store_true")
    args = parser.parse_args()
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, {args.jobs} jobs")
    if sys.platform == "linux":  # adopt orphaned kernels, so that their CPU time is counted
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryDirectory() as name:
        return 0 if run_benchmark(Path(name), args) else 1


def run_benchmark(directory: Path, args: argparse.Namespace) -> bool:
    """Print the measurements, and return whether all targets are met."""

    def measure_class(label: str, checkout: Path, class_name: str, count: int) -> Measurement:
        if not (directory / class_name).exists():
            write_class(directory / class_name, checkout, args.lab, count)
        measurement = measure_grading(directory / class_name, checkout, count, args.jobs)
        print(f"{count:5} of lab {args.lab}, {label:10} {measurement}", flush=True)
        return measurement

    current = measure_class("current", ROOT, "current", args.submissions)
    measure_class("unchanged", ROOT, "current", args.submissions)
    ratios = []
    if not args.skip_release:
        checkout = extract_release(directory / "checkout")
        previous = measure_class("release", checkout, "release", args.submissions)
        time_ratio = current.wall_seconds / previous.wall_seconds
        ratios.append(("time, current over release", time_ratio, MAX_RELEASE_RATIO))
    if args.large:
        large = measure_class("current", ROOT, "large", args.large)
        time_target = MAX_TIME_GROWTH * args.large / args.submissions
        memory_ratio = large.total_memory / current.total_memory
        ratios += [
            ("time, large over small", large.wall_seconds / current.wall_seconds, time_target),
            ("memory, large over small", memory_ratio, MAX_MEMORY_GROWTH),
        ]
    for label, ratio, target in ratios:
        print(f"{label}: {ratio:.2f} (target: at most {target:g})")
    return all(ratio <= target for _, ratio, target in ratios)


def extract_release(checkout: Path) -> Path:
    command = ["git", "archive", "--format=zip", RELEASE_COMMIT, "pbtools", "solutions", "data"]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit(f"commit {RELEASE_COMMIT} is needed: fetch the history, or pass --skip-release")
    with zipfile.ZipFile(io.BytesIO(result.stdout)) as archive:
        archive.extractall(checkout)
    return checkout


def write_class(directory: Path, checkout: Path, lab: str, submission_count: int) -> None:
    """Write solutions/ and submissions/ into `directory`, from the lab in `checkout`."""
    (source,) = checkout.glob(f"solutions/{lab}_*.ipynb")
    (directory / "solutions").mkdir(parents=True)
    shutil.copy(source, directory / "solutions")
    solution = release.read_notebook(source)
    solved = release.student_copy(solution)
    originals = {cell.id: cell for cell in solution.cells}
    for cell in solved.cells:
        if utils.is_solution(cell):
            cell.source = originals[cell.id].source.partition("**Marking guide.**")[0]
        if cell.cell_type == "code":
            cell.outputs = originals[cell.id].outputs
    for index in range(submission_count):
        notebook = copy.deepcopy(solved)
        for cell in filter(utils.is_solution, notebook.cells):
            cell.source = cell.source.replace("### BEGIN SOLUTION", f"_student = {index}")
            cell.source = cell.source.replace("### END SOLUTION", "")
        if has_mistakes(index):
            required = (task for task in outline.tasks(notebook.cells) if not task.optional)
            answers = [task.answer for task in required if task.check]
            for cell in (answers[(index // 3 + offset) % len(answers)] for offset in (0, 1)):
                cell.source = cell.source.replace("return ", "return 0.5 or ")
            notebook.cells.append(nbformat.v4.new_code_cell("print(np.linspace(0, 1, 5))"))
        path = directory / f"submissions/student{index:05}" / source.name
        path.parent.mkdir(parents=True)
        nbformat.write(notebook, path)


def has_mistakes(student_index: int) -> bool:
    return student_index % 3 == 0


def measure_grading(
    directory: Path, checkout: Path, submission_count: int, job_count: int
) -> Measurement:
    """Mark the class in `directory` with the pbtools of `checkout`, and verify the scores."""
    command = [sys.executable, "-m", "pbtools", "grade", "submissions", "--out", "marks"]
    command += ["--solutions", "solutions", "--jobs", str(job_count)]
    measurement = measure_command(command, directory, os.environ | {"PYTHONPATH": str(checkout)})
    with (directory / "marks/marks.csv").open(encoding="utf-8-sig", newline="") as file:
        actual = [row["score"] == row["max_score"] for row in csv.DictReader(file)]
    if actual != [not has_mistakes(index) for index in range(submission_count)]:
        sys.exit(f"the wrong {sum(actual)} of {submission_count} submissions earned full marks")
    if (run_count := len(list(directory.glob("marks/.pbtools/runs/*")))) != submission_count:
        sys.exit(f"{run_count} runs for {submission_count} submissions; was pbtools edited?")
    return measurement


def measure_command(
    command: list[str], directory: Path, environment: dict[str, str]
) -> Measurement:
    start_time = time.monotonic()
    start_cpu_seconds = get_children_cpu_seconds()
    grader_memory = 0
    total_memory = 0
    with (directory / "log").open("wb") as log:
        process = subprocess.Popen(command, cwd=directory, env=environment, stdout=log, stderr=log)
        while process.returncode is None:
            with contextlib.suppress(psutil.Error):
                grader = psutil.Process(process.pid)
                grader_memory = max(grader_memory, grader.memory_info().rss)
                memory = sum(map(measure_memory, [grader, *grader.children(recursive=True)]))
                total_memory = max(total_memory, memory)
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(SAMPLE_INTERVAL)
    wall_seconds = time.monotonic() - start_time
    if process.returncode:
        sys.exit((directory / "log").read_text("utf-8", errors="replace")[-2000:])
    psutil.wait_procs(psutil.Process().children(), timeout=10)
    cpu_seconds = get_children_cpu_seconds() - start_cpu_seconds
    return Measurement(wall_seconds, cpu_seconds, grader_memory, total_memory)


def measure_memory(process: psutil.Process) -> int:
    with contextlib.suppress(psutil.Error):
        if sys.platform == "linux":
            return int(process.memory_full_info().pss)
        return int(process.memory_info().rss)
    return 0


def get_children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


if __name__ == "__main__":
    sys.exit(main())
