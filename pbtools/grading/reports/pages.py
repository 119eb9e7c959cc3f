"""The HTML pages: feedback, written answers, matches and the class report.

Each page is one file, with no script and no external resource.
"""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape
from pygments.formatters import HtmlFormatter

from pbtools.grading.reports.images import ImageStore
from pbtools.grading.reports.lab_statistics import compute_statistics
from pbtools.grading.reports.rendering import Renderer, find_definitions
from pbtools.grading.schema import Record, Student, WrittenAnswer, format_number
from pbtools.grading.similarity import Match
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.state import compute_digest

ANSWERS_PER_PAGE = 100

_PACKAGE_DIRECTORY = Path(__file__).parent
_RESERVED_FILE_NAME = re.compile(r"|con|prn|aux|nul|(com|lpt)\d", re.IGNORECASE)  # on Windows


class _Row(NamedTuple):
    """A record, and the paths of its pages in the marks directory."""

    record: Record
    feedback_path: str
    matches_path: str
    matches: Sequence[Match]


class _AnswersPage(NamedTuple):
    title: str
    path: str
    first_name: str  # of the students on it
    last_name: str


class Pages:
    """Writes the pages of a marks directory.

    Args:
        records: A record for each student and lab, in the order in which to list them.
        images: The store of the images that the answers refer to.
        output_directory: Where the pages are written.
        matches: The result of `flag_matches`.
        missing: For each lab, the students on a roster who submitted nothing.
    """

    def __init__(
        self,
        records: Sequence[Record],
        images: ImageStore,
        output_directory: OutputDirectory,
        matches: Sequence[Match] = (),
        missing: Mapping[str, Sequence[Student]] | None = None,
    ) -> None:
        self._output_directory = output_directory
        self._missing = missing or {}
        self._renderer = Renderer(images)
        matches_by_record = defaultdict(list)
        for match in matches:
            matches_by_record[id(match.record)].append(match)
        self._rows = {
            id(record): _Row(
                record, f"feedback/{path}", f"matches/{path}", matches_by_record[id(record)]
            )
            for record, path in zip(records, _make_page_paths(records), strict=True)
        }

    def write(self) -> None:
        """Write every page. One whose inputs are unchanged is not rendered again."""
        rows_by_lab = defaultdict(list)
        for row in self._rows.values():
            rows_by_lab[row.record.lab].append(row)
        labs = [self._write_lab(lab, rows) for lab, rows in sorted(rows_by_lab.items())]
        unsandboxed_count = sum(row.record.unsandboxed for row in self._rows.values())
        report = self._render("report", labs=labs, unsandboxed_count=unsandboxed_count)
        self._output_directory.write("report.html", report)

    def read_feedback(self, record: Record) -> bytes:
        """Return the feedback page that `write` has written for `record`."""
        return (self._output_directory.path / self._rows[id(record)].feedback_path).read_bytes()

    def _write_lab(self, lab: str, rows: Sequence[_Row]) -> dict[str, Any]:
        """Write the pages of one lab, and return the variables of its section of the report."""
        answer_pages = defaultdict(list)  # by exercise
        # All pages of a batch are written together, while its formulas are in the cache.
        for page_number, batch in enumerate(batched(rows, ANSWERS_PER_PAGE), 1):
            for row in batch:
                self._write_feedback(row)
                self._write_matches(row)
            for name, answers in _group_written_answers(batch).items():
                suffix = f"-page-{page_number}" if page_number > 1 else ""
                path = f"answers/lab{lab}/{_make_file_name(name)}{suffix}.html"
                self._write_answers(path, answers, page_number, len(rows))
                first, last = answers[0][0].record.student, answers[-1][0].record.student
                answer_pages[name].append(
                    _AnswersPage(answers[0][1].title, path, first.name, last.name)
                )
        records = [row.record for row in rows]
        return {
            "number": lab,
            "rows": rows,
            "review_rows": [row for row in rows if row.record.status != "ok"],
            "missing": self._missing.get(lab, ()),
            "answer_pages": list(answer_pages.values()),
            "unmarked_count": sum(len(record.waiting) for record in records),
            "statistics": compute_statistics(records),
        }

    def _write_feedback(self, row: _Row) -> None:
        inputs: dict[str, Any] = asdict(row.record) | {"concerns": []}
        self._refresh(row.feedback_path, "feedback", inputs, record=row.record)

    def _write_matches(self, row: _Row) -> None:
        if row.matches:
            texts = [(m.task.title, m.text, m.source, m.is_open) for m in row.matches]
            inputs = [row.record.student, row.record.file, texts]
            self._refresh(row.matches_path, "matches", inputs, row=row)

    def _write_answers(
        self,
        path: str,
        answers: Sequence[tuple[_Row, WrittenAnswer]],
        page_number: int,
        row_count: int,
    ) -> None:
        page_count = math.ceil(row_count / ANSWERS_PER_PAGE)
        inputs: list[Any] = [page_count]
        for (record, _, matches_path, matches), answer in answers:
            status = [record.status, record.concerns, matches_path if matches else ""]
            context = [record.additions, _find_record_definitions(record)]
            inputs.append(compute_digest([record.student, status, context, asdict(answer)]))
        variables = {"answers": answers, "page_number": page_number, "page_count": page_count}
        self._refresh(path, "answers", inputs, **variables)

    def _refresh(self, path: str, template: str, inputs: Any, **variables: Any) -> None:
        render = partial(self._render, template, **variables)
        self._output_directory.refresh(path, compute_digest([_hash_sources(), inputs]), render)

    def _render(self, template: str, **variables: Any) -> str:
        page_template = _load_environment().get_template(f"{template}.html.j2")
        page = page_template.render(renderer=self._renderer, **variables)
        return page.replace("</body>", f"{self._renderer.get_glyph_definitions(page)}</body>")


@cache
def _load_environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PACKAGE_DIRECTORY / "templates"),
        autoescape=True,
        auto_reload=False,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters |= {"number": format_number, "url": quote, "mark_shared": _mark_shared_text}
    environment.filters["definitions"] = _find_record_definitions
    environment.globals["code_style"] = HtmlFormatter().get_style_defs(".highlight")
    return environment


@cache
def _hash_sources() -> str:
    """Return a digest of the code and templates, so that an upgrade renders every page again."""
    paths = [*_PACKAGE_DIRECTORY.glob("*.*"), *_PACKAGE_DIRECTORY.glob("templates/*")]
    return compute_digest([compute_digest(path.read_bytes()) for path in sorted(paths)])


def _find_record_definitions(record: Record) -> tuple[str, ...]:
    return find_definitions([record.additions, *(answer.text for answer in record.written)])


def _mark_shared_text(text: str, other_text: str, match: Match) -> Markup:
    """Return `text` as HTML, with <mark> around what it shares with `other_text`."""
    parts = []
    offset = 0
    for start, end in match.task.comparator.find_shared_spans(text, other_text):
        parts += [escape(text[offset:start]), Markup("<mark>{}</mark>").format(text[start:end])]
        offset = end
    return Markup().join([*parts, text[offset:]])


def _group_written_answers(rows: Sequence[_Row]) -> dict[str, list[tuple[_Row, WrittenAnswer]]]:
    answers = defaultdict(list)
    for row in rows:
        for answer in row.record.written if row.record.itemised else ():
            answers[answer.name].append((row, answer))
    return answers


def _make_file_name(text: str) -> str:
    name = re.sub(r"[^\w-]+", "_", text).strip("_-")[:50]
    return f"{name}_" if _RESERVED_FILE_NAME.fullmatch(name) else name


def _make_page_paths(records: Sequence[Record]) -> list[str]:
    """Return a relative path for each record that is valid and unique on every file system."""
    stems = [
        f"{f'lab{r.lab}' if r.lab else 'unknown'}/{_make_file_name(' '.join(r.student))}"
        for r in records
    ]
    counts = Counter(stem.casefold() for stem in stems)
    return [
        f"{stem}-{compute_digest([record.student, record.file])[:6]}.html"
        if counts[stem.casefold()] > 1
        else f"{stem}.html"
        for stem, record in zip(stems, records, strict=True)
    ]
