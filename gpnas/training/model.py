"""A trained pipeline: raw images in, class names out."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from gpnas import plugins
from gpnas.data import readers
from gpnas.data.images import ImageFormat, Images, are_files, list_inputs, read_blocks
from gpnas.data.pipeline import preprocess
from gpnas.errors import UserError
from gpnas.files import FORMAT, read_versioned
from gpnas.registry import Catalogue, built_in
from gpnas.spec.candidate import Candidate, Layer, Step
from gpnas.spec.plan import CHUNK
from gpnas.training.environment import start_keras
from gpnas.training.metrics import score
from gpnas.types import State


@dataclass
class Model:
    network: Any  # a Keras model, from preprocessed inputs to probabilities
    candidate: Candidate
    classes: tuple[Any, ...]
    image_format: ImageFormat
    states: Mapping[Step, State]
    catalogue: Catalogue

    @classmethod
    def open(cls, folder: Path, plugin_folder: Path, trust: bool) -> "Model":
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
        network = keras.saving.load_model(
            folder / "model.keras", plugins.classes(sources), compile=False, safe_mode=True
        )
        return cls(
            network, candidate, tuple(saved["classes"]), ImageFormat.from_json(saved["image"]), states, catalogue
        )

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
            "classes": self.classes,
            "image": asdict(self.image_format),
            "candidate": asdict(self.candidate),
        }
        (folder / "pipeline.json").write_text(json.dumps(saved, indent=1), encoding="utf-8")
        folder.rename(destination)

    def predict(self, images: Any) -> np.ndarray:
        """Class names for a stack of images, a list of images or paths, or one file or folder."""
        return np.array(self.classes)[self.predict_proba(images).argmax(axis=1)]

    def predict_proba(self, images: Any) -> np.ndarray:
        """A row for each image, with a column for each of `classes`."""
        if isinstance(images, str | Path):
            images = list_inputs([images])
        elif isinstance(images, np.ndarray) and images.shape in (self.image_format.shape, self.image_format.shape[:2]):
            images = images[None]
        answers = [self.probabilities(stack) for stack in self._stacks(readers.as_images(images))]
        return np.concatenate(answers) if answers else np.zeros((0, len(self.classes)), np.float32)

    def evaluate(self, data: Any) -> dict[str, float]:
        """Scores on labelled data: on its test split if it has one, and otherwise on all of it."""
        splits = readers.read(data)
        parts = [splits["test"]] if "test" in splits else list(splits.values())
        index = {str(name): number for number, name in enumerate(self.classes)}
        names = [str(label) for part in parts for label in part.labels.tolist()]
        if unknown := sorted(set(names) - set(index)):
            raise UserError(f"the model does not know the classes {unknown}; it knows {list(index)}")
        probabilities = np.concatenate([self.predict_proba(part.images) for part in parts])
        return score(np.array([index[name] for name in names]), probabilities)

    def probabilities(self, stack: np.ndarray) -> np.ndarray:
        """For images that are already in the working format."""
        return self._forward(self.inputs(stack))

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        return preprocess(self.catalogue, self.candidate, self.states, stack)

    @cached_property
    def _forward(self) -> Any:
        from gpnas.training.forward import Forward, batch_for

        return Forward(self.network, batch_for([tensor.shape[1:] for tensor in self.network.inputs]))

    def _stacks(self, images: Images) -> Iterator[np.ndarray]:
        waiting: list[np.ndarray] = []
        for block in read_blocks(images, self.image_format.max_side):
            waiting += list(self.image_format.conform(block, are_files(images)))
            while len(waiting) >= CHUNK:
                yield np.stack(waiting[:CHUNK])
                del waiting[:CHUNK]
        if waiting:
            yield np.stack(waiting)
