"""The suite's seven data sets, as image files with a fixed test split."""

import csv
import gzip
import shutil
from collections.abc import Callable, Iterable
from hashlib import sha256
from pathlib import Path

import numpy as np
from PIL import Image

FASHION = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist, unless DATA has fashion-mnist/
MANIFEST = "labels.csv"
TEST_ONE_IN = 5


def prepare(name: str, data: Path, folder: Path) -> Path:
    """What to give as --data: a manifest, or a folder of splits. It is written once."""
    if not (root := folder / name).exists():
        partial = folder / f"{name}.partial"
        shutil.rmtree(partial, ignore_errors=True)
        SETS[name](data, partial)
        partial.rename(root)
    return root / MANIFEST if (root / MANIFEST).exists() else root


def labels(source: Path, test: bool) -> dict[str, str]:
    """By each image's path: of the test split, or of all the others."""
    if source.is_dir():
        return {
            str(path): path.parent.name for path in sorted(source.glob("*/*/*")) if (path.parts[-3] == "test") == test
        }
    return {str(source.parent / row["path"]): row["label"] for row in _rows(source) if (row["split"] == "test") == test}


def _cifar10(data: Path, out: Path) -> None:
    """From sheets of 32x32 tiles, named SPLIT-CLASS.jpg."""
    for sheet in sorted((data / "cifar10").iterdir()):
        pixels = np.asarray(Image.open(sheet))
        strips = np.vsplit(pixels, len(pixels) // 32)
        tiles = (tile for strip in strips for tile in np.hsplit(strip, strip.shape[1] // 32))
        _write_pngs(tiles, out.joinpath(*sheet.stem.split("-")))


def _fashion(data: Path, out: Path) -> None:
    folder = own if (own := data / "fashion-mnist").exists() else FASHION
    for split, prefix in (("train", "train"), ("test", "t10k")):
        images, labels = (
            np.frombuffer(gzip.decompress((folder / f"{prefix}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header)
            for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
        )
        for label in np.unique(labels):
            _write_pngs(images.reshape(-1, 28, 28)[labels == label], out / split / str(label))


def _steel(data: Path, out: Path) -> None:
    for path in (data / "steel-defects").glob("*/*.jp*g"):
        _copy(path, out / _split_of(path) / path.parent.name / path.name)


def _solar(data: Path, out: Path) -> None:
    root = data / "solar-cells"
    _write_manifest(root, [{**row, "split": _split_of(root / row["path"])} for row in _rows(root / MANIFEST)], out)


def _spoken(data: Path, out: Path) -> None:
    _write_manifest(root := data / "spoken-digits", _rows(root / "by-speaker.csv"), out)


def _as_it_is(name: str) -> Callable[[Path, Path], None]:
    def copy(data: Path, out: Path) -> None:
        for path in (data / name).glob("*/*/*"):
            _copy(path, out / path.relative_to(data / name))

    return copy


def _split_of(path: Path) -> str:
    """By content, so that identical files land on one side and no library's generator has a say."""
    return "train" if int(sha256(path.read_bytes()).hexdigest(), 16) % TEST_ONE_IN else "test"


def _rows(manifest: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(manifest.read_text(encoding="utf-8").splitlines()))


def _write_manifest(root: Path, rows: list[dict[str, str]], out: Path) -> None:
    for row in rows:
        _copy(root / row["path"], out / row["path"])
    with (out / MANIFEST).open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def _write_pngs(images: Iterable[np.ndarray], folder: Path) -> None:
    folder.mkdir(parents=True)
    for number, image in enumerate(images):
        Image.fromarray(image).save(folder / f"{number:05}.png")


def _copy(path: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, target)


SETS = {
    "cifar10": _cifar10,
    "fashion": _fashion,
    "pcam": _as_it_is("pcam"),
    "steel": _steel,
    "eurosat": _as_it_is("eurosat"),
    "solar": _solar,
    "spoken": _spoken,
}
