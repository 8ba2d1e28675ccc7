"""Compare the stain primitives with torchstain and scikit-image on folders of H&E images.

    pip install --no-deps torchstain    # its NumPy back end needs no PyTorch
    python benchmarks/stain_check.py FOLDER... [--count 300] [--pictures OUT]

Both sides are fitted on one image, the one nearest the folder's median colour, because torchstain takes only one.
"""

import argparse
import warnings
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from skimage import color, filters
from torchstain.numpy.normalizers import NumpyMacenkoNormalizer, NumpyReinhardNormalizer

from gpnas.registry import built_in

Filter = Callable[[np.ndarray], np.ndarray]


def read(folder: Path, count: int) -> list[np.ndarray]:
    paths = sorted(path for path in folder.rglob("*") if path.suffix.lower() in (".png", ".jpg", ".jpeg"))
    if not paths:
        raise SystemExit(f"no images under {folder}")
    chosen = np.random.default_rng(0).permutation(len(paths))[:count]
    return [cv2.cvtColor(cv2.imread(str(paths[index])), cv2.COLOR_BGR2RGB) for index in chosen]


def ours(name: str, target: np.ndarray, **genes: object) -> Filter:
    """A primitive, from bytes to grey levels."""
    step = built_in()[name]
    if step.fit:
        genes["state"] = step.fit(target[None] / np.float32(255), np.zeros(1, int), **genes)
    return lambda image: 255 * step.function(image / np.float32(255), **genes)


def otsu_tissue(image: np.ndarray) -> np.ndarray:
    darkest = image.min(axis=2)
    return image * (darkest <= filters.threshold_otsu(darkest))[..., None]


def comparisons(target: np.ndarray) -> dict[str, tuple[Filter, Filter]]:
    macenko, reinhard = NumpyMacenkoNormalizer(), NumpyReinhardNormalizer()
    macenko.fit(target.astype(float), Io=256)
    reinhard.fit(target)
    # scikit-image keeps the stain vectors unnormalised, and measures density in units of log(1e6).
    units = 255 * np.log(1e6) * np.linalg.norm(color.rgb_from_hed, axis=1)
    return {
        "macenko": (
            ours("macenko", target),
            lambda image: macenko.normalize(image.astype(float), Io=256, stains=False)[0],
        ),
        "reinhard": (ours("reinhard", target, tissue_only=False), reinhard.normalize),
        "colour_deconvolution": (
            ours("colour_deconvolution", target, stains="hed"),
            lambda image: color.rgb2hed((image + 1.0) / 256) * units,
        ),
    }


def report(name: str, mine: Filter, theirs: Filter, images: list[np.ndarray]) -> int:
    """Print the mean absolute differences, in 255ths, and return the index of the worst image."""
    gaps, blank, failed = {}, 0, 0
    for index, image in enumerate(images):
        result = mine(image)
        if np.abs(result - image).max() < 1e-3:
            blank += 1
            continue
        try:
            gaps[index] = np.abs(result - theirs(image)).mean()
        except np.linalg.LinAlgError, IndexError:
            failed += 1
    median, high, worst = np.percentile(list(gaps.values()), [50, 95, 100])
    print(f"  {name:21} median {median:.2f}, 95% {high:.2f}, worst {worst:.2f}; {blank} blank, {failed} failed there")
    return max(gaps, key=gaps.__getitem__)


def sheet(images: list[np.ndarray], filters: list[Filter]) -> np.ndarray:
    def tile(image: np.ndarray, function: Filter) -> np.ndarray:
        try:
            result = np.clip(function(image), 0, 255).astype(np.uint8)
        except np.linalg.LinAlgError, IndexError:
            result = np.zeros_like(image)
        return cv2.resize(result, (128, 128), interpolation=cv2.INTER_AREA)

    return np.vstack([np.hstack([tile(image, function) for image in images]) for function in filters])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--count", type=int, default=300)
    parser.add_argument("--pictures", type=Path, help="a folder for one sheet of results per data folder")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", RuntimeWarning)  # torchstain's, on blank tiles
    for folder in arguments.folders:
        images = read(folder, arguments.count)
        means = np.array([image.mean(axis=(0, 1)) for image in images])
        target = images[np.abs(means - np.median(means, axis=0)).sum(axis=1).argmin()]
        pairs = comparisons(target)
        print(f"{folder}: {len(images)} images")
        worst = [report(name, *pair, images) for name, pair in pairs.items()]
        removal = ours("remove_background", target)
        agreement = [np.mean(removal(image).any(axis=2) == otsu_tissue(image).any(axis=2)) for image in images]
        print(f"  remove_background     median share of pixels on which Otsu's mask agrees: {np.median(agreement):.2f}")
        if arguments.pictures:
            shown = [
                images[index]
                for index in dict.fromkeys([*range(min(7, len(images))), *worst[:2], means.sum(axis=1).argmax()])
            ]
            rows: list[Filter] = [
                np.asarray,
                *pairs["macenko"],
                *pairs["reinhard"],
                ours("reinhard", target, tissue_only=True),
                *pairs["colour_deconvolution"],
                removal,
            ]
            arguments.pictures.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(arguments.pictures / f"{folder.name}.png"), sheet([target, *shown], rows)[..., ::-1])
    if arguments.pictures:
        print("Columns: the target, a sample, the worst cases, the palest. Rows: input; Macenko, ours and theirs;")
        print("Reinhard, ours, theirs and tissue only; deconvolution, ours and theirs; background removal.")


if __name__ == "__main__":
    main()
