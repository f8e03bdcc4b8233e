"""CSV files that jaxcnn writes for spreadsheets."""

import csv
import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def _escape_formula(cell: Any) -> Any:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_PREFIXES) else cell


def encode_csv(columns: Sequence[str], rows: Iterable[Iterable[Any]]) -> bytes:
    buffer = io.StringIO()
    csv.writer(buffer).writerows([columns, *(map(_escape_formula, row) for row in rows)])
    return buffer.getvalue().encode("utf-8-sig", "backslashreplace")


def has_csv_header(columns: Sequence[str], path: Path) -> bool:
    """Return whether `path` starts as `encode_csv` starts a file with `columns`."""
    header = encode_csv(columns, [])
    with path.open("rb") as file:
        return file.read(len(header)) == header
