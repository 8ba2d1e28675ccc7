"""Raw images in, class names out."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data.image_files import MAX_UNREADABLE, Skips, list_inputs
from gpnas.data.images import Images, as_images
from gpnas.files import write_rows
from gpnas.runtime.predictor import Predictor

IN_FLIGHT = 2


class Labeller(Predictor):
    task = "classification"

    def predict(self, images: Any) -> np.ndarray:
        """Class names for one image, file or folder, a stack of images, or any iterable of images or paths."""
        return np.array(self.classes)[self.decide(self.predict_proba(images))]

    def decide(self, probabilities: np.ndarray) -> np.ndarray:
        """The likeliest class of each row. A model that was judged by balanced error favours the rare ones."""
        return (probabilities * np.asarray(self.label_weights or 1)).argmax(axis=1)

    def predict_proba(self, images: Any, skips: Skips | None = None) -> np.ndarray:
        """A row for each image, with a column for each of `classes`."""
        if isinstance(images, str | Path):
            images = list_inputs([images])
        elif isinstance(images := as_images(images), np.ndarray) and self._is_one_image(images.shape):
            images = images[None]
        return np.concatenate([np.zeros((0, len(self.classes)), np.float32), *self._answers(images, skips)])

    def print_labels(self, paths: Sequence[str]) -> None:
        """CSV on standard output. If too many files were skipped, the error follows the rows of the others."""
        skips = Skips(len(paths), 1.0)
        answers = self.predict_proba(paths, skips)
        rows = zip(skips.kept(paths), self.decide(answers).tolist(), answers, strict=True)
        lines = [[paths[at], self.classes[label], f"{own[label]:.4f}"] for at, label, own in rows]
        write_rows(sys.stdout, [["path", "label", "confidence"], *lines])
        skips.check(MAX_UNREADABLE)

    def probabilities(self, stack: np.ndarray) -> np.ndarray:
        """For images that are already in the working format."""
        return self.forward(self.inputs(stack))

    def _is_one_image(self, shape: tuple[int, ...]) -> bool:
        """With three axes, the other reading is a stack of grey images."""
        channels_first = shape[:1] == (3,) and self.image_format.shape[2] == 3
        return shape == self.image_format.shape[:2] or (len(shape) == 3 and (shape[2] in (1, 3, 4) or channels_first))

    def _answers(self, images: Images, skips: Skips | None) -> Iterator[np.ndarray]:
        """The next images are decoded while the network runs. Keras threads by itself."""
        waiting: deque[Future[np.ndarray]] = deque()
        with ThreadPoolExecutor(1 if self.is_keras else IN_FLIGHT) as threads:
            for stack in self.stacks(images, skips):
                waiting.append(threads.submit(self.probabilities, stack))
                if len(waiting) > 4 * IN_FLIGHT:
                    yield waiting.popleft().result()
            yield from (future.result() for future in waiting)
