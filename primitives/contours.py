"""Masks from the outlines of objects: the bright or dark side of Otsu's threshold."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels


def _outlines(image: np.ndarray, dark: bool) -> list[np.ndarray]:
    return list(cv2.findContours(_pixels.foreground(image, dark), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)[0])


def _masked(image: np.ndarray, outlines: list[np.ndarray]) -> np.ndarray:
    mask = cv2.drawContours(np.zeros(image.shape[:2], np.uint8), outlines, -1, 1, cv2.FILLED)
    return _pixels.shaped(cv2.copyTo(image, mask))


def _measure(outline: np.ndarray, measure: str, pixels: int) -> float:
    """A property of an outline, in about 0..1."""
    if measure == "length":
        return cv2.arcLength(outline, True) / (4 * pixels**0.5)
    if measure == "aspect":
        sides = cv2.minAreaRect(outline)[1]
        return (min(sides) + 1) / (max(sides) + 1)
    area = cv2.contourArea(outline)
    if measure == "diameter":
        return (area / pixels) ** 0.5
    if measure == "extent":
        return area / math.prod(cv2.boundingRect(outline)[2:])
    if measure == "solidity":
        return area / max(cv2.contourArea(cv2.convexHull(outline)), 1)
    return area / max(math.pi * cv2.minEnclosingCircle(outline)[1] ** 2, 1)


@gpnas.primitive(family="contours", cost=270, weight=0.5)
def contour_mask(
    image: gpnas.Image,
    measure: Literal["diameter", "length", "aspect", "extent", "solidity", "roundness"] = "diameter",
    level: Annotated[float, gpnas.Range(0.02, 0.9, log=True)] = 0.1,
    above: bool = True,
    dark: bool = False,
) -> gpnas.Image:
    """Keep the objects whose size or shape, on a scale of 0..1, is above a level or below it."""
    pixels = image.shape[0] * image.shape[1]
    return _masked(
        image, [line for line in _outlines(image, dark) if (_measure(line, measure, pixels) >= level) == above]
    )


@gpnas.primitive(family="contours", cost=220, weight=0.3)
def largest_objects(
    image: gpnas.Image, count: Annotated[int, gpnas.Range(1, 5)] = 1, dark: bool = False
) -> gpnas.Image:
    """Keep the objects of greatest area."""
    return _masked(image, sorted(_outlines(image, dark), key=cv2.contourArea)[-count:])


@gpnas.primitive(family="contours", cost=220, weight=0.3)
def convex_hull_mask(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """Keep what lies inside the convex hull of all the objects."""
    outlines = _outlines(image, dark)
    return _masked(image, [cv2.convexHull(np.concatenate(outlines))] if outlines else [])


@gpnas.primitive(family="contours", cost=300, weight=0.3)
def clear_border(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """Keep the objects that do not touch the border."""

    def inside(x: int, y: int, width: int, height: int) -> bool:
        return x > 0 and y > 0 and x + width < image.shape[1] and y + height < image.shape[0]

    return _masked(image, [line for line in _outlines(image, dark) if inside(*cv2.boundingRect(line))])


@gpnas.primitive(family="contours", cost=200, weight=0.3)
def draw_outlines(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """One channel: the outer borders of the objects."""
    return cv2.drawContours(np.zeros(image.shape[:2], np.float32), _outlines(image, dark), -1, 1)[..., None]


@gpnas.primitive(family="contours", cost=220, weight=0.5)
def crop_to_object(image: gpnas.Image, dark: bool = False) -> gpnas.Image:
    """Enlarge the largest object's bounding box to fill the frame."""
    if not (outlines := _outlines(image, dark)):
        return image
    x, y, width, height = cv2.boundingRect(max(outlines, key=cv2.contourArea))
    return _pixels.resized(image[y : y + height, x : x + width], *image.shape[:2])
