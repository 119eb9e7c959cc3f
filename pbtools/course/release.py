"""Generating the student copies in notebooks/ from solutions/, and finding stale or leaky ones.

nbgrader's preprocessors do the stripping. Its `generate_assignment` command is not used, because
it can delete the whole release folder.
"""

import ast
import copy
import re
from collections.abc import Iterator
from pathlib import Path

import nbformat
from IPython.core.inputtransformer2 import TransformerManager
from nbformat import NotebookNode
from nbgrader import preprocessors, utils
from nbgrader.nbgraderformat import ValidationError

from pbtools._files import shipped, write_atomically
from pbtools.course import colab
from pbtools.course.checking import NOT_ANSWERED
from pbtools.course.editions import stamp_of
from pbtools.course.outline import TEXT_STUB, grade_id, is_retired
from pbtools.course.structure import structure_faults
from pbtools.errors import PBToolsError

CODE_STUB = f'# YOUR CODE HERE\nraise NotImplementedError("{NOT_ANSWERED}")'

_MARKER = re.compile(r"(BEGIN|END)[ _-]*(SOLUTION|HIDDEN|MARK)|\*\*Marking guide", re.IGNORECASE)
_REGION = re.compile(r"BEGIN (SOLUTION|HIDDEN TESTS).*?\n(.*?)[^\n]*END \1", re.DOTALL)
_REMOVE_LINKS = "run `pbtools release --repository none`"
_TELLING = 40  # characters; a shorter line may recur by chance


def find_checkout() -> Path:
    """The nearest folder with solutions/: around the working directory, else around pbtools."""
    for folder in (Path.cwd(), *Path.cwd().parents, shipped("notebooks").parent):
        if (folder / "pyproject.toml").is_file() and any(folder.glob("solutions/*.ipynb")):
            return folder
    raise PBToolsError("solutions/ was not found; run this in a checkout of the course")


def read_notebook(path: Path) -> NotebookNode:
    try:
        return nbformat.reads(path.read_text("utf-8-sig"), as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError) as error:
        raise PBToolsError(f"{path} is not a readable notebook ({error!s:.80})") from None


def student_copy(solution: NotebookNode) -> NotebookNode:
    """The lab without its answers, marking guides, hidden tests, asserts and outputs.

    Retired cells move to the metadata, where `pbtools check` finds them for an earlier edition.
    """
    notebook = copy.deepcopy(solution)
    for step in (
        preprocessors.LockCells(),
        preprocessors.ClearSolutions(code_stub={"python": CODE_STUB}, text_stub=TEXT_STUB),
        preprocessors.ClearOutput(),
        preprocessors.ClearHiddenTests(),
        preprocessors.ComputeChecksums(),
        preprocessors.CheckCellMetadata(),
    ):
        notebook, _ = step.preprocess(notebook, {})
    notebook.metadata.pop("widgets", None)
    for cell in notebook.cells:
        cell.metadata.pop("execution", None)
        if utils.is_solution(cell):
            cell.pop("attachments", None)  # a picture pasted into a model answer
        elif utils.is_grade(cell):
            # So that "Run All Cells" goes on past an exercise that is blank or wrong.
            cell.metadata["tags"] = [*cell.metadata.get("tags", []), "raises-exception"]
        elif cell.cell_type == "code" and not grade_id(cell):
            cell.source = _without_asserts(cell.source)
    retired = [cell for cell in notebook.cells if is_retired(cell)]
    notebook.cells = [cell for cell in notebook.cells if not is_retired(cell)]
    about = notebook.metadata.setdefault("pbtools", NotebookNode(format=1))
    about["edition"] = stamp_of(notebook.cells)
    if retired:
        about["retired"] = retired
    return notebook


def with_retired_cells(student: NotebookNode) -> list[NotebookNode]:
    return [*student.cells, *student.metadata.get("pbtools", {}).get("retired", [])]


def released_repository(root: Path) -> str:
    """The repository that the copies in notebooks/ install from on Colab; empty if none does."""
    copies = (root / "notebooks" / source.name for source in root.glob("solutions/*.ipynb"))
    found = {colab.repository_of(read_notebook(path)) for path in copies if path.exists()} - {""}
    if len(found) > 1:
        raise PBToolsError(
            f"the copies in notebooks/ name different repositories ({', '.join(sorted(found))}); "
            f"choose one with `pbtools release --repository URL`"
        )
    return found.pop() if found else ""


def write_student_copies(root: Path, repository: str = "") -> list[Path]:
    """Write notebooks/, unless a copy would leak or someone's work there would be lost.

    With a `repository`, each copy has a link to Colab and a cell that installs from there.
    """
    texts = {}
    for source, solution, student in _labs(root, repository):
        target = root / "notebooks" / source.name
        if leak := next(_leaks(solution, student), None):
            raise PBToolsError(f"{source.name} would leak a solution: {leak}")
        if target.exists() and _worked_in(read_notebook(target)):
            raise PBToolsError(f"{target} has been run or answered; move it elsewhere first")
        texts[target] = nbformat.writes(student) + "\n"
    for target, text in texts.items():
        write_atomically(target, text)
    return list(texts)


def find_faults(root: Path, repository: str = "") -> list[str]:
    """One line for each file of notebooks/ that is missing, stale, left over or leaky."""
    faults = []
    remedy = f"run `pbtools release{f' --repository {repository}' * bool(repository)}`"
    left_over = set(root.glob("notebooks/*.ipynb"))
    for source, solution, student in _labs(root, repository):
        target = root / "notebooks" / source.name
        left_over.discard(target)
        if not target.exists():
            faults.append(f"notebooks/{source.name} is missing; {remedy}")
            continue
        found = read_notebook(target)
        if colab.repository_of(found) and not repository:
            faults.append(f"notebooks/{source.name} links to Colab; {_REMOVE_LINKS}")
        elif found != student:
            faults.append(f"notebooks/{source.name} is stale; {remedy}")
        faults += [f"notebooks/{source.name} leaks {leak}" for leak in _leaks(solution, found)]
    return faults + [f"notebooks/{p.name} has no source in solutions/" for p in sorted(left_over)]


def _without_asserts(source: str) -> str:
    """They test the solution. A student would read results in them, or trip them by exploring."""
    if not re.search(r"^assert\b", source, re.MULTILINE):
        return source
    lines = source.split("\n")
    for statement in reversed(ast.parse(TransformerManager().transform_cell(source)).body):
        if isinstance(statement, ast.Assert):
            start = statement.lineno - 1
            del lines[start : statement.end_lineno]
            # The blank lines on the two sides now adjoin. Keep only the longer run.
            while 0 < start < len(lines) and not lines[start - 1] and not lines[start]:
                del lines[start]
                start -= 1
    return "\n".join(lines).strip()


def _labs(root: Path, repository: str) -> Iterator[tuple[Path, NotebookNode, NotebookNode]]:
    for source in sorted(root.glob("solutions/*.ipynb")):
        solution = read_notebook(source)
        try:
            student = student_copy(solution)
        except (RuntimeError, ValidationError) as error:
            raise PBToolsError(f"{source}: {str(error).splitlines()[0]}") from None
        if faults := list(structure_faults(solution)):
            raise PBToolsError(f"{source}: {'. Also, '.join(faults)}")
        if repository:
            student = colab.with_setup(student, repository, source.name)
        yield source, solution, student


def _worked_in(notebook: NotebookNode) -> bool:
    return any(
        cell.get("execution_count")
        or cell.get("outputs")
        or (
            utils.is_solution(cell)
            and cell.metadata.nbgrader.get("checksum") != utils.compute_checksum(cell)
        )
        for cell in notebook.cells
    )


def _leaks(solution: NotebookNode, student: NotebookNode) -> Iterator[str]:
    cells = with_retired_cells(student)
    for number, cell in enumerate(cells, 1):
        if marker := _MARKER.search(cell.source):
            yield f"the marker {marker[0]!r} in cell {number}"
        if cell.get("outputs"):
            yield f"the output of cell {number}"
    shown = _squeezed("\n".join(cell.source for cell in cells))
    for cell in solution.cells:
        secrets = [match[2] for match in _REGION.finditer(cell.source)]
        if utils.is_solution(cell) and not secrets:
            secrets = [cell.source]
        for secret in secrets:
            for piece in (secret, *secret.splitlines()):
                text = _squeezed(piece)
                if len(text) >= _TELLING // (2 if piece is secret else 1) and text in shown:
                    yield f"the hidden text {piece.strip()[:60]!r}"
                    break


def _squeezed(text: str) -> str:
    return "".join(text.split())
