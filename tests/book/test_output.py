"""A rebuild deletes only what the book wrote."""

import json
import shutil

import pytest

from pbtools.book import output
from pbtools.errors import PBToolsError

VERSION_0_2_MANIFEST = "The next build of the book replaces this folder.\n"
USER_FILES = {".git/HEAD": "ref", "CNAME": "host", "docs/slides.pdf": "pdf", "exam/a.html": "a"}
OLD_BOOK = {"index.html": "old", "docs/old.html": "old", "_downloads/0/answers.py": "solution"}
NEW_BOOK = {"index.html": "new", "docs/new.html": "new"}


def write_files(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    return directory


def read_files(directory):
    return {
        path.relative_to(directory).as_posix(): path.read_text()
        for path in directory.rglob("*")
        if path.is_file() and path.name != output.MANIFEST
    }


@pytest.fixture
def published(tmp_path):
    output.replace_book(write_files(tmp_path / "old", OLD_BOOK), tmp_path / "published")
    return write_files(tmp_path / "published", USER_FILES)


@pytest.fixture
def site(tmp_path):
    return write_files(tmp_path / "new", NEW_BOOK)


@pytest.mark.parametrize("is_version_0_2", [False, True])
def test_replace_book_user_files_are_kept(published, site, is_version_0_2):
    if is_version_0_2:
        (published / output.MANIFEST).write_text(VERSION_0_2_MANIFEST)
    for _ in range(2):
        output.validate_directory(published)
        output.replace_book(site, published)
        assert read_files(published) == USER_FILES | NEW_BOOK
        assert not (published / "_downloads").exists()


def test_replace_book_user_file_in_the_way_raises_and_changes_nothing(published, site):
    write_files(published, {"docs/new.html": "mine"})
    before = read_files(published)
    with pytest.raises(PBToolsError, match=r"new\.html, which it did not write"):
        output.replace_book(site, published)
    assert read_files(published) == before


def test_replace_book_after_interruption_leaves_no_stale_file(published, site, tmp_path):
    def copy_and_interrupt(source, target):
        target.write_text("solution")
        raise KeyboardInterrupt

    interrupted_site = write_files(tmp_path / "interrupted", {"solutions.html": "solution"})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(shutil, "copyfile", copy_and_interrupt)
        output.replace_book(interrupted_site, published)
    output.replace_book(site, published)
    assert read_files(published) == USER_FILES | NEW_BOOK


def test_replace_book_manifest_entry_outside_directory_is_kept(published, site, tmp_path):
    (tmp_path / "notes.txt").touch()
    (published / output.MANIFEST).write_text(json.dumps([*OLD_BOOK, "../notes.txt"]))
    output.replace_book(site, published)
    assert (tmp_path / "notes.txt").exists()


def test_replace_book_corrupt_manifest_raises(published, site):
    (published / output.MANIFEST).write_text("<<<<<<< HEAD")
    with pytest.raises(PBToolsError, match="is not a list of files"):
        output.replace_book(site, published)
    assert read_files(published) == USER_FILES | OLD_BOOK


def test_validate_directory_empty_pages_branch_is_accepted(tmp_path):
    output.validate_directory(write_files(tmp_path, {".git/HEAD": "ref", "CNAME": "host"}))
    with pytest.raises(PBToolsError, match="is not a book"):
        output.validate_directory(write_files(tmp_path, {"thesis.tex": ""}))
