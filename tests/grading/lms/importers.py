"""Exports as Canvas and Moodle write them, and the rules of their importers."""

import csv
import io
import re
import zipfile

MOODLE_HEADERS = {
    "en": "Identifier,Full name,Email address,Status,Group,Grade,Maximum Grade,"
    "Grade can be changed,Last modified (submission),Last modified (grade),Feedback comments",
    "de": "ID,Vollständiger Name,E-Mail-Adresse,Status,Gruppe,Bewertung,Bestwertung,"
    "Änderbar,Zuletzt geändert (Abgabe),Zuletzt geändert (Bewertung),Feedback",
}


def _format_csv(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return "\ufeff" + text.getvalue()


def make_canvas_export(students, titles=("Lab 90",), points="12.00", marks=None, delimiter=","):
    columns = [f"{title} ({500 + place})" for place, title in enumerate(titles)]
    rows = [
        ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *columns, "Current Score"],
        ["", "", "", "", "", *["Manual Posting"] * len(titles), ""],
        ["    Points Possible", "", "", "", "", *[points] * len(titles), "(read only)"],
    ]
    for name, number in students.items():
        own = (marks or {}).get(number, [""] * len(titles))
        rows.append([name, number, f"00{number}9", f"u{number}", "STAT 521", *own, ""])
    return _format_csv(rows, delimiter)


def make_moodle_worksheet(students, groups=None, language="en"):
    label, most = {"en": ("Participant ", "100.00"), "de": ("Teilnehmer/in", "100,00")}[language]
    rows = [MOODLE_HEADERS[language].split(",")]
    for name, number in students.items():
        email, group = f"{name.split()[0].lower()}@example.org", (groups or {}).get(name, "")
        rows.append(
            [f"{label}{number}", name, email, "Submitted", group, "", most, "Yes", "-", "-", ""]
        )
    return _format_csv(rows)


def import_canvas_marks(path):
    """{assignment id: {user id: cell}}. A column without an id would become a new assignment."""
    header, *rows = csv.reader(io.StringIO(path.read_text("utf-8")))
    assert header[:5] == ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
    assert all(len(row) == len(header) for row in rows)
    marks = {}
    for place, title in list(enumerate(header))[5:]:
        if title != "Current Score":
            cells = {int(row[1]): row[place] for row in rows if row[1]}
            assert all(re.fullmatch(r"|EX|\d+(\.\d\d?)?", cell) for cell in cells.values())
            marks[int(re.fullmatch(r".* \((\d+)\)", title)[1])] = cells
    return marks


def import_canvas_feedback(path):
    """{(user id, file id): content}: the ids are the first two parts of a name that are numbers."""
    with zipfile.ZipFile(path) as archive:
        assert not any("/" in name for name in archive.namelist())
        return {
            tuple([int(part) for part in name.split("_") if part.isdigit()][:2]): archive.read(name)
            for name in archive.namelist()
        }


def import_moodle_marks(path, language="en"):
    """{participant id: grade}, without the rows that Moodle skips."""
    header, *rows = csv.reader(io.StringIO(path.read_text("utf-8")))
    assert header == MOODLE_HEADERS[language].split(",")
    assert all(row[9] == "-" for row in rows), "another value is read as a date"
    graded = [row for row in rows if row[5] and float(row[5]) <= float(row[6].replace(",", "."))]
    return {int(re.search(r"\d+", row[0])[0]): float(row[5]) for row in graded}


def import_moodle_feedback(path):
    """{id: content}: a path is split at underscores into name, id, type and plugin."""
    found = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            _, number, kind, plugin, file = name.replace("/", "_").split("_", 4)
            assert (kind, plugin, file) == ("assignsubmission", "file", "feedback.html")
            found[int(number)] = archive.read(name)
    return found


def make_blackboard_export(students):
    """`students` maps each username to a first and a last name."""
    columns = ["Quiz [Total Pts: 5 Score] |7", "Lab 90 [Total Pts: 12 Score] |8"]
    rows = [["Last Name", "First Name", "Username", "Student ID", "Last Access", *columns]]
    rows += [[last, first, user, "", "", "4", ""] for user, (first, last) in students.items()]
    return _format_csv(rows, "\t").lstrip("\ufeff").encode("utf-16")


def make_brightspace_export(students):
    """`students` maps each student number to a first and a last name."""
    columns = [f"{title} Points Grade <Numeric MaxPoints:12>" for title in ("Quiz", "Lab 90")]
    rows = [["OrgDefinedId", "Last Name", "First Name", *columns, "End-of-Line Indicator"]]
    rows += [[f"#{key}", last, first, "4", "", "#"] for key, (first, last) in students.items()]
    return _format_csv(rows)


def drop_columns(text, *indices):
    rows = csv.reader(io.StringIO(text.lstrip("\ufeff")))
    return _format_csv(
        [cell for index, cell in enumerate(row) if index not in indices] for row in rows
    )
