"""Read every image of a data set once, and note what its splits and working format are made from."""

import hashlib
import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpnas.data.cache import ArrayCache
from gpnas.data.image_files import Skips
from gpnas.data.images import ImageFormat, Images, are_files, read_blocks
from gpnas.data.labelled import Splits
from gpnas.data.scales import lies_within, white_level
from gpnas.data.settings import DataSettings
from gpnas.data.signatures import thumbnails
from gpnas.errors import UserError
from gpnas.files import user_folder

KEPT_TOGETHER = 512  # files in one entry of the cache; a data set with fewer is not worth keeping
DECODER = 2  # raise it when decoding changes, to leave old entries behind


Sink = Callable[[np.ndarray, str], None]  # takes a block of pixels and its split


class Facts(NamedTuple):
    """An entry an image."""

    height: np.ndarray
    width: np.ndarray
    itemsize: np.ndarray
    colour: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Scan:
    """`splits` are those given, less the files that cannot be read."""

    def __init__(self, splits: Splits, settings: DataSettings, frames: bool = False, sink: Sink | None = None) -> None:
        """Of a sequence's `frames` none may be skipped, and none needs a thumbnail."""
        self.settings, self.hashes, facts, small = settings, list[bytes](), [], []
        self.skips = Skips(sum(len(part.labels) for part in splits.values()), settings.max_unreadable)
        for split, part in splits.items():
            for block in map(np.ascontiguousarray, self._blocks(part.images, None if frames else self.skips)):
                if sink:
                    sink(block, split)
                small.append(thumbnails(block[:0] if frames else block))
                facts.append(_facts(block))
                self.hashes += [hashlib.sha256(image.data).digest() for image in block]
        self.splits = splits
        if self.skips.found:
            self.splits = {split: part.only(self.skips.kept(part.images)) for split, part in splits.items()}
        if empty := [split for split, part in self.splits.items() if not len(part.labels)]:
            raise UserError(f"no image of the {empty[0]} split can be read")
        self.facts, self.thumbnails = np.concatenate(facts), np.concatenate(small)

    def fit_format(self, rows: np.ndarray) -> ImageFormat:
        facts = Facts(*self.facts[rows].T)
        shape = (int(np.median(facts.height)), int(np.median(facts.width)), 3 if facts.colour.any() else 1)

        def extent(own: np.ndarray) -> tuple[float, float]:
            low, high = float(facts.low[own].min()), float(facts.high[own].max())
            return low, high if high > low else low + 1

        value_range = extent(floats) if (floats := facts.itemsize == 4).any() else None
        deep_range = ImageFormat.deep_range
        if (deep := facts.itemsize == 2).any():
            low, high = extent(deep)
            white = white_level(high)
            deep_range = (0, white) if high - low > white / 4 else (low, high)
        dim = bool((peaks := facts.high[facts.high > 0]).size and lies_within(0, peaks.min(), 1))
        eight_bit, mixed = bool((facts.itemsize == 1).all()), bool(floats.any() and deep.any())
        return ImageFormat(shape, self.settings.max_side, eight_bit, value_range, deep_range, dim, mixed)

    def _blocks(self, images: Images, skips: Skips | None) -> Iterator[np.ndarray]:
        side, room = self.settings.max_side, int(self.settings.cache_gib * 2**30)
        kept = _user_cache(user_folder("XDG_CACHE_HOME", ".cache") / "images", room) if room else None
        if not kept or not are_files(images) or len(images) < KEPT_TOGETHER:
            yield from read_blocks(images, side, skips)
            return
        for start in range(0, len(images), KEPT_TOGETHER):
            paths = images[start : start + KEPT_TOGETHER]
            key = _key(paths, side)
            if key and (packed := kept.find(key)) is not None:
                file = io.BytesIO(packed.tobytes())
                while file.tell() < len(packed):
                    yield np.load(file)
                continue
            blocks, file = list(read_blocks(paths, side, skips)), io.BytesIO()
            if key and sum(map(len, blocks)) == len(paths):
                for block in blocks:
                    np.save(file, block)
                kept.put(key, np.frombuffer(file.getbuffer(), np.uint8))
            yield from blocks


@cache
def _user_cache(folder: Path, room: int) -> ArrayCache | None:
    """For this user's eyes only, since the images may be patients'."""
    with suppress(OSError):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        return ArrayCache(folder, room)
    return None


def _key(paths: Images, side: int) -> str | None:
    """Any change to a file changes its ctime."""
    with suppress(OSError, ValueError):
        marks = [(one.st_dev, one.st_ino, one.st_size, one.st_mtime_ns, one.st_ctime_ns) for one in map(os.stat, paths)]
        return hashlib.sha256(repr([DECODER, side, paths, marks]).encode()).hexdigest()
    return None


def _facts(block: np.ndarray) -> np.ndarray:
    count, height, width, channels = block.shape
    colour = np.zeros(count, bool)
    for rows in (slice(1), slice(None)) if channels == 3 else ():  # the first row settles most images
        rest = block[~colour, rows]
        colour[~colour] = ((rest[..., 0] != rest[..., 1]) | (rest[..., 1] != rest[..., 2])).any(axis=(1, 2))
    flat = block.reshape(count, -1)
    return np.column_stack([np.tile([height, width, block.itemsize], (count, 1)), colour, flat.min(1), flat.max(1)])
