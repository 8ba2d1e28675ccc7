"""A table that lists images with their labels, as a spreadsheet or an annotation tool saves it."""

import re
from itertools import islice
from pathlib import Path
from unicodedata import normalize

import numpy as np

from gpnas.data import sheets
from gpnas.data.folders import split_named
from gpnas.data.labelled import MISSING, SPLIT_NAMES, UNUSED, Labelled, Splits
from gpnas.data.locating import locate
from gpnas.errors import UserError
from gpnas.files import unescaped

MOST_TITLE_ROWS, MOST_NAMED = 20, 12
ONE_HOT = "_classes.csv"  # Roboflow's: a file name, then a column of 0 and 1 for each class
# The headings of each column, in tiers: the first tier that the table has decides.
HEADINGS = {
    "path": (
        ("path",),
        ("image_path", "file_path", "filepath"),
        ("file", "filename", "file_name", "image"),
        ("image_id", "imageid", "image_name", "img", "img_id", "img_name"),
        ("id",),
    ),
    "label": (("label",), ("class", "target", "category", "diagnosis"), ("labels", "class_name")),
    "group": (("group", "patient", "patient_id", "subject", "subject_id"), ("case", "case_id"), ("slide", "slide_id")),
    "split": (("split",), ("set", "subset")),
}


class Manifest:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            (_, self.header), *self.rows = self._table()
        except OSError as error:
            raise UserError(f"cannot read {path}: {error.strerror}") from error
        self.headings = list(map(_heading, self.header))
        if not self.rows:
            raise UserError(f"{path} lists no images")
        for line, cells in self.rows:
            if any(cells[len(self.headings) :]):
                raise UserError(f"line {line} of {path} has more cells than its header")

    def has(self, column: str) -> bool:
        return _heading(column) in self.headings

    def splits(self, group: str | bool) -> Splits:
        """`group` names the column of the groups, or says whether to look for one."""
        labels = np.array(self._one_hot() if self.path.name == ONE_HOT else self._labels())
        groups = self._cells(_heading(group)) if isinstance(group, str) else self._column("group") if group else []
        known, given = {**SPLIT_NAMES, UNUSED: UNUSED}, self._column("split")
        if unknown := sorted({name for name in given if name.lower() not in known}):
            raise UserError(f"a split in {self.path} must be train, val or test, not {unknown[0]!r}")
        names, splits = np.array([known[name.lower()] for name in given or ["train"] * len(labels)]), {}
        hints = names.tolist() if given else [split_named(self.path.stem)] * len(labels)
        paths = locate(self.path, self._column("path"), labels.tolist(), hints)
        for split in sorted(set(names.tolist()) - {UNUSED}):
            rows = np.flatnonzero(names == split)
            splits[split] = Labelled(
                [paths[at] for at in rows], labels[rows], np.array(groups)[rows] if groups else None
            )
        return splits

    def _table(self) -> list[tuple[int, list[str]]]:
        """The numbered rows from the header on."""
        roles, widest = ("path",) if self.path.name == ONE_HOT else ("path", "label"), list[str]()
        for rows in sheets.readings(self.path):
            for row in islice(rows, MOST_TITLE_ROWS):
                headings, widest = set(map(_heading, row[1])), max(widest, list(filter(None, row[1])), key=len)
                if all(any(headings.intersection(tier) for tier in HEADINGS[role]) for role in roles):
                    return [row, *rows]
        found = ", ".join(repr(cell[:40]) for cell in widest[:MOST_NAMED]) or "none"
        raise UserError(f"{self.path} needs a header row with the columns path and label; its columns are {found}")

    def _one_hot(self) -> list[str]:
        labels = []
        for line, cells in self.rows:
            marked = [name for name, cell in zip(self.header[1:], cells[1:], strict=False) if cell == "1"]
            if len(marked) != 1 or marked == ["Unlabeled"]:
                raise UserError(f"line {line} of {self.path} must mark one class, not {marked}")
            labels += marked
        return labels

    def _labels(self) -> list[str]:
        """`Tumour` beside `tumour` is more likely a slip than a class. `A` beside `a` may be meant."""
        labels, spellings = [normalize("NFC", cell) for cell in self._column("label")], dict[str, str]()
        for label in dict.fromkeys(labels):
            first = spellings.setdefault(normalize("NFKC", label).casefold().rstrip("."), label)
            if first != label and len(label) > 2:
                line = self.rows[labels.index(label)][0]
                raise UserError(f"line {line} of {self.path} has the label {label!r}, and others {first!r}: choose one")
        return labels

    def _column(self, role: str) -> list[str]:
        """Empty if the table has no such column."""
        found = ([heading for heading in self.headings if heading in tier] for tier in HEADINGS[role])
        headings = next(filter(None, found), [])
        if len(headings) > 1:
            remedy = "name one as data.group" if role == "group" else f"call one `{role}`"
            raise UserError(
                f"{self.path} has several columns that could be the {role} ({', '.join(headings)}): {remedy}"
            )
        return self._cells(headings[0]) if headings else []

    def _cells(self, heading: str) -> list[str]:
        at = self.headings.index(heading)
        for line, cells in self.rows:
            if MISSING.fullmatch(cell := "".join(cells[at : at + 1])):
                raise UserError(f"line {line} of {self.path} has no {self.header[at]}{f' ({cell})' * bool(cell)}")
        return [unescaped(cells[at]) for _, cells in self.rows]


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())
