"""What every trained model has: a network, its preprocessing, and a folder to be saved in."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from gpnas import plugins
from gpnas.data.images import ImageFormat, Images, are_files, read_blocks
from gpnas.data.labelled import Labelled, Splits
from gpnas.data.pipeline import preprocess
from gpnas.files import FORMAT, read_versioned
from gpnas.registry import Catalogue, built_in
from gpnas.spec.candidate import Candidate, Layer, Step
from gpnas.spec.plan import CHUNK
from gpnas.training.environment import start_keras
from gpnas.types import State


@dataclass
class Model(ABC):
    task: ClassVar[str]
    layer_modules: ClassVar[tuple[str, ...]] = ()  # they register the Keras layers that a saved network may hold
    network: Any  # a Keras model, which reads `inputs`
    candidate: Candidate
    classes: tuple[Any, ...]
    image_format: ImageFormat
    states: Mapping[Step, State]
    catalogue: Catalogue
    reading: Mapping[str, Any]  # the `data` settings by which `evaluate` reads labels and patients

    @classmethod
    def open(cls, folder: Path, plugin_folder: Path, trust: bool) -> Self:
        saved = read_versioned(folder / "pipeline.json")
        candidate = Candidate.from_json(saved["candidate"])
        parts: list[Step | Layer] = [*candidate.steps, *candidate.layers]
        needs_plugins = any(part.op not in built_in() for part in parts)
        sources = plugins.read(plugin_folder, trust) if needs_plugins else ()
        states: dict[Step, dict[str, np.ndarray]] = {}
        with np.load(folder / "state.npz") as archive:
            for key, value in archive.items():
                index, _, name = key.partition(".")
                states.setdefault(candidate.steps[int(index)], {})[name] = value
        start_keras()
        import keras

        catalogue = plugins.load(sources)
        for module in cls.layer_modules:
            import_module(module)
        network = keras.saving.load_model(
            folder / "model.keras", plugins.classes(sources), compile=False, safe_mode=True
        )
        image_format = ImageFormat.from_json(saved["image"])
        return cls(network, candidate, tuple(saved["classes"]), image_format, states, catalogue, saved["reading"])

    def save(self, destination: Path) -> None:
        """The folder appears whole or not at all."""
        folder = destination.with_name(f".{destination.name}")
        folder.mkdir(parents=True, exist_ok=True)
        self.network.save(folder / "model.keras")
        steps = self.candidate.steps
        arrays = {
            f"{steps.index(step)}.{name}": value for step, state in self.states.items() for name, value in state.items()
        }
        np.savez(folder / "state.npz", **arrays)  # type: ignore[arg-type]
        saved = {
            "format": FORMAT,
            "task": self.task,
            "classes": self.classes,
            "image": asdict(self.image_format),
            "reading": self.reading,
            "candidate": asdict(self.candidate),
        }
        (folder / "pipeline.json").write_text(json.dumps(saved, indent=1), encoding="utf-8")
        folder.rename(destination)

    @abstractmethod
    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores on the data's test split if it has one, and otherwise on all of it."""

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        """What the network reads, for examples in the working format."""
        return preprocess(self.catalogue, self.candidate, self.states, stack)

    def batch(self) -> int:
        from gpnas.training.forward import batch_for

        return batch_for([tensor.shape[1:] for tensor in self.network.inputs])

    @cached_property
    def forward(self) -> Any:
        from gpnas.training.forward import Forward

        return Forward(self.network, self.batch())

    def stacks(self, images: Images) -> Iterator[np.ndarray]:
        """Raw images or paths, in the working format."""
        waiting: list[np.ndarray] = []
        for block in read_blocks(images, self.image_format.max_side):
            waiting += list(self.image_format.conform(block, are_files(images)))
            while len(waiting) >= CHUNK:
                yield np.stack(waiting[:CHUNK])
                del waiting[:CHUNK]
        if waiting:
            yield np.stack(waiting)


def to_score(splits: Splits) -> list[Labelled]:
    return [splits["test"]] if "test" in splits else list(splits.values())
