"""A folder of arrays that workers share, kept under a size cap."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from gpnas.files import atomic


class ArrayCache:
    """The arrays used longest ago go first. Any entry may vanish at any time, and is then computed again."""

    def __init__(self, folder: Path, max_bytes: int, writers: int = 1) -> None:
        self.folder, self.max_bytes = folder, max_bytes
        # Each writer sweeps after this many bytes, down to a level that leaves all of them that much room.
        self._slack = max_bytes // (4 * writers)
        self._level = max_bytes - writers * self._slack
        self._unswept = self._slack  # earlier processes may have filled it

    def holds(self, size: int) -> bool:
        """Whether this many new bytes are sure to be there when they are read."""
        return size <= self._slack

    def get(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        array = self.find(key)
        if array is None:
            self.put(key, array := compute())
        return array

    def find(self, key: str) -> np.ndarray | None:
        path = self.folder / f"{key}.npy"
        try:
            os.utime(path)
            return np.load(path)
        except OSError, ValueError, EOFError:
            return None

    def put(self, key: str, array: np.ndarray) -> None:
        if array.nbytes > self._slack:
            return
        if self._unswept + array.nbytes > self._slack:
            self._sweep()
        self._unswept += array.nbytes
        with suppress(OSError), atomic(self.folder / f"{key}.npy") as partial:  # a full disk only costs time here
            np.save(partial, array)

    def _sweep(self) -> None:
        self._unswept = 0
        entries = []
        for path in self.folder.glob("[!.]*.npy"):
            with suppress(FileNotFoundError):
                entries.append((path.stat(), path))
        kept = 0
        for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime_ns):
            kept += status.st_size
            if kept > self._level:
                path.unlink(missing_ok=True)
