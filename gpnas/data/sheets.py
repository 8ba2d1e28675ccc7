"""The rows of a CSV, TSV or Excel file, as text."""

import csv
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TextIO

from gpnas.data.image_files import is_image_name
from gpnas.errors import UserError

SUFFIXES = (".csv", ".tsv", ".xlsx")
DELIMITERS = ",;\t"
MAX_BYTES, MAX_LINE = 512 << 20, 1 << 17  # a workbook counts as it unpacks
Rows = Iterator[tuple[int, list[str]]]  # each row's line number and cells


def readings(path: Path) -> Iterator[Rows]:
    """The ways to read the file: with each delimiter, or each sheet. Blank rows are left out."""
    _check_size(path, path.stat().st_size)
    for rows in _sheets(path) if path.suffix.lower() == ".xlsx" else (_text(path, one) for one in DELIMITERS):
        yield ((line, [cell.strip() for cell in cells]) for line, cells in rows if "".join(cells).strip())


def _check_size(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} is over the limit for a manifest, {MAX_BYTES >> 20} MiB")


def _text(path: Path, delimiter: str) -> Rows:
    with path.open(encoding="utf-8-sig") as file:
        taken: list[str] = []
        reader, line = csv.reader(_lines(path, file, taken), delimiter=delimiter, skipinitialspace=True), 1
        unclosed = "a quote that is never closed, which would swallow the rows after it: close it, or take it out"
        try:
            for cells in reader:
                if len(taken) > 1 and _swallows_rows(taken, delimiter, len(cells)):
                    raise UserError(f"line {line} of {path} has {unclosed}")
                yield line, cells
                line = reader.line_num + 1
                taken.clear()
        except csv.Error:  # a cell has outgrown the module's limit, which no single line can
            raise UserError(f"line {line} of {path} has {unclosed}") from None


def _lines(path: Path, file: TextIO, taken: list[str]) -> Iterator[str]:
    try:
        while line := file.readline(MAX_LINE):
            if len(line) == MAX_LINE:
                raise UserError(f"{path} has a line that is over the limit, {MAX_LINE:,} characters")
            if "\0" in line:
                raise UnicodeError
            taken.append(line)
            yield line
    except UnicodeError:
        raise UserError(f'{path} is not text in UTF-8: save it as "CSV UTF-8", or as .xlsx') from None


def _swallows_rows(lines: list[str], delimiter: str, columns: int) -> bool:
    """A note may span lines. But its quote must close, and those lines must not be rows themselves."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return True
    inner = [line.split(delimiter) for line in lines[1:]]
    full = [cells for cells in inner if len(cells) >= max(2, columns)]
    return len(full) == len(inner) > 1 or any(is_image_name(cell.strip()) for cells in full for cell in cells)


def _sheets(path: Path) -> Iterator[Rows]:
    import openpyxl

    try:
        with zipfile.ZipFile(path) as archive:
            _check_size(path, sum(entry.file_size for entry in archive.infolist()))
        with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # some programs write them wrongly
                rows = [["" if cell is None else str(cell) for cell in row] for row in sheet.values]
                yield enumerate(rows, 1)
    except UserError:
        raise
    except Exception as error:  # openpyxl has no common kind for a damaged file
        raise UserError(f"cannot read the workbook {path}: {error}") from error
