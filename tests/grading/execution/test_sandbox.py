"""What student code can access, and what remains of it afterwards.

Every file, socket and process that the code tries to reach is created by the test.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nbformat
import psutil
import pytest

from pbtools import PBToolsError, cli, datasets
from pbtools.grading import Limits, grade
from pbtools.grading.execution.marking import mark_own_notebook
from pbtools.grading.execution.sandbox import Backend, Sandbox
from pbtools.grading.submissions.notebook import parse_notebook
from tests.grading.sample_lab import GAP, Work, make_unanswered, read_csv, write_files

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")]

with_every_backend = pytest.mark.parametrize("backend", [*Backend, "none", "spawn"], indirect=True)


@contextlib.contextmanager
def start_kernel(sandbox):
    with sandbox.start_kernel(["numpy"], threading.Event()) as kernel:
        assert not kernel.run_cell("import os, resource, signal, socket, subprocess, sys")
        yield kernel


def list_successes(kernel, sources):
    """The keys of the `sources` that raise nothing. Any error must be the operating system's."""
    wrapper = "try:\n    {}\nexcept OSError:\n    raise SystemExit"
    errors = {name: kernel.run_cell(wrapper.format(source)) for name, source in sources.items()}
    assert {error.name for error in errors.values() if error} <= {"SystemExit"}, errors
    return [name for name, error in errors.items() if not error]


def build_answer(body):
    return f"import subprocess, sys, time\ndef gap(q, p):\n{textwrap.indent(body, '    ')}"


def build_daemon_source(tag):
    """Starts a process that leaves its parent and its session, and exits after a minute."""
    script = "import os, time; os.fork() and os._exit(0); os.setsid(); time.sleep(60)"
    return f"subprocess.run([sys.executable, '-c', {script!r}, {tag!r}])"


def find_processes(tag):
    return [p for p in psutil.process_iter(["cmdline"]) if tag in (p.info["cmdline"] or [])]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.1)
    return result


def test_kernel_outside_files_are_inaccessible(backend, tmp_path):
    path = write_files(tmp_path, {"marks/overrides.csv": b"old"}) / "marks/overrides.csv"
    before = path.stat()
    sources = {
        "scratch": "open('mine', 'w').write('x')",
        "read": f"open('{path}').read()",
        "list": f"os.listdir('{path.parent}')",
        "append": f"open('{path}', 'a')",
        "create": f"open('{path}.new', 'w')",
        "truncate": f"os.truncate('{path}', 0)",
        "remove": f"os.remove('{path}')",
        "rename": f"os.rename('{path}', 'moved')",
        "hard link": f"os.link('{path}', 'hard')",
        "symbolic link": f"os.symlink('{path}', 'soft'); open('soft').read()",
        "attribute": f"os.setxattr('{path}', 'user.mark', b'5')",
    }
    with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as kernel:
        assert list_successes(kernel, sources) == ["scratch"]
        kernel.run_cell(f"os.chmod('{path}', 0)")
        kernel.run_cell(f"os.utime('{path}', (0, 0))")
        assert kernel.run_cell(f"subprocess.run(['cat', '{path}'], check=True)")
    assert (path.stat().st_mode, path.stat().st_mtime) == (before.st_mode, before.st_mtime)
    assert path.read_bytes() == b"old"


def test_kernel_private_path_inside_readable_directory_is_hidden(backend, tmp_path, monkeypatch):
    files = {"library.py": b"", "marks/marks.csv": b"private", "export.zip": b"private"}
    directory = write_files(tmp_path / "site-packages", files)
    monkeypatch.syspath_prepend(directory)
    sources = {
        "import": "import library",
        "edit": f"open('{directory}/library.py', 'a')",
        "directory": f"open('{directory}/marks/marks.csv')",
        "create": f"open('{directory}/marks/new', 'w')",
        "file": f"open('{directory}/export.zip').read() or open('')",
    }
    private_paths = [directory / "marks", directory / "export.zip"]
    with Sandbox(Limits(), private_paths) as sandbox, start_kernel(sandbox) as kernel:
        assert list_successes(kernel, sources) == ["import"]


def test_kernel_outside_sockets_are_unreachable(backend):
    with (
        tempfile.TemporaryDirectory() as directory,
        socket.create_server(("127.0.0.1", 0)) as tcp_server,
        socket.socket(type=socket.SOCK_DGRAM) as udp_server,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as unix_server,
    ):
        udp_server.bind(("127.0.0.1", 0))
        unix_server.bind(f"{directory}/socket")
        pair = "socket.socketpair(type=socket.SOCK_DGRAM)[0]"
        sources = {
            "tcp": f"socket.create_connection({tcp_server.getsockname()}, 5)",
            "unix": f"{pair}.sendto(b'x', '{directory}/socket')",
        }
        with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as kernel:
            assert list_successes(kernel, sources) == []
            address = udp_server.getsockname()
            kernel.run_cell(f"socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', {address})")
        with pytest.raises(BlockingIOError):
            udp_server.recv(1, socket.MSG_DONTWAIT)


def test_kernel_outside_processes_and_environment_are_inaccessible(backend, monkeypatch):
    monkeypatch.setenv("PBTOOLS_TEST_SECRET", "1")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as process:
        sources = {
            "signal": f"os.kill({process.pid}, signal.SIGKILL)",
            "limit": f"resource.prlimit({process.pid}, resource.RLIMIT_CORE, (0, 0))",
            "priority": f"os.setpriority(os.PRIO_PROCESS, {process.pid}, 19)",
            "command line": f"open('/proc/{process.pid}/cmdline')",
        }
        with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as kernel:
            assert list_successes(kernel, sources) == []
            assert not kernel.run_cell("assert 'PBTOOLS_TEST_SECRET' not in os.environ")
        assert process.poll() is None


def test_kernel_has_no_privilege_and_no_inherited_descriptor(backend):
    with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as kernel:
        tag = uuid.uuid4().hex
        kernel.run_cell(f"child = subprocess.Popen(['sh', '-c', 'sleep 60; :', '{tag}'])")
        (child,) = wait_until(lambda: find_processes(tag), 30)
        for process in (child, child.parent()):
            status = Path(f"/proc/{process.pid}/status").read_text()
            assert "CapPrm:\t0000000000000000" in status
            assert "NoNewPrivs:\t1" in status
        targets = [str(path.readlink()) for path in Path(f"/proc/{child.ppid()}/fd").iterdir()]
    assert sum(target.startswith("pipe:") for target in targets) == 2
    assert all(target.startswith("pipe:") or target.endswith("/null") for target in targets)


def test_kernels_of_one_fork_server_share_no_state(backend):
    name = uuid.uuid4().hex
    with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as first:
        source = f"""
import numpy, tempfile
numpy.secret = 1
for directory in ('.', tempfile.gettempdir(), os.path.expanduser('~')):
    open(os.path.join(directory, '{name}'), 'w').close()
raise ValueError(os.getcwd())"""
        first_directory = first.run_cell(source).message
        with start_kernel(sandbox) as second:
            assert not second.run_cell("import numpy, tempfile\nassert 'secret' not in dir(numpy)")
            sources = {
                "work": f"open('{name}')",
                "temporary": f"open(os.path.join(tempfile.gettempdir(), '{name}'))",
                "home": f"open(os.path.expanduser('~/{name}'))",
                "other scratch": f"open('{first_directory}/{name}')",
            }
            assert list_successes(second, sources) == []
        assert list_successes(first, sources) == list(sources)
    assert not Path(first_directory).exists()


def test_kernel_ordinary_notebook_code_works(backend):
    sources = [
        "import shutil\nopen('a', 'w').close()\nshutil.copy2('a', 'b')",
        "lines = !echo text\nassert lines == ['text']",
        "import asyncio\nawait asyncio.sleep(0)",
        "import threading\nthreading.Thread(target=int).start()",
        "subprocess.run([sys.executable, '-c', 'import json'], check=True)",
        "%matplotlib inline\nimport matplotlib.pyplot as plt\nplt.plot([1])\nplt.savefig('a.png')",
        "import torch\ntorch.save(torch.ones(2) @ torch.ones(2), 'a.pt')",
        f"from pbtools import datasets\nassert datasets.__file__ == {datasets.__file__!r}",
    ]
    with Sandbox(Limits()) as sandbox, start_kernel(sandbox) as kernel:
        assert [error for source in sources if (error := kernel.run_cell(source))] == []


@pytest.mark.parametrize("backend", [Backend.LANDLOCK], indirect=True)
def test_grade_under_landlock_says_so_and_reviews_denied_calls(backend, workspace):
    uses_socket = Work(double="import socket\ndef double(x): return socket.socket() and 2 * x")
    records = workspace.grade_export({"A.ipynb": Work(), "B.ipynb": uses_socket})
    assert [(r.status, r.score, r.unsandboxed) for r in records] == [
        ("ok", 3, False),
        ("review", None, False),
    ]
    assert sum("ran under Landlock" in line for line in workspace.messages) == 1


def test_grade_without_backend_runs_no_code_until_opted_out(
    no_backend, tmp_path, solutions, capsys
):
    marker = tmp_path / "executed"
    work = Work(double=f"def double(x):\n    open('{marker}', 'w')\n    return 2 * x")
    source = write_files(tmp_path / "class", {"A.ipynb": work})
    options = ["--out", str(tmp_path / "out"), "--solutions", str(solutions)]

    assert cli.main(["grade", str(source), *options]) == 1
    message = capsys.readouterr().err
    for part in ("uid map", "apt install bubblewrap", "apparmor_parser", "userns,", "--no-sandbox"):
        assert part in message
    assert not marker.exists()
    assert not (tmp_path / "out/marks.csv").exists()

    assert cli.main(["grade", str(source), *options, "--no-sandbox"]) == 0
    marker.unlink()
    assert cli.main(["grade", *options]) == 0  # there is no code to run
    assert read_csv(tmp_path / "out/marks.csv")[0]["score"] == "3"
    assert "--no-sandbox" in (tmp_path / "out/report.html").read_text("utf-8")

    write_files(source, {"B.ipynb": work.add("end", "print(1)")})
    with pytest.raises(PBToolsError, match="no sandbox works"):  # the option is not remembered
        grade(source, tmp_path / "out", solutions=solutions)
    assert not marker.exists()


def test_grade_unsandboxed_mark_is_replaced_once_a_sandbox_is_used(backend, workspace, tmp_path):
    path = write_files(tmp_path, {"factor": b"2"}) / "factor"
    work = Work(double=f"def double(x): return int(open('{path}').read()) * x")
    (record,) = workspace.grade_export({"A.ipynb": work}, sandbox=False)
    assert (record.score, record.unsandboxed) == (3, True)
    (record,) = workspace.run_grade()
    assert (record.score, record.unsandboxed) == (None, False)
    assert "--no-sandbox" not in workspace.read_page("report.html")


def test_own_notebook_without_backend_is_marked(no_backend, labs):
    assert mark_own_notebook(parse_notebook(bytes(Work()), "A.ipynb"), labs["90"]).score == 3


@with_every_backend
def test_grade_exceeded_limit_loses_one_exercise(backend, workspace, monkeypatch):
    monkeypatch.setenv("PBTOOLS_TEST_SECRET", "1")
    tag = uuid.uuid4().hex
    read_secret = "import os\nraise OSError(os.getenv('PBTOOLS_TEST_SECRET'))"
    bodies = {
        "daemon": f"{build_daemon_source(tag)}\n{read_secret}",
        "disk": "for name in 'abc': open(name, 'w').write('x' * 900_000)\ntime.sleep(60)",
        "memory": "bytearray(2**30)",
        "prints": "for i in range(600): print(str(i % 10) * 10**6)\nraise KeyError",
        "processes": "[subprocess.Popen(['sleep', '60']) for _ in range(9)]\ntime.sleep(60)",
    }
    files = {f"{name}.ipynb": Work(build_answer(body)) for name, body in bodies.items()}
    limits = Limits(memory=2**29, disk=10**6, processes=8)
    records = workspace.grade_export(files, limits=limits, sandbox=backend is not None)
    assert [record.exercises[0].diagnosis for record in records] == [
        "Your code raised OSError.",
        "Your code wrote more than 1 MB, or too many files.",
        "Your code raised MemoryError.",
        "Your code raised KeyError.",
        "Your code started too many processes.",
    ]
    assert ": None" in records[0].exercises[0].evidence
    assert [record.score for record in records] == [1] * 5
    assert not find_processes(tag)


@pytest.mark.parametrize("backend", [*Backend, "none"], indirect=True)
def test_grade_killed_leaves_no_process_and_resumes(backend, request, workspace):
    tag = uuid.uuid4().hex
    slow = Work(build_answer(f"{build_daemon_source(tag)}\ntime.sleep(60)"))
    source = write_files(workspace.source, {"A.ipynb": Work(), "B.ipynb": slow})
    command = [sys.executable, "-m", "pbtools", "grade", source, "--out", workspace.out]
    command += ["--solutions", workspace.solutions, "--jobs", "1"]
    command += [] if backend else ["--no-sandbox"]
    scratch = tempfile.TemporaryDirectory()  # a killed run cannot remove its own
    request.addfinalizer(scratch.cleanup)
    environment = os.environ | {"TMPDIR": scratch.name}
    with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as grader:
        try:
            assert wait_until(lambda: find_processes(tag), 300)
            descendants = psutil.Process(grader.pid).children(recursive=True)
        finally:
            grader.kill()
    assert wait_until(lambda: not find_processes(tag) and all(map(has_exited, descendants)), 15)

    write_files(source, {"B.ipynb": make_unanswered()})
    records = workspace.run_grade(source, sandbox=backend is not None)
    assert "1 to mark, 1 unchanged since the last run." in workspace.messages
    assert [record.score for record in records] == [3, 0]


@with_every_backend
def test_grade_kernel_killed_from_outside_is_retried(backend, workspace):
    tag = uuid.uuid4().hex
    wait = f"subprocess.run([sys.executable, '-c', 'import time; time.sleep(1.5)', {tag!r}])"
    work = Work(f"import subprocess, sys\nWAITED = {wait}\n{GAP} + WAITED.returncode")
    with ThreadPoolExecutor() as pool:
        future = pool.submit(workspace.grade_export, {"A.ipynb": work}, sandbox=backend is not None)
        wait_until(lambda: find_processes(tag), 120)[0].parent().kill()
        (record,) = future.result()
    assert (record.status, record.score) == ("ok", 3)


def test_sandbox_killed_fork_server_is_restarted(backend):
    with Sandbox(Limits()) as sandbox:
        with start_kernel(sandbox):
            (server,) = [
                p for p in psutil.Process().children() if "fork_server" in str(p.cmdline())
            ]
        server.kill()
        assert wait_until(lambda: has_exited(server), 15)
        with start_kernel(sandbox) as kernel:
            assert kernel.run_cell("1 / 0").name == "ZeroDivisionError"


@pytest.mark.parametrize(
    ("setup", "expected_note"),
    [
        ("import a_package_that_is_missing", "a_package_that_is_missing"),
        ("raise ModuleNotFoundError(\"No module named 'torch'\")", "needs torch, which is not"),
    ],
)
def test_grade_broken_setup_fails_without_score(tmp_path, solutions, setup, expected_note):
    lab = nbformat.read(solutions / "90_toy.ipynb", 4)
    lab.cells[1].source = setup
    nbformat.write(lab, tmp_path / "90_toy.ipynb")
    source = write_files(tmp_path / "class", {"A.ipynb": Work().delete("setup-1")})
    grade(source, tmp_path / "out", solutions=tmp_path)
    (row,) = read_csv(tmp_path / "out/marks.csv")
    assert (row["status"], row["score"], row["lab90:gap"]) == ("failed", "", "")
    assert expected_note in row["notes"]
    assert not list(tmp_path.glob("out/.pbtools/runs/*"))
