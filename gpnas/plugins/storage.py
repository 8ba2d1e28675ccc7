"""Plug-in source in a run directory, which runs only for a user who trusts it."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from gpnas.errors import UserError
from gpnas.files import write_text
from gpnas.plugins.loader import Source
from gpnas.trust import is_trusted, remember

INDEX = "index.json"
FIELDS = {"name": str, "origin": str, "package": str, "helper": bool}


def store(sources: Sequence[Source], folder: Path) -> None:
    """Write the sources into `folder`, and record that this user trusts exactly them."""
    if not sources:
        return
    if folder.exists() and not (folder / INDEX).exists() and any(folder.iterdir()):
        raise UserError(f"cannot store plug-ins in {folder}: it holds other files")
    remember(_content(sources))
    with suppress(UserError):
        if read(folder, trust=True) == tuple(sources):
            return
    folder.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
        fresh = Path(scratch, "new")
        for source in sources:
            write_text(fresh / f"{source.name}.py", source.text)
        modules = [{key: getattr(source, key) for key in FIELDS} for source in sources]
        write_text(fresh / INDEX, json.dumps({"format": 1, "modules": modules}, indent=2) + "\n")
        if folder.exists():
            folder.rename(Path(scratch, "old"))
        fresh.rename(folder)


def read(folder: Path, trust: bool = False) -> tuple[Source, ...]:
    """The sources in `folder`, if this user stored them or passes `trust`. Nothing is run or imported."""
    if not folder.exists():
        return ()
    try:
        index = json.loads(_text(folder / INDEX))
        if index["format"] != 1:
            raise ValueError("they were stored by a newer gpnas")
        sources = tuple(_source(folder, entry) for entry in index["modules"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise UserError(f"cannot read the plug-ins in {folder}: {type(error).__name__}: {error}") from error
    if sources and not trust and not is_trusted(_content(sources)):
        files = ", ".join(str(folder / name) for name in [*(f"{source.name}.py" for source in sources), INDEX])
        raise UserError(
            f"this would run plug-in code that you did not store, or that has changed since: {files}. "
            "Read it, then pass --trust (trust=True in Python) to run it"
        )
    return sources


def _source(folder: Path, entry: dict[str, Any]) -> Source:
    if any(type(entry[key]) is not kind for key, kind in FIELDS.items()) or not re.fullmatch(r"[\w.]+", entry["name"]):
        raise ValueError(f"{INDEX} has a malformed entry")
    return Source(text=_text(folder / f"{entry['name']}.py"), **entry)


def _text(path: Path) -> str:
    if not path.is_file():  # a pipe or a device would never end
        raise FileNotFoundError(path.name)
    return path.read_text(encoding="utf-8")


def _content(sources: Sequence[Source]) -> str:
    return json.dumps([asdict(source) for source in sources], sort_keys=True)
