"""Values as text, for CSV files and for outside programs."""

import csv
import io
from collections.abc import Iterable

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # A spreadsheet would run a cell that begins so.


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """Text that looks like a formula gets an apostrophe in front, so that it stays text."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_guarded, row) for row in rows)
    return text.getvalue()


def value_text(value: object) -> str:
    """A float has all its digits, true and false are as in TOML, and a function or class is its name."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(getattr(value, "__name__", value))


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
