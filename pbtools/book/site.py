"""Staging the book's pages, in the repository's own layout, and running Sphinx on them."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import nbformat

from pbtools._files import write_atomically
from pbtools.book import labs, output, reference
from pbtools.course import colab, style
from pbtools.course.lab00.plots import course_map
from pbtools.course.release import read_notebook, write_student_copies
from pbtools.errors import PBToolsError

_LINK = re.compile(r"(!?)\[([^\]]*)\]\((?![a-z]+:)([^)#\s]+)(#[^)]*)?\)")
# "lab 03b", "Labs 04, 05 and 09", or a table's last cell that holds only such numbers.
_LAB_NUMBERS = re.compile(r"(\b[Ll]abs? |\| (?=[\d, ]+\|\n))\d\db?((,| and| to) \d\db?)*\b")
# The parts of the table of contents after the labs. Any other page of docs/ joins the last.
_PARTS = {
    "Look it up": ("notation", "glossary", "bounds", "bibliography"),
    "For teachers and graders": ("teaching", "grading", "sandbox", "book"),
    "The library": ("library", "learners", "models", "runs"),
    "More": ("install",),
}


def build(root: Path, out: Path, solutions: bool = True, repository: str | None = None) -> None:
    """Build the book of the checkout `root`. If the build fails, `out` is left as it was."""
    output.validate_directory(out)
    with tempfile.TemporaryDirectory() as scratch:
        source, site = Path(scratch, "source"), Path(scratch, "site")
        stage(root, source, site, solutions, repository)
        sphinx = [sys.executable, "-m", "sphinx", "--quiet", "--fail-on-warning"]
        folders = ["-c", Path(__file__).parent, "-d", Path(scratch, "doctrees"), source, site]
        if subprocess.run([*sphinx, *map(str, folders)], check=False).returncode:
            raise PBToolsError("the book was not built; mend the warnings above")
        output.replace_book(site, out)


def stage(root: Path, source: Path, site: Path, solutions: bool, repository: str | None) -> None:
    """Write Sphinx's pages into `source`, and the figures and student copies into `site`."""
    names = _stage_labs(root, source, site, solutions, repository)
    pages = [*sorted(root.glob("docs/*.md")), *root.glob("data/README.md")]
    pages += root.glob("CHANGELOG.md")
    for page in pages:
        text = _linked(page, root, source, solutions)
        if page.stem in _PARTS["Look it up"]:
            text = _with_links_to_labs(text, names)
        write_atomically(source / page.relative_to(root), text)
    for module in reference.modules():
        write_atomically(source / "reference" / f"{module}.rst", reference.page(module))
    front = _linked(root / "README.md", root, source, solutions)
    others = [page.relative_to(root).with_suffix("").as_posix() for page in pages]
    write_atomically(
        source / "index.md", _front_page(front, names[0], site, solutions) + _sidebar(names, others)
    )


def _read_lab_names(root: Path) -> list[str]:
    """The labs that pyproject.toml hands out. Any other notebook, such as an exam, is private."""
    try:
        pyproject = tomllib.loads((root / "pyproject.toml").read_text("utf-8"))
        names: list[str] = pyproject["tool"]["hatch"]["build"]["hooks"]["custom"]["labs"]
    except (tomllib.TOMLDecodeError, KeyError) as error:
        raise PBToolsError(
            f"cannot read `labs` under [tool.hatch.build.hooks.custom] in pyproject.toml ({error})"
        ) from None
    if not names:
        raise PBToolsError("`labs` in pyproject.toml is empty; name at least one lab")
    return names


def _stage_labs(
    root: Path, source: Path, site: Path, solutions: bool, repository: str | None
) -> list[str]:
    """Release the labs afresh, which refuses one that leaks, and make a page of each."""
    release = source.with_name("release")
    (release / "solutions").mkdir(parents=True)
    for name in _read_lab_names(root):
        shutil.copy(root / "solutions" / f"{name}.ipynb", release / "solutions")
    names = []
    for path in write_student_copies(release):
        download = student = read_notebook(path)
        links = f'<a href="{path.name}" download>Download the student copy</a>'
        if repository:
            download = colab.with_setup(student, repository, path.name)
            links += f" [Open in Colab]({colab.link(repository, path.name)})"
        solved = read_notebook(release / "solutions" / path.name)
        page = labs.page(solved, student, links, solutions, site)
        write_atomically(source / "notebooks" / path.name, nbformat.writes(page))
        write_atomically(site / "notebooks" / path.name, nbformat.writes(download) + "\n")
        names.append(f"notebooks/{path.stem}")
    return names


def _linked(page: Path, root: Path, source: Path, solutions: bool) -> str:
    """The page's text, with its links to files of the repository made to work in the book."""
    root, folder = root.resolve(), page.parent.resolve()

    def in_book(link: re.Match[str]) -> str:
        is_picture, label, address, fragment = link.groups("")
        target = (folder / address).resolve()
        if not target.is_relative_to(root):
            raise PBToolsError(f"{page} links to {address}, which is outside the repository")
        if target == root / "README.md":
            target = root / "index.md"
        elif target.suffix == ".ipynb" and target.parent.name in ("notebooks", "solutions"):
            if target.exists() and target.stem not in _read_lab_names(root):
                return label
            target = root / "notebooks" / target.name
        elif not target.exists():
            raise PBToolsError(f"{page} links to {address}, which does not exist")
        elif target.suffix == ".md":
            pass
        elif is_picture or (solutions and target.is_file()):  # a test may hold an answer
            copy = source / target.relative_to(root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(target, copy)
        else:
            return label
        return (
            f"{is_picture}[{label}]({Path(os.path.relpath(target, folder)).as_posix()}{fragment})"
        )

    return _LINK.sub(in_book, page.read_text("utf-8"))


def _with_links_to_labs(text: str, lab_pages: list[str]) -> str:
    links = {re.split("[/_]", page)[1]: f"../{page}.ipynb" for page in lab_pages}

    def link(number: re.Match[str]) -> str:
        return f"[{number[0]}]({links[number[0]]})" if number[0] in links else number[0]

    return _LAB_NUMBERS.sub(lambda found: re.sub(r"\d\db?", link, found[0]), text)


def _front_page(readme: str, first_lab: str, site: Path, solutions: bool) -> str:
    """README.md, with a way in after its first paragraph, and the map above its list of labs."""
    before, heading, after = readme.partition("\n## The labs\n")
    if not heading:
        raise PBToolsError('README.md needs the heading "## The labs", where the book puts its map')
    paragraphs = before.split("\n\n")
    folded = "hints, solutions and model answers" if solutions else "hints"
    way_in = (
        f"{{.way-in}}\n**[Start reading at the first lab]({first_lab}.ipynb)**, or "
        f"[choose a lab](#the-labs). This book shows every lab with its figures, and with its "
        f"{folded} folded. You need to install nothing to read it."
    )
    drawing = course_map()
    picture = labs.figure(style.png(drawing), drawing.alt, site, to_site="")
    paragraphs.insert(2, way_in)
    return "\n\n".join([*paragraphs, heading, f"<p>{picture}</p>", after])


def _sidebar(lab_pages: list[str], pages: list[str]) -> str:
    parts = {"Labs": lab_pages}
    for caption, names in _PARTS.items():
        parts[caption] = [f"docs/{name}" for name in names if f"docs/{name}" in pages]
    parts["More"] += [page for page in pages if not any(page in part for part in parts.values())]
    parts["Reference"] = [f"reference/{module}" for module in reference.modules()]
    return "".join(
        "\n".join(["\n```{toctree}", ":hidden:", f":caption: {caption}", "", *part, "```\n"])
        for caption, part in parts.items()
        if part
    )
