"""Raw images in, class names out."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from gpnas.data import sources
from gpnas.data.images import list_inputs
from gpnas.data.labelled import as_images
from gpnas.data.patients import NoGroup
from gpnas.data.settings import DataSettings
from gpnas.data.splits import first_alike
from gpnas.errors import UserError
from gpnas.training.clinical import report
from gpnas.training.models.base import Model, to_score

log = logging.getLogger(__name__)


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
        answers = [self.probabilities(stack) for stack in self.stacks(as_images(images))]
        return np.concatenate(answers) if answers else np.zeros((0, len(self.classes)), np.float32)

    def evaluate(self, data: Any, groups: Any = None) -> dict[str, Any]:
        """`groups` names each image's patient, if `data` is an (images, labels) pair."""
        data, settings = data if groups is None else (*data, groups), DataSettings(**self.reading)
        try:
            parts = to_score(sources.read(data, settings))
        except NoGroup as error:  # new data need not be named as the training data was
            log.warning("scoring without patients: %s", error)
            parts = to_score(sources.read(data, settings.model_copy(update={"group": None})))
        spelt = {str(name): number for number, name in enumerate(self.classes)}
        index = {**{name.casefold(): number for name, number in spelt.items()}, **spelt}
        names = [str(label) for part in parts for label in part.labels.tolist()]
        labels = [index.get(name, index.get(name.casefold())) for name in names]
        if unknown := sorted({name for name, label in zip(names, labels, strict=True) if label is None}):
            raise UserError(f"the model does not know the classes {unknown}; it knows {list(spelt)}")
        probabilities = np.concatenate([self.predict_proba(part.images) for part in parts])
        known = [name for part in parts for name in part.group_names.tolist()]
        patients = first_alike(known) if any(known) else None
        return report(np.array(labels), probabilities, self.classes, patients, settings.positive)

    def probabilities(self, stack: np.ndarray) -> np.ndarray:
        """For images that are already in the working format."""
        return self.forward(self.inputs(stack))
