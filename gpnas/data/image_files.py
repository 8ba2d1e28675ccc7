"""Find image files, in folders and zip archives, and keep count of those that cannot be read."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gpnas.errors import UserError, logger

if TYPE_CHECKING:
    from zipfile import ZipFile, ZipInfo

log = logger(__name__)
SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".mpo", ".png", ".tif", ".tiff", ".bmp", ".webp", ".gif", ".pbm", ".pgm", ".ppm",
    ".avif", ".jp2", ".j2k", ".heic", ".heif", ".dcm", ".dicom",
)  # fmt: skip
MAX_UNREADABLE = 0.1
MAX_ZIPPED_BYTES = 1 << 30  # of one image


class Unreadable(UserError):
    """A file that is missing, damaged, too large or of another format."""


class Zipped(str):
    """The path of a file as if its archive were a folder. It is read in place, so no copy is left anywhere."""

    archive: ZipFile
    entry: ZipInfo


class Skips:
    """Names the files that cannot be read, and refuses more than a share of them."""

    def __init__(self, total: int, share: float = MAX_UNREADABLE) -> None:
        self.total, self.share = total, share
        self.found: list[tuple[str, str]] = []  # path and message

    def add(self, path: str | Path, error: Unreadable) -> None:
        self.found.append((str(path), str(error)))
        log.warning("skipped: %s", error)
        self.check(self.share)

    def check(self, share: float) -> None:
        if len(self.found) > share * self.total:
            raise UserError(
                f"more than {share:.0%} of the {self.total:,} files cannot be read, the limit"
                f" (data.max_unreadable): {self.found[0][1]}"
            )

    def kept(self, images: Sequence[object] | np.ndarray) -> list[int]:
        """The positions of those that were read."""
        bad = {path for path, _ in self.found}
        return [
            at
            for at in range(len(images))
            if not (bad and isinstance(one := images[at], str | Path) and str(one) in bad)
        ]


def open_file(path: str | Path) -> Any:
    if not isinstance(path, Zipped):
        return open(path, "rb")
    if path.entry.file_size > MAX_ZIPPED_BYTES:
        raise ValueError(f"it unpacks to more than the limit for one image, {MAX_ZIPPED_BYTES >> 30} GiB")
    return path.archive.open(path.entry)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not is_hidden(name)


def walk(folder: str | Path) -> Iterator[tuple[str, list[str], list[str]]]:
    """Like `os.walk`, less hidden folders. A link is followed unless it leads up, or to what has a path of its own."""

    def refuse(error: OSError) -> None:
        raise UserError(f"cannot list the folder {error.filename}: {error.strerror}")

    def leads_back(link: Path) -> bool:
        target = link.resolve()
        if target.is_relative_to(root):
            return not any(map(is_hidden, target.relative_to(root).parts))
        return any(above.resolve().is_relative_to(target) for above in link.absolute().parents)

    root = Path(folder).resolve()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        paths = [Path(parent, name) for name in sorted(folders) if not is_hidden(name)]
        folders[:] = [path.name for path in paths if not (path.is_symlink() and leads_back(path))]
        yield parent, folders, names


def find_images(folder: str | Path) -> list[str]:
    """Every image below a folder, in sorted order, with the folder spelt as it was given."""
    found = []
    for parent, _, names in walk(folder):
        prefix = os.path.join(parent, "")
        found += [prefix + name for name in names if is_image_name(name)]
    return sorted(found, key=lambda path: path.split(os.sep))


def list_inputs(paths: Sequence[str | Path]) -> list[str]:
    """Files as they are given, and the images below folders."""
    found = []
    for path in paths:
        own = find_images(path) if os.path.isdir(path) else [str(path)]
        if not own or not os.path.exists(path):
            raise UserError(f"no images at {path}")
        found += own
    return found
