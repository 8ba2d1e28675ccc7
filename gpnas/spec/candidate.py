"""The one form that every genome decodes to: preprocessing steps, a layer graph and a training recipe."""

import hashlib
import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from gpnas.registry import Value

Params = tuple[tuple[str, Value], ...]
Optimizer = Literal["muon", "adam", "sgd", "rmsprop", "adadelta", "adagrad", "adamax", "nadam", "ftrl"]
Augmentation = Literal["none", "shift", "mirror", "flip", "flips", "dihedral", "stain"]

# The orientations that each augmentation shows. Bit 0 mirrors, bit 1 turns upside down, bit 2 transposes.
ORIENTATIONS = {"none": 1, "shift": 1, "mirror": 2, "flip": 2, "flips": 4, "dihedral": 8, "stain": 8}


def digest(value: Any) -> str:
    """A short name for JSON-able data that is the same in every process."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=vars).encode()).hexdigest()[:12]


@dataclass(frozen=True)
class Step:
    """A preprocessing or feature primitive, applied to the results of other steps."""

    op: str
    inputs: tuple[Step, ...] = ()
    params: Params = ()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Step:
        return cls(data["op"], tuple(map(cls.from_json, data["inputs"])), _params(data))

    def walk(self) -> list[Step]:
        """This step and all that feed it, sources first, each once."""
        return list(dict.fromkeys([*(step for source in self.inputs for step in source.walk()), self]))


IMAGE, NOISE = Step("image"), Step("noise")
NOISE_SHAPE = (1, 1, 100)


def noise(count: int, seed: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, *NOISE_SHAPE), np.float32)


@dataclass(frozen=True)
class Layer:
    """A layer primitive, or one stage of a backbone. `inputs` count the candidate's inputs, then its layers."""

    op: str
    inputs: tuple[int, ...]
    params: Params = ()

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Layer:
        return cls(data["op"], tuple(data["inputs"]), _params(data))


@dataclass(frozen=True)
class Recipe:
    optimizer: str = "muon"
    learning_rate: float = 1.0  # a multiple of the optimizer's own default
    batch_size: int = 64
    augmentation: str = "none"
    resolution: int = 224  # caps the image's longer side, before preprocessing
    data_share: float = 1.0  # of the images that a search's short trainings would otherwise see
    output: str = "softmax"  # or "sigmoid", whose outputs are then scaled to sum to one
    l1: float = 0.0  # penalties on the output layer's kernel
    l2: float = 0.0


@dataclass(frozen=True)
class Candidate:
    """In a classifier, the last layer or input feeds a Flatten and a softmax Dense that gpnas adds."""

    inputs: tuple[Step, ...]
    layers: tuple[Layer, ...]
    recipe: Recipe

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Candidate:
        steps, layers = map(Step.from_json, data["inputs"]), map(Layer.from_json, data["layers"])
        return cls(tuple(steps), tuple(layers), Recipe(**data["recipe"]))

    def to_json(self) -> dict[str, Any]:
        return json.loads(json.dumps(self, default=vars))  # ten times as fast as `asdict`

    @property
    def steps(self) -> list[Step]:
        return list(dict.fromkeys(step for source in self.inputs for step in source.walk() if step.inputs))

    @property
    def output(self) -> int:
        return len(self.inputs) + len(self.layers) - 1

    @property
    def ends(self) -> list[int]:
        """The layers that no other reads."""
        read = {value for layer in self.layers for value in layer.inputs}
        return [number for number, _ in self.numbered_layers() if number not in read]

    def numbered_layers(self) -> list[tuple[int, Layer]]:
        return list(enumerate(self.layers, len(self.inputs)))


def _params(data: dict[str, Any]) -> Params:
    return tuple((name, value) for name, value in data["params"])


def fit_side(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """The height and width of `shape`, scaled so that the longer is `side`."""
    scale = side / max(shape[:2])
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def orientations(augmentation: str, shapes: list[tuple[int, ...]]) -> int:
    """How many orientations an augmentation shows of these inputs: only squares can be transposed."""
    square = all(shape[0] == shape[1] for shape in shapes if len(shape) == 3)
    return min(ORIENTATIONS[augmentation], 8 if square else 4)
