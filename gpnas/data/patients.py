"""What file names say: the patient, by the user's pattern or BreakHis's, and BreakHis's labels and magnification."""

import os
import re
from pathlib import Path

import numpy as np

from gpnas.data.images import are_files
from gpnas.data.labelled import Labelled
from gpnas.data.settings import DataSettings
from gpnas.errors import UserError

# SOB_B_A-14-22549AB-40-001. Letters after the case number mark its slides, which must not be parted.
BREAKHIS = re.compile(
    r"SOB_(?P<binary>[BM])_(?P<subtype>A|F|PT|TA|DC|LC|MC|PC)[-_](?P<patient>\d+-\d+)[A-Z]*-(?P<zoom>\d+)-\d+", re.I
)
LABELS = {
    "binary": {"B": "benign", "M": "malignant"},
    "subtype": {
        "A": "adenosis", "F": "fibroadenoma", "PT": "phyllodes_tumor", "TA": "tubular_adenoma",
        "DC": "ductal_carcinoma", "LC": "lobular_carcinoma", "MC": "mucinous_carcinoma", "PC": "papillary_carcinoma",
    },
}  # fmt: skip


class NoGroup(UserError):
    """`data.group` does not give every image a group."""


def is_breakhis(part: Labelled) -> bool:
    return are_files(part.images) and any(BREAKHIS.search(os.path.basename(path)) for path in part.images)


def from_names(part: Labelled, root: str, settings: DataSettings, pattern: str | None) -> Labelled:
    """The images that the settings select, with the labels and groups that their names give."""
    if not are_files(part.images):
        if pattern:
            raise NoGroup("data.group needs file names, which arrays lack: pass groups=, or add `groups` to the .npz")
        return part
    if not pattern and not is_breakhis(part):
        return part
    rows = []
    for path, label, group in zip(part.images, part.labels.tolist(), part.group_names.tolist(), strict=True):
        below = Path(os.path.relpath(path, root))
        if name := BREAKHIS.search(below.name):
            if settings.magnification and int(name["zoom"]) not in settings.magnification:
                continue
            # As distributed, the folders above SOB are wrappers. Elsewhere they are the user's own classes.
            if kind := settings.labels or ("binary" if "SOB" in below.parts and label == below.parts[0] else None):
                label = LABELS[kind][name[kind].upper()]
        if pattern and (found := _search(pattern, below)):
            group = found
        elif name and settings.group is not False:
            group = group or name["patient"]
        elif pattern:
            raise NoGroup(f"data.group, {pattern}, is no manifest's column, and finds no group in {below.as_posix()}")
        rows.append((path, label, group))
    if not rows:
        raise UserError(f"{root} has no image at data.magnification {settings.magnification}")
    paths, labels, groups = zip(*rows, strict=True)
    return Labelled(list(paths), np.array(labels), np.array(groups), part.notes)


def _search(pattern: str, path: Path) -> str | None:
    """What the pattern's parentheses capture, or without any all that it matches. With a slash it sees the folders."""
    try:
        match = re.search(pattern, path.as_posix() if "/" in pattern else path.name)
    except re.error as error:
        raise UserError(f"data.group, {pattern}, is not a regular expression: {error}") from error
    if not match:
        return None
    named = [match[name] for name in ("group", "patient") if name in match.re.groupindex]
    return "-".join(filter(None, named or match.groups() or [match[0]]))
