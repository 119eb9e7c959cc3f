"""A grader's workspace: the inputs, the output directory, and the sheets that they type in."""

import copy
import csv
import io

import nbformat
from bs4 import BeautifulSoup

from pbtools.grading import grade
from tests.grading import sample_lab
from tests.grading.sample_lab import make_unanswered, make_zip, read_csv, write_files


class GradingWorkspace:
    def __init__(self, directory, solutions):
        self.directory, self.source, self.out = directory, directory / "class", directory / "out"
        self.solutions, self.sheet = solutions, self.out / "written.csv"
        self.messages = []

    def run_grade(self, source=None, **options):
        """The records; with no source, of a run that adds no files."""
        self.messages.clear()
        return grade(
            source, self.out, solutions=self.solutions, say=self.messages.append, **options
        )

    def grade_answers(self, source=None, **answers):
        write_files(
            self.source, {f"{n}.ipynb": make_unanswered(text) for n, text in answers.items()}
        )
        self.run_grade(source or self.source)
        return self.read_table("marks")

    def grade_export(self, files, **options):
        """Marks a download, which always has the same name."""
        (self.directory / "submissions.zip").write_bytes(make_zip(files))
        return self.run_grade(self.directory / "submissions.zip", **options)

    def write_file(self, name, content):
        content = content.encode() if isinstance(content, str) else content
        return write_files(self.directory, {name: content}) / name

    def read_table(self, name, by="student"):
        return {row[by]: row for row in read_csv(self.out / f"{name}.csv")}

    def read_page(self, page):
        body = BeautifulSoup((self.out / page).read_text("utf-8"), "html.parser").body
        return " ".join(body.get_text(" ").split())

    def get_file_code(self, file):
        return self.read_table("submissions", by="file")[file]["submission"]

    def apply_overrides(self, *lines):
        header = "student,id,lab,exercise,points,submission,reason"
        (self.out / "overrides.csv").write_text("\n".join([header, *lines]), "utf-8")
        return self.run_grade()

    def mark_all(self, points):
        """Types `points(row)` for every written answer."""
        self.save_written_rows([row | {"points": str(points(row))} for row in read_csv(self.sheet)])
        return self.run_grade()

    def edit_solution(self, edit):
        notebook = copy.deepcopy(sample_lab.make_solution())
        edit({cell.id: cell for cell in notebook.cells})
        self.solutions = self.write_file("edited/90_toy.ipynb", nbformat.writes(notebook)).parent

    def read_written_rows(self):
        return {row["student"]: row for row in read_csv(self.sheet)}

    def save_written_rows(self, rows, delimiter=",", encoding="utf-8", order=list, above=""):
        rows, text = list(rows), io.StringIO()
        writer = csv.DictWriter(text, order(rows[0]), delimiter=delimiter)
        writer.writeheader()
        writer.writerows([{}, *rows, {}])
        self.sheet.write_bytes((above + text.getvalue()).encode(encoding, errors="replace"))

    def type_cells(self, student, **cells):
        rows = self.read_written_rows()
        rows[student] |= cells
        self.save_written_rows(rows.values())
