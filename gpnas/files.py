"""Versioned files, written so that a kill never leaves half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from gpnas.errors import UserError

FORMAT = 1


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid4().hex}{path.suffix}")
    try:
        yield partial
        os.replace(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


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
