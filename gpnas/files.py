"""Files that a kill never leaves half written: versioned JSON, and CSV that is safe to open."""

import csv
import io
import json
import os
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO
from uuid import uuid4

from gpnas.errors import UserError, printable

FORMAT = 1
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def atomic(path: Path, durable: bool = False) -> Iterator[Path]:
    """Yield a path for a file or folder, which takes the place of `path` if the block ends well.

    A `durable` file is on the disk by then, and outlasts a power cut.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield partial
        if durable:
            with partial.open("ab") as file:
                os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or f"{error}: is the disk full?", str(path)) from error
    finally:
        shutil.rmtree(partial) if partial.is_dir() else partial.unlink(missing_ok=True)


def user_folder(variable: str, default: str) -> Path:
    """gpnas's own, under one of the XDG base directories."""
    base = Path(os.environ.get(variable, ""))
    return (base if base.is_absolute() else Path.home() / default) / "gpnas"  # a relative one could lead into a run


def write_text(path: Path, text: str) -> None:
    with atomic(path, durable=True) as partial:
        partial.write_text(text, encoding="utf-8")


def write_rows(file: TextIO, rows: Iterable[Iterable[Any]]) -> None:
    if isinstance(file, io.TextIOWrapper):
        file.reconfigure(errors="surrogateescape")  # a file's name need not be valid text
    if file.isatty():
        rows = ([printable(str(cell)) for cell in row] for row in rows)
    csv.writer(file, lineterminator="\n").writerows(map(_as_text, row) for row in rows)


def read_versioned(path: Path) -> dict[str, Any]:
    """Read one of our JSON files, refusing a format that is newer than this release."""
    try:
        saved = json.loads(path.read_text(encoding="utf-8"))
        version = saved["format"]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    if version != FORMAT:
        raise UserError(f"{path} has format {version}, and this gpnas reads format {FORMAT}: upgrade gpnas")
    return saved


def read_arrays(path: Path) -> dict[str, Any]:
    """Read one of our .npz files."""
    import numpy

    try:
        with path.open("rb") as file, numpy.load(file) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is damaged: {error}") from error


def unescaped(cell: str) -> str:
    """Undo `_as_text`, so that our own tables read back."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell


def _as_text(cell: Any) -> Any:
    """A spreadsheet would run a cell that starts like a formula; after an apostrophe it stays text."""
    if not isinstance(cell, str) or not cell.startswith(FORMULA_STARTS):
        return cell
    return cell if cell[0] in "+-" and cell[1:].replace(".", "", 1).isdecimal() else f"'{cell}"
