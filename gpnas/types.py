"""The types that primitives are written with."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np

Image = Annotated[np.ndarray, "image"]
"""float32, height x width x channels. It enters the chain in 0..1, as RGB or one grey channel."""

Vector = Annotated[np.ndarray, "vector"]
"""float32, one dimension: the features of one image."""

Tensor = Annotated[Any, "tensor"]
"""A symbolic Keras tensor, channels last."""

State = Annotated[Mapping[str, np.ndarray], "state"]
"""What a fitted step learnt from the training data."""

Weights = Mapping[str, np.ndarray]
"""The arrays of a safetensors file, by name."""

Shape = tuple[int, ...]
"""The shape of one example, without the batch."""


@dataclass(frozen=True)
class Range:
    """Bounds what is sampled for a number, both ends included: `Annotated[float, Range(1, 30)]`."""

    low: float
    high: float
    log: bool = False


class Footprint(NamedTuple):
    """What a layer's shape rule returns, for one example."""

    shape: Shape
    parameters: int = 0  # learnt weights, frozen or not; BatchNorm's moving statistics are not learnt
    macs: int = 0  # multiply-adds in convolutions and dense layers
    activations: int = 0  # values written by all the operations inside; 0 stands for the output's size


MOST_STAGES = 6  # into which gpnas cuts a backbone


@dataclass(frozen=True)
class Pretrained:
    """Where a backbone's weights come from, and the input they expect."""

    source: str  # a Hugging Face repository that holds model.safetensors, or the path of a safetensors file
    stages: int  # the backbone can be cut after any of them
    min_size: int = 32
    mean: tuple[float, float, float] = (0.485, 0.456, 0.406)
    std: tuple[float, float, float] = (0.229, 0.224, 0.225)
    default: bool = True  # False: searched only when `backbones` names it
    revision: str | None = None  # the repository's commit; by default its newest
    licence: str = ""  # of the weights; this and the next go into model cards
    trained_on: str = ""  # the data, and its terms


@dataclass(frozen=True)
class Outcome:
    """What an objective sees: a trained candidate's answers on validation images."""

    labels: np.ndarray  # class indices
    probabilities: np.ndarray  # images x classes
    classes: tuple[str, ...]
    parameters: int
    macs: int
