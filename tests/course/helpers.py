"""What every lab's tests use."""

import itertools
from functools import cache
from pathlib import Path

import pytest

from pbtools.course.checking import NOT_ANSWERED, CheckFailed
from pbtools.course.release import read_notebook
from pbtools.course.style import png

ROOT = Path(__file__).resolve().parents[2]
SEEDS = (None, 1, 2, 3)  # None is what the student runs


def lab_of(path):
    return path.name.partition("_")[0]


# The course's labs, without a teacher's own notebooks, such as an exam.
SOLUTIONS = [
    path
    for path in sorted((ROOT / "solutions").glob("*.ipynb"))
    if (ROOT / "pbtools/course" / f"lab{lab_of(path)}").is_dir()
]


@cache
def solution_namespace(lab):
    """The names that a lab's set-up and solution cells define: all that marking runs."""
    (path,) = (ROOT / "solutions").glob(f"{lab}_*.ipynb")
    namespace = {}
    for cell in read_notebook(path).cells:
        needed = "setup" in cell.metadata.get("tags", [])
        if cell.cell_type == "code" and (
            needed or cell.metadata.get("nbgrader", {}).get("solution")
        ):
            exec(cell.source, namespace)
    return namespace


def assert_check_teaches(check, right, wrong):
    """`right` lists correct answers; `wrong` maps part of a diagnosis to an answer earning it."""
    assert len(right) >= 2, "give the lab's solution and a differently written one"
    assert len(wrong) >= 2, "give at least two plausible mistakes"

    def blank(*args, **kwargs):
        raise NotImplementedError(NOT_ANSWERED)

    for seed in SEEDS:
        for answer in right:
            assert check(answer, seed) is None
        with pytest.raises(NotImplementedError, match=NOT_ANSWERED):
            check(blank, seed)
        for constant in (0.0, 0.5, 1.0):
            with pytest.raises(CheckFailed):
                check(lambda *args, value=constant, **kwargs: value, seed)
        diagnoses = set()
        for expected, answer in wrong.items():
            with pytest.raises(CheckFailed) as failure:
                check(answer, seed)
            assert expected in failure.value.diagnosis, (seed, str(failure.value))
            diagnoses.add(failure.value.diagnosis)
        assert len(diagnoses) == len(wrong), "each mistake needs a diagnosis of its own"


def assert_labelled(figure):
    """The figure renders, has alt text, and names both axes of each plot (pictures need not)."""
    assert png(figure).startswith(b"\x89PNG")
    assert figure.alt
    for axes in figure.axes:
        if axes.axison and not axes.images and axes.get_label() != "<colorbar>":
            assert any(a.get_xlabel() for a in axes.get_shared_x_axes().get_siblings(axes))
            assert any(a.get_ylabel() for a in axes.get_shared_y_axes().get_siblings(axes))


def assert_explorer_works(explorer):
    """The widget draws at both ends of every control, and each control changes the picture."""
    ends = {name: (c.options[0][1], c.options[-1][1]) for name, c in explorer.controls.items()}
    pictures = {}
    for corner in itertools.product(*ends.values()):
        figure = explorer.draw(**dict(zip(ends, corner, strict=True)))
        assert_labelled(figure)
        pictures[corner] = bytes(figure.canvas.buffer_rgba())
    for place, (name, (low, high)) in enumerate(ends.items()):
        assert any(
            picture != pictures[(*corner[:place], high, *corner[place + 1 :])]
            for corner, picture in pictures.items()
            if corner[place] == low
        ), f"the control {name} does nothing"
