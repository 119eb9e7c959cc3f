"""history.csv: every mark, comment and counted file that a run has replaced."""

from collections.abc import Sequence

from pbtools.grading.schema import Record, format_number
from pbtools.grading.storage.output_directory import OutputDirectory
from pbtools.grading.storage.tables import format_csv

COLUMNS = ("date", "student", "id", "lab", "what", "before", "after", "old_files")

_MAX_MESSAGES = 10


def record_changes(records: Sequence[Record], output: OutputDirectory) -> None:
    """Append the differences between `records` and those of the previous run to history.csv."""
    saved = output.store.load("history") or {"marks": [], "changes": []}
    current = {(*record.student, record.lab): _summarize(record) for record in records}
    # A row that a roster has renamed keeps its id and its file.
    by_file = {
        (*key[1:], values["file"]): values for key, values in current.items() if values["file"]
    }
    changes = []
    messages = []
    for (name, identifier, lab), before in saved["marks"]:
        after = current.get((name, identifier, lab)) or by_file.get(
            (identifier, lab, before["file"]), {"status": "no longer a row of its own"}
        )
        changed = [field for field, value in before.items() if value and after.get(field) != value]
        for field in changed:
            values = before[field], after.get(field, "")
            changes.append(
                [output.date, name, identifier, lab, field, *values, output.backup_directory]
            )
        if changed:
            field = next((field for field in ("total", "status") if field in changed), changed[0])
            messages.append(
                f"{name}, lab {lab or 'unknown'}: {field} was {before[field]:.60}, and is now "
                f"{after.get(field) or 'empty':.60}."
            )
    changes = saved["changes"] + changes
    output.store.save("history", {"marks": list(current.items()), "changes": changes})
    output.write("history.csv", format_csv([COLUMNS, *changes]), backup=False)
    for message in messages[:_MAX_MESSAGES]:
        output.notify(message)
    if messages:
        output.notify(f"Rows that changed: {len(messages)}. history.csv has the old values.")


def _summarize(record: Record) -> dict[str, str]:
    def format_mark(points: float, maximum: float | None) -> str:
        return f"{format_number(points)} of {format_number(maximum)}"

    values = {"file": record.file, "status": record.status}
    for answer in record.answers if record.marked else []:
        if answer.points is not None:
            values[answer.name] = format_mark(answer.points, answer.max_points)
    values |= {f"{answer.name} comment": answer.comment for answer in record.written}
    if record.total is not None:
        values["total"] = format_mark(record.total, record.total_max)
    return values
