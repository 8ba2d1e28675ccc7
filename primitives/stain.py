"""Histopathology: stain normalisation and separation. Normalisation leaves a tile without tissue as it is."""

import math
from typing import Annotated, Literal

import cv2
import numpy as np

import gpnas

from . import _pixels

Arrays = dict[str, np.ndarray]

# Ruifrok and Johnston's optical densities of haematoxylin, eosin and DAB, a stain a row.
_HED = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
_HED /= np.linalg.norm(_HED, axis=1, keepdims=True)
_RESIDUAL = np.cross(_HED[0], _HED[1]) / np.linalg.norm(np.cross(_HED[0], _HED[1]))
_UNMIXING = {"hed": np.linalg.inv(_HED).T, "he": np.linalg.inv(np.array([_HED[0], _HED[1], _RESIDUAL])).T[:2]}
_UNMIXING |= {name: _UNMIXING["he"][[row]] for row, name in enumerate(("haematoxylin", "eosin"))}

_LEAST_TISSUE = 0.02  # a tile with a smaller share of stained pixels is blank
_MOST_GAIN = 4  # beyond it, normalisation only amplifies noise


def _density(colours: np.ndarray) -> np.ndarray:
    """Optical density, with one grey level added so that black is finite."""
    return -np.log(colours * (255 / 256) + 1 / 256)


@gpnas.primitive(family="stain", cost=66, weight=0.5)
def optical_density(image: gpnas.Image) -> gpnas.Image:
    """Minus the log of the light transmitted, in which stains add up linearly."""
    return _density(_pixels.unit(image))


@gpnas.primitive(family="stain", cost=110)
def colour_deconvolution(
    image: gpnas.Image, stains: Literal["he", "hed", "haematoxylin", "eosin"] = "he"
) -> gpnas.Image:
    """Ruifrok and Johnston's separation into amounts of haematoxylin, eosin and DAB."""
    return _pixels.shaped(np.maximum(cv2.transform(_density(_pixels.rgb(image)), _UNMIXING[stains]), 0))


@gpnas.primitive(family="stain", cost=94, weight=0.5)
def remove_background(
    image: gpnas.Image, level: Annotated[float, gpnas.Range(0.7, 0.95)] = 0.8, fill: Literal["black", "white"] = "black"
) -> gpnas.Image:
    """Blank out the glass: the areas that are brighter than a level in every colour."""
    glass = cv2.inRange(_pixels.rgb(image), (level,) * 3, (2.0,) * 3)
    tissue = cv2.bitwise_not(cv2.medianBlur(glass, 5))
    return _pixels.shaped(cv2.copyTo(image, tissue, np.full(image.shape, fill == "white", np.float32)))


def _lab_statistics(lab: np.ndarray, tissue_only: bool) -> np.ndarray | None:
    """The mean and deviation of L, a and b as two rows, or None for a blank tile."""
    tissue = cv2.inRange(lab, (5.0, -200.0, -200.0), (80.0, 200.0, 200.0))
    if cv2.countNonZero(tissue) < _LEAST_TISSUE * tissue.size:
        return None
    statistics = np.array(cv2.meanStdDev(lab, mask=tissue if tissue_only else None)).reshape(2, 3)
    return statistics if statistics[1, 0] > 0.5 else None


def _fit_reinhard(images: np.ndarray, labels: np.ndarray, tissue_only: bool) -> Arrays:
    found = [_lab_statistics(cv2.cvtColor(_pixels.rgb(image), cv2.COLOR_RGB2Lab), tissue_only) for image in images]
    usable = [statistics for statistics in found if statistics is not None]
    return {"target": np.median(usable, axis=0) if usable else np.zeros((2, 3))}


@gpnas.primitive(family="stain", cost=190, fit=_fit_reinhard)
def reinhard(image: gpnas.Image, state: gpnas.State, tissue_only: bool = True) -> gpnas.Image:
    """Reinhard's normalisation: match the CIELAB mean and deviation of the median training tile."""
    colours = _pixels.rgb(image)
    lab = cv2.cvtColor(colours, cv2.COLOR_RGB2Lab)
    source, target = _lab_statistics(lab, tissue_only), state["target"]
    if source is None or not target[1, 0]:
        return colours
    gain = np.minimum(target[1] / (source[1] + _pixels.TINY), _MOST_GAIN)
    result = cv2.cvtColor(_pixels.affine(lab, gain, target[0] - gain * source[0]), cv2.COLOR_Lab2RGB)
    if not tissue_only:
        return result
    # Fade back to the original over a range of lightness, so that glass stays clear and no seam shows.
    glass = np.clip(lab[..., 0] / 15 - 5, 0, 1)
    return cv2.blendLinear(colours, result, glass, 1 - glass)


def _separate(density: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """Macenko's stain vectors (3 x 2), amounts (2 x pixels) and robust maxima, or None without two stains."""
    tissue = density.compress(density.min(axis=0) >= 0.15, axis=1)
    if tissue.shape[1] < max(_LEAST_TISSUE * density.shape[1], 3):
        return None
    centred = tissue - tissue.mean(axis=1, keepdims=True)
    variances, axes = np.linalg.eigh(centred @ centred.T / tissue.shape[1])
    if variances[1] < 1e-6:
        return None
    # With the main axis pointing into the data, the angles cannot wrap round.
    plane = axes[:, [2, 1]] * math.copysign(1, axes[:, 2].sum())
    along, across = plane.T @ tissue
    angles = _pixels.quantiles(np.arctan2(across, along), 0.01, 0.99)
    if abs(math.sin(angles[1] - angles[0])) < 0.02:
        return None
    stains = plane @ np.array([np.cos(angles), np.sin(angles)])
    if stains[0, 0] < stains[0, 1]:  # haematoxylin absorbs more red than eosin does
        stains = stains[:, ::-1]
    amounts = np.linalg.inv(stains.T @ stains) @ stains.T @ density
    return stains, amounts, _pixels.quantiles(amounts, 0.99)


def _density_rows(colours: np.ndarray) -> np.ndarray:
    return _density(np.array(cv2.split(colours)).reshape(3, -1))


def _fit_macenko(images: np.ndarray, labels: np.ndarray) -> Arrays:
    found = (_separate(_density_rows(_pixels.rgb(image))) for image in images)
    usable = [(stains, maxima) for stains, _, maxima in filter(None, found)]
    if not usable:
        return {"stains": np.zeros((3, 2), np.float32), "maxima": np.zeros((2, 1), np.float32)}
    stains, maxima = (np.median(part, axis=0) for part in zip(*usable, strict=True))
    return {"stains": stains / (np.linalg.norm(stains, axis=0) + _pixels.TINY), "maxima": maxima}


@gpnas.primitive(family="stain", cost=620, fit=_fit_macenko)
def macenko(image: gpnas.Image, state: gpnas.State) -> gpnas.Image:
    """Macenko's normalisation: find this tile's two stains and repaint it with the median training tile's."""
    colours = _pixels.rgb(image)
    found = _separate(_density_rows(colours))
    if found is None or not state["maxima"].any():
        return colours
    _, amounts, maxima = found
    gain = np.minimum(state["maxima"] / np.maximum(maxima, _pixels.TINY), _MOST_GAIN)
    light = np.exp(np.minimum((state["stains"] * -gain.T) @ amounts, 0))
    return cv2.merge(list(light.reshape(3, *colours.shape[:2])))
