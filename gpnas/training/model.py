"""What every trained model has inside gpnas: compiled inference, and a way to be scored."""

import tempfile
from abc import ABC, abstractmethod
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from gpnas import plugins
from gpnas.data.labelled import Labelled, Splits
from gpnas.files import read_versioned
from gpnas.runtime.engines import FILES
from gpnas.runtime.predictor import PIPELINE, STATE, Predictor, needs_plugins
from gpnas.training.environment import start_keras

INDEX = "index.npz"  # in a run directory or an export


class Model(Predictor, ABC):
    start_keras = staticmethod(start_keras)
    root: Path | None = None  # the run directory or export that it came from
    _files: dict[str, bytes]
    _sources: tuple[plugins.Source, ...]

    @classmethod
    def open(cls, folder: Path, plugin_folder: Path, trust: bool) -> Self:
        model = super().open(folder, plugin_folder, trust)
        paths = (folder / name for name in (PIPELINE, STATE, *FILES.values()))
        model.root, model._files = plugin_folder.parent, {one.name: one.read_bytes() for one in paths if one.exists()}
        needed = needs_plugins(read_versioned(folder / PIPELINE), model.is_keras)
        model._sources = plugins.read(plugin_folder, trust) if needed else ()
        return model

    def __getstate__(self) -> dict[str, Any]:
        """It pickles as the files that it was opened from."""
        return {"_files": self._files, "_sources": self._sources, "reading": self.reading}

    def __setstate__(self, state: dict[str, Any]) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            for name, content in state["_files"].items():
                Path(scratch, name).write_bytes(content)
            plugins.store(state["_sources"], Path(scratch, "plugins"))
            opened = self.open(Path(scratch), Path(scratch, "plugins"), trust=True)  # a pickle runs code anyway
        vars(self).update(vars(opened), root=None, **state)

    @abstractmethod
    def evaluate(self, data: Any) -> dict[str, Any]:
        """Scores on the data's test split if it has one, and otherwise on all of it."""

    def forward(self, inputs: list[np.ndarray]) -> np.ndarray:
        return self._compiled(inputs) if self.is_keras else super().forward(inputs)

    def batch(self) -> int:
        from gpnas.training.forward import batch_for

        return batch_for([tensor.shape[1:] for tensor in self.network.inputs])

    @cached_property
    def _compiled(self) -> Any:
        from gpnas.training.forward import Forward

        return Forward(self.network, self.batch())


def to_score(splits: Splits) -> list[Labelled]:
    return [splits["test"]] if "test" in splits else list(splits.values())
