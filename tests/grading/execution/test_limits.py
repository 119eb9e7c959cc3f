"""Resource limits, and failures that a full disk causes."""

import os
import shutil
import subprocess
import sys
import time

import psutil
import pytest

from pbtools.grading import Limits
from pbtools.grading.execution import limits
from tests.grading.sample_lab import Work, read_csv, write_files

pytestmark = pytest.mark.slow

# Each answer is right if it can write 8 MB.
FILE_WRITERS = {
    "raises": "def double(x):\n    open('table', 'wb').write(bytes(8 * 10**6))\n    return 2 * x",
    "swallows": """\
import contextlib, os, tempfile
def double(x):
    with tempfile.NamedTemporaryFile(buffering=0, dir='.') as file:
        with contextlib.suppress(OSError):
            file.write(bytes(8 * 10**6))
        return x * os.path.getsize(file.name) / (4 * 10**6)""",
}


def test_monitor_sleeping_process_reported_as_running_is_charged(tmp_path, monkeypatch):
    """As on Windows. Sleep must not be mistaken for a busy machine."""
    monkeypatch.setattr(limits, "_STATUS_REPORTS_SLEEP", False)
    monkeypatch.setattr(psutil.Process, "status", lambda self: psutil.STATUS_RUNNING)
    other_pids = [process.pid for process in psutil.Process().children(recursive=True)]
    command = [sys.executable, "-c", "print(flush=True); input()"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        monitor = limits.ResourceMonitor(os.getpid(), other_pids, tmp_path, Limits(seconds=1))
        while not (violation := monitor.find_violation()):
            time.sleep(0.2)
        process.communicate(b"\n")
    assert violation == "ran for more than 1 seconds"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
@pytest.mark.parametrize("backend", ["bubblewrap"], indirect=True)
def test_grade_full_temporary_disk_fails_and_is_retried(backend, tmp_path, solutions):
    small_disk = tmp_path / "small"
    small_disk.mkdir()
    mount = ["bwrap", "--dev-bind", "/", "/", "--size", str(4 * 10**6), "--tmpfs", small_disk]
    if subprocess.run([*mount, "true"]).returncode:
        pytest.skip("this bubblewrap has no --size")
    files = {f"{name}.ipynb": Work(double=source) for name, source in FILE_WRITERS.items()}
    command = [sys.executable, "-m", "pbtools", "grade", write_files(tmp_path / "class", files)]
    command += ["--out", tmp_path / "out", "--solutions", solutions]

    subprocess.run([*mount, "--setenv", "TMPDIR", small_disk, *command, "--no-sandbox"])
    rows = read_csv(tmp_path / "out/marks.csv")
    assert [(row["status"], row["score"]) for row in rows] == [("failed", "")] * 2
    assert all("MB free" in row["notes"] and "TMPDIR" in row["notes"] for row in rows)

    subprocess.run([*command, "--no-sandbox"], check=True)
    assert [row["score"] for row in read_csv(tmp_path / "out/marks.csv")] == ["3", "3"]


@pytest.mark.parametrize(
    "answer",
    [
        "import storage\ndef double(x):\n    storage.save()\n    return 2 * x",
        "import storage\nT = [0]\nT[0] = storage.save()\ndef double(x): return T[0] * x",
        "import storage\nstorage.save()\ndef double(x): return storage.FACTOR * x",
    ],
    ids=["in_function", "in_dependency", "in_replay"],
)
def test_grade_disk_full_only_during_write_is_retried(workspace, tmp_path, monkeypatch, answer):
    failing = b"FACTOR = 0\ndef save():\n    raise OSError(28, 'No space left on device')"
    working = b"def save():\n    global FACTOR\n    FACTOR = 2\n    return 2"
    monkeypatch.syspath_prepend(write_files(tmp_path / "site-packages", {"storage.py": failing}))
    (record,) = workspace.grade_export({"A.ipynb": Work(double=answer)})
    assert (record.status, record.score) == ("review", None)
    assert "No space left on device" in record.concerns[0]
    write_files(tmp_path / "site-packages", {"storage.py": working})
    shutil.rmtree(tmp_path / "site-packages/__pycache__", ignore_errors=True)
    assert [(record.status, record.score) for record in workspace.run_grade()] == [("ok", 3)]
