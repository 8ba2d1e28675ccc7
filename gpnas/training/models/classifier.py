"""Raw images in, class names out."""

from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data import readers
from gpnas.data.images import list_inputs
from gpnas.errors import UserError
from gpnas.training.metrics import score
from gpnas.training.models.base import Model, to_score


class Classifier(Model):
    task = "classification"

    def predict(self, images: Any) -> np.ndarray:
        """Class names for a stack of images, a list of images or paths, or one file or folder."""
        return np.array(self.classes)[self.predict_proba(images).argmax(axis=1)]

    def predict_proba(self, images: Any) -> np.ndarray:
        """A row for each image, with a column for each of `classes`."""
        if isinstance(images, str | Path):
            images = list_inputs([images])
        elif isinstance(images, np.ndarray) and images.shape in (self.image_format.shape, self.image_format.shape[:2]):
            images = images[None]
        answers = [self.probabilities(stack) for stack in self.stacks(readers.as_images(images))]
        return np.concatenate(answers) if answers else np.zeros((0, len(self.classes)), np.float32)

    def evaluate(self, data: Any) -> dict[str, float]:
        parts = to_score(readers.read(data))
        index = {str(name): number for number, name in enumerate(self.classes)}
        names = [str(label) for part in parts for label in part.labels.tolist()]
        if unknown := sorted(set(names) - set(index)):
            raise UserError(f"the model does not know the classes {unknown}; it knows {list(index)}")
        probabilities = np.concatenate([self.predict_proba(part.images) for part in parts])
        return score(np.array([index[name] for name in names]), probabilities)

    def probabilities(self, stack: np.ndarray) -> np.ndarray:
        """For images that are already in the working format."""
        return self.forward(self.inputs(stack))
