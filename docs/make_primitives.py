"""Write docs/primitives.md and its gallery from the registry: `python docs/make_primitives.py`."""

from itertools import groupby
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from skimage import data

from gpnas.registry import Primitive, built_in

DOCS = Path(__file__).parent
KINDS = {"preprocessing": "Preprocessing", "feature": "Features", "layer": "Layers", "backbone": "Backbones"}
SIDE, COLUMNS, ROWS = 112, 8, 6
INTRODUCTION = """\
# Primitives

Generated from the registry by `python docs/make_primitives.py`; edit the docstrings, not this page.
[Preprocessing](preprocessing.md) has the rules that these steps keep, and their measurements.

Each gene is listed with the values that the search draws, then its default in bold. Cost is microseconds for one
64x64 RGB image. A *fitted* step learns from the training data.
"""
GALLERY = """\
## Gallery

Every preprocessing step with its default genes, after the input that it was given. Outputs outside 0..1 are
stretched, and only the first three channels are shown. Two-image steps get the input's Sobel gradient as their
second image; fitted steps are fitted on crops of the sample. The samples come with scikit-image: NASA's portrait of
Eileen Collins (public domain), and colonic glands stained with haematoxylin and DAB, from the Center for Microscopy
and Molecular Imaging (no known copyright restrictions).
"""


def table(steps: list[Primitive]) -> list[str]:
    timed = steps[0].kind in ("preprocessing", "feature")
    lines = ["| Name | What it does | Genes |" + " Cost |" * timed, "|---|---|---|" + "--:|" * timed]
    for step in steps:
        genes = [
            f"`{gene.name}`: {gene.describe()}" + ("" if gene.default is None else f" (**{gene.default}**)")
            for gene in step.genes
        ]
        inputs = f"({', '.join(step.inputs)})" if len(step.inputs) > 1 or "vector" in step.inputs else ""
        cells = [
            f"`{step.name}{inputs}`" + " *fitted*" * bool(step.fit),
            step.summary,
            "<br>".join(genes).replace("'", ""),
        ]
        lines.append("| " + " | ".join(cell.replace("|", "\\|") for cell in cells + [f"{step.cost:g}"] * timed) + " |")
    return lines


def samples(photo: np.ndarray) -> np.ndarray:
    """The image to show, then other crops to fit on."""
    crops = [photo[y : y + 256, x : x + 256] for y in (0, 128, 256) for x in (100, 0, 256)]
    return np.array([cv2.resize(crop, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for crop in crops]) / np.float32(255)


def apply(step: Primitive, images: np.ndarray) -> np.ndarray:
    genes: dict[str, Any] = {gene.name: gene.default for gene in step.genes}
    if step.fit:
        genes["state"] = step.fit(images, np.arange(len(images)) % 2, **genes)
    inputs = [images[0], built_in()["sobel"].function(images[0])]
    return step.function(*inputs[: len(step.inputs)], **genes)


def tile(image: np.ndarray, caption: str) -> np.ndarray:
    shown = image[..., [0, 0, 0] if image.shape[2] == 1 else [0, 1, min(2, image.shape[2] - 1)]]
    low, high = np.percentile(shown, [0.5, 99.5])
    if low < -0.05 or high > 1.2:
        shown = (shown - low) / (high - low)
    canvas = np.full((SIDE + 20, SIDE + 20, 3), 255, np.uint8)
    pixels = (shown.clip(0, 1) * 255).astype(np.uint8)
    canvas[:SIDE, :SIDE] = cv2.resize(pixels, (SIDE, SIDE), interpolation=cv2.INTER_NEAREST)
    cv2.putText(canvas, caption, (0, SIDE + 12), cv2.FONT_HERSHEY_SIMPLEX, 0.36, (0, 0, 0), 1, cv2.LINE_AA)
    return canvas


def gallery(steps: list[Primitive]) -> list[str]:
    portrait, tissue = samples(data.astronaut()), samples(data.immunohistochemistry())
    sheets: list[dict[str, list[np.ndarray]]] = [{}]
    for family, members in groupby(steps, lambda step: step.family):
        images = tissue if family == "stain" else portrait
        tiles = [
            tile(images[0], f"{family.upper()}: input"),
            *(tile(apply(step, images), step.name) for step in members),
        ]
        if len(tiles) + sum(map(len, sheets[-1].values())) > COLUMNS * ROWS:
            sheets.append({})
        sheets[-1][family] = tiles
    (DOCS / "images").mkdir(exist_ok=True)
    for stale in (DOCS / "images").glob("primitives-*.jpg"):
        stale.unlink()
    lines = []
    for number, sheet in enumerate(sheets, 1):
        tiles = [each for family in sheet.values() for each in family]
        tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % COLUMNS)
        picture = np.vstack([np.hstack(tiles[start : start + COLUMNS]) for start in range(0, len(tiles), COLUMNS)])
        path = f"images/primitives-{number}.jpg"
        cv2.imwrite(str(DOCS / path), picture[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 82])
        lines += [f"![{', '.join(sheet)}]({path})", ""]
    return lines


def listed() -> list[Primitive]:
    return sorted(built_in().values(), key=lambda step: (step.family, step.name))


def reference() -> list[str]:
    steps = listed()
    lines = [INTRODUCTION]
    for kind in dict.fromkeys([*KINDS, *(step.kind for step in steps)]):
        if members := [step for step in steps if step.kind == kind]:
            lines += [f"## {KINDS.get(kind, kind.title())} ({len(members)})", ""]
        for family, group in groupby(members, lambda step: step.family):
            lines += [f"### {family}", "", *table(list(group)), ""]
    return lines


def main() -> None:
    lines = [*reference(), GALLERY, *gallery([step for step in listed() if step.kind == "preprocessing"])]
    (DOCS / "primitives.md").write_text("\n".join(lines))


if __name__ == "__main__":
    main()
