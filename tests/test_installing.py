"""The commands that `make` would run, and the install advice in the whole tree."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from pbtools import _installing
from pbtools.course.release import read_notebook
from tests.course.helpers import ROOT, SOLUTIONS

needs_make = pytest.mark.skipif(
    sys.platform == "win32" or not shutil.which("make"), reason="needs make"
)
# The name as an argument of an installer, and advice that would be followed in that way.
BY_NAME = re.compile(
    r"""(?ix) \b(?:(?:re)?install(?:ing)?|upgrad(?:e|ing)|update|(?:uv|poetry)\ add)
    (?:\s+-[\w-]+)* \s+ [\\"'`]* pbtools (?![\w/-]|\.\w)
    | (?<![\w/-]) pbtools\[[a-z,]+\] | pypi\.org/\w+/pbtools"""
)


@pytest.fixture
def make(tmp_path):
    """Runs make with a .venv whose Python only succeeds, so that nothing is installed."""
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    shutil.copytree(ROOT / "requirements", tmp_path / "requirements")
    (tmp_path / ".venv/bin").mkdir(parents=True)
    for name in ("pip", "python", "pbtools"):
        (tmp_path / ".venv/bin" / name).symlink_to(shutil.which("true"))
    outer = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL")
    variables = {name: value for name, value in os.environ.items() if name not in outer}
    variables["TORCH"] = "2.11.0"  # other projects use this name in the environment

    def run_make(*arguments):
        command = ["make", *arguments]
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return run_make


def list_installs(result):
    assert result.returncode == 0, result.stderr
    return [line.strip() for line in re.findall(r"-m pip install (.*)", result.stdout)]


@needs_make
def test_make_lab_torch_none_installs_no_torch_and_is_remembered(make):
    packages, course = list_installs(make("lab", "TORCH=none"))
    assert packages.endswith("-r requirements/labs.txt") and course.endswith("--no-deps -e .")
    assert list_installs(make("lab")) == []
    result = make("book")
    assert result.returncode and "needs torch; add TORCH=pypi" in result.stderr


@needs_make
def test_make_lab_default_installs_pypi_torch_and_no_developer_tools(make):
    _, _, torch, course = list_installs(make("lab"))
    assert torch.endswith("--no-deps torch torchvision")
    assert course == '-c requirements/torch.txt --no-build-isolation -e ".[course]"'


@needs_make
@pytest.mark.parametrize(
    ("build", "pins"), [("cpu", "torch.txt"), ("cu132", "torch.txt"), ("cu126", "torch-cu126.txt")]
)
@pytest.mark.parametrize("earlier_build", ["none", "pypi"])
def test_make_lab_other_build_installs_it_once_with_its_pins(make, earlier_build, build, pins):
    list_installs(make("lab", f"TORCH={earlier_build}"))
    installs = list_installs(make("lab", f"TORCH={build}"))
    assert installs[0].endswith(f"--index-url https://download.pytorch.org/whl/{build}")
    for arguments in ([], ["TORCH=none"], [f"TORCH={build}"]):
        assert list_installs(make("lab", *arguments)) == []
    installs += list_installs(make("book"))
    assert len(installs) == 3
    assert all(line.startswith(f"-c requirements/{pins} ") for line in installs)


@needs_make
@pytest.mark.parametrize("value", ["CPU", "gpu", "cpu cu126", "%", "cu130"])
def test_make_unknown_build_is_refused(make, value):
    result = make("lab", f"TORCH={value}")
    assert result.returncode and not result.stdout
    assert f"TORCH={value} is not available" in result.stderr


def test_torch_builds_in_docs_and_doctor_are_the_makefiles():
    makefile = (ROOT / "Makefile").read_text("utf-8")
    builds = set(re.search("TORCH_BUILDS := (.*)", makefile)[1].split())
    for name in ("docs/install.md", "pbtools/course/gpu.py"):
        named_builds = set(re.findall(r"\bcu\d{3}\b", (ROOT / name).read_text("utf-8")))
        assert named_builds == builds - {"none", "pypi", "cpu"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "expected_status"),
    [
        ("main(['doctor'])", 0),
        ("main(['table', '--quick'])", 1),
        ("workspace.require_torch()", 1),
    ],
)
def test_entry_point_without_torch_says_how_to_add_it(code, expected_status, tmp_path):
    program = (
        "import sys; sys.modules['torch'] = None; from pbtools.cli import main; "
        f"from pbtools.course import workspace; sys.exit({code})"
    )
    result = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == expected_status, result.stdout + result.stderr
    assert _installing.get_torch_advice() in result.stdout + result.stderr


@pytest.mark.slow
def test_small_start_labs_import_without_torch_and_the_others_require_it():
    readme = (ROOT / "README.md").read_text("utf-8")
    documented_labs = set(re.findall(r"\d\db?", re.search(r"runs labs (.*?)\.", readme)[1]))
    program, labs = ["import sys"], set()
    for path in SOLUTIONS:
        sources = [cell.source for cell in read_notebook(path).cells if cell.cell_type == "code"]
        if "require_torch()" not in sources[0]:
            labs.add(path.stem.partition("_")[0])
            imports = r"(?m)^(?:from \S+ import \([^)]*\)|(?:from|import) .*)"
            program += re.findall(imports, "\n".join(sources))
    assert labs == documented_labs
    program.append("assert 'torch' not in sys.modules")
    subprocess.run([sys.executable, "-c", "\n".join(program)], check=True)


@pytest.mark.parametrize(
    ("system", "machine", "installer", "expected"),
    [
        ("linux", "x86_64", "make", "TORCH=cpu"),
        ("darwin", "arm64", "make", "`make lab TORCH=pypi`"),
        ("darwin", "x86_64", "make", "use Colab"),
        ("win32", "AMD64", "pip", "torch.txt"),
        ("win32", "AMD64", "wheel", "-m pip install torch`"),
    ],
)
def test_get_torch_advice_each_installation_gets_its_command(
    system, machine, installer, expected, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", system)
        patch.setattr(_installing.platform, "machine", lambda: machine)
        patch.setattr(_installing, "_IS_MANAGED_BY_MAKE", installer == "make")
        patch.setattr(_installing, "_IS_CHECKOUT", installer != "wheel")
        advice = _installing.get_torch_advice()
    assert expected in advice


@pytest.mark.parametrize(
    ("build", "python_version", "uses_make", "expected"),
    [
        ("cu132", (3, 15), True, "`make lab TORCH=cu132`"),
        ("cu132", (3, 15), False, "/whl/cu132`"),
        ("cu126", (3, 14), True, "`make lab TORCH=cu126`"),
        ("cu126", (3, 15), True, "on Python 3.14"),
    ],
)
def test_get_torch_build_advice_each_installation_gets_its_command(
    build, python_version, uses_make, expected, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "version_info", python_version)
        patch.setattr(_installing, "_IS_MANAGED_BY_MAKE", uses_make)
        advice = _installing.get_torch_build_advice(build)
    assert expected in advice


@pytest.mark.parametrize(
    ("text", "misleads"),
    [
        ("upgrade pbtools", True),
        ("or reinstall pbtools.", True),
        ('pip install -U \\"pbtools[course]\\"', True),
        ("it needs `pbtools[cluster]`", True),
        ('pip install "pbtools-0.2.0-py3-none-any.whl[course]"', False),
        ('pip install "/home/me/pbtools[course]"', False),
    ],
)
def test_the_search_for_misleading_advice(text, misleads):
    assert bool(BY_NAME.search(text)) == misleads


def test_nothing_leads_to_the_unrelated_package_on_pypi():
    folders = ("pbtools", "docs", "solutions", "notebooks", "examples", "benchmarks", ".github")
    paths = [*ROOT.glob("*"), *(p for folder in folders for p in (ROOT / folder).rglob("*"))]
    kinds = (".py", ".md", ".ipynb", ".html", ".txt", ".toml", ".yml", "")
    found = {
        path.name: advice
        for path in (*paths, ROOT / "data/README.md")
        if path.is_file() and path.suffix in kinds
        if (advice := BY_NAME.findall(path.read_text("utf-8", errors="replace")))
    }
    assert found == {}


@pytest.mark.parametrize("in_checkout", [True, False])
def test_each_remedy_is_a_command_with_a_path(in_checkout, monkeypatch):
    monkeypatch.setattr(_installing, "_IS_CHECKOUT", in_checkout)
    for advice in (
        _installing.install_advice("course"),
        _installing.restore_advice("data"),
        _installing.update_advice(),
    ):
        (command,) = re.findall("`(.*?)`", advice)
        assert (str(ROOT) if in_checkout else "/path/to/course") in command
        assert not BY_NAME.search(advice)
