"""The course in an environment with Colab's versions, as far as it can be tried without Colab.

There is no browser: the tests talk to the kernel as a front end does.
"""

import json
import os
import re
import shutil
import subprocess
from contextlib import contextmanager

import pytest
from jupyter_client.manager import start_new_kernel

from pbtools.course import colab, outline
from pbtools.course.release import read_notebook
from tests.colab.interpreter import PYTHON_VERSION, find_or_install_python
from tests.course.helpers import ROOT

pytestmark = pytest.mark.colab

REPOSITORY = "https://github.com/OWNER/NAME"  # git is told to read it from a local folder
VIEW = "application/vnd.jupyter.widget-view+json"
# What Colab's kernel does at its start that matters here: it handles failed imports itself.
START_UP = """\
import sys
sys.modules["google.colab"] = type(sys)("google.colab")
get_ipython().set_custom_exc((ImportError,), lambda *_, **__: print("Colab's own advice"))
"""


class Runtime:
    def __init__(self, folder):
        self.folder, self.python = folder, folder / "env/bin/python"
        self.variables = {
            **{name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            "COLAB_RELEASE_TAG": "test",
            "PIP_BUILD_CONSTRAINT": (ROOT / "requirements/constraints.txt").as_uri(),
            "PATH": f"{self.python.parent}{os.pathsep}{os.environ['PATH']}",
            "GIT_ALLOW_PROTOCOL": "file",
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": f"url.{(folder / 'course').as_uri()}.insteadOf",
            "GIT_CONFIG_VALUE_0": REPOSITORY,
        }

    def module(self, *words, check=True):
        command = [self.python, "-m", *words]
        done = subprocess.run(
            command, cwd=self.folder, env=self.variables, capture_output=True, text=True
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def packages(self):
        listed = json.loads(self.module("pip", "list", "--format=json").stdout)
        return {package["name"]: package["version"] for package in listed}

    @contextmanager
    def kernel(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("JUPYTER_PATH", str(self.folder / "env/share/jupyter"))
            manager, client = start_new_kernel(
                kernel_name="colab", cwd=str(self.folder), env=self.variables, startup_timeout=300
            )
        try:
            kernel = Kernel(client)
            assert kernel.printed("import IPython; print(IPython.__version__)") == "7.34.0\n"
            kernel.printed(START_UP)
            assert kernel.printed("print(sys.version)").startswith(f"{PYTHON_VERSION}.")
            yield kernel
        finally:
            client.stop_channels()
            manager.shutdown_kernel(now=True)


class Kernel:
    def __init__(self, client):
        self.client, self.messages = client, []

    def run(self, code):
        """The messages that the code causes."""
        start = len(self.messages)
        self.client.execute_interactive(
            code, timeout=1200, output_hook=self.messages.append, stop_on_error=False
        )
        return self.messages[start:]

    def printed(self, code):
        messages = self.run(code)
        assert not contents(messages, "error"), code
        return "".join(c["text"] for c in contents(messages, "stream") if c["name"] == "stdout")

    def traceback(self, code):
        (error,) = contents(self.run(code), "error")
        return error["traceback"]

    def set_widget(self, model, **state):
        """The messages that the kernel sends when the front end changes a widget."""
        data = {"method": "update", "state": state, "buffer_paths": []}
        request = self.client.session.msg("comm_msg", {"comm_id": model, "data": data})
        self.client.shell_channel.send(request)
        answers = []
        while not answers or answers[-1]["content"].get("execution_state") != "idle":
            message = self.client.get_iopub_msg(timeout=300)
            if message["parent_header"].get("msg_id") == request["header"]["msg_id"]:
                answers.append(message)
        return answers


def contents(messages, *kinds):
    return [message["content"] for message in messages if message["msg_type"] in kinds]


def lab(folder, number):
    (path,) = ROOT.glob(f"{folder}/{number}_*.ipynb")
    return read_notebook(path)


def code_cells(notebook):
    return [c for c in notebook.cells if c.cell_type == "code" and not outline.is_retired(c)]


def documented_commands():
    return re.findall(r"(?m)^%pip install .*", (ROOT / "docs/install.md").read_text("utf-8"))


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """Colab's packages without the course, and beside them a repository of the course."""
    folder = tmp_path_factory.mktemp("colab")
    runtime, course = Runtime(folder), folder / "course"
    for name in ("pbtools", "data", "notebooks"):
        shutil.copytree(ROOT / name, course / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "hatch_build.py", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, course)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "The course"]):
        subprocess.run([*git, *words], cwd=course, check=True, capture_output=True)
    python = find_or_install_python(folder / "python")
    subprocess.run([python, "-m", "venv", folder / "env"], check=True)
    try:
        versions = ROOT / "requirements/colab.txt"
        runtime.module("pip", "install", "--no-compile", "-r", versions)
        runtime.module("ipykernel", "install", "--sys-prefix", "--name", "colab")
        runtime.own_packages = runtime.packages()
        yield runtime
    finally:
        shutil.rmtree(folder)  # 5 GB


@pytest.fixture
def fresh(bare):
    bare.module("pip", "uninstall", "-y", "pbtools")
    assert bare.packages() == bare.own_packages
    return bare


@pytest.fixture
def runtime(bare):
    if "pbtools" not in bare.packages():
        bare.module("pip", "install", "--no-deps", bare.folder / "course")
    return bare


def assert_only_the_course_was_added(runtime):
    packages = runtime.packages()
    assert packages.pop("pbtools") and packages == runtime.own_packages
    runtime.module("pip", "check")  # so Colab's versions meet all that the course requires


@pytest.mark.parametrize("source", ["/path/to/course", f"git+{REPOSITORY}"])
def test_the_documented_install_changes_none_of_colabs_packages(fresh, source):
    (command,) = [line for line in documented_commands() if source in line]
    with fresh.kernel() as kernel:
        kernel.printed(command.replace("/path/to/course", str(fresh.folder / "course")))
        kernel.printed("import pbtools.course.lesson")
    assert_only_the_course_was_added(fresh)


def test_a_released_lab_installs_the_course_and_its_checks_teach(fresh):
    cells = code_cells(colab.with_setup(lab("notebooks", "00"), REPOSITORY))
    install, missing, *rest = cells
    (task, *_) = outline.tasks(cells)
    with fresh.kernel() as kernel:
        advice = "\n".join(kernel.traceback(missing.source))
        assert next(line for line in documented_commands() if "/path/" in line) in advice
        kernel.printed(install.source)
        assert_only_the_course_was_added(fresh)
        assert kernel.printed(install.source) == ""  # the second time, pip is not run
        for cell in (missing, *rest[: rest.index(task.check)]):
            kernel.printed(cell.source)

        (blank,) = kernel.traceback(task.check.source)
        assert blank.startswith("○ not answered yet")
        kernel.printed("def empirical_risk(p, y):\n    return np.mean(p == y)")
        diagnosis, evidence = kernel.traceback(task.check.source)
        assert diagnosis.startswith("✗") and "empirical_risk(" in evidence
        (skipped,) = kernel.traceback("losses.mean()")
        assert "Run the cell with `losses = " in skipped
        assert kernel.printed("import a_missing_module") == "Colab's own advice\n"
        assert "Download .ipynb" in kernel.printed("lesson.progress()")


@pytest.mark.parametrize(("number", "uses_torch"), [("02", False), ("03b", True), ("04", True)])
def test_a_solved_lab_gives_its_stored_results_and_its_sliders_redraw(runtime, number, uses_torch):
    cells = code_cells(lab("solutions", number))
    with runtime.kernel() as kernel:
        for cell in cells[:-1]:
            printed = kernel.printed(cell.source)
            if "nbval-ignore-output" not in cell.metadata.get("tags", []):
                assert printed == "".join(o.get("text", "") for o in cell.outputs), cell.id
        assert "Left to do: 0 on the core path, and 0 optional" in kernel.printed(cells[-1].source)
        assert kernel.printed("print('torch' in sys.modules)") == f"{uses_torch}\n"

        shown = [c["data"] for c in contents(kernel.messages, "display_data", "execute_result")]
        stored = [output.get("data", {}) for cell in cells for output in cell.outputs]
        for kind in ("image/png", VIEW):
            assert sum(kind in data for data in shown) == sum(kind in data for data in stored)
        models = {c["comm_id"]: c["data"]["state"] for c in contents(kernel.messages, "comm_open")}
        for box in (data[VIEW]["model_id"] for data in shown if VIEW in data):
            slider, *_, image = (c.removeprefix("IPY_MODEL_") for c in models[box]["children"])
            pictures = set()
            for index in (int(models[slider]["index"] == 0), models[slider]["index"]):
                updates = contents(kernel.set_widget(slider, index=index), "comm_msg")
                (update,) = (u["data"]["state"] for u in updates if u["comm_id"] == image)
                assert update["value"].startswith('<img src="data:image/png;base64,')
                pictures.add(update["value"])
            assert len(pictures) == 2


def test_every_lab_imports_only_what_colab_has(runtime):
    with runtime.kernel() as kernel:
        for path in sorted(ROOT.glob("solutions/*.ipynb")):
            code = "\n".join(cell.source for cell in code_cells(read_notebook(path)))
            imports = re.findall(r"(?m)^(?:from \S+ import \([^)]*\)|(?:from|import) .*)", code)
            assert imports and kernel.printed("\n".join(imports)) == "", path.name


def test_the_commands_give_no_advice_that_would_break_colab(runtime):
    assert "Ready for the labs" in runtime.module("pbtools", "doctor").stdout
    for words, advice in (
        (["check", "00_start.ipynb"], "lesson.progress()"),
        (["lab"], "Upload notebook"),
        (["grade", "--out", "marks"], "your own computer"),
    ):
        said = runtime.module("pbtools", *words, check=False).stderr
        assert advice in said and "pip" not in said
