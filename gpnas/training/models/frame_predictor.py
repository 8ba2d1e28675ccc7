"""Frames in, the frames that follow them out."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpnas.data import sequences
from gpnas.data.images import Images, to_unit
from gpnas.training.metrics import frame_errors, frame_scores
from gpnas.training.models.base import Model, to_score

BATCH = 8


class FramePredictor(Model):
    task = "frame-prediction"
    layer_modules = ("gpnas.primitives._conv_lstm",)

    @property
    def frames(self) -> int:
        """How many it reads, and how many it predicts."""
        return self.network.inputs[0].shape[1]

    def predict(self, source: Any) -> np.ndarray:
        """What follows each sequence's last frames: sequences x frames x height x width x channels, in 0..1."""
        return np.stack([frames for _, frames in self.forecasts(source)])

    def forecasts(self, source: Any) -> Iterator[tuple[str, np.ndarray]]:
        """Each sequence's name and next frames. `source` is an array, an .npy file or folders of frames."""
        for part in sequences.read(source).values():
            spans = sequences.spans(part, self.frames)
            rows = np.array([span[-self.frames :] for span in spans.values()])
            predicted = (one for stack in self._windows(part.images, rows) for one in self.forward(self.inputs(stack)))
            yield from zip(spans, predicted, strict=True)

    def evaluate(self, data: Any) -> dict[str, Any]:
        parts = to_score(sequences.read(data))
        names = [part.group_names[sequences.windows(part, self.frames)[:, 0]] for part in parts]
        errors = [
            self.errors(stack)
            for part in parts
            for stack in self._windows(part.images, sequences.windows(part, self.frames))
        ]
        return frame_scores(np.concatenate(errors), np.concatenate(names))

    def errors(self, stack: np.ndarray) -> np.ndarray:
        """For whole sequences in the working format."""
        return frame_errors(to_unit(stack[:, self.frames :]), self.forward(self.inputs(stack)))

    def inputs(self, stack: np.ndarray) -> list[np.ndarray]:
        return [to_unit(stack[:, : self.frames])]

    def batch(self) -> int:
        return BATCH

    def _windows(self, images: Images, rows: np.ndarray) -> Iterator[np.ndarray]:
        for start in range(0, len(rows), BATCH):
            own = rows[start : start + BATCH]
            stack = np.concatenate(list(self.stacks([images[row] for row in own.ravel()])))
            yield stack.reshape(*own.shape, *stack.shape[1:])
