"""Parsing of a CSV file as spreadsheets save it, and selection of its columns."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from jaxcnn.data.split_names import parse_split_name
from jaxcnn.errors import Argument, JaxcnnError, join_names
from jaxcnn.images.directory import has_image_suffix
from jaxcnn.storage.files import decode_text

_LABEL_HEADER = re.compile(r"(class|label|category|target|species|breed|diagnosis|y)(es|s)?(name)?")
_FILE_HEADER = re.compile(r"(image|img|photo|picture|file|path|id)(id|name|path|file|filename)?s?")
_SPLIT_HEADER = re.compile(r"split|set|subset|datasets?|partition|usage")
_SAMPLE_ROW_COUNT = 200


class Row(NamedTuple):
    line_number: int
    cells: list[str]

    def get_cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""


class Record(NamedTuple):
    line_number: int
    file_name: str
    label: str
    split_name: str  # It is empty if the table has no column of splits.


def parse_rows(contents: bytes, path: Path) -> list[Row]:
    """Return the rows that are not blank, with the delimiter that splits the most of them alike."""

    def split_rows(delimiter: str) -> list[Row]:
        lines = io.StringIO(text, newline="")
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = (
            Row(reader.line_num, [cell.rstrip("\0").strip() for cell in cells]) for cells in reader
        )
        return [row for row in rows if any(row.cells)]

    def count_consistent_rows(rows: list[Row]) -> int:
        lengths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(lengths.values(), default=0)

    try:
        text = decode_text(contents)
        # A comma comes last, because a name in a file with another delimiter may contain one.
        rows = max(map(split_rows, "\t;|,"), key=count_consistent_rows)
    except (csv.Error, ValueError) as error:
        raise JaxcnnError(f"cannot read {path}: {error}") from None
    if not count_consistent_rows(rows):
        raise JaxcnnError(f"{path} needs a column of image files and a column of labels")
    return rows


def _normalize_header(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _find_columns(header: Row | None, pattern: re.Pattern[str]) -> list[int]:
    cells = header.cells if header else []
    return [index for index, cell in enumerate(cells) if pattern.fullmatch(_normalize_header(cell))]


def find_file_column(rows: list[Row], is_image: Callable[[str], bool], path: Path) -> int | None:
    """Return the column that names the most distinct images, or None if none names any."""
    sample = rows[:_SAMPLE_ROW_COUNT]
    columns = range(max(len(row.cells) for row in sample))
    names = [{row.get_cell(column) for row in sample} for column in columns]
    counts = [sum(map(is_image, column_names)) for column_names in names]
    # Row numbers and numeric labels also match images that are named by numbers.
    candidates = [column for column in columns if counts[column] >= max(1, max(counts) / 2)]
    for is_preferred in (
        lambda name: has_image_suffix(Path(name)),
        lambda name: _FILE_HEADER.fullmatch(_normalize_header(name)) and name.casefold() != "id",
        lambda name: name.casefold() == "id",
    ):
        preferred = [column for column in candidates if any(map(is_preferred, names[column]))]
        candidates = preferred or candidates
    cells_by_column = {tuple(row.get_cell(column) for row in sample[1:]) for column in candidates}
    if len(cells_by_column) > 1:
        numbers = " and ".join(str(column + 1) for column in candidates)
        raise JaxcnnError(f"columns {numbers} of {path} both name images; keep only one of them")
    return candidates[0] if candidates else None


def _split_header(
    rows: list[Row], file_column: int, is_image: Callable[[str], bool]
) -> tuple[Row | None, list[Row]]:
    """Return the header, if there is one, and the rows of data. Titles precede the header."""
    first_index = next(i for i, row in enumerate(rows) if is_image(row.get_cell(file_column)))
    labels = {cell for row in rows[first_index:] for cell in row.cells if cell}
    candidates = [i for i in range(first_index) if sum(map(bool, rows[i].cells)) > 1]
    patterns = (_LABEL_HEADER, _FILE_HEADER)
    named = [i for i in candidates if any(_find_columns(rows[i], pattern) for pattern in patterns)]
    # A row that shares a label with the data is not a header. Its file is missing.
    unnamed = [i for i in candidates if labels.isdisjoint(rows[i].cells)]
    if not (named or unnamed):
        return None, rows[min([*candidates, first_index]) :]
    header_index = (named or unnamed)[-1]
    header = rows[header_index]
    return header, [row for row in rows[header_index + 1 :] if row.cells != header.cells]


def _select_label_column(
    header: Row | None, columns: list[int], label_column: str, path: Path
) -> int:
    names = {column: header.get_cell(column) if header else "" for column in columns}
    names = {column: name or str(column + 1) for column, name in names.items()}
    if label_column:
        matches = [
            column for column in columns if names[column].casefold() == label_column.casefold()
        ]
    else:
        matches = [column for column in _find_columns(header, _LABEL_HEADER) if column in columns]
        matches = matches or columns
    if len(matches) == 1:
        return matches[0]
    if not columns:
        raise JaxcnnError(f"{path} has no column of labels beside its image files")
    problem = (
        f"has {len(matches)} columns named {label_column!r}"
        if label_column
        else "has several columns that could be the labels"
    )
    choices = join_names([names[column] for column in matches or columns], 12)
    raise JaxcnnError(f"{path} {problem}; select one of {choices} with ", Argument("label_column"))


def select_records(
    rows: list[Row],
    file_column: int,
    is_image: Callable[[str], bool],
    label_column: str,
    path: Path,
) -> list[Record]:
    header, rows = _split_header(rows, file_column, is_image)
    width = max(len(row.cells) for row in rows)
    if header and (long_rows := [row for row in rows if any(row.cells[len(header.cells) :])]):
        raise JaxcnnError(
            f"line {long_rows[0].line_number} of {path} has more cells than the header; "
            "put quotes around a cell that contains the delimiter"
        )
    values = [{row.get_cell(column) for row in rows} - {""} for column in range(width)]
    split_columns = [
        column
        for column in _find_columns(header, _SPLIT_HEADER)
        if column < width and values[column] and all(map(parse_split_name, values[column]))
    ]
    other_columns = [
        column
        for column in range(width)
        if values[column] and column not in (file_column, *split_columns)
    ]
    # A column of row numbers or of ids has no class with two images.
    repeating_columns = [column for column in other_columns if len(values[column]) < len(rows)]
    candidates = other_columns if label_column else repeating_columns or other_columns
    column = _select_label_column(header, candidates, label_column, path)
    return [
        Record(
            row.line_number,
            row.get_cell(file_column),
            unicodedata.normalize("NFC", " ".join(row.get_cell(column).split())),
            row.get_cell(split_columns[0]) if split_columns else "",
        )
        for row in rows
    ]
