"""The files and environment variables that student code may use, for each sandbox backend."""

import os
import site
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import pbtools
from pbtools._files import shipped

PACKAGE_DIRECTORY = Path(pbtools.__file__).resolve().parent
# Only single files of /proc: in a forked kernel, /proc/self/exe is the host's writable Python.
_SYSTEM_PATHS = (
    *("/usr", "/bin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/etc/ld.so.cache", "/etc/alternatives", "/etc/mime.types"),
    *("/sys/devices/system/cpu", "/proc/cpuinfo", "/proc/meminfo"),
)
_DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")


class FilePolicy:
    """Student code may read the system's libraries, this Python, and pbtools with its data.

    `private_paths`, the checkout and other scratch directories stay hidden even inside those.
    """

    def __init__(self, private_paths: Iterable[Path]) -> None:
        self._readable = _list_readable_paths()
        hidden = {*private_paths, PACKAGE_DIRECTORY.parent, Path(tempfile.gettempdir())}
        required = {path.resolve() for path in self._readable}
        self._hidden = {path.resolve() for path in hidden if path.exists()} - required

    def build_bubblewrap_arguments(self, scratch: Path) -> list[str]:
        mounts = [(path, ["--ro-bind", str(path)]) for path in self._readable]
        for readable in self._readable:
            resolved = readable.resolve()
            for path in self._hidden:
                if path.is_relative_to(resolved):
                    mask = ["--tmpfs"] if path.is_dir() else ["--ro-bind", os.devnull]
                    mounts.append((readable / path.relative_to(resolved), mask))
        mounts.sort(key=lambda mount: len(mount[0].parts))  # inner mounts override outer ones
        masks = [str(path) for path, option in mounts if option == ["--tmpfs"]]
        return [
            *("--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"),
            *("--dev", "/dev", "--bind", str(scratch / "tmp"), "/dev/shm"),
            *("--bind", str(scratch / "tmp"), "/tmp"),
            *(argument for path, option in mounts for argument in (*option, str(path))),
            # The dynamic loader resolves $ORIGIN through this link when Python is executed again.
            *("--symlink", os.path.realpath(sys.executable), "/proc/self/exe"),
            *("--bind", str(scratch), str(scratch)),
            *(argument for path in (*masks, "/dev", "/") for argument in ("--remount-ro", path)),
        ]

    def build_landlock_rules(self, scratch: Path) -> dict[str, list[str]]:
        rules = {"list": [], "read": [], "write": [str(scratch), *_DEVICES]}
        for readable in {path.resolve() for path in self._readable}:
            for access, path in self._exclude_hidden_paths(readable):
                rules[access].append(str(path))
        return rules

    def _exclude_hidden_paths(self, path: Path) -> Iterator[tuple[str, Path]]:
        """A Landlock rule covers a whole tree, so a tree with a hidden path is split."""
        if path in self._hidden or path.is_symlink():
            return
        if any(hidden.is_relative_to(path) for hidden in self._hidden):
            yield "list", path
            for child in path.iterdir():
                yield from self._exclude_hidden_paths(child)
        else:
            yield "read", path


def build_environment(temporary_directory: Path) -> dict[str, str]:
    """The whole environment of a kernel. It has none of the grader's secrets."""
    inherited = ("SYSTEMROOT", "WINDIR", "LD_LIBRARY_PATH")  # Python may not start without these
    directories = ("HOME", "USERPROFILE", "TMPDIR", "TEMP", "TMP")
    return {
        **{name: os.environ[name] for name in inherited if name in os.environ},
        **dict.fromkeys(directories, str(temporary_directory)),
        **dict.fromkeys(("USER", "USERNAME"), "student"),
        **{f"{library}_NUM_THREADS": "1" for library in ("OMP", "OPENBLAS", "MKL")},
        "VECLIB_MAXIMUM_THREADS": "1",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.defpath]),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUSERBASE": site.getuserbase(),
        "CUDA_VISIBLE_DEVICES": "-1",
        "MPLBACKEND": "Agg",
        "PIP_NO_INDEX": "1",
    }


def list_site_packages() -> list[str]:
    return [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]


def _list_readable_paths() -> list[Path]:
    python = Path(sys.executable)
    prefixes = {Path(sys.prefix), Path(sys.base_prefix), Path(sys.base_prefix).resolve()}
    if python.is_symlink():
        prefixes.add((python.parent / python.readlink()).parent.parent)
    paths = {
        *map(Path, (*_SYSTEM_PATHS, *list_site_packages())),
        *(prefix / name for prefix in prefixes for name in ("bin", "lib", "lib64", "pyvenv.cfg")),
        *(PACKAGE_DIRECTORY, shipped("data")),
    }
    return sorted(path for path in paths if path.exists())
