"""A trained network with its preprocessing, and the folder that they are saved in."""

import json
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from gpnas.data.image_files import Skips
from gpnas.data.images import ImageFormat, Images, read_blocks
from gpnas.data.pipeline import preprocess
from gpnas.errors import UserError
from gpnas.files import FORMAT, read_versioned
from gpnas.plugins import loader, storage
from gpnas.registry import LATER_NAMES, Catalogue, built_in
from gpnas.runtime.engines import FILES, open_engine
from gpnas.spec.candidate import Candidate, Step
from gpnas.types import Pretrained, State

PIPELINE, STATE, BATCH = "pipeline.json", "state.npz", 64


@dataclass
class Predictor:
    task: ClassVar[str]
    layer_modules: ClassVar[tuple[str, ...]] = ()  # they register the Keras layers that a saved network may hold
    network: Any  # a Keras model or an `Engine`, which reads `inputs`
    candidate: Candidate
    classes: tuple[Any, ...]
    image_format: ImageFormat
    states: Mapping[Step, State]
    catalogue: Catalogue
    reading: Mapping[str, Any]  # the `data` settings by which `evaluate` reads labels and patients
    label_weights: list[float] | None = None  # see Labeller.decide; None if the probabilities are not calibrated

    @classmethod
    def open(cls, folder: Path, plugin_folder: Path, trust: bool) -> Self:
        saved = read_versioned(folder / PIPELINE)
        candidate, engine = Candidate.from_json(saved["candidate"]), open_engine(folder)
        sources = storage.read(plugin_folder, trust) if needs_plugins(saved, not engine) else ()
        if not engine:
            cls.start_keras()
        catalogue = loader.load(sources) if sources or candidate.steps or not engine else {}
        states: dict[Step, dict[str, np.ndarray]] = {}
        try:
            with np.load(folder / STATE) as archive:
                for key, value in archive.items():
                    index, _, name = key.partition(".")
                    states.setdefault(candidate.steps[int(index)], {})[name] = value
            network = engine or cls._load_keras(folder / FILES["keras"], sources)
        except (OSError, ValueError, TypeError, zipfile.BadZipFile) as error:
            raise UserError(f"cannot load the model in {folder}: {error}") from error
        image_format, classes = ImageFormat.from_json(saved["image"]), tuple(saved["classes"])
        reading, label_weights = saved["reading"], saved.get("label_weights")
        return cls(network, candidate, classes, image_format, states, catalogue, reading, label_weights)

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.network.save(folder / FILES["keras"])
        steps = self.candidate.steps
        arrays = {
            f"{steps.index(step)}.{name}": value for step, state in self.states.items() for name, value in state.items()
        }
        np.savez(folder / STATE, **arrays)  # type: ignore[arg-type]
        ops = [step.op for step in steps] + [layer.op for layer in self.candidate.layers]
        used = {op: self.catalogue[op] for op in ops if op in self.catalogue}
        saved = {
            "format": FORMAT,
            "task": self.task,
            "classes": self.classes,
            "image": asdict(self.image_format),
            "reading": self.reading,
            "label_weights": self.label_weights,
            "candidate": self.candidate.to_json(),
            "own": [op for op, entry in used.items() if entry is not built_in().get(op)],
            "backbones": {op: terms(entry.pretrained) for op, entry in used.items() if entry.pretrained},
        }
        (folder / PIPELINE).write_text(json.dumps(saved, indent=1), encoding="utf-8")

    @property
    def is_keras(self) -> bool:
        return hasattr(self.network, "predict_on_batch")

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        """What the network reads, for examples in the working format."""
        return preprocess(self.catalogue, self.candidate, self.states, stack)

    def forward(self, inputs: list[np.ndarray]) -> np.ndarray:
        if not self.is_keras:
            return self.network(inputs)
        return self.network.predict_on_batch(inputs[0] if len(inputs) == 1 else inputs)

    def stacks(self, images: Images, skips: Skips | None = None) -> Iterator[np.ndarray]:
        """Raw images or paths, in the working format."""
        waiting: list[np.ndarray] = []
        for block in read_blocks(images, self.image_format.max_side, skips, self.image_format.convert):
            waiting += list(self.image_format.conform(block))
            while len(waiting) >= BATCH:
                yield np.stack(waiting[:BATCH])
                del waiting[:BATCH]
        if waiting:
            yield np.stack(waiting)

    @staticmethod
    def start_keras() -> None:
        import_module("keras")

    @classmethod
    def _load_keras(cls, path: Path, sources: tuple[loader.Source, ...]) -> Any:
        import keras

        for module in cls.layer_modules:
            import_module(module)
        return keras.saving.load_model(path, loader.classes(sources), compile=False, safe_mode=True)


def needs_plugins(saved: Mapping[str, Any], keras: bool) -> bool:
    """Of a saved pipeline. ONNX and LiteRT have a user's layers built in."""
    candidate = Candidate.from_json(saved["candidate"])
    ops = [step.op for step in candidate.steps] + [layer.op for layer in candidate.layers if keras]
    return any(op not in built_in() or op in saved.get("own", LATER_NAMES) for op in ops)


def terms(weights: Pretrained) -> dict[str, str]:
    """For a model card. A file's folder is the user's own business."""
    source = Path(weights.source).name if weights.source.endswith((".safetensors", ".keras")) else weights.source
    return {
        "source": f"{source}{f', at revision {weights.revision}' * bool(weights.revision)}",
        "licence": weights.licence or "not stated",
        "trained on": weights.trained_on or "not stated",
    }
