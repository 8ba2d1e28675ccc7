"""How many copies are found, and how many distinct images are tied, on the suite's sets.

    python benchmarks/near_copies.py DATA [--out runs/suite]

Each kind of copy is made of 200 of 1,500 training images, and saved as JPEG. The last columns are of the whole set.
"""

import argparse
import io
from pathlib import Path
from time import monotonic

import numpy as np
import suite_sets
from PIL import Image, ImageEnhance

from gpnas.data import near_copies, sources
from gpnas.data.labelled import unlabelled
from gpnas.data.scanning import Scan
from gpnas.data.settings import DataSettings
from gpnas.data.splits import first_alike

IMAGES, COPIED, RNG = 1500, 200, np.random.default_rng(0)


def cropped(image: Image.Image) -> Image.Image:
    left, top = RNG.uniform(0, lost := RNG.uniform(0, 0.2), 2)
    return image.resize(
        image.size, box=tuple(np.array([left, top, 1 - lost + left, 1 - lost + top]) * (image.size * 2))
    )


CHANGES = {
    "Saved again": lambda image: image,
    "Resized": lambda image: image.resize([round(side * (0.6 if side > 48 else 1.5)) for side in image.size]),
    "Mirrored or turned": lambda image: image.transpose(RNG.integers(7)),
    "Tilted by up to 15°, and dimmed": lambda image: ImageEnhance.Brightness(
        image.rotate(RNG.uniform(-15, 15), Image.Resampling.BILINEAR)
    ).enhance(0.8),
    "Cropped by up to 20%": cropped,
}


def saved(image: Image.Image) -> Image.Image:
    image.convert("RGB").save(file := io.BytesIO(), "JPEG", quality=80)
    return Image.open(file)


def scan(images: list) -> Scan:
    return Scan({"train": unlabelled(images)}, DataSettings())


def row(name: str, paths: list[str]) -> str:
    chosen, cells = RNG.permutation(paths)[:IMAGES].tolist(), []
    originals, rows = scan(chosen).thumbnails, np.arange(len(chosen) + COPIED)
    for change in CHANGES.values():
        copies = scan([saved(change(Image.open(path))) for path in chosen[:COPIED]]).thumbnails
        found = near_copies.find(np.concatenate([originals, copies]), rows, 0 * rows)
        cells.append(f"{np.mean(found[:COPIED] == found[-COPIED:]):.0%}")
    whole, began = scan(paths), monotonic()
    found = near_copies.find(whole.thumbnails, exact := first_alike(whole.hashes), 0 * exact)
    tied = f"{len(set(exact)) - len(set(found)):,} of {len(paths):,}"
    return f"| {name} | {' | '.join(cells)} | {tied} | {np.bincount(found).max()} | {monotonic() - began:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    options = parser.parse_args()
    print(f"| Set | {' | '.join(CHANGES)} | Tied as it is | Largest family | Seconds |\n|---|{'--:|' * 8}")
    for name in suite_sets.SETS:
        source = suite_sets.prepare(name, options.data, options.out / "sets")
        print(row(name, list(sources.read(source, DataSettings())["train"].images)), flush=True)


if __name__ == "__main__":
    main()
