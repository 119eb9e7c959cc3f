"""The `pbtools` command: argument parsing and printing only.

Each command imports what it needs when it runs, so that `table` works without Jupyter and `doctor`
can report a missing torch.
"""

import argparse
import io
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

import pbtools
from pbtools._installing import get_torch_advice, install_advice
from pbtools.errors import PBToolsError


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a Windows pipe may lack a character of a path
    args = _build_parser().parse_args(argv)
    try:
        return int(args.run(args))
    except (PBToolsError, OSError) as error:
        print(f"pbtools: {error}", file=sys.stderr)
    except ModuleNotFoundError as error:
        remedy = _get_install_remedy(error.name)
        print(f"pbtools: {error.name} is not installed; {remedy}", file=sys.stderr)
    except KeyboardInterrupt:
        print("pbtools: interrupted; run the same command to resume", file=sys.stderr)
        return 130
    return 1


def _get_install_remedy(module: str | None) -> str:
    from pbtools.course.workspace import on_colab

    if on_colab():
        return "use this command on your own computer, since its packages would break Colab"
    if module == "torch":
        return get_torch_advice()
    return f"{install_advice('course')}, and then `pbtools doctor`"


def _run_lab(args: argparse.Namespace) -> int:
    from pbtools.course import workspace

    if workspace.on_colab():
        raise PBToolsError("Colab needs no JupyterLab; open a lab with File > Upload notebook")
    directory = args.dir or workspace.default_folder()
    copied = workspace.copy_labs(directory)
    print(f"Your labs are in {directory}: {len(copied)} newly copied, none overwritten.")
    if error_message := workspace.shadowing_fault(directory):
        print(f"Warning: {error_message}.")
    print("Starting JupyterLab. Keep this terminal open; to stop, press Ctrl-C twice.", flush=True)
    first = next((lab.name for lab in copied if lab.name.startswith("00_")), None)
    return workspace.open_jupyterlab(directory, not args.no_browser, args.port, notebook=first)


def _run_doctor(args: argparse.Namespace) -> int:
    from pbtools.course.doctor import diagnose

    report = diagnose()
    print(report)
    return 0 if report.ok else 1


def _run_table(args: argparse.Namespace) -> int:
    from pbtools.experiments import format_table, run_table

    name = [args.recipe, args.dataset != "mnist" and args.dataset, args.quick and "quick"]
    output_directory = args.out or Path("runs", "-".join(filter(None, name)))
    results = run_table(
        output_directory,
        recipe=args.recipe,
        columns=args.columns,
        dataset=args.dataset,
        device=args.device,
        seeds=args.seeds,
        quick=args.quick,
        jobs=args.jobs,
        scheduler=args.scheduler,
    )
    print(format_table(results))
    print(f"The runs, table.csv, table.md and table.tex are in {output_directory}")
    return 0


def _run_record(args: argparse.Namespace) -> int:
    from pbtools.experiments import RECORDS, run_record

    output_directory = args.out or Path("runs", "records", args.name)
    print(run_record(args.name, output_directory, device=args.device))
    record = RECORDS[args.name]
    print(f"Published: {record.published}, by {record.source}. Ours has {record.differences}.")
    print(f"The run is in {output_directory}")
    return 0


def _run_verify(args: argparse.Namespace) -> int:
    from pbtools.experiments import verify

    verification = verify(args.directory, device=args.device)
    print(verification)
    return 0 if verification.ok else 1


def _run_release(args: argparse.Namespace) -> int:
    from pbtools.course import release

    root = release.find_checkout()
    if args.repository == "":
        raise PBToolsError("--repository is empty; give an address, or none")
    repository = args.repository or release.released_repository(root)
    repository = "" if repository == "none" else repository
    if not args.check:
        written = release.write_student_copies(root, repository)
        print(f"Wrote {len(written)} student copies to notebooks/")
        if repository:
            print(
                f"On Colab they install the course from {repository}. It must be public, so "
                f"students can read all that you push there, including solutions/ and tests/."
            )
    errors = release.find_faults(root, repository)
    print("\n".join(errors) or "notebooks/ is up to date and leaks no solution")
    return 1 if errors else 0


def _run_grade(args: argparse.Namespace) -> int:
    from pbtools.grading import grade
    from pbtools.grading.storage.options import load_options
    from pbtools.grading.storage.state import StateStore

    limits = None
    if args.time_limit is not None:  # the other stored limits stay
        limits = replace(load_options(StateStore(args.out)).limits, seconds=args.time_limit)
    records = grade(
        args.submissions,
        args.out,
        lab=args.lab,
        jobs=args.jobs,
        solutions=args.solutions,
        limits=limits,
        roster=args.roster,
        sandbox=not args.no_sandbox,
    )
    statuses = Counter(record.status for record in records)
    summary = ", ".join(f"{count} {status}" for status, count in sorted(statuses.items()))
    print(f"{summary or 'No rows'}.")
    if unmarked_count := sum(len(record.waiting) for record in records):
        print(f"Written answers to mark: {unmarked_count}. Fill in written.csv, and run again.")
    if len(records) > statuses["ok"]:
        print("Only rows that are ok reach the gradebook. report.html lists the others.")
    print(f"report.html, marks.csv, gradebook.csv, written.csv and feedback/ are in {args.out}")
    return 1 if statuses["failed"] else 0


def _run_check(args: argparse.Namespace) -> int:
    from pbtools.course.workspace import find_notebook, on_colab

    if on_colab():  # marking needs nbgrader, which needs a newer IPython than Colab can run
        raise PBToolsError(
            "this command does not run on Colab; run the lab's last cell, `lesson.progress()`, "
            "which runs the same checks"
        )
    from pbtools.grading import check_notebook

    record = check_notebook(find_notebook(args.notebook))
    print(record)
    written = all(answer.text or answer.optional for answer in record.written)
    complete = record.score == record.max_score and written
    return 0 if complete and record.status == "ok" else 1


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {message} (see {self.prog} --help)\n")


def _build_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="pbtools", description="The PAC-Bayes course and its experiments.")
    parser.add_argument("--version", action="version", version=f"pbtools {pbtools.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    lab = commands.add_parser("lab", help="copy the labs that DIR lacks and open JupyterLab there")
    lab.add_argument("dir", nargs="?", type=Path, metavar="DIR", help="default: my-labs")
    lab.add_argument("--no-browser", action="store_true", help="only print the address")
    lab.add_argument("--port", type=int, help="default: the first free one from 8888")
    lab.set_defaults(run=_run_lab)

    doctor = commands.add_parser("doctor", help="check packages, kernel, widgets, data and device")
    doctor.set_defaults(run=_run_doctor)

    table = commands.add_parser("table", help="train and certify the Dziugaite-Roy table")
    table.add_argument("--recipe", default="paper", help="paper (default), direct or tight")
    table.add_argument(
        "--columns",
        nargs="+",
        metavar="COLUMN",
        help="of T-600 T-1200 T-300x2 T-600x2 T-1200x2 T-600x3 R-600 (default: all)",
    )
    table.add_argument("--dataset", default="mnist", help="mnist (default) or fashion-mnist")
    table.add_argument("--seeds", nargs="+", type=int, default=[0], metavar="N", help="default: 0")
    table.add_argument("--quick", action="store_true", help="short training; T-600 by default")
    table.add_argument("--out", type=Path, metavar="DIR", help="default: a directory under runs/")
    table.add_argument(
        "--jobs", type=int, metavar="N", help="runs side by side (default: one a core)"
    )
    table.add_argument("--scheduler", metavar="ADDRESS", help="send the runs to a Dask cluster")
    table.set_defaults(run=_run_table)

    record = commands.add_parser("record", help="train and certify one of the course's records")
    record.add_argument(
        "name",
        metavar="NAME",
        help="mnist-binary, mnist, fashion-mnist, mnist-learnt-prior, mnist-pixels "
        "or fashion-mnist-pixels",
    )
    record.add_argument("--out", type=Path, metavar="DIR", help="default: runs/records/NAME")
    record.set_defaults(run=_run_record)

    verify = commands.add_parser("verify", help="recompute a saved certificate with fresh noise")
    verify.add_argument(
        "directory", type=Path, metavar="RUN", help="a directory with certificate.json"
    )
    verify.set_defaults(run=_run_verify)

    for command in (table, record, verify):
        command.add_argument("--device", default="auto", help="auto (default), cpu or cuda")

    release = commands.add_parser("release", help="generate notebooks/ from solutions/")
    release.add_argument("--check", action="store_true", help="write nothing; fail if stale")
    release.add_argument(
        "--repository",
        metavar="URL",
        help="add Colab links, and a cell that installs from this public GitHub repository; "
        "later runs keep them, and none removes them",
    )
    release.set_defaults(run=_run_release)

    grade = commands.add_parser("grade", help="mark a class: marks, feedback and a report")
    grade.add_argument(
        "submissions",
        type=Path,
        nargs="?",
        metavar="SUBMISSIONS",
        help="a downloaded zip, a directory, or one notebook; leave it out to add no files",
    )
    grade.add_argument(
        "--roster",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="a gradebook export, Moodle's grading worksheet or a list; repeatable, remembered",
    )
    grade.add_argument("--out", type=Path, metavar="DIR", required=True, help="for the results")
    grade.add_argument("--lab", metavar="NN", help="mark this lab only (default: every lab found)")
    grade.add_argument("--jobs", type=int, metavar="N", help="default: one for each core")
    grade.add_argument(
        "--solutions",
        type=Path,
        metavar="DIR",
        help="the solved labs; remembered (default: the checkout's)",
    )
    grade.add_argument(
        "--time-limit",
        type=float,
        metavar="SECONDS",
        help="for each exercise; remembered (default: 20)",
    )
    grade.add_argument(
        "--no-sandbox",
        action="store_true",
        help="run student code with access to your files and the network; report.html shows it",
    )
    grade.set_defaults(run=_run_grade)

    check = commands.add_parser("check", help="check your notebook before you hand it in")
    check.add_argument("notebook", type=Path, metavar="NOTEBOOK", help="it is only read")
    check.set_defaults(run=_run_check)
    return parser
