"""Decoding of untrusted bytes, and the normal forms of names, identifiers, numbers and times."""

import calendar
import re
import unicodedata
from datetime import datetime
from typing import NamedTuple

from bs4 import UnicodeDammit

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?")
_MONTHS = {month.name.lower(): month.value for month in calendar.Month}
_MONTHS |= {name[:length]: value for name, value in _MONTHS.items() for length in (3, 4)}
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    r"(?P<day>\d\d?)\.(?P<month>\d\d?)\.(?P<year>\d{4})",
    r"(?P<day>\d\d?)[ -](?P<month>[a-z]+)[.,]?[ -](?P<year>\d{4})",
    r"(?P<month>[a-z]+)\.? (?P<day>\d\d?),? (?P<year>\d{4})",
)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = r"(?:(?:t|,? )(?P<hour>\d\d?):?(?P<minute>\d\d)(?::\d\d(?:\.\d+)?)? ?(?P<half>am|pm)?)?"


class DecodedText(NamedTuple):
    text: str
    encoding: str  # empty if some bytes could not be decoded


def decode_text(content: bytes, legacy_encoding: str = "windows-1252") -> DecodedText:
    """Decode `content` by its byte-order mark, as UTF-8, or as `legacy_encoding`."""
    result = UnicodeDammit(content, user_encodings=["utf-8", legacy_encoding])
    is_lossy = result.contains_replacement_characters
    return DecodedText(
        result.unicode_markup or "", "" if is_lossy else str(result.original_encoding)
    )


def sanitize_text(text: str) -> str:
    """Return `text` with Unix line ends, and without control characters or lone surrogates."""
    return _UNPRINTABLE.sub("\ufffd", re.sub(r"\r\n?|\f", "\n", text))


def split_name(name: str) -> list[str]:
    """Return the words of `name`, without case, accents or punctuation."""
    characters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return re.findall(r"[^\W_]+", "".join(characters).casefold())


def normalize_name(name: str) -> str:
    return "".join(split_name(name))


def get_name_forms(name: str) -> set[str]:
    """Return the normalized `name` with the family name first, and with it last.

    The family name is the text before a comma or, without a comma, the last word.
    """
    family_name, comma, given_name = name.partition(",")
    if not comma:
        given_name, _, family_name = name.replace("_", " ").strip().rpartition(" ")
    forms = {normalize_name(family_name + given_name), normalize_name(given_name + family_name)}
    return forms - {""}


def normalize_identifier(identifier: str) -> str:
    """Return an id, login or email in a form that survives a spreadsheet's number formats."""
    identifier = strip_decimal_zeros(unicodedata.normalize("NFKC", identifier).strip()).casefold()
    return (identifier.lstrip("0") or "0") if identifier.isdecimal() else identifier


def strip_decimal_zeros(cell: str) -> str:
    """Return 101 for an id that a spreadsheet or a data frame has written as 101.0."""
    return re.sub(r"^(\d+)[.,]0{1,2}$", r"\1", cell)


def parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma; return None for other text."""
    text = unicodedata.normalize("NFKC", text).strip().replace("−", "-").removeprefix("'")
    return float(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None


def parse_time(text: str) -> datetime | None:
    """Parse a local time to the minute. A date alone means 23:59.

    Returns None for other text, for a time zone, and for a date with slashes and the year last,
    whose day and month are ambiguous.
    """
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    matches = (re.fullmatch(_WEEKDAY + date + _TIME, text) for date in _DATES)
    if not (match := next(filter(None, matches), None)):
        return None
    hour = int(match["hour"] or 23)
    if match["half"]:
        hour = hour % 12 + (12 if match["half"] == "pm" else 0)
    try:
        month = _MONTHS.get(match["month"]) or int(match["month"])
        return datetime(
            int(match["year"]), month, int(match["day"]), hour, int(match["minute"] or 59)
        )
    except ValueError:
        return None
