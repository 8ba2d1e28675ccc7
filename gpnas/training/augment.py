"""Augmentation. The host draws the random numbers; the device gathers, turns and shifts a batch in one step."""

from typing import Any

import numpy as np
from keras import ops

from gpnas.spec.candidate import orientations
from gpnas.types import Shape

SHIFT, MIN_SHIFT = 1 / 14, 1  # of a side; in pixels
# Optical densities of haematoxylin, eosin and DAB (Ruifrok and Johnston, 2001).
STAINS = np.array([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11], [0.27, 0.57, 0.78]])
STAIN_GAIN, STAIN_OFFSET = 0.25, 0.03


class Augmenter:
    """Draws one batch's transforms, the same for each of a candidate's inputs."""

    def __init__(self, kind: str, shapes: list[Shape], rng: np.random.Generator) -> None:
        self.kind, self.shapes, self.rng = kind, shapes, rng
        self.orientations = orientations(kind, shapes)

    def draw(self, rows: np.ndarray) -> list[list[np.ndarray]]:
        """For each input, the arguments that `gather` takes after the data."""
        rows = rows.astype(np.int32)
        orientation = self.rng.integers(self.orientations, size=(len(rows), 1))
        shift = self.rng.uniform(-1, 1, (2, len(rows), 1)) * (self.kind != "mirror")
        moves = []
        for shape in self.shapes:
            if self.kind == "none" or len(shape) != 3:
                moves.append([rows])
                continue
            height, width, channels = shape
            down = _positions(height, shift[0], orientation & 2)
            across = _positions(width, shift[1], orientation & 1)
            row_stride, column_stride = np.where(orientation & 4, 1, width), np.where(orientation & 4, width, 1)
            offsets = [rows[:, None] * height * width + down * row_stride, across * column_stride]
            stain = self._stain(len(rows)) if self.kind == "stain" and channels == 3 else []
            moves.append([*(offset.astype(np.int32) for offset in offsets), *stain])
        return moves

    def _stain(self, count: int) -> list[np.ndarray]:
        """Scale and shift each stain's concentration (Tellez et al., 2018), as an affine map of optical density."""
        gain = self.rng.uniform(1 - STAIN_GAIN, 1 + STAIN_GAIN, (count, 1, 3))
        offset = self.rng.uniform(-STAIN_OFFSET, STAIN_OFFSET, (count, 1, 3))
        return [((np.linalg.inv(STAINS) * gain) @ STAINS).astype(np.float32), (offset @ STAINS).astype(np.float32)]


def _positions(side: int, shift: np.ndarray, reverse: np.ndarray) -> np.ndarray:
    positions = np.clip(np.arange(side) + np.rint(shift * max(side * SHIFT, MIN_SHIFT)).astype(int), 0, side - 1)
    return np.where(reverse, side - 1 - positions, positions)


def gather(data: Any, *moves: Any) -> Any:
    """A float batch from `data`, which stays on the device."""
    if len(moves) == 1:
        return as_float(ops.take(data, moves[0], axis=0))
    down, across, *stain = moves
    pixels = ops.reshape(data, (-1, data.shape[-1]))
    batch = as_float(ops.take(pixels, down[:, :, None] + across[:, None, :], axis=0))
    if not stain:
        return batch
    flat = ops.reshape(batch, (batch.shape[0], -1, 3))
    inside = ops.clip(flat, 1 / 255, 1)  # a preprocessed image may leave 0..1; that part is kept as it is
    restained = ops.exp(ops.matmul(ops.log(inside), stain[0]) - stain[1])
    return ops.reshape(restained + flat - inside, batch.shape)


def as_float(batch: Any) -> Any:
    return ops.cast(batch, "float32") * (1 / 255) if ops.dtype(batch) == "uint8" else batch
