"""Directories of format 2 under the current rules. tests/released checks that they open whole."""

import json

import pytest

from pbtools import PBToolsError
from pbtools.grading import grade
from pbtools.grading.execution import marking
from pbtools.grading.storage.state import StateStore
from tests.grading.sample_lab import make_unanswered, read_csv
from tests.grading.workspace import GradingWorkspace
from tests.released.samples import extract_archive


@pytest.fixture
def released(tmp_path, monkeypatch):
    monkeypatch.delattr(marking, "execute_plan")  # migrated marks need no kernel
    directory = extract_archive("format-2/marks.tar.xz", tmp_path) / "canvas"
    (directory / "marks").rename(directory / "out")
    return GradingWorkspace(directory, directory / "solutions")


def replace_in_state(workspace, name, old, new):
    path = StateStore(workspace.out).get_path(name)
    assert old in path.read_text("utf-8")
    path.write_text(path.read_text("utf-8").replace(old, new), "utf-8")


def test_migrate_format_2_runs_no_code_and_changes_no_mark(released):
    history = read_csv(released.out / "history.csv")
    assert {record.status for record in released.run_grade()} == {"ok"}
    assert read_csv(released.out / "history.csv") == history
    backup = json.loads(StateStore(released.out).get_path("records-format-2").read_text("utf-8"))
    assert backup["format"] == 2


@pytest.mark.slow
def test_migrate_with_other_default_solutions_raises(released):
    with pytest.raises(PBToolsError, match="give --solutions DIR once"):
        grade(None, released.out, say=print)
    assert {record.status for record in released.run_grade()} == {"ok"}


def test_migrate_fixed_total_with_new_appeal_gives_review(released):
    released.type_cells("studentb", points="3")
    released.run_grade()
    assert "why was 1.5, and is now 3" in released.read_table("marks", by="id")["102"]["notes"]


def test_migrate_points_for_outdated_additions_give_review(released):
    released.type_cells("studenta", also_added="To do.")
    released.run_grade()
    assert "also_added changed" in released.read_table("marks", by="id")["101"]["notes"]


def test_migrate_interrupted_run_is_repeated(released, monkeypatch):
    save = StateStore.save

    def interrupt_at_records(store, name, content):
        if name == "records":
            raise KeyboardInterrupt
        save(store, name, content)

    gradebook = released.read_table("gradebook")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(StateStore, "save", interrupt_at_records)
        released.run_grade()
    released.run_grade()
    assert released.read_table("gradebook") == gradebook


def test_migrate_inexact_file_name_keeps_its_owner(workspace):
    """The state is that of format 2, which matched ada_lovelace_lab90 with Ada Lovelace."""
    workspace.grade_export(
        {"Ada Lovelace.ipynb": make_unanswered(None)},
        roster=workspace.write_file("r.csv", "Ada Lovelace"),
    )
    store = StateStore(workspace.out)
    saved = store.load("records")
    new_fields = ("prefix", "submitted", "received", "has_notebook", "migrated_owner")
    (entry,) = saved["entries"]
    entry = {key: value for key, value in entry.items() if key not in new_fields}
    saved["entries"] = [entry | {"student": ["ada_lovelace_lab90", ""], "lab_is_known": True}]
    store.save("records", saved)
    replace_in_state(workspace, "records", '"format": 3', '"format": 2')
    (record,) = workspace.run_grade()
    assert (record.student.name, record.status) == ("Ada Lovelace", "ok")
