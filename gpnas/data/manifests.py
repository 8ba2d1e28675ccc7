"""A table of images in CSV or TSV, as a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from unicodedata import normalize

import numpy as np

from gpnas.data.labelled import SPLIT_NAMES, Labelled, Splits
from gpnas.errors import UserError

SUFFIXES = (".csv", ".tsv")
DELIMITERS, MOST_TITLE_ROWS = ",;\t", 20
# The headings of each column, in tiers: the first tier that the table has decides.
HEADINGS = {
    "path": (("path",), ("image_path", "file_path", "filepath"), ("file", "filename", "file_name", "image")),
    "label": (("label",), ("class", "target", "category", "diagnosis")),
    "group": (("group", "patient", "patient_id", "subject", "subject_id"), ("case", "case_id"), ("slide", "slide_id")),
    "split": (("split",), ("set", "subset")),
}
Table = list[tuple[int, list[str]]]  # each row's line number and cells


class Manifest:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            text = path.read_text(encoding="utf-8-sig")
            table: Table = next(_tables(text), [(0, [])])
        except (OSError, UnicodeError, csv.Error) as error:
            raise UserError(f"cannot read {path} as CSV or TSV in UTF-8: {error}") from error
        self.header, *self.rows = table
        self.headings = list(map(_heading, self.header[1]))
        if not self.headings:
            raise UserError(f"{path} needs a header row with the columns path and label")
        if not self.rows:
            raise UserError(f"{path} lists no images")
        for line, cells in self.rows:
            if any(cells[len(self.headings) :]):
                raise UserError(f"line {line} of {path} has more cells than its header")

    def has(self, column: str) -> bool:
        return _heading(column) in self.headings

    def splits(self, group: str | bool) -> Splits:
        """`group` names the column of the groups, or says whether to look for one."""
        paths = [str(self.path.parent / cell.replace("\\", "/")) for cell in self._column("path")]
        labels = np.array(self._labels())
        groups = self._cells(_heading(group)) if isinstance(group, str) else self._column("group") if group else []
        given = self._column("split") or ["train"] * len(paths)
        if unknown := sorted({name for name in given if name.lower() not in SPLIT_NAMES}):
            raise UserError(f"a split in {self.path} must be train, val or test, not {unknown[0]!r}")
        names, splits = np.array([SPLIT_NAMES[name.lower()] for name in given]), {}
        for split in sorted(set(names.tolist())):
            rows = np.flatnonzero(names == split)
            splits[split] = Labelled(
                [paths[at] for at in rows], labels[rows], np.array(groups)[rows] if groups else None
            )
        return splits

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
            if not "".join(cells[at : at + 1]):
                raise UserError(f"line {line} of {self.path} has no {self.header[1][at]}")
        return [cells[at] for _, cells in self.rows]


def _heading(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.lower())


def _tables(text: str) -> Iterator[Table]:
    """The numbered rows from the header on, for each delimiter that gives a header."""
    for delimiter in DELIMITERS:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in row]) for row in reader if "".join(row).strip())
        for _, row in zip(range(MOST_TITLE_ROWS), rows, strict=False):
            headings = set(map(_heading, row[1]))
            if all(any(headings.intersection(tier) for tier in HEADINGS[role]) for role in ("path", "label")):
                yield [row, *rows]
